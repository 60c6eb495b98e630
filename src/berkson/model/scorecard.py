"""A points table, scaled as credit scorecards are: by the points that double the odds (PDO)."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.model import explanation, unseen
from berkson.model.explanation import Summand, require_one_score, summands, unused_name
from berkson.model.fitted import Fitted
from berkson.model.scoring import CLASSES, Scores, linear_part
from berkson.tables.formula.bands import band_call
from berkson.tables.formula.definitions import text_of
from berkson.tables.formula.expression import Call, Column, basis_names, columns_in, evaluate, nodes
from berkson.tables.reading.arrow_arrays import from_numpy, from_strings
from berkson.tables.reading.columns import TypedTable
from berkson.tables.recipe.design import Design, Feature
from berkson.tables.recipe.products import Run
from berkson.tables.recipe.variables import MISSING

PER_UNIT = "per unit"
_Entry = tuple[tuple[str, ...], str]  # levels, and what their points are multiplied by


@dataclass(frozen=True)
class Scorecard:
    model: Fitted
    points: float
    odds: float
    doubling: float
    whole: bool

    def __post_init__(self) -> None:
        model, is_ordinal = self.model, self.model.outcome.ordered
        require_one_score(model, "Points")
        for name, least in (("points", -math.inf), ("odds", 0), ("doubling", 0)):
            value = getattr(self, name)
            if not (isinstance(value, Real) and least < float(value) < math.inf):
                raise InputError(f"{name} is {value!r}. Give a number{' above 0' * (not least)}.")
        if not model.scale.is_logit or is_ordinal or model.groups is not None:
            kind = "an ordinal" if is_ordinal else f"a {model.family.link.name}"
            raise InputError(
                "Points stand for the log odds of one event, from the row alone, which "
                f"{'a grouped' if model.groups else kind} model does not give. Fit a binary logit "
                "model with no groups, or see explain()."
            )
        for feature in model.design.features:
            if basis_names(feature.expression):
                raise InputError(
                    f"{feature.label} is a curve, which no table of points can hold. Use bands in "
                    f"its place, as in cut({columns_in(feature.expression)[0]}, 5)."
                )

    @property
    def _per_log_odds(self) -> float:
        return -self.doubling / math.log(2)

    @property
    def _base(self) -> float:
        intercept = float(self.model.scoring_coef[0, 0])
        return self.points + self._per_log_odds * (intercept + math.log(self.odds))

    def frame(self, data: Any) -> Any:
        if data is not None:
            return explanation.frame_by_chunks(self.model, CLASSES, False, self.of_rows, data)
        table, error = self.table()
        frame = table.to_pandas()
        frame.attrs["rounding_error"] = error
        return frame

    def table(self) -> tuple[Any, float]:
        """An Arrow table, and the most that rounding can move a score."""
        model = unseen.with_average_levels(self.model, unseen.averageable(self.model))
        card: dict[str, dict[_Entry, float]] = {"base": {((), ""): self._base}}
        for name, run, summand in _named(model):
            entries = card.setdefault(name, defaultdict(float))
            listed = [(((), PER_UNIT), 1.0)] if run is None else _entries(model, run, summand)
            for entry, log_odds in listed:
                entries[entry] += self._per_log_odds * log_odds
        names, levels, columns, error = [], [], [], 0.0
        for name, unsorted in card.items():
            entries = dict(sorted(unsorted.items(), key=lambda item: MISSING in item[0][0]))
            exact, is_rate = np.array([*entries.values()]), np.array([bool(u) for _, u in entries])
            columns.append(np.where(is_rate | (not self.whole), exact, exact.round()) + 0.0)
            error += np.nanmax(np.where(is_rate, 0.5, np.abs(columns[-1] - exact)), initial=0)
            names += [name] * len(entries)
            levels += [", ".join(filter(None, [":".join(own), unit])) for own, unit in entries]
        texts = {"variable": from_strings(names), "level": from_strings(levels)}
        points = from_numpy(np.concatenate(columns))
        return pa.table(texts | {"points": points}), float(error) * self.whole

    def of_rows(self, table: TypedTable, scores: Scores) -> dict[str, Any]:
        """Arrow columns: the base, the points from each of the table's variables, and their sum."""
        linear = linear_part(self.model, table)
        found: dict[str, Any] = {"base": np.full(table.n_rows, self._base)}
        for name, run, summand in _named(linear.model):
            log_odds: Any = linear.offsets if run is None else summand(linear.values, table.n_rows)
            found[name] = found.get(name, 0.0) + self._per_log_odds * log_odds
        found = {name: (own.round() if self.whole else own) + 0.0 for name, own in found.items()}
        found["score"] = np.sum(list(found.values()), axis=0)
        return {name: from_numpy(own, scores.reasons != "") for name, own in found.items()}


