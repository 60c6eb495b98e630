"""What conditional and fixed-effect fits share: rows left out, aliasing, Newton, separation."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset, part
from berkson.engine.matrix.layout import own_shift
from berkson.engine.objective import Objective, Point
from berkson.engine.solution import Status
from berkson.engine.solvers.driver import StepRule, minimise
from berkson.engine.solvers.stopping import FLAT, Goal
from berkson.engine.storage.memory import default_memory, readable_size
from berkson.engine.threads import thread_budget
from berkson.errors import ConvergenceError, InputError
from berkson.inference.basis import inverse_root
from berkson.inference.grouped.factors import Factors
from berkson.inference.grouped.within import GroupedFit, LeftOut, UnitScores
from berkson.inference.grouped.within_columns import find_relations, is_well_conditioned
from berkson.inference.records import Separation

_GOAL = Goal(tol=1e-10, max_iter=300, polish=True)


class FreeDesign(NamedTuple):
    """All the rows, with the slopes that are held moved into the offset."""

    data: Dataset
    X: Array
    shift: Array
    offset: Array | None
    codes: Sequence[Array]

    def gather(self, rows: Array) -> Array:
        chosen = self.X.take(rows, axis=0) if self.X.flags.c_contiguous else self.X[rows]
        return np.ascontiguousarray(chosen, np.float64)


@dataclass(slots=True)
class WithinPoint(Point):
    scores: list[Array]  # by run of the problem's rows
    residuals: list[Array]  # weighted


class WithinProblem(Objective, StepRule, UnitScores):
    """A likelihood on some rows, with its Newton step. Coefficients start with the slopes."""

    name = "Newton with groups eliminated"
    rows: Array  # of the data, in the order of X
    X: Array  # the working columns
    gram: Array  # of what the groups leave of them, unweighted
    centred: Array  # their original lengths, with and without their means
    uncentred: Array
    point: WithinPoint  # the optimum, once found
    iterations = 0

    def __init__(self, design: FreeDesign, rows: Array) -> None:
        super().__init__(design.data, np.zeros(0))
        self.design, self.rows = design, rows

    @abstractmethod
    def within(self) -> Array:
        """What the groups leave of X."""

    @abstractmethod
    def start(self, slopes: Array, scores: Array | None) -> Array:
        """Coefficients with these slopes, and as near as may be to any `scores` of all the rows."""

    @abstractmethod
    def information(self) -> Array:
        """In the slopes at `point`, with the groups eliminated."""

    @abstractmethod
    def null_loglik(self, rows: Array) -> float: ...

    def effects(self, slopes: Array, null_slopes: Array) -> tuple[tuple[Array, ...], ...]:
        """The effects that go with the columns' `slopes`, and those that cancel `null_slopes`."""
        return (), ()

    def separated_at_once(self) -> Array:
        """Rows that are known to be separated before any fit."""
        return self.rows[:0]

    def observe(self, before: Point, after: Point, length: float) -> None:
        """Every step has its own Hessian."""

    def drop_aliased(self) -> None:
        """Leaves in X well-conditioned columns: the original ones times `transform`."""
        size = self.X.shape[1]
        self.transform, self.relations = np.eye(size), np.empty((0, size))
        self.aliased = np.zeros(size, bool)
        squares = np.maximum(self.centred, 1e-9 * self.uncentred) ** 2
        if is_well_conditioned(self.gram, squares):
            return
        within = self.within()
        self.aliased, self.relations, _, root = find_relations(within, self.centred, self.uncentred)
        self.transform = self.transform[:, ~self.aliased]
        if is_well_conditioned(root.T @ root, squares[~self.aliased]):
            self.X, self.gram = self.X @ self.transform, root.T @ root
        else:
            self.transform = self.transform @ np.linalg.inv(root)
            self.X, self.gram = within @ self.transform, np.eye(len(root))

    def descend(self, point: Point, may_separate: bool = False) -> Status:
        finish = minimise(self, self, point, replace(_GOAL, may_separate=may_separate))
        assert isinstance(finish.point, WithinPoint)
        self.point, self.iterations = finish.point, self.iterations + finish.iterations
        return finish.status

    def may_hide_separation(self) -> bool:
        """Whether a long step may have left separated rows too little curvature to be noticed."""
        weight = self.data.total_weight / self.data.n_rows
        if min(np.abs(each).min() for each in self.point.residuals) > 1e-11 * weight:
            return False
        squares = 1e-2 * weight * self.gram.diagonal()
        return len(self.design.codes) > 1 or not is_well_conditioned(self.information(), squares)

    def settled(self) -> Array:
        """The rows whose residuals are too large for them to be separated."""
        y, scale = self.data.y[self.rows], max(self.point.value, 0.01 * self.data.total_weight)
        sizes = np.abs(np.concatenate(self.point.residuals))
        # In the tail of a probit or cloglog, a residual is many times its row's loss.
        margin = np.where(sizes > 0.01 * weights_of(self.data, self.rows), 30, 1000)
        settled: Array = (sizes > margin * FLAT * scale) | ((y > 0) & (y < 1))
        return settled


