"""The whole of scoring as one graph, which follows model/scoring.py and model/grouped/."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import count, pairwise

import numpy as np

from berkson.engine.arrays import Array
from berkson.model import conflicts, unseen
from berkson.model.export.functions import FUNCTIONS, average_probability, exp, probability
from berkson.model.export.graph import (
    Node,
    Value,
    add,
    apply,
    equal,
    is_finite,
    joined,
    lookup,
    multiply,
    node_of,
    select,
    weighted_sum,
)
from berkson.model.export.inputs import ColumnBlock, Input, Row, joint_code
from berkson.model.fitted import Fitted
from berkson.model.group_results import GroupEffects
from berkson.model.grouped import absorbed
from berkson.model.grouped.mixed_scoring import LARGEST_SD
from berkson.model.grouped.within import UNDETERMINED, UNMOVED
from berkson.model.linear import rounding_of
from berkson.model.ordinal_scoring import Question, declared
from berkson.model.scoring import NO_PREDICTOR
from berkson.tables.reading.columns import Kind
from berkson.tables.recipe.grouping import GroupTerm

_TOO_LARGE = "the values are too large to score"


@dataclass(frozen=True)
class Scorer:
    model: Fitted
    inputs: dict[str, Input]
    outputs: list[Node]  # the event's probability, or each class's; NaN if a check fails
    classes: Sequence[str]  # empty if there is one output
    checks: list[tuple[Node, str]]
    notes: list[tuple[Node, str]]

    @property
    def prefix(self) -> str:
        """For a target's own names. No input starts with it."""
        folded = " ".join(self.inputs).lower()
        return next(p for k in count(1) if (p := "berkson" + "_" * k) not in folded)

    def output_name(self, wanted: str = "probability") -> str:
        """One that no input has."""
        is_taken = wanted.lower() in map(str.lower, self.inputs)
        return self.output_name(f"predicted_{wanted}") if is_taken else wanted


def lower(model: Fitted) -> Scorer:
    averaged = unseen.averageable(model)
    lowering = _Lowering(unseen.with_average_levels(model, averaged), averaged)
    risks, row = lowering.risks(), lowering.row
    is_scored = lowering.is_scored()
    outputs = [select(is_scored, risk) for risk in risks]
    classes = declared(model.outcome).classes if len(risks) > 1 else ()
    return Scorer(model, row.inputs, outputs, classes, row.checks, row.notes)


