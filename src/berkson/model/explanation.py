"""Each variable's share of a row's linear predictor: baseline Shapley values.

A variable that is absent from a coalition takes its typical value. Shapley's rule is linear, so it
is applied term by term, and a term of one variable is simply its change from the typical row.
"""

import math
import warnings
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.model import grouped
from berkson.model.fitted import Fitted
from berkson.model.grouped.effects import rows_among
from berkson.model.grouped.mixed_scoring import columns_of
from berkson.model.linear import linear_scores
from berkson.model.ordinal_scoring import Question
from berkson.model.scoring import Scores, linear_part, scored_chunks
from berkson.model.training import require_finite
from berkson.tables.formula.expression import columns_in
from berkson.tables.groups import GroupColumns, groups_of
from berkson.tables.opening import is_dask_frame, open_source
from berkson.tables.reading.arrow_arrays import from_numpy, from_strings
from berkson.tables.reading.cells import to_strings
from berkson.tables.reading.columns import TypedTable
from berkson.tables.recipe.design import Design, Term, Values
from berkson.tables.recipe.variables import MISSING

MOST_VARIABLES = 12  # in a term, which is worked out once for each subset of them
_NEGLIGIBLE = 1e-10  # a share this small is rounding error, and no reason


class Summand(NamedTuple):
    """One product of features in the linear predictor, with its coefficients."""

    design: Design
    coef: Array  # after an intercept of 0

    @property
    def variables(self) -> list[str]:
        return sorted({name for f in self.design.features for name in columns_in(f.expression)})

    @np.errstate(all="ignore")
    def __call__(self, values: Values, n_rows: int) -> Array:
        X, unusable = self.design.matrix({name: values[name] for name in self.variables}, n_rows)
        scores: Array = linear_scores(X, self.coef)[0]
        for rows in unusable.values():
            scores[rows] = np.nan
        return scores


# The work grows with the levels, so a model that is explained row by row does it once.
_summands: WeakKeyDictionary[Fitted, list[Summand]] = WeakKeyDictionary()


def summands(model: Fitted) -> list[Summand]:
    """One for each of the design's runs of columns."""
    if model in _summands:
        return _summands[model]
    design, found = model.design, []
    features = {feature.label: feature for feature in design.features}
    for run in design.runs:
        own = tuple(features[label] for label in run.part.features)
        used = dict.fromkeys(name for feature in own for name in columns_in(feature.expression))
        predictors, terms = tuple(map(design.variable, used)), (Term(run.term, (run.part,)),)
        slopes = model.scoring_coef[0, 1 + run.start :][: run.n_codes * run.n_numbers]
        alone = replace(design, predictors=predictors, features=own, terms=terms)
        found.append(Summand(alone, np.append(0.0, slopes)[None]))
    return _summands.setdefault(model, found)


class Share(NamedTuple):
    values: Array
    columns: Sequence[str]  # of the data, which it rests on


def require_one_score(model: Fitted, purpose: str) -> None:
    require_finite(model, purpose)
    if len(model.scoring_coef) > 1:
        raise InputError(
            f"{purpose} need one score for each row, and a multinomial model has one for each "
            "class. Fit with positive= to model one class against the rest."
        )
    if model.design.sparse_columns:
        raise InputError(f"{purpose} need named columns, which a LIBSVM file lacks. Fit a table.")


def check(model: Fitted, top: object) -> None:
    require_one_score(model, "Explanations")
    if top is not None and (isinstance(top, bool) or not isinstance(top, Integral) or int(top) < 1):
        raise InputError(f"The number of reasons is {top!r}. Give a whole number from 1 up.")
    for term, names in model.design.term_variables.items():
        if len(names) > MOST_VARIABLES:
            raise InputError(
                f"{term} has {len(names)} variables, and a term can be shared among at most "
                f"{MOST_VARIABLES}. Work it out as a column of the data, and fit with that."
            )