def fit_within(
    kind: type[WithinProblem],
    data: Dataset,
    codes: Sequence[Array],
    start: GroupedFit | None,
    held: Mapping[int, float] | None,
) -> GroupedFit:
    """`data` must be binary, and in memory."""
    X, coef, held = _dense(data), np.zeros(data.n_columns), held or {}
    coef[list(held)] = list(held.values())
    free = np.setdiff1d(np.arange(1, data.n_columns), list(held))
    with np.errstate(all="ignore"):  # `drop_aliased` reports any NaN or infinity
        shift = own_shift(X)
    design = FreeDesign(data, X, shift, data.offset, codes)
    if held:
        offset = (X - shift) @ coef[1:] + (0.0 if data.offset is None else data.offset)
        design = FreeDesign(data, X.take(free - 1, axis=1), shift[free - 1], offset, codes)
    rows, left_out, limits = _informative(data, codes)
    used = np.zeros(data.n_rows, bool)
    used[rows] = True
    fitted, signs, direction = used.copy(), np.zeros(len(coef)), np.zeros(len(coef))
    with thread_budget():
        problem = kind(design, rows)
        problem.drop_aliased()
        aliased = {
            int(column): "groups" if np.count_nonzero(relation) == 1 else "columns"
            for column, relation in zip(free[problem.aliased], problem.relations, strict=True)
        }
        null_loglik, (n_absorbed, is_exact) = problem.null_loglik(rows), problem.n_absorbed
        while fitted.any() and (found := _maximise(problem, X, start, free)):
            fitted[found[0]] = False
            # An earlier round saw only part of the cone, so its signs may not hold on the whole.
            signs[free] = np.where(signs[free] == 0, found[1], np.nan)
            direction[free] += found[2]
            undetermined = ~np.isin(free, list(aliased))
            if fitted.any():
                problem = kind(design, np.flatnonzero(fitted))
                problem.drop_aliased()
                new = problem.relations[undetermined[problem.aliased]]
                undetermined = np.abs(new).sum(axis=0) > 0
            # The factors alone may have separated every row that told of a slope.
            signs[free[undetermined & (signs[free] == 0)]] = np.nan
        bread, relations = np.empty((0, 0)), np.eye(len(coef))[free]
        effects = null_effects = tuple(np.empty(0) for _ in codes if n_absorbed)
        if fitted.any():
            transform = problem.to_columns = relations.T @ problem.transform
            coef += transform @ problem.point.coef[0, : transform.shape[1]]
            bread, relations = inverse_root(problem.information()), problem.relations @ relations
        # Each relation counts in the units of its columns' ranges. With no row, all are free.
        spans = np.abs(relations[:, 1:]) @ np.ptp(X, axis=0) if len(relations) else np.empty(0)
        mix = np.random.default_rng(0).uniform(1, 2, len(spans))
        null_coef = mix / np.where(spans > 0, spans, 1.0) @ relations
        if fitted.any():
            effects, null_effects = problem.effects(coef[free], null_coef[free])
    effects = tuple(
        np.where(b != 0, b, _padded(a, b)) for a, b in zip(effects, limits, strict=False)
    )
    for first in effects[:1]:
        first -= coef[1:] @ shift
    estimates, separated, separation = coef.copy(), used & ~fitted, None
    estimates[[0, *aliased]] = np.nan
    if separated.any():
        estimates[signs != 0] = signs[signs != 0] * np.inf
        by_column = signs[None], direction[None], coef[None]
        separation = Separation(not fitted.any(), int(separated.sum()), *by_column)
    sizes = [(counts := np.bincount(each[rows]))[counts > 0] for each in codes]
    return GroupedFit(
        estimates=estimates[None],
        finite_part=coef[None],
        aliased=aliased,
        relations=relations,
        loglik=-problem.point.loss if fitted.any() else 0.0,
        null_loglik=null_loglik,
        used=used,
        left_out=left_out,
        n_groups=tuple(map(len, sizes)),
        typical_size=float(np.median(max(sizes, key=len))),
        n_absorbed=n_absorbed,
        n_absorbed_is_exact=is_exact,
        n_parameters=len(free) - len(aliased) + n_absorbed,
        separation=separation,
        separated=separated,
        effects=effects,
        null_coef=null_coef,
        null_effects=tuple(_padded(a, b) for a, b in zip(null_effects, limits, strict=False)),
        iterations=problem.iterations,
        bread=bread,
        scores=problem,
    )