def _named(model: Fitted) -> Iterator[tuple[str, Run | None, Any]]:
    """Each run of columns and then the offset, with the name that its points go under."""
    design = model.design
    users = defaultdict(list)
    for feature in (feature for feature in design.features if not feature.is_indicator):
        for name in columns_in(feature.expression):
            users[name].append(feature)

    def name_of(feature: Feature) -> str:
        expression = feature.expression
        first, band = columns_in(expression)[0], band_call(expression)
        is_plain = isinstance(expression if band is None else band.arguments[0], Column)
        if is_plain and users[first] == [feature]:
            return first
        is_scaled = any(isinstance(n, Call) and n.function == "scale" for n in nodes(expression))
        return text_of(expression) if is_scaled else feature.label

    for run, summand in zip(design.runs, summands(model), strict=True):
        features = sorted(summand.design.features, key=lambda feature: feature.reference is None)
        name = summand.variables[0] if _is_indicator(summand) else ":".join(map(name_of, features))
        yield unused_name(name, "variable", ("base", "score")), run, summand
    if (offset := model.recipe.roles.offset) is not None:
        yield unused_name(offset, "offset", ("base", "score", *users)), None, None


def _is_indicator(summand: Summand) -> bool:
    return len(summand.design.features) == 1 and summand.design.features[0].is_indicator


def _entries(model: Fitted, run: Run, summand: Summand) -> Iterator[tuple[_Entry, float]]:
    """The log odds of each level or combination, and what becomes of a gap that is filled in."""
    design, coef = summand.design, summand.coef[0, 1:]
    features = {feature.label: feature for feature in design.features}
    if _is_indicator(summand):
        yield ((MISSING,), ""), float(coef[0])
        return
    cells = list(zip(*(codes.tolist() for codes in run.level_codes()), strict=True))
    by_cell = dict(zip(cells if run.factors else [()], coef.tolist(), strict=True))
    if not run.part.cells:  # references too
        by_cell = {cell: by_cell.get(cell, 0.0) for cell in product(*map(range, run.shape))}
    if model.null_space is not None and not run.numbers:
        by_cell |= dict.fromkeys(_undetermined(model, run, list(by_cell)), math.nan)
    fillers = [_at_filler(design, features[factor.label]) for factor in run.factors]
    unit, gap = PER_UNIT * bool(run.numbers), None
    if run.numbers and design.imputes:
        names = (name for label in run.numbers for name in columns_in(features[label].expression))
        used = list(map(design.variable, names))
        gap = _at_filler(design, features[run.numbers[0]]) if len(used) == 1 else None
        if gap is None:
            fills = (f"a missing {v.name} counts as {text_of(v.filler)}" for v in used)
            unit += f" ({'; '.join(dict.fromkeys(fills))})"
    for cell, log_odds in by_cell.items():
        choices = (
            [factor.levels[code], *[MISSING] * (code == filler and MISSING not in factor.levels)]
            for factor, code, filler in zip(run.factors, cell, fillers, strict=True)
        )
        for levels in product(*choices):
            yield (levels, unit), log_odds
            if gap is not None:
                yield ((*levels, MISSING), ""), log_odds * gap
    if run.part.cells:
        yield (("(any other combination)",), unit), 0.0


def _at_filler(design: Design, feature: Feature) -> float | None:
    """The number, or the level's code, that a feature of one column has where that has a gap."""
    first, *others = columns_in(feature.expression)
    if others or not design.imputes:
        return None
    variable = design.variables[first]
    if isinstance(feature.expression, Column):
        return float(variable.encode(variable.filler)[0])
    filled = design.filled({first: np.array([-1 if variable.levels else np.nan])})
    value = float(evaluate(feature.expression, design.operands(filled))[0])
    if feature.reference is None:
        return value
    return next((k for k, number in enumerate(feature.level_numbers) if number == value), None)


def _undetermined(model: Fitted, run: Run, cells: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """The combinations that break a relation among their factors' columns, and so have no score."""
    assert model.null_space is not None
    codes = dict(zip((factor.label for factor in run.factors), np.array(cells).T, strict=True))
    rows: Array = np.zeros((len(cells), model.n_columns))
    rows[:, 0], is_known = 1.0, np.arange(model.n_columns) == 0
    for other in model.design.runs:
        if codes.keys() >= set(other.part.features):
            pairs = zip(other.factors, other.level_codes(), strict=True)
            span = slice(1 + other.start, 1 + other.stop)
            rows[:, span] = np.all([codes[f.label][:, None] == own for f, own in pairs], axis=0)
            is_known[span] = True
    is_judged = ~model.null_space.members[:, ~is_known].any(axis=1)
    broken = model.null_space.violations(rows[:, None])[:, is_judged].any(axis=1)
    return [cells[k] for k in np.flatnonzero(broken)]
