"""Likelihood-ratio tests and profile intervals."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.solution import Status
from berkson.errors import ConvergenceError
from berkson.inference.ascent import HigherPeak, check_below, climb, constrained_falls, profile
from berkson.inference.basis import Basis, inverse_root
from berkson.inference.maximum import Maximum, loss_at, solve_holding
from berkson.inference.tails import critical_value, two_sided_p

_MOST_PEAKS = 8


def likelihood_ratios(maximum: Maximum, masks: list[Array]) -> list[tuple[float, int]]:
    """The statistic and degrees of freedom for setting each mask of coefficients to 0.

    The statistics are NaN if the search shows that Firth's estimate is not at its highest peak.
    """
    basis, likelihood = maximum.basis, maximum.likelihood
    functions = basis.to_original(np.eye(basis.size))
    held = [functions[:, basis.estimated & mask].T for mask in masks]
    falls = np.full(len(masks), np.nan)
    is_plain = likelihood.limit is None and basis.columns[1:].all() and basis.is_complete
    try:
        if likelihood.firth or is_plain:
            falls = constrained_falls(likelihood, maximum.top, held)
        return [
            (max(2 * fall, 0.0), len(rows))
            if len(rows) and not math.isnan(fall)
            else _ratio_by_refitting(maximum, mask, rows)
            for mask, rows, fall in zip(masks, held, falls.tolist(), strict=True)
        ]
    except HigherPeak:
        return [(math.nan, len(rows)) for rows in held]


def _ratio_by_refitting(maximum: Maximum, dropped: Array, held: Array) -> tuple[float, int]:
    basis, likelihood = maximum.basis, maximum.likelihood
    if likelihood.firth and not len(held):
        return 0.0, 0
    free = np.linalg.qr(held.T, mode="complete")[0][:, len(held) :]
    weighted = free.T @ maximum.information
    nearest = free @ np.linalg.solve(weighted @ free, weighted @ maximum.theta)
    if likelihood.firth:  # the penalty keeps the full design, as in logistf
        restricted, _ = climb(likelihood, likelihood.start_near(nearest), free)
        check_below(maximum.top, restricted)
        return max(2 * float(maximum.top.value[0] - restricted.value[0]), 0.0), len(held)
    start = basis.to_original(nearest[None])[0] * ~dropped if maximum.cone is None else None
    dropped = dropped[: basis.data.n_columns]
    loglik, aliased = _restricted(_holding(basis.data, dropped), basis.baseline, dropped, start)
    # A column that was aliased may take a dropped one's place, as in R's drop1.
    remaining = ~(aliased | dropped)
    remaining[0] &= basis.data.intercept
    df = len(basis.classes) * int(basis.columns.sum() - remaining.sum())
    return (max(2 * (maximum.loglik - loglik), 0.0) if df else 0.0), df


def coefficient_falls(maximum: Maximum) -> Array:
    """How far the log-likelihood falls with each at 0, shaped like the estimates. Not Firth's."""
    basis, wanted = maximum.basis, _profiled(maximum.basis)
    falls = np.full(wanted.shape, np.nan)
    if maximum.likelihood.limit is None and basis.is_complete:
        functions = basis.to_original(np.eye(basis.size))[:, wanted].T
        falls[wanted] = constrained_falls(maximum.likelihood, maximum.top, list(functions[:, None]))
    for row, column in np.argwhere(wanted & np.isnan(falls)).tolist():
        held = np.zeros((len(falls), basis.data.n_columns), dtype=bool)
        held[row, column] = True
        with suppress(ConvergenceError):
            loglik, _ = _restricted(_holding(basis.data, held), basis.baseline, held)
            falls[row, column] = maximum.loglik - loglik
    return falls


def _profiled(basis: Basis) -> Array:
    """Marks the coefficients that were estimated, but not thresholds."""
    return basis.estimated & (np.arange(basis.estimated.shape[1]) < basis.data.n_columns)