class _Lowering:
    def __init__(self, model: Fitted, averaged: Sequence[str]) -> None:
        self.model, self.link = model, model.settings.link
        offset = model.recipe.roles.offset
        self.row = Row(model.design, offset, averaged)
        self.offset = [] if offset is None else [(1.0, self.row.number(offset, Kind()))]
        self.blocks = sorted(self.row.blocks(model.design), key=lambda block: block.key is not None)

    def require(self, conditions: Iterable[Node], reason: str) -> None:
        self.row.checks.append((joined("all", list(conditions)), reason))

    def is_scored(self) -> Node:
        return select(joined("all", [check for check, _ in self.row.checks]), 1, 0) > 0

    def linear(self, coef: Array, more: Sequence[tuple[float, Value]] = ()) -> Node:
        terms: list[tuple[float, Value]] = [(1.0, coef[0])]
        for block in self.blocks:
            entry, value = block.entry(coef), block.value
            if value is None or entry.op != "constant":
                terms.append((1.0, entry if value is None else multiply(entry, value)))
            elif entry.data or value.op == "*":  # 0 times a product that overflows has no value
                terms.append((entry.data, value))
        return weighted_sum([*terms, *more])

    def risks(self) -> list[Node]:
        model, separation = self.model, self.model.separation
        if model.refuses_blank_rows and 0 < len(self.row.gaps) == len(model.design.variables):
            self.require([joined("any", [gap < 1 for gap in self.row.gaps.values()])], NO_PREDICTOR)
        scores = [self.linear(coef, self.offset) for coef in model.scoring_coef]
        if not model.is_within_groups:
            self.require(self._estimable(), "not estimable, as the training data have no such row")
            self.require(self._unopposed(), conflicts.CONFLICT)
        self.require(map(is_finite, scores), _TOO_LARGE)
        if model.is_within_groups:
            return [self._within_groups(scores[0])]
        thresholds = model.scoring_coef[0, model.n_columns :]
        if separation is not None and (model.method == "ml" or model.outcome.ordered):
            if separation.finite_part is not None:
                scores = [self.linear(coef, self.offset) for coef in separation.finite_part]
                thresholds = separation.finite_part[0, model.n_columns :]
            moves = [self.linear(coef) for coef in separation.direction]
            if model.outcome.ordered:
                steps = separation.direction[0, model.n_columns :]
                return self._ordinal(
                    _limit(add(threshold, -scores[0]), add(step, -moves[0]), steps)
                    for threshold, step in zip(thresholds, steps, strict=True)
                )
            pairs = zip(scores, _relative(moves) if len(moves) > 1 else moves, strict=True)
            scores = [_limit(score, move, separation.direction[:, 0]) for score, move in pairs]
        if model.groups is not None:
            score, variance, largest_sd = self._mixed(scores[0])
            mean = partial(average_probability, self.link, variance, largest_sd)
            if not model.outcome.ordered:
                return [mean(score)]
            below = [mean(add(threshold, -score)) for threshold in thresholds]
            return self._declared([b - a for a, b in pairwise([node_of(0), *below, node_of(1)])])
        if model.outcome.ordered:
            return self._ordinal(add(threshold, -scores[0]) for threshold in thresholds)
        if len(scores) == 1:
            return [probability(self.link, scores[0])]
        odds = list(map(exp, _relative(scores)))
        total = reduce(Node.__add__, odds)
        return [each / total for each in odds]

    def _ordinal(self, margins: Iterable[Node]) -> list[Node]:
        """Each class is a difference of the two smaller tails."""
        ends = [(m, probability(self.link, m), probability(self.link, m, -1)) for m in margins]
        middle = [select(a[0] > 0, a[2] - b[2], b[1] - a[1]) for a, b in pairwise(ends)]
        return self._declared([ends[0][1], *middle, ends[-1][2]])

    def _declared(self, risks: list[Node]) -> list[Node]:
        by_class = dict(zip(self.model.outcome.classes, risks, strict=True))
        return [by_class.get(name, node_of(0)) for name in declared(self.model.outcome).classes]

    def _estimable(self) -> Iterator[Node]:
        """As `NullSpace.violations`."""
        if (space := self.model.null_space) is None:
            return
        inverse = 1 / np.where(space.scales > 0, space.scales, np.inf)
        empty = np.abs(space.means) * inverse  # a column's share of the length where it is 0
        terms: list[tuple[float, Value]] = [(1.0, inverse[0] + empty[1:].sum())]
        for block in self.blocks:
            distance = abs(add(block.value or 1, -block.entry(space.means)))
            terms += [(1.0, multiply(distance, block.entry(inverse))), (-1.0, block.entry(empty))]
        length = weighted_sum(terms)
        for relation, tolerance in zip(space.relations, space.tolerances, strict=True):
            is_broken = abs(self.linear(relation)) > multiply(length, tolerance)
            yield select(is_broken, 1, 0) < 1

    def _unopposed(self) -> Iterator[Node]:
        """As `conflicting_rows`: a class that leads in the first direction leads in all."""
        if self.model.separation is None or self.model.separation.edges is None:
            return
        coef, rivals, rounding = conflicts.contest(self.model.separation, self.model.n_columns)
        moves = [[self.linear(own) for own in direction] for direction in coef]
        for rival in rivals.T if coef.shape[1] == 1 else [None]:
            first, *others = (
                _relative(own if rival is None else [*own, node_of(rival[d])])
                for d, own in enumerate(moves)
            )
            for k, lead in enumerate(first):
                still_leads = joined("all", [other[k] >= -rounding for other in others])
                yield joined("any", [lead < -rounding, still_leads])

    def _lookups(self, term: GroupTerm, effects: GroupEffects) -> Callable[[Array, float], Node]:
        """From a value for each known group and one for any other, to the row's."""
        levels = [{x: k for k, x in enumerate(dict.fromkeys(own))} for own in effects.names.labels]
        pairs = zip(term.columns, levels, strict=True)
        codes = [self.row.code(name, Kind(tuple(own))) for name, own in pairs]
        labelled = zip(levels, effects.names.labels, strict=True)
        known = [np.array([own[x] for x in labels]) for own, labels in labelled]
        key, cells = joint_code(codes, known, list(map(len, levels)))
        return lambda own, other: lookup(key, dict(zip(cells, own.tolist(), strict=True)), other)

    def _within_groups(self, score: Node) -> Node:
        model, groups = self.model, self.model.groups
        assert groups is not None
        move = node_of(0) if groups.null_coef is None else self.linear(groups.null_coef)
        if model.recipe.is_conditional:
            sets = [self.row.code(n, Kind(()), unseen=1) for n in model.group_terms[0].columns]
            self.require((each > 0 for each in sets), "the set is missing")
            is_usable, keys = self.is_scored(), [each.args[0] for each in sets]
            score, move = select(is_usable, score), select(is_usable, move)
            odds = exp(add(score, -apply("set_max", score, *keys)))
            spread = add(apply("set_max", move, *keys), apply("set_max", -move, *keys))
            self.require([spread <= UNMOVED], UNDETERMINED)
            return odds / apply("set_sum", odds, *keys)
        absorbed.needs_groups(model, Question(), False)  # refuses if none were saved
        for term, factor in zip(model.group_terms, groups.factors, strict=True):
            assert factor.effects is not None
            of_group = self._lookups(term, factor.effects)
            effect = of_group(factor.effects.values[:, 0], math.nan)
            self.require([is_finite(effect)], f"{term.name}: no finite effect is known for it")
            score = add(score, effect)
            if (null := factor.effects.null_values) is not None:
                move = add(move, of_group(null[:, 0], math.nan))
        self.require([abs(move) < UNMOVED], UNDETERMINED)
        return probability(self.link, score)

    def _mixed(self, score: Node) -> tuple[Node, Node, float]:
        """The score with known groups' effects, the others' variance, and a bound on its root."""
        assert self.model.groups is not None
        variance, largest = node_of(0), 0.0
        for term, factor in zip(self.model.group_terms, self.model.groups.factors, strict=True):
            assert factor.random is not None
            blocks = self.row.blocks(term.design(self.model.design))
            columns = [node_of(1)] * term.intercept + [c for b in blocks for c in _columns(b)]
            covariance = factor.random.covariance
            own = node_of(covariance[0, 0])
            if term.terms:
                pairs = np.ndenumerate(covariance)
                own = weighted_sum([(c, multiply(columns[i], columns[j])) for (i, j), c in pairs])
                own = select(own < 0, 0, own)
            largest += math.inf if term.terms else covariance[0, 0]
            is_new = node_of(True)
            if factor.effects is not None:
                of_group = self._lookups(term, factor.effects)
                is_new = of_group(np.zeros(len(factor.effects.values)), 1) > 0
                for column, values in zip(columns, factor.effects.values.T, strict=True):
                    score = add(score, multiply(column, of_group(values, 0)))
            self.row.notes.append((is_new, f"{term.name}: the risk is averaged over groups"))
            variance = add(variance, select(is_new, own, select(is_finite(own), 0)))
        self.require([variance <= LARGEST_SD**2], _TOO_LARGE)
        return score, variance, min(math.sqrt(largest), LARGEST_SD)


def _columns(block: ColumnBlock) -> list[Node]:
    value = block.value or node_of(1)
    return [select(equal(block.key, c), value, 0) for c in block.cells] if block.key else [value]


def _relative(scores: Sequence[Node]) -> list[Node]:
    """Less their maximum."""
    top = list(scores)
    while len(top) > 1:
        top = [reduce(FUNCTIONS["maximum"], top[k : k + 2]) for k in range(0, len(top), 2)]
    return [add(score, -top[0]) for score in scores]


def _limit(score: Node, move: Node, constants: Array) -> Node:
    """As `limit_of`."""
    return select(abs(move) > rounding_of(constants), select(move > 0, math.inf, -math.inf), score)
