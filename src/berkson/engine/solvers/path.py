"""The optimum at each of a sequence of penalty strengths."""

from collections.abc import Iterable, Iterator

import numpy as np

from berkson.engine.dataset import Dataset
from berkson.engine.objective import Objective
from berkson.engine.penalty import Penalty, Terms
from berkson.engine.solution import Solution
from berkson.engine.solvers import starts
from berkson.engine.solvers.choice import MAX_ITER, TOLERANCE, solve, solve_proximal, solving
from berkson.engine.solvers.extrapolation import Extrapolator
from berkson.engine.solvers.filled import FilledColumns


def solve_path(
    data: Dataset,
    unit: Penalty,
    strengths: Iterable[float],
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
) -> Iterator[Solution]:
    """A solution for `unit` times each strength, each started from those before it."""
    strengths = [float(strength) for strength in strengths]
    solutions = _path(data, unit, strengths, tol, max_iter)
    # The caller's code between solutions runs under its own thread and error settings.
    try:
        for _ in strengths:
            with solving():
                solution = next(solutions)
            yield solution
    finally:
        data.forget()


def _path(
    data: Dataset, unit: Penalty, strengths: list[float], tol: float, max_iter: int
) -> Iterator[Solution]:
    if filled := FilledColumns.of(data, unit):
        for narrow in _path(filled.data, filled.penalty, strengths, tol, max_iter):
            yield filled.expand(narrow, data)
    elif unit.is_smooth:
        yield from _smooth_path(data, unit, strengths, tol, max_iter)
    else:
        yield from solve_proximal(data, unit, strengths, None, tol, max_iter)


def _smooth_path(
    data: Dataset, unit: Penalty, strengths: list[float], tol: float, max_iter: int
) -> Iterator[Solution]:
    history = Extrapolator(smooth=True)
    row_space = starts.RowSpace.of(data, unit) if all(strengths) else None
    if row_space is not None:
        for strength, small in zip(
            strengths,
            _smooth_path(row_space.data, Penalty(l2=1.0), strengths, tol, max_iter),
            strict=True,
        ):
            start = data.to_original(row_space.expand(small.coef))
            yield solve(data, unit * strength, start, tol=tol, max_iter=max_iter)
        return
    for strength in strengths:
        guess = data.to_original(history.guess(strength)) if history else None
        solution = solve(data, unit * strength, guess, tol=tol, max_iter=max_iter)
        history.add(strength, solution.centred)
        yield solution


def largest_strength(data: Dataset, unit: Penalty) -> float:
    """The least strength at which every coefficient with an L1 penalty is zero."""
    terms = Terms.of(unit, data.n_scores, data.n_columns)
    penalised = terms.l1 > 0
    if not penalised.any():
        return 0.0
    others = np.flatnonzero(~penalised)
    rest = terms.columns(others[1:])
    bounded = np.isfinite(rest.lower).any() or np.isfinite(rest.upper).any()
    bounds = Penalty(lower=rest.lower[0], upper=rest.upper[0]) if bounded else Penalty()
    coef = np.zeros((data.n_scores, data.n_columns), order="F")
    with solving():
        coef[:, others] = solve(data.columns(others), bounds, tol=0.0).centred
        gradient = Objective(data, np.zeros(data.n_columns)).first_point(coef).gradient
        data.forget()
    ratios = terms.pull_from_zero(gradient)[:, penalised] / terms.l1[penalised]
    return max(0.0, float(ratios.max())) * (1 + 1e-12)
