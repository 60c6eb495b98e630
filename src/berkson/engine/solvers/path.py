"""The optimum at each of a sequence of penalty strengths."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from berkson.engine.dataset import Dataset
from berkson.engine.objective import Objective
from berkson.engine.penalty import PenaltyArrays, SlopePenalty
from berkson.engine.solution import Solution
from berkson.engine.solvers import starts
from berkson.engine.solvers.choice import (
    MAX_ITER,
    TOLERANCE,
    examine,
    solve,
    solve_proximal,
    solve_smooth,
    solving,
)
from berkson.engine.solvers.empty_columns import NonEmptyColumns
from berkson.engine.solvers.extrapolation import Extrapolator
from berkson.engine.solvers.ordinal import OrdinalObjective
from berkson.engine.whitening import nearly_equal_columns

_FEW_CELLS, _AT_ONCE = 100_000, 25  # on so few, changing settings costs as much as a solution


def solve_path(
    data: Dataset,
    unit: SlopePenalty,
    strengths: Iterable[float],
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
) -> Iterator[Solution]:
    """A solution for `unit` times each strength, each started from those before it."""
    strengths = [float(strength) for strength in strengths]
    solutions = _path(data, unit, strengths, tol, max_iter)
    # The caller's code between solutions runs under its own thread and error settings.
    at_once = _AT_ONCE if data.n_rows * data.n_scores * data.n_columns < _FEW_CELLS else 1
    try:
        for _ in range(0, len(strengths), at_once):
            with solving():
                found = list(islice(solutions, at_once))
            yield from found
    finally:
        data.forget()


def _path(
    data: Dataset, unit: SlopePenalty, strengths: list[float], tol: float, max_iter: int
) -> Iterator[Solution]:
    if data.family.n_thresholds or (unit.is_smooth and not all(strengths)):
        start = None  # each is examined afresh, since other columns are aliased at strength 0
        for strength in strengths:
            solution = solve(data, unit * strength, start, tol=tol, max_iter=max_iter)
            start = solution.coef
            yield solution
    elif used := NonEmptyColumns.of(data, unit):
        for narrow in _path(used.data, used.penalty, strengths, tol, max_iter):
            yield used.expand(narrow, data)
    elif unit.is_smooth:
        yield from _smooth_path(data, unit, strengths, tol, max_iter)
    else:
        yield from solve_proximal(data, unit, strengths, None, tol, max_iter)


def _smooth_path(
    data: Dataset, unit: SlopePenalty, strengths: list[float], tol: float, max_iter: int
) -> Iterator[Solution]:
    weakest = min(strengths)
    aliased, whitening = examine(data, unit * weakest)
    if whitening is not None:
        data, unit = whitening.data, SlopePenalty(l2=whitening.l2 / weakest)
    history, smaller = Extrapolator(smooth=True), None
    if row_space := starts.RowSpace.of(data, unit):
        smaller = _smooth_path(row_space.data, SlopePenalty(l2=1.0), strengths, tol, max_iter)
    for strength in strengths:
        guess = history.guess(strength) if history else None
        if row_space and smaller:
            guess = row_space.expand(next(smaller).coef)
        start = None if guess is None else data.to_original(guess)
        solution = solve_smooth(data, unit * strength, aliased, start, None, tol, max_iter)
        history.add(strength, solution.centred)
        yield solution if whitening is None else whitening.expand(solution)


def largest_strength(data: Dataset, unit: SlopePenalty) -> float:
    """The least strength at which every coefficient with an L1 penalty is zero."""
    terms = PenaltyArrays.of(unit, data.n_scores, data.n_columns)
    penalised = terms.l1 > 0
    if not penalised.any():
        return 0.0
    others = np.flatnonzero(~penalised)
    rest = terms.columns(others[1:])
    bounded = np.isfinite(rest.lower).any() or np.isfinite(rest.upper).any()
    bounds = SlopePenalty(lower=rest.lower[0], upper=rest.upper[0]) if bounded else SlopePenalty()
    coef = starts.null_model(data)
    with solving():
        fitted = np.append(others, np.arange(data.n_columns, coef.shape[1]))
        if len(others) > 2 and nearly_equal_columns(data, SlopePenalty(), ~penalised)[1:].any():
            # A subset of the columns cannot be whitened, so bounds hold the others at 0.
            lower, upper = np.where(penalised, 0.0, [terms.lower[0], terms.upper[0]])[:, 1:]
            coef = solve(data, SlopePenalty(lower=lower, upper=upper), tol=1e-13).centred
        else:
            coef[:, fitted] = solve(data.columns(others), bounds, tol=0.0).centred
        objective = OrdinalObjective if data.family.n_thresholds else Objective
        gradient = objective(data, np.zeros(data.n_columns)).first_point(coef).gradient
        gradient = gradient[:, : data.n_columns]
        data.forget()
    ratios = terms.pull_from_zero(gradient)[:, penalised] / terms.l1[penalised]
    return max(0.0, float(ratios.max())) * (1 + 1e-12)