def highest_peak(maximum: Maximum) -> tuple[Maximum, Array | None]:
    """Firth's estimate and its 95% `profile_table`, if that takes about a second at most.

    Whenever a profile passes over a higher peak, the estimate moves there and they start again.
    """
    # Under complete separation the likelihood is far from quadratic, and searches are longer.
    slowness = 8 if maximum.cone is not None and maximum.cone.complete else 1
    work = slowness * maximum.basis.size * maximum.likelihood.cost
    if not maximum.likelihood.firth or maximum.basis.data.n_rows > 20_000 or work > 1e9:
        return maximum, None
    for _ in range(_MOST_PEAKS):
        try:
            return maximum, _profile_table(maximum, 0.95)
        except HigherPeak as peak:
            maximum = maximum.moved_to(peak)
    return maximum, profile_table(maximum, 0.95)


def profile_table(maximum: Maximum, level: float) -> Array:
    """Lower limits, upper limits and, for Firth's estimate, p-values, shaped like the estimates.

    All are NaN if Firth's estimate proves not to be at its highest peak, and so are thresholds'.
    """
    try:
        return _profile_table(maximum, level)
    except HigherPeak:
        return np.full((3, *maximum.estimates.shape), np.nan)


def _profile_table(maximum: Maximum, level: float) -> Array:
    basis, firth = maximum.basis, maximum.likelihood.firth
    drop = critical_value(level) ** 2 / 2
    wanted = _profiled(basis)
    batched = wanted & np.isfinite(maximum.estimates) & basis.is_complete
    functions = basis.to_original(np.eye(basis.size))[:, batched].T
    likelihood = replace(maximum.likelihood, basis=basis.for_many_grams() if firth else basis)
    found = profile(likelihood, maximum.top, functions, drop, tests=firth)
    table = np.full((3, *wanted.shape), np.nan)
    table[:2, batched] = found[:2]
    if firth:
        table[2, batched] = two_sided_p(np.sqrt(2 * np.maximum(found[2], 0.0)))
    for row, column in np.argwhere(wanted & ~batched).tolist():
        table[:2, row, column] = _limits_by_refitting(maximum, (row, column), drop)
    return table


def _holding(data: Dataset, held: Array) -> Dataset:
    """Uncentred if an intercept is `held`, as the engine would hold that of the centred columns."""
    return data.uncentred() if held[..., 0].any() else data


def _restricted(
    data: Dataset, baseline: int, held: Array, start: Array | None = None
) -> tuple[float, Array]:
    """The supremum of the log-likelihood with some coefficients held, and the aliased columns."""
    if not data.intercept and held[..., 1:].all():  # nothing is left to fit
        coef = np.zeros((data.n_scores, data.n_columns)) if start is None else start
        return -loss_at(data, coef), held
    solution = solve_holding(data, baseline, held, start)
    if solution.status not in (Status.CONVERGED, Status.SEPARATED):
        raise ConvergenceError(f"A restricted fit ended with {solution.status.name.lower()}.")
    return -solution.loss, solution.aliased


def _limits_by_refitting(maximum: Maximum, place: tuple[int, int], drop: float) -> list[float]:
    """Brent's method on the profile. An infinite estimate has one finite limit at most."""
    from scipy.optimize import brentq

    basis, estimate = maximum.basis, maximum.estimates[place]
    held = np.zeros(maximum.estimates.shape, dtype=bool)
    held[place] = True
    columns = held[:, : basis.data.n_columns]
    data, origin, path = _holding(basis.data, columns), 0.0 * held, held * basis.scales[place[1]]
    if np.isfinite(estimate):  # the others follow as the Wald interval's would
        root = basis.to_original(inverse_root(maximum.information).T)
        own = root[:, *place]
        origin, path = maximum.finite_part, np.tensordot(own / np.linalg.norm(own), root, 1)

    def limit(side: float) -> float:
        @cache
        def excess(steps: float) -> float:
            loglik, _ = _restricted(data, basis.baseline, columns, origin + side * steps * path)
            return math.sqrt(max(maximum.loglik - loglik, 0.0)) - math.sqrt(drop)

        outward = 1.0 if excess(0.0) < 0 else -1.0
        near, far = 0.0, 2.5 * outward
        while excess(far) * outward < 0:
            near, far = far, 4 * far
        return float(origin[place] + side * path[place] * brentq(excess, near, far, xtol=1e-9))

    return [
        side * math.inf if np.isnan(estimate) or estimate == side * math.inf else limit(side)
        for side in (-1.0, 1.0)
    ]