def explain(model: Fitted, data: Any, top: int | None, groups: str | None) -> Any:
    check(model, top)
    above = model.classes[0] if model.outcome.ordered else None  # spares a column for each class
    question = Question(above, None, groups)
    if model.recipe.is_conditional:
        # Only its set shows whether a row has a share, so use the sets if they are at hand.
        data = data if is_dask_frame(data) else open_source(data)
        if is_dask_frame(data) or not all(map(data.has, model.group_terms[0].columns)):
            question = Question(above, "score", groups)

    def columns(table: TypedTable, scores: Scores) -> dict[str, Any]:
        if top is not None:
            return top_reasons(model, table, scores, top)
        return {name: from_numpy(s.values) for name, s in shares(model, table, scores).items()}

    return frame_by_chunks(model, question, top is not None, columns, data)


def frame_by_chunks(
    model: Fitted,
    question: Question,
    needs_cells: bool,
    columns: Callable[[TypedTable, Scores], dict[str, Any]],
    data: Any,
) -> Any:
    """A frame of the Arrow `columns` of each scored chunk, with the data's index."""
    if is_dask_frame(data):
        from dask.dataframe.dispatch import make_meta

        each = partial(frame_by_chunks, model, question, needs_cells, columns)
        return data.map_partitions(each, meta=each(make_meta(data)))
    source = open_source(data)
    keep = cells_needed(model, source, question) if needs_cells else []
    chunks = scored_chunks(model, source, None, question, keep)
    frame = pa.concat_tables(pa.table(columns(*chunk)) for chunk in chunks).to_pandas()
    for notice in source.notices:
        warnings.warn(notice, stacklevel=4)
    return frame if source.index is None else frame.set_axis(source.index)


def cells_needed(model: Fitted, source: Any, question: Question) -> list[str]:
    """The columns whose cells `top_reasons` quotes."""
    groups = grouped.columns_to_score(model, source, question, False)
    return list(dict.fromkeys([*model.recipe.scoring_kinds(), *groups]))


def shares(model: Fitted, table: TypedTable, scores: Scores) -> dict[str, Share]:
    """By the name of each output column, with "baseline" last."""
    linear, n_rows = linear_part(model, table), table.n_rows
    variables = model.design.variables
    typical = {name: v.encode(v.typical) for name, v in variables.items()}
    totals = {name: np.zeros(n_rows) for name in variables}
    baseline = float(model.scoring_coef[0, 0])
    for summand in summands(linear.model):
        baseline += _add_shapley_values(totals, summand, linear.values, typical, n_rows)
    found = [(name, "variable", Share(total, [name])) for name, total in totals.items()]
    if (offset := model.recipe.roles.offset) is not None:
        found.append((offset, "offset", Share(np.array(linear.offsets), [offset])))
    if model.groups is not None and not model.recipe.is_conditional:
        effects, centre = _group_effects(model, scores, linear.values, n_rows)
        found += [(name, "group", share) for name, share in effects.items()]
        baseline += centre
    named: dict[str, Share] = {}
    for name, role, share in found:
        named[unused_name(name, role, named.keys(), "baseline")] = share
    named["baseline"] = Share(np.full(n_rows, baseline), [])
    unscored = scores.reasons.nonzero()
    for share in named.values():
        share.values[unscored] = np.nan
    return named


def unused_name(name: str, role: str, taken: Collection[str], *reserved: str) -> str:
    while name in taken or name in reserved:
        name += f" ({role})"
    return name


def _add_shapley_values(
    totals: dict[str, Array], summand: Summand, values: Values, typical: Values, n_rows: int
) -> float:
    """Returns the summand's value in the typical row."""
    names, centre = summand.variables, float(np.nan_to_num(summand(typical, 1)[0]))
    k, gains = len(names), np.zeros((len(names), n_rows))
    held = {name: np.repeat(typical[name], n_rows) for name in names if k > 1}
    for members in list(product((False, True), repeat=k))[1:]:
        mixed = {n: (values if own else held)[n] for n, own in zip(names, members, strict=True)}
        change, size = summand(mixed, n_rows) - centre, sum(members)
        for gain, own in zip(gains, members, strict=True):
            gain += (change if own else -change) / (k * math.comb(k - 1, size - own))
    # A mixture may have no value, as log(a - b) may. The whole change is then shared equally.
    gains = np.where(np.isfinite(gains).all(axis=0), gains, change / k) if k > 1 else gains
    for name, gain in zip(names, gains, strict=True):
        totals[name] += gain
    return centre


