"""Each predictor's effect, on a scale that lets a reader compare one with another."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from berkson.model.estimates import (
    Change,
    Coefficients,
    changes,
    coefficients,
    odds_ratio_label,
    reason_notes,
)
from berkson.model.fitted import Fitted
from berkson.model.labels import partners, unit_text, usual_values
from berkson.model.linear import linear_scores
from berkson.present.records import Estimate, Heading, Labelled, Table
from berkson.tables import limits
from berkson.tables.recipe.design import Design
from berkson.tables.recipe.variables import Variable

MOST_STRATA = 6
_MOST_LEVELS, _LEADING_LEVELS = 1_000, 100


class Move(NamedTuple):
    """Of one variable between two values, with the variables that it interacts with `held`."""

    variable: str
    values: tuple[Any, ...]  # from and to; none if it is by one unit
    held: dict[str, Any]

    @property
    def stratum(self) -> str:
        texts = (f"{n} = {v if isinstance(v, str) else unit_text(v)}" for n, v in self.held.items())
        return f" (where {', '.join(texts)})" if self.held else ""


class Effect(NamedTuple):
    move: Move
    outcome: str | None  # the class, if the model is multinomial
    change: Estimate  # in the linear predictor
    is_dropped: bool  # by a penalty

    @property
    def strength(self) -> float:
        """The change's size: at the end of its interval nearest to 0, if it has one."""
        value, lower, upper = self.change
        if np.isnan(value):
            return -np.inf
        return abs(value) if np.isnan(lower + upper) else max(lower, -upper)


def iqr_table(found: Coefficients) -> Table:
    """Each continuous variable's upper quartile against its lower, through all of its terms."""
    design, scale, rows = found.model.design, found.model.scale, []
    in_terms = {name for names in design.term_variables.values() for name in names}
    moves = [
        Move(name, variable.quantiles[1:4:2], _strata(design, name, 1)[0])
        for name, variable in design.variables.items()
        if variable.kind == "number" and variable.quantiles is not None and name in in_terms
    ]
    moves = [move for move in moves if move.values[0] < move.values[1]]
    results = list(_changes(found, moves))
    for move, outcome, change, *_ in _by_class(found.model, moves, results):
        name = move.variable if outcome is None else f"{outcome}:{move.variable}"
        shown = Estimate(*scale.ratios(np.array(change)).tolist()) if scale.ratio else change
        rows.append((Labelled(name, name + move.stratum), *move.values, shown))
    columns = [
        Heading("variable", "Variable", "text"),
        Heading("q1", "From"),
        Heading("q3", "To"),
        Heading(scale.key, odds_ratio_label(found)),
    ]
    title = f"{scale.ratio.capitalize()}s" if scale.ratio else f"Changes in the {scale.score}"
    notes = reason_notes((m.variable, c.reason) for m, c in zip(moves, results, strict=True))
    return Table(f"iqr_{scale.key}s", f"{title} per interquartile range", columns, rows, notes)


def effects_of(model: Fitted) -> list[Effect]:
    """Each level against the reference, and a number's upper quartile against its lower."""
    design, found = model.design, coefficients(model, None, 0.95)
    moves = [move for variable in design.predictors for move in _usual_moves(model, variable)]
    results = list(_changes(found, moves))
    for position, move in enumerate(moves):
        quantiles = design.variables[move.variable].quantiles
        if quantiles and not len(results[position].columns):  # a step outside the quartiles
            moves[position] = move._replace(values=(quantiles[0], quantiles[-1]))
            results[position] = next(_changes(found, [moves[position]]))
    for column in np.flatnonzero(model.scoring_coef[:, 1 : 1 + design.sparse_columns].any(axis=0)):
        moves.append(Move(design.column_names[int(column)], (), {}))
        logs = np.where(model.is_estimable, found.values[[0, 4, 5]], np.nan)[:, :, 1 + column].T
        results.append(Change(np.array([1 + column]), "", logs))
    return [effect for effect in _by_class(model, moves, results) if not effect.is_dropped]


