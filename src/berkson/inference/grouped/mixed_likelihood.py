"""Minus the log-likelihood of some whole groups, with their effects integrated out.

Scores are X b + A u + offset with u standard normal, and A = Z R, where R R' is the covariance of
a group's effects. The parameters are b and then the free entries of the lower triangular R. No
sign is constrained, so a variance of 0 is an ordinary stationary point. H = I + A'WA is the
curvature in u, and v = H^-1 (the slope in u of all but the mode's own equation) is the adjoint
that carries the modes' movement into the exact gradient.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.sparse import csr_array

from berkson.engine.arrays import Array
from berkson.engine.families import Family
from berkson.engine.solvers.line_search import is_sufficient, shortened
from berkson.engine.threads import stop_if_cancelled
from berkson.inference.grouped.elimination import Elimination, Entries, Loading, Pattern

_SAFE_MOVE = 0.5  # of a score: curvature changes so little that a Newton step must descend
_DIFFERENCE = 1e-4  # of a score, for a link's third and fourth derivatives
_IN_CACHE = 40_000  # numbers


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """Rows that share no group with any others."""

    family: Family
    design: Array  # (p, rows), whitened
    y: Array
    weights: Array | None
    offset: Array | None
    columns: list[Loading]  # Z, by effect
    entries: list[tuple[int, int]]  # of R, that are parameters
    pattern: Pattern

    def loss(self, scores: Array) -> float:
        return self.family.value_and_residuals(scores[None], self.y, self.weights)[0]

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """The weighted loss's first and second."""
        if not self.family.is_logit:
            first = self.family.value_and_residuals(scores[None], self.y, self.weights)[1][0]
            return first, self._curvature(scores)
        # Beside the prior's curvature of 1 the tails need no relative accuracy, which saves half.
        first = _risks(scores)
        second = 1 - first
        second *= first
        first -= self.y
        return self.weighted(first), self.weighted(second)

    def curvature_slope(self, scores: Array, curvature: Array) -> Array:
        if self.family.is_logit:
            return np.asarray(np.tanh(-0.5 * scores) * curvature)
        above, below = (self._curvature(scores + side) for side in (_DIFFERENCE, -_DIFFERENCE))
        return np.asarray((above - below) / (2 * _DIFFERENCE))

    def curvature_bend(self, scores: Array, curvature: Array) -> Array:
        if self.family.is_logit:
            return np.asarray((1.5 * np.tanh(0.5 * scores) ** 2 - 0.5) * curvature)
        above, below = (self._curvature(scores + side) for side in (_DIFFERENCE, -_DIFFERENCE))
        return np.asarray((above + below - 2 * curvature) / _DIFFERENCE**2)

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def _curvature(self, scores: Array) -> Array:
        return np.asarray(self.family.curvature(scores[None], self.y, self.weights).diagonal[0])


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
        self.rows, width = rows, len(rows.design)
        self.loadings = [0.0] * len(rows.columns)
        for (i, j), entry in zip(rows.entries, parameters[width:].tolist(), strict=True):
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
        total = self.residuals + pull - self.curvature * self._times(adjoint)
        self.value = self._penalised_loss + self.factor.log_determinant / 2
        self.value += float(pull @ self._last_change)
        slopes = []
        for i, j in rows.entries:
            effect, span, column = pattern.effects[j], pattern.spans[j], rows.columns[i]
            slopes.append(
                effect.sum(total, column) @ self.modes[span]
                - effect.sum(self.residuals, column) @ adjoint[span]
                + (self.curvature @ solved[j] * column if isinstance(column, float) else 0.0)
                + (0.0 if isinstance(column, float) else self.curvature * column @ solved[j])
            )
        self.gradient = np.append(rows.design @ total, slopes)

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

    def average_information(self) -> Array:
        """A cheap positive stand-in for the Hessian (Gilmour, Thompson and Cullis, 1995)."""
        rows, moves = self.rows, []
        for i, j in rows.entries:
            effect, column = rows.pattern.effects[j], rows.columns[i]
            move = effect.spread(self.modes[rows.pattern.spans[j]], column)
            move -= effect.spread(effect.sum(self.residuals, column), self.loadings[j])
            moves.append(move * 0.5**0.5)
        columns = np.vstack([rows.design, *moves])
        weighted = columns * self.curvature
        sums = self._transposed_times(weighted)
        return np.asarray(weighted @ columns.T - sums @ self.factor.solve(sums).T)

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
        super().__init__(rows, parameters, near, tolerance)

    def _integrate(self) -> None:
        rows, group, column = self.rows, self.rows.pattern.effects[0], self.rows.columns[0]
        variance = self.inverse[0, 0]
        away = self._nodes[:, None] * np.sqrt(variance)  # (nodes, groups), from the modes
        effects = self.modes + away
        logs = self._log_weights[:, None] - effects**2 / 2
        residuals = np.empty((len(away), len(rows.y)))
        for run, scores in self._scores_at_nodes():
            losses, found = rows.family.terms(scores[None], rows.y)
            logs[run] -= group.sum(rows.weighted(losses))
            residuals[run] = rows.weighted(found[0])
        largest = logs.max(axis=0)
        posterior = np.exp(logs - largest)
        posterior /= (sums := posterior.sum(axis=0))
        self._posterior = posterior
        self.value = self.factor.log_determinant / 2 - float(np.sum(largest + np.log(sums)))

        # Were the rule exact, moving its nodes would change nothing: `drift` and `stretch` are 0.
        by_group = group.sum(residuals, column)
        slopes = posterior * (group.sum(residuals, self.loadings[0]) + effects)
        drift, stretch = slopes.sum(axis=0), 1 - np.sum(slopes * away, axis=0)
        solved = group.spread(variance * stretch, self.loadings[0])
        pull = self._pull([solved])
        adjoint = variance * (self._transposed_times(pull) + drift)
        pull -= self.curvature * self._times(adjoint)
        slope = np.sum(posterior * effects * by_group) + np.sum(self.curvature * solved * column)
        slope += group.sum(pull, column) @ self.modes - group.sum(self.residuals, column) @ adjoint
        pull += np.einsum("kn,kn->n", group.spread(posterior), residuals)
        self.gradient = np.append(rows.design @ pull, slope)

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


def _risks(scores: Array) -> Array:
    risks = np.negative(scores)
    np.exp(risks, out=risks)  # an overflow gives a risk of 0
    risks += 1
    return np.reciprocal(risks, out=risks)
