"""Wald tests, likelihood-ratio tests and profile intervals."""

import math
from dataclasses import replace

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.solution import Outcome
from berkson.errors import ConvergenceError
from berkson.inference.ascent import Ascent, constrained_falls, profile
from berkson.inference.maximum import Maximum, loss_at, solve_holding
from berkson.inference.tails import critical_value, two_sided_p


def wald_statistic(values: Array, root: Array) -> float:
    """values' V^-1 values for V = root @ root.T; NaN if V is singular or a value is not finite."""
    errors = np.linalg.norm(root, axis=1)
    if not (len(values) and np.isfinite(values).all() and errors.all()):
        return math.nan
    whitened, _, rank, _ = np.linalg.lstsq(root / errors[:, None], values / errors, rcond=1e-12)
    return float(whitened @ whitened) if rank == len(values) else math.nan


def likelihood_ratios(maximum: Maximum, masks: list[Array]) -> list[tuple[float, int]]:
    """The statistic and degrees of freedom for setting each mask of (1 + p) columns to 0."""
    basis, likelihood = maximum.basis, maximum.likelihood
    functions = basis.to_original(np.eye(basis.size))[:, basis.classes].transpose(1, 2, 0)
    held = [functions[:, mask & basis.columns].reshape(-1, basis.size) for mask in masks]
    falls = np.full(len(masks), np.nan)
    if likelihood.firth or (likelihood.limit is None and basis.columns[1:].all()):
        falls = constrained_falls(likelihood, maximum.top, held)
    return [
        (max(2 * fall, 0.0), len(rows))
        if len(rows) and not math.isnan(fall)
        else _ratio_by_refitting(maximum, mask, rows)
        for mask, rows, fall in zip(masks, held, falls.tolist(), strict=True)
    ]


def _ratio_by_refitting(maximum: Maximum, dropped: Array, held: Array) -> tuple[float, int]:
    basis, likelihood = maximum.basis, maximum.likelihood
    if likelihood.firth and not len(held):
        return 0.0, 0
    free = np.linalg.qr(held.T, mode="complete")[0][:, len(held) :]
    weighted = free.T @ maximum.information
    nearest = free @ np.linalg.solve(weighted @ free, weighted @ maximum.theta)
    if likelihood.firth:  # the penalty keeps the full design, as in logistf
        restricted = Ascent(likelihood, likelihood.start_near(nearest), free).climb()
        return max(2 * float(maximum.top.value[0] - restricted.value[0]), 0.0), len(held)
    start = basis.to_original(nearest[None])[0] * ~dropped if maximum.cone is None else None
    loglik, aliased = _restricted(_holding(basis.data, dropped), basis.baseline, dropped, start)
    # A column that was aliased may take a dropped one's place, as in R's drop1.
    remaining = (basis.data.intercept and not dropped[0]) + np.count_nonzero(
        ~(aliased | dropped)[1:]
    )
    df = len(basis.classes) * (basis.width - int(remaining))
    return (max(2 * (maximum.loglik - loglik), 0.0) if df else 0.0), df


def is_quick_to_profile(maximum: Maximum) -> bool:
    """Whether `profile_table` should take about a second at most."""
    # Under complete separation the likelihood is far from quadratic, and searches are longer.
    slowness = 8 if maximum.cone is not None and maximum.cone.complete else 1
    work = slowness * maximum.basis.size * maximum.likelihood.cost
    return maximum.basis.data.n_rows <= 20_000 and work <= 1e9


def profile_table(maximum: Maximum, level: float) -> Array:
    """(3, K, 1 + p): lower limits, upper limits and, for Firth's estimate, the p-values."""
    basis, firth = maximum.basis, maximum.likelihood.firth
    drop = critical_value(level) ** 2 / 2
    estimated = np.zeros(maximum.estimates.shape, dtype=bool)
    estimated[np.ix_(basis.classes, basis.columns)] = True
    finite = estimated & np.isfinite(maximum.estimates)
    functions = basis.to_original(np.eye(basis.size))[:, finite].T
    likelihood = replace(maximum.likelihood, basis=basis.for_many_grams() if firth else basis)
    found = profile(likelihood, maximum.top, functions, drop, tests=firth)
    table = np.full((3, *finite.shape), np.nan)
    table[:2, finite] = found[:2]
    if firth:
        table[2, finite] = two_sided_p(np.sqrt(2 * np.maximum(found[2], 0.0)))
    for row, column in np.argwhere(estimated & ~finite).tolist():
        table[:2, row, column] = _half_line(maximum, (row, column), drop)
    return table


def _holding(data: Dataset, held: Array) -> Dataset:
    """Uncentred if an intercept is `held`, as the engine would hold that of the centred columns."""
    return data.uncentred() if held[..., 0].any() else data


def _restricted(
    data: Dataset, baseline: int, held: Array, start: Array | None = None
) -> tuple[float, Array]:
    """The supremum of the log-likelihood with some coefficients held, and the aliased columns."""
    if not data.intercept and held[..., 1:].all():  # nothing is left to fit
        return -loss_at(
            data, np.zeros((data.n_scores, data.n_columns)) if start is None else start
        ), held
    solution = solve_holding(data, baseline, held, start)
    if solution.outcome not in (Outcome.CONVERGED, Outcome.SEPARATED):
        raise ConvergenceError(f"A restricted fit ended with {solution.outcome.name.lower()}.")
    return -solution.loss, solution.aliased


def _half_line(maximum: Maximum, place: tuple[int, int], drop: float) -> tuple[float, float]:
    """The interval of a coefficient that has no finite estimate. One end at most is finite."""
    from scipy.optimize import brentq

    sign = np.sign(maximum.estimates[place])
    if np.isnan(sign):
        return -math.inf, math.inf
    held = np.zeros(maximum.estimates.shape, dtype=bool)
    held[place] = True
    unit = sign * np.linalg.norm(maximum.basis.transform[place[1]])
    data, baseline = _holding(maximum.basis.data, held), maximum.basis.baseline

    def excess(steps: float) -> float:
        return maximum.loglik - _restricted(data, baseline, held, held * steps * unit)[0] - drop

    outward = 1.0 if excess(0.0) > 0 else -1.0
    near, far = 0.0, outward
    while excess(far) * outward > 0:
        near, far = far, 4 * far
    limit = unit * brentq(excess, near, far, xtol=1e-12, rtol=1e-10)
    return (limit, math.inf) if sign > 0 else (-math.inf, limit)