def _by_class(model: Fitted, moves: list[Move], results: list[Change]) -> Iterator[Effect]:
    for k in np.flatnonzero(model.reported.any(axis=1)).tolist():
        outcome = model.outcome.classes[k] if len(model.estimates) > 1 else None
        for move, change in zip(moves, results, strict=True):
            is_dropped = (
                model.penalty is not None and not model.scoring_coef[k, change.columns].any()
            )
            yield Effect(move, outcome, Estimate(*change.logs[k].tolist()), is_dropped)


def _changes(found: Coefficients, moves: list[Move]) -> Iterator[Change]:
    model, design = found.model, found.model.design
    for first in range(0, len(moves), 200):  # so that a wide design is never square
        ends = [m.held | {m.variable: v} for m in moves[first : first + 200] for v in m.values]
        typical = {name: design.variables[name].typical for end in ends for name in end}
        coded = design.matrix_at({n: [end.get(n, v) for end in ends] for n, v in typical.items()})
        if design.n_columns <= limits.PARAMETERS or model.has_errors:
            X = coded.toarray()
            yield from changes(found, np.column_stack([np.zeros(len(X) // 2), X[1::2] - X[::2]]))
            continue
        X = coded.tocoo().tocsr()
        for difference in (X[[row + 1]] - X[[row]] for row in range(0, len(ends), 2)):
            columns = 1 + difference.indices
            logs = np.outer(model.scoring_coef[:, columns] @ difference.data, [1, np.nan, np.nan])
            yield Change(columns, "", logs)


def _usual_moves(model: Fitted, variable: Variable) -> Iterator[Move]:
    if variable.levels:
        levels = _leading_levels(model, variable)
        pairs = [(variable.reference, level) for level in levels if level != variable.reference]
    else:
        usual = usual_values(variable)
        pairs = [(usual[0], usual[-1])]
    for held in _strata(model.design, variable.name, MOST_STRATA):
        yield from (Move(variable.name, pair, held) for pair in pairs)


def _strata(design: Design, name: str, most: int) -> list[dict[str, Any]]:
    """Each combination of its partners' levels or, if there are over `most`, the commonest."""
    others = [design.variables[other] for other in partners(design, name)]
    choices = [[v.typical] if v.kind == "number" else usual_values(v) for v in others]
    if math.prod(map(len, choices)) > most:
        choices = [[variable.typical] for variable in others]
    return [{v.name: x for v, x in zip(others, own, strict=True)} for own in product(*choices)]


def _leading_levels(model: Fitted, variable: Variable) -> Sequence[str]:
    """All the levels, or of very many those that are furthest from the reference."""
    if len(variable.levels) <= _MOST_LEVELS or model.has_errors:
        return variable.levels
    codes, design = np.arange(len(variable.levels)), model.design
    values = {v.name: np.resize(v.encode(v.typical), len(codes)) for v in design.predictors}
    X = design.matrix(values | {variable.name: codes}, len(codes))[0]
    scores = linear_scores(X, model.scoring_coef[:, : model.n_columns])
    sizes = np.abs(scores - scores[:, [variable.levels.index(variable.reference)]]).max(axis=0)
    return [variable.levels[code] for code in np.sort(np.argsort(-sizes)[:_LEADING_LEVELS])]


def strongest(effects: Sequence[Effect], most: int) -> list[Effect]:
    """At most `most` effects, in the model's order. One large factor cannot crowd out the rest."""
    taken: Counter[str] = Counter()
    is_extra = {}
    for position in sorted(range(len(effects)), key=lambda each: -effects[each].strength):
        taken[effects[position].move.variable] += 1
        is_extra[position] = taken[effects[position].move.variable] > most / 6
    kept = sorted(is_extra, key=is_extra.__getitem__)[:most]
    return [effects[position] for position in sorted(kept)]


def leading_variables(effects: Sequence[Effect]) -> list[str]:
    """The variables that have an effect, the strongest first."""
    ranked = sorted(effects, key=lambda effect: -effect.strength)
    return list(dict.fromkeys(effect.move.variable for effect in ranked))