def _maximise(
    problem: WithinProblem, X: Array, start: GroupedFit | None, free: Array
) -> tuple[Array, Array, Array] | None:
    """Leaves the optimum in `problem`, or gives the separated rows, signs and direction."""
    design, rows = problem.design, problem.rows
    signs, direction, kept = np.zeros(len(free)), np.zeros(len(free)), ~problem.aliased
    if len(separated := problem.separated_at_once()):
        return separated, signs, direction
    point = problem.first_point(problem.start(np.zeros(kept.sum()), None))
    if start is not None and start.separation is None:
        scores = X @ start.finite_part[0, 1:]
        for effects, codes in zip(start.effects, design.codes, strict=False):
            known = np.where(np.isfinite(effects), effects, -scores.mean())
            scores += known.take(codes, mode="clip")
        slopes = np.linalg.solve(problem.transform[kept], start.finite_part[0, free[kept]])
        warm = problem.evaluate(problem.start(slopes, scores))
        point = warm if warm.value < point.value else point
    status = problem.descend(point, may_separate=True)
    if status is not Status.CONVERGED or problem.may_hide_separation():
        from berkson.inference.grouped.within_separation import find_separated

        shift, scores = design.shift[kept], np.concatenate(problem.point.scores)
        columns = design.gather(rows)[:, kept] - shift
        factors, y = Factors([each[rows] for each in design.codes]), problem.data.y[rows]
        if found := find_separated(columns, shift, factors, y, problem.settled(), scores):
            signs[kept], direction[kept] = found.signs, found.direction
            return rows[found.rows], signs, direction
    if status is not Status.CONVERGED:
        status = problem.descend(problem.point)
    if status is not Status.CONVERGED:
        raise ConvergenceError(
            f"The fit stopped short of its maximum after {problem.iterations} steps. Look for a "
            "vast value in a predictor or the offset, or for a near copy of the outcome."
        )
    return None


def _informative(
    data: Dataset, codes: Sequence[Array]
) -> tuple[Array, tuple[LeftOut, ...], list[Array]]:
    """The rows left once no group's outcome is constant, and the lost groups' infinite effects."""
    rows = np.arange(data.n_rows) if data.weights is None else np.flatnonzero(data.weights > 0)
    limits = [np.zeros(each.max() + 1) for each in codes]
    lost, unchanged, k = np.zeros((len(codes), 2), int), 0, 0
    while unchanged < len(codes) and len(rows):
        chosen = slice(None) if len(rows) == data.n_rows else rows
        groups = codes[k][chosen]
        counts, events = np.bincount(groups), np.bincount(groups, data.y[chosen])
        constant = (counts > 0) & np.array([events == 0, events == counts])
        unchanged += 1
        if constant.any():
            lost[k] += constant @ counts
            limits[k][: len(counts)][constant[0]] = -np.inf
            limits[k][: len(counts)][constant[1]] = np.inf
            rows, unchanged = rows[~constant.any(axis=0)[groups]], 1
        k = (k + 1) % len(codes)
    if not len(rows):
        raise InputError(
            "No group has both an event and a non-event, so there is nothing to compare within "
            "groups. Check that the right column names them, or use larger groups."
        )
    left_out = tuple(
        LeftOut(k, "only events" if side else "no events", int(n_groups), int(lost[k, side]))
        for k, side in np.argwhere(lost).tolist()
        for n_groups in [np.sum(limits[k] == (np.inf if side else -np.inf))]
    )
    return rows, left_out, limits


def _dense(data: Dataset) -> Array:
    if isinstance(data.X, np.ndarray):
        return data.X
    if (needed := 16 * data.n_rows * data.n_columns) > 1e9 and needed > default_memory():
        raise InputError(
            f"The {data.n_columns - 1:,} columns beside the groups would take "
            f"{readable_size(needed)}. Absorb the factors with many levels too."
        )
    return np.asarray(data.X.toarray())


def _padded(values: Array, like: Array) -> Array:
    return np.pad(values, (0, len(like) - len(values)), constant_values=np.nan)


def weights_of(data: Dataset, rows: Array) -> Array:
    weights = part(data.weights, rows)
    return np.ones(len(rows)) if weights is None else weights
