"""`berkson.evaluate_risks`: the evaluation of risks that came from any model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from berkson.assess import comparison
from berkson.assess.assessment import Assessment, Scored, cases_of
from berkson.assess.cases import Predictions
from berkson.assess.decisions import chosen_thresholds
from berkson.assess.evaluation import evaluate_scored
from berkson.assess.subgroups import read_groups
from berkson.assess.views import Views
from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.tables.opening import open_source
from berkson.tables.recipe.recipe import Roles
from berkson.tables.sample import make_sample

CERTAIN = 750.0  # log odds beyond those of any other float, which stand for a risk of 0 or 1
_THE_EVENT = " From predict_proba, pass the event's column, such as [:, 1]."
_EACH_CLASS = (
    " Judge each class against the rest: pass its column and name the class, as in "
    "evaluate_risks(y, probabilities[:, k], positive=classes[k])."
)


class GivenRisks(Views):
    """Keeps the risks exact: 0.2 must meet a threshold of 0.2, which its log odds may miss."""

    def __init__(self, classes: tuple[str, ...], risks: Array):
        super().__init__(classes)
        with np.errstate(divide="ignore"):
            self.given = np.clip(np.log(risks) - np.log1p(-risks), -CERTAIN, CERTAIN)
        self._scores, firsts = np.unique(self.given, return_index=True)
        self._risks = risks[firsts]

    def risks(self, scores: Array) -> Array:
        return self._risks[np.searchsorted(self._scores, scores)]

    def in_lines(self, scores: Array) -> Array:
        return np.abs(scores) < CERTAIN

    def losses(self, scores: Array, labels: Array) -> dict[str, Array]:
        losses = super().losses(scores, labels)
        losses["log_loss"][losses["log_loss"] >= CERTAIN] = np.inf
        return losses


def evaluate_risks(
    outcomes: Any,
    risks: Any,
    *,
    positive: object = None,
    threshold: float | Sequence[float] | None = None,
    costs: tuple[float, float] | None = None,
    by: Any = None,
    weights: Any = None,
    cluster: Any = None,
) -> Assessment:
    """`evaluate` for a vector of risks of the event, or a dict of several to compare.

    The event is `positive`, or the class that `fit` would choose. `by`, `weights` and `cluster`
    are vectors too. Two pandas Series are matched by label, and anything else by position.
    """
    thresholds = chosen_thresholds(threshold, costs)
    several = comparison.named(risks) if isinstance(risks, Mapping) else {"": risks}
    table, index = {"outcome": _vector("outcomes", outcomes)}, None  # the first labels seen
    vectors = {f"risks[{name!r}]" if name else "risks": own for name, own in several.items()}
    roles = {"weights": weights, "cluster": cluster, "by": by}
    for name, given in [("outcome", outcomes), *vectors.items(), *roles.items()]:
        if given is not None or name not in roles:
            given = given.squeeze(axis=1) if isinstance(given, pd.DataFrame) else given
            index = given.index if index is None and isinstance(given, pd.Series) else index
            table[name] = _matched(name, given, index, len(table["outcome"]))
    values = [_checked_risks(name, table.pop(name), index) for name in vectors]
    source = open_source(pd.DataFrame(table | {"risk": np.mean(values, axis=0)}))
    design = {role: role for role in ("weights", "cluster") if role in table}
    sample = make_sample("outcome ~ risk", source, Roles(**design), positive)  # type: ignore[arg-type]
    if sample.outcome.n_classes > 2:
        raise InputError(
            f"The outcomes have {sample.outcome.n_classes:,} classes, and a risk is of one event. "
            "Name it with positive."
        )
    groups = read_groups(source, "by" if by is not None else None, sample)
    groups = {str(getattr(by, "name", None) or "group"): each for each in groups.values()}
    results = {}
    for name, own in zip(several, values, strict=True):
        views = GivenRisks(sample.outcome.classes, own[sample.rows])
        cases = cases_of(sample, views)
        predictions = Predictions(cases, views.given[None, cases.rows], views=views)
        notices = list(_worries(predictions))
        scored = Scored(predictions, groups, sample.recipe.fingerprint, sample.account, notices)
        with np.errstate(invalid="ignore"):  # an infinite log loss has no error
            results[name] = evaluate_scored(scored, sample, thresholds)
    if not isinstance(risks, Mapping):
        return results[""]
    with np.errstate(invalid="ignore"):
        return comparison.compare(results, sample, sample.account)


def _vector(name: str, given: Any) -> "pd.Series[Any]":
    shape = np.shape(given)
    if len(shape) != 1 and shape[1:] != (1,):
        raise InputError(
            f"{name} must have one value for each row, but its shape is {shape}."
            + (_EACH_CLASS if shape[-1:] > (2,) else _THE_EVENT) * ("risks" in name)
        )
    vector = pd.Series(
        given if isinstance(given, pd.Series | list) and len(shape) == 1 else np.ravel(given)
    )
    return vector.reset_index(drop=True)


def _matched(name: str, given: Any, index: Any, n_rows: int) -> "pd.Series[Any]":
    if isinstance(given, pd.Series) and not given.index.equals(index):
        places = given.index.get_indexer(index) if given.index.is_unique else np.array([-1])
        if len(given) != len(index) or not index.is_unique or (places < 0).any():
            raise InputError(
                f"The index of {name} does not hold the other vectors' labels, once each, so its "
                f"rows cannot be matched. Select the same rows, or pass {name}.values to match "
                "by position."
            )
        given = given.iloc[places]
    vector = _vector(name, given)
    if len(vector) != n_rows:
        raise InputError(f"There are {n_rows:,} outcomes, but {name} has {len(vector):,} values.")
    return vector


def _checked_risks(name: str, given: "pd.Series[Any]", index: Any) -> Array:
    risks: Array = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
    if (wrong := given.notna().to_numpy() & ~((risks >= 0) & (risks <= 1))).any():
        row = int(wrong.argmax())
        raise InputError(
            f"{name} has {given[row]} in row {row if index is None else index[row]}. Give "
            "probabilities from 0 to 1, not percentages, log odds or classes."
        )
    return risks


def _worries(predictions: Predictions) -> Iterator[str]:
    cases, risks = predictions.cases, predictions.risks
    if n_certain := np.count_nonzero((risks == 0) | (risks == 1)):
        n_wrong = np.count_nonzero(risks == 1 - cases.labels)
        yield (
            f"The risk is exactly 0 or 1 in {n_certain:,} rows. They have no log odds, so the "
            "calibration slope, intercept and shift leave them out."
            + f" The outcome contradicts {n_wrong:,}, so the log loss is infinite."
            * bool(n_wrong)
        )
    if cases.mean((risks - cases.mean(risks)) * cases.labels) < -1e-12:
        other, event = predictions.views.classes
        yield (
            f"The rows with “{event}” have the lower risks. If these are risks of “{other}”, say "
            "so with positive."
        )
