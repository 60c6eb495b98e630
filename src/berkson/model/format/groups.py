"""Between a grouped model's results and the file's records of them."""

import math
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.grouped.between_within import BetweenWithin
from berkson.inference.grouped.mixed_records import TermFit
from berkson.model.format import records
from berkson.model.format.layout import number
from berkson.model.group_results import FactorResults, GroupEffects, GroupResults
from berkson.tables.groups import GroupNames
from berkson.tables.recipe.recipe import Recipe

# A random term's arrays, with the number of their axes that run over its effects.
_AXES = {"sd": 1, "correlation": 2, "variance_se": 1, "sampling_variance": 1, "correlation_se": 2}


def groups_to_file(results: GroupResults, freedom: BetweenWithin | None) -> records.Groups:
    factors = []
    for factor in results.factors:
        random = effects = None
        if term := factor.random:
            random = records.RandomEffects(
                **{name: _listed(getattr(term, name)) for name in (*_AXES, "variance_root")},
                singular=bool(term.singular),
                rows_per_group=term.rows_per_group,
                nested_in=term.nested_in,
            )
        if own := factor.effects:
            arrays = map(_listed, (own.values, own.errors, own.null_values))
            effects = records.GroupEffects(list(map(list, own.names.labels)), *arrays)
        counts = factor.n_groups, factor.n_without_events, factor.n_with_only_events
        factors.append(records.GroupFactor(*counts, random, effects))
    logliks = results.ordinary_loglik, results.laplace_loglik
    between = None
    if freedom is not None:
        pairs = zip(freedom.df, freedom.n_groups, strict=True)
        between = [None if math.isinf(df) else (int(df), int(count)) for df, count in pairs]
    return records.Groups(factors, results.points, *logliks, _listed(results.null_coef), between)


def groups_from_file(file: records.ModelFile, recipe: Recipe) -> GroupResults | None:
    stored, grouping = file.groups, recipe.grouping
    if stored is None and grouping is None:
        return None
    _require(stored and grouping and file.covariance_root and file.method == "ml")
    assert stored and grouping and file.covariance_root
    is_mixed, outcome = grouping.kind == "mixed", recipe.outcome
    _require(is_mixed if outcome.ordered else outcome.n_classes == 2)
    _require(is_mixed == (stored.points > 0) == (stored.ordinary_loglik is not None))
    width, factors = max(len(row or ()) for row in file.covariance_root), []
    for factor, term in zip(stored.factors, grouping.terms, strict=True):
        k, random, effects = term.intercept + term.design(recipe.design).n_columns, None, None
        _require(is_mixed == (factor.random is not None) and (k > 0 if is_mixed else k == 1))
        if found := factor.random:
            _require(all(0 <= other < len(grouping.terms) for other in found.nested_in))
            random = TermFit(
                **{name: _array(getattr(found, name), *[k] * n) for name, n in _AXES.items()},
                variance_root=_array(found.variance_root, k, k, width),
                singular=found.singular,
                modes=np.empty((0, k)),
                mode_errors=np.empty((0, k)),
                n_groups=factor.n_groups,
                rows_per_group=found.rows_per_group,
                nested_in=found.nested_in,
            )
        if own := factor.effects:
            _require(len(own.labels) == len(term.columns) and len({*map(len, own.labels)}) == 1)
            _require(own.labels[0] and is_mixed == (own.errors is not None))
            arrays = (
                _array(each, len(own.labels[0]), k)
                for each in (own.values, own.errors, own.null_values)
            )
            effects = GroupEffects(GroupNames(tuple(map(tuple, own.labels))), *arrays)
            _require(not is_mixed or np.isfinite(effects.values).all())
        counts = factor.n_groups, factor.n_without_events, factor.n_with_only_events
        factors.append(FactorResults(*counts, random, effects))
    null_coef = _array(stored.null_coefficients, 1 + recipe.design.n_columns)
    logliks = stored.ordinary_loglik, stored.laplace_loglik
    return GroupResults(tuple(factors), stored.points, *logliks, null_coef)


def _require(holds: object) -> None:
    if not holds:
        raise InputError("the groups do not match the model")


def _listed(array: Array | None) -> Any:
    if array is None:
        return None
    values = array.ravel().tolist()
    return values if np.isfinite(array).all() else list(map(number, values))


def _array(values: list[Any] | None, *shape: int) -> Any:
    if values is None:
        return None
    _require(len(values) == math.prod(shape))
    return np.array([math.nan if x is None else float(x) for x in values]).reshape(shape)
