"""Minus the log-likelihood of some whole groups, with their effects integrated out.

Scores are X b + A u + offset with u standard normal, and A = Z R, where R R' is the covariance of
a group's effects. The parameters are b, any thresholds, and the free entries of the lower
triangular R. No sign is constrained, so a variance of 0 is an ordinary stationary point.
H = I + A'WA is the curvature in u. The gradient is exact: one more solve with H (the adjoint
method) accounts for how the modes move with the parameters.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.sparse import csr_array

from berkson.engine.arrays import Array
from berkson.engine.solvers.line_search import is_sufficient, shortened
from berkson.engine.threads import stop_if_cancelled
from berkson.inference.grouped.elimination import Elimination, Entries, Loading
from berkson.inference.grouped.mixed_rows import GroupedRows, OrdinalRows

_SAFE_MOVE = 0.5  # of a score: curvature changes so little that a Newton step must descend
_IN_CACHE = 40_000  # numbers


class Laplace:
    """Laplace's approximation at some parameters. The search for the modes starts from `near`."""

    value: float
    gradient: Array
    modes: Array
    factor: Elimination
    loadings: list[Loading]

    def __init__(
        self, rows: GroupedRows, parameters: Array, near: "Laplace | None", tolerance: float
    ) -> None:
        width, first_entry = len(rows.design), len(parameters) - len(rows.entries)
        self.rows = rows.with_thresholds(parameters[width:first_entry])
        self.loadings = [0.0] * len(rows.columns)
        for (i, j), entry in zip(rows.entries, parameters[first_entry:].tolist(), strict=True):
            self.loadings[j] = self.loadings[j] + entry * rows.columns[i]
        self.scores = parameters[:width] @ rows.design
        if rows.offset is not None:
            self.scores += rows.offset
        self._find_modes(near, tolerance)
        self.inverse: Entries = self.factor.selected_inverse()
        self._integrate()

    def _find_modes(self, near: "Laplace | None", tolerance: float) -> None:
        """Newton's method or, where factoring is dear, conjugate gradients on an old factor."""
        rows, pattern = self.rows, self.rows.pattern
        modes = np.zeros(pattern.size) if near is None else self._carried_over(near)
        scores = self.scores + self._times(modes)
        factor = near.factor if near else None
        direction, last, last_size = 0.0 * modes, 0.0 * modes, np.inf
        for attempt in range(1, 300):
            stop_if_cancelled()
            residuals, curvature = rows.derivatives(scores)
            slope = self._transposed_times(residuals) + modes
            if fresh := factor is None or not pattern.n_crossed or attempt % 25 == 0:
                factor = Elimination(pattern, self.loadings, curvature)
            assert factor is not None
            step = factor.solve(slope)
            size = float(step @ slope)
            carried = 0.0 if fresh else max(size - last @ slope, 0.0) / last_size  # Polak-Ribiere
            direction, last, last_size = carried * direction - step, step, size
            change = self._times(direction)
            if (move := max(change.max(), -change.min())) < tolerance:
                break
            descent, length = float(direction @ slope), 1.0
            if not fresh:
                length = -descent / (curvature * change @ change + direction @ direction)
            if not abs(length) * move < _SAFE_MOVE:
                length = min(length, 10 / move)
                before = rows.loss(scores) + modes @ modes / 2
                while abs(length) * move > _SAFE_MOVE / 100:
                    trial = modes + length * direction
                    rise = rows.loss(scores + length * change) + trial @ trial / 2 - before
                    if is_sufficient(rise, length, descent, before):
                        break
                    length = float(shortened(rise, length, descent))
            modes = modes + length * direction
            scores += change if length == 1 else length * change
        else:
            raise FloatingPointError("The groups' modes were not found.")
        if not fresh:
            factor = Elimination(pattern, self.loadings, curvature)
            direction = -factor.solve(slope)
            change = self._times(direction)
        self.factor, self.scores, self.curvature = factor, scores, curvature
        self._penalised_loss = rows.loss(scores) + float(modes @ modes + direction @ slope) / 2
        # The step that was too small to take still corrects these to first order.
        self._last_change, self.modes = change, modes + direction
        self.residuals = residuals + curvature * change

    def _carried_over(self, near: "Laplace") -> Array:
        """The modes at `near`, rescaled as far as the data, and not the prior, determine them."""
        modes = near.modes.copy()
        for i, span in enumerate(self.rows.pattern.spans):
            old, new = near.loadings[i], self.loadings[i]
            if isinstance(old, float) and isinstance(new, float) and old:
                prior, ratio = near.inverse[i, i], new / old
                modes[span] *= ratio / (prior + (1 - prior) * ratio**2)
        return modes

    def _integrate(self) -> None:
        rows, pattern = self.rows, self.rows.pattern
        solved = self._solved_rows()
        pull = self._pull(solved)
        self._adjoint = adjoint = self.factor.solve(self._transposed_times(pull))
        shift = self._times(adjoint)
        total = self.residuals + pull - self.curvature * shift
        self.value = self._penalised_loss + self.factor.log_determinant / 2
        self.value += float(pull @ self._last_change)
        slopes = []
        if isinstance(rows, OrdinalRows):
            slopes += self._threshold_slopes(rows, total, shift - self._last_change)
        for i, j in rows.entries:
            effect, span, column = pattern.effects[j], pattern.spans[j], rows.columns[i]
            slopes.append(
                effect.sum(total, column) @ self.modes[span]
                - effect.sum(self.residuals, column) @ adjoint[span]
                + self.curvature * column @ solved[j]
            )
        self.gradient = np.append(rows.design @ total, slopes)

    def _threshold_slopes(
        self, rows: OrdinalRows, total: Array, shift: Array, mean_residuals: Array | None = None
    ) -> list[float]:
        """The steps that gave `total`, the slope in each score, for each class's upper limit."""
        interval = rows.interval(self.scores)
        upper = interval.residuals[0] if mean_residuals is None else mean_residuals
        upper += self._half_variances * rows.upper_curvature_slope(self.scores)
        return list(rows.threshold_gradient(upper + interval.curvatures[0] * shift, total))

    def _solved_rows(self) -> list[Array]:
        """H^-1 A', at each row's own group of each effect."""
        solved: dict[int, Array] = {}
        for (i, j), cells in self.rows.pattern.cells.items():
            for own, other in {(i, j), (j, i)}:
                share = cells.spread(self.inverse[i, j], self.loadings[other])
                solved[own] = solved[own] + share if own in solved else share
        return [solved[i] for i in range(len(solved))]

    def _pull(self, solved: list[Array]) -> Array:
        """The slope of log det H / 2 in each score."""
        self._half_variances = solved[0] * (0.5 * self.loadings[0])
        for each, loading in zip(solved[1:], self.loadings[1:], strict=True):
            self._half_variances += each * (0.5 * loading)
        return np.asarray(
            self._half_variances * self.rows.curvature_slope(self.scores, self.curvature)
        )

    def total_score_variance(self) -> float:
        """The weighted sum of the scores' variances, given their groups' outcomes."""
        return 2 * float(self.rows.weighted(self._half_variances).sum())

    def average_information(self) -> Array:
        """A cheap positive stand-in for the Hessian (Gilmour, Thompson and Cullis, 1995)."""
        rows, moves, extra = self.rows, [], np.zeros((0, 0))
        if isinstance(rows, OrdinalRows):
            columns, extra = rows.threshold_information(self.scores)
            moves.append(columns)
        for i, j in rows.entries:
            effect, column = rows.pattern.effects[j], rows.columns[i]
            move = effect.spread(self.modes[rows.pattern.spans[j]], column)
            move -= effect.spread(effect.sum(self.residuals, column), self.loadings[j])
            moves.append(move * 0.5**0.5)
        columns = np.vstack([rows.design, *moves])
        weighted = columns * self.curvature
        sums = self._transposed_times(weighted)
        information: Array = weighted @ columns.T - sums @ self.factor.solve(sums).T
        thresholds = slice(len(rows.design), len(rows.design) + len(extra))
        information[thresholds, thresholds] += extra
        return information

    def coefficient_information(self) -> Array:
        """(2, p, p): the Hessian in b, and the part of it that is only an estimate.

        That part is tr(H^-1 dH H^-1 dH) / 2, taken over each factor's own blocks. With a single
        factor it is exact.
        """
        rows, pattern = self.rows, self.rows.pattern
        shifts = self.factor.solve(self._transposed_times(rows.design * self.curvature))
        moves = self._times(shifts)
        np.subtract(rows.design, moves, out=moves)  # of the scores, as the modes follow b
        slope = rows.curvature_slope(self.scores, self.curvature)
        weights = self._half_variances * rows.curvature_bend(self.scores, self.curvature)
        weights += self.curvature - slope * self._times(self._adjoint)
        information = (moves * weights) @ moves.T + shifts @ shifts.T
        trace = np.zeros_like(information)
        for factor in dict.fromkeys(pattern.effects):
            own = [i for i, effect in enumerate(pattern.effects) if effect is factor]
            inverse = np.array([[self.inverse[min(i, j), max(i, j)] for j in own] for i in own])
            changes = np.empty((len(moves), *inverse.shape))
            for a, b in zip(*np.triu_indices(len(own)), strict=True):
                weights = slope * (self.loadings[own[a]] * self.loadings[own[b]])
                changes[:, a, b] = changes[:, b, a] = factor.sum(moves, weights)
            products = np.einsum("abg,pbcg->pacg", inverse, changes)
            trace += np.tensordot(products, products, ([1, 2, 3], [2, 1, 3])) / 2
        return np.array([information - trace, trace * (len(set(pattern.effects)) > 1)])

    def _times(self, effects: Array) -> Array:
        return self.rows.pattern.times(self.loadings, effects)

    def _transposed_times(self, values: Array) -> Array:
        return self.rows.pattern.transposed_times(self.loadings, values)