@np.errstate(all="ignore")
def _group_effects(
    model: Fitted, scores: Scores, values: Values, n_rows: int
) -> tuple[dict[str, Share], float]:
    """Random effects are measured from 0, and absorbed ones from the median group's."""
    assert model.groups is not None
    labels: GroupColumns = scores.groups or {}
    effects = {term.name: Share(np.zeros(n_rows), term.columns) for term in model.group_terms}
    is_new, centre = {name: np.ones(n_rows, dtype=bool) for name in effects}, 0.0
    for term, factor in zip(model.group_terms, model.groups.factors, strict=True):
        if factor.effects is not None and labels:
            positions = rows_among(factor.effects, groups_of([labels[c] for c in term.columns]))
            known, columns = factor.effects.values, columns_of(term, model.design, values, n_rows)
            median = np.median(known[np.isfinite(known)]) if model.is_within_groups else 0.0
            own = (known[positions] * (1.0 if columns is None else columns)).sum(axis=1)
            is_new[term.name] = positions < 0
            effects[term.name].values[:] += np.where(positions < 0, 0.0, own - median)
            centre += float(median)
    if not (model.is_within_groups or model.outcome.ordered):
        # Averaging a new group's risk over groups pulls its log odds toward 0.
        risks = scores.probability
        pull = model.family.link.quantile(np.log(risks) - np.log1p(-risks)) - scores.scores[0]
        pull = np.nan_to_num(pull / np.sum(list(is_new.values()), axis=0), posinf=0, neginf=0)
        for name, rows in is_new.items():
            effects[name].values[:] += rows * pull
    return effects, centre


def top_reasons(model: Fitted, table: TypedTable, scores: Scores, top: int) -> dict[str, Any]:
    """Arrow columns for the largest shares above 0. `table` has kept the `cells_needed`."""
    found = shares(model, table, scores)
    del found["baseline"]
    names, rows, columns = from_strings(list(found)), np.arange(table.n_rows), {}
    left = np.reshape([share.values for share in found.values()], (len(found), table.n_rows)).T
    left = np.nan_to_num(np.ascontiguousarray(left), copy=False)
    for rank in range(1, min(top, len(found)) + 1):
        best = left.argmax(axis=1)
        largest, left[rows, best] = left[rows, best], 0.0
        best[none := largest < _NEGLIGIBLE] = -1
        members = [np.flatnonzero(best == k) for k in range(len(found))]
        texts = list(map(partial(_cells, table), found.values(), members))
        places = np.zeros_like(rows)
        places[np.concatenate(members)] = rows[: np.count_nonzero(~none)]
        columns[f"reason_{rank}"] = names.take(from_numpy(best, none))
        columns[f"value_{rank}"] = pa.concat_arrays(texts).take(from_numpy(places, none))
        columns[f"share_{rank}"] = from_numpy(largest, none)
    return columns


def _cells(table: TypedTable, share: Share, rows: Array) -> Any:
    """The cells as the data have them, so that a pooled or unseen level keeps its own name."""
    (colon, gap), texts = from_strings([":", MISSING]), []
    for name in (name for name in share.columns if name in table.kept):
        cells = table.kept[name].take(from_numpy(rows))
        cells = (cells if pa.types.is_floating(cells.type) else to_strings(cells)).cast(pa.string())
        cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        if name in table.columns:
            is_gap = table[name].missing
            is_gap[list(table[name].problems)] = False
            cells = pc.if_else(from_numpy(is_gap[rows]), gap, cells)
        texts.append(cells)
    return pc.binary_join_element_wise(*texts, colon) if texts else pa.nulls(len(rows), pa.string())
