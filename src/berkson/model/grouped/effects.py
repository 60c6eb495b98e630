"""Each group's own effect: finding it for a row, and listing them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.tails import critical_value
from berkson.model.fitted import Fitted
from berkson.model.group_results import GroupEffects
from berkson.tables.groups import Groups
from berkson.tables.wording import listing


def rows_among(effects: GroupEffects, groups: Groups) -> Array:
    """Each row's position in `effects`, or -1 if its group is new or missing."""
    return np.asarray(np.append(effects.names.find(groups.names), -1)[groups.codes])


def frame(model: Fitted, group: str | None, level: float) -> Any:
    import pandas as pd

    if model.groups is None or model.recipe.grouping is None:
        raise InputError("This model has no groups. Add a term such as (1 | group), or | group.")
    if model.recipe.grouping.kind == "conditional":
        raise InputError(
            "A conditional model estimates no effects for its sets. For those, write (1 | set)."
        )
    names = list(dict.fromkeys(term.name for term in model.group_terms))
    wanted = names[0] if group is None and len(names) == 1 else str(group)
    parts = []
    for term, factor in zip(model.group_terms, model.groups.factors, strict=True):
        if wanted != term.name and set(wanted.replace("/", ":").split(":")) != set(term.columns):
            continue
        if (effects := factor.effects) is None:
            raise InputError("This model was saved without its groups' effects. Fit it again.")
        labels = list(map(_as_written, effects.names.labels))
        index = pd.MultiIndex.from_arrays(labels, names=term.columns)
        for k, name in enumerate(term.effect_names(model.design)):
            columns: dict[str, Any] = {"term": name, "effect": (values := effects.values[:, k])}
            if effects.errors is not None:
                reach = critical_value(level) * (errors := effects.errors[:, k])
                columns |= {"se": errors, "lower": values - reach, "upper": values + reach}
            own = index if len(labels) > 1 else index.get_level_values(0)
            parts.append(pd.DataFrame(columns, own))
    if not parts:
        raise InputError(f"group is {group!r}. Choose from {listing(names)}.")
    return pd.concat(parts)


def _as_written(labels: Sequence[str]) -> Sequence[Any]:
    """Whole numbers as numbers, so that the frame joins with the data."""
    are_whole = all(
        x.isascii() and x.isdigit() and len(x) < 19 and str(int(x)) == x for x in labels
    )
    return list(map(int, labels)) if are_whole else labels