class Quadrature(Laplace):
    """Adaptive Gauss-Hermite quadrature (Liu and Pierce, 1994) over one scalar effect."""

    def __init__(
        self,
        rows: GroupedRows,
        parameters: Array,
        near: Laplace | None,
        tolerance: float,
        points: int,
    ) -> None:
        self._nodes, self._log_weights = _hermite_rule(points)
        self._entry = parameters[-1]
        super().__init__(rows, parameters, near, tolerance)

    def _integrate(self) -> None:
        rows, group, column = self.rows, self.rows.pattern.effects[0], self.rows.columns[0]
        variance = self.inverse[0, 0]
        away = self._nodes[:, None] * np.sqrt(variance)  # (nodes, groups), from the modes
        effects = self.modes + away
        logs = self._log_weights[:, None] - effects**2 / 2
        is_ordinal = isinstance(rows, OrdinalRows)
        by_side = np.empty((1 + is_ordinal, len(away), len(rows.y)))
        for run, scores in self._scores_at_nodes():
            losses, by_side[:, run] = rows.terms(scores)
            logs[run] -= group.sum(losses)
        residuals = -by_side.sum(axis=0) if is_ordinal else by_side[0]
        largest = logs.max(axis=0)
        posterior = np.exp(logs - largest)
        posterior /= (sums := posterior.sum(axis=0))
        self._posterior = posterior
        self.value = self.factor.log_determinant / 2 - float(np.sum(largest + np.log(sums)))

        # Were the rule exact, moving its nodes would change nothing: `drift` and `stretch` are 0.
        by_group = group.sum(residuals, column)
        slopes = posterior * (self._entry * by_group + effects)
        drift, stretch = slopes.sum(axis=0), 1 - np.sum(slopes * away, axis=0)
        solved = group.spread(variance * stretch, self.loadings[0])
        pull = self._pull([solved])
        adjoint = variance * (self._transposed_times(pull) + drift)
        pull -= self.curvature * (shift := self._times(adjoint))
        slope = np.sum(posterior * effects * by_group) + np.sum(self.curvature * solved * column)
        slope += group.sum(pull, column) @ self.modes - group.sum(self.residuals, column) @ adjoint
        means = np.einsum("kn,skn->sn", group.spread(posterior), by_side)
        total, thresholds = pull + (-means.sum(axis=0) if is_ordinal else means[0]), []
        if isinstance(rows, OrdinalRows):
            thresholds = self._threshold_slopes(rows, total, shift, means[0])
        self.gradient = np.append(rows.design @ total, [*thresholds, slope])

    def coefficient_information(self) -> Array:
        """Louis's identity: the mean curvature less the variance of the groups' gradients."""
        rows, group = self.rows, self.rows.pattern.effects[0]
        design, count = np.ascontiguousarray(rows.design.T), len(rows.y)
        summing = csr_array((np.ones(count), np.arange(count), np.append(0, group.sizes.cumsum())))
        curvature, mean = np.zeros(count), np.zeros((group.count, design.shape[1]))
        second_moment = np.zeros(2 * design.shape[1:])
        at_nodes = (scores for _, some in self._scores_at_nodes() for scores in some)
        for posterior, scores in zip(self._posterior, at_nodes, strict=True):
            # Far out under the cloglog, derivatives are vast where the posterior is 0.
            summing.data, second = rows.derivatives(scores)
            curvature += group.spread(posterior) * second
            gradients = summing @ design
            mean += (shares := gradients * posterior[:, None])
            second_moment += shares.T @ gradients
        information = (rows.design * curvature) @ design - second_moment + mean.T @ mean
        return np.array([information, 0 * information])

    def _scores_at_nodes(self) -> Iterator[tuple[slice, Array]]:
        centre = self.scores + self._last_change
        unit = self._times(np.sqrt(self.inverse[0, 0]))
        at_once = max(1, _IN_CACHE // len(unit))
        for start in range(0, len(self._nodes), at_once):
            run = slice(start, start + at_once)
            yield run, centre + self._nodes[run, None] * unit


@cache
def _hermite_rule(points: int) -> tuple[Array, Array]:
    """Nodes, and the logarithms of weights for an integrand that has its own normal density."""
    nodes, weights = hermegauss(points)
    return nodes, np.log(weights / weights.sum()) + nodes**2 / 2
