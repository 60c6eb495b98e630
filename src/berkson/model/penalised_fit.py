"""Fit a penalised model, choosing its strength by cross-validation if none is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.curve import Tuning
from berkson.engine.dataset import Dataset, PerRow
from berkson.engine.folds import (
    check_room_for_folds,
    deal_folds,
    folds_worth_fitting,
    one_outcome_a_row,
    rare_notice,
    train_on_every_class,
    with_common_classes,
)
from berkson.engine.recipe import PenaltyRecipe, check_columnwise
from berkson.engine.solution import Solution, Status
from berkson.engine.solvers.choice import solve
from berkson.engine.threads import thread_budget
from berkson.errors import ConvergenceError, InputError
from berkson.model.bounds import bounds_notice
from berkson.model.penalised import FOLDS, Penalty, PenaltyRecord

# Coefficients err by about the root of the gap. This makes them agree wherever the rows live.
_TOLERANCE = 1e-15


@dataclass(frozen=True)
class PenalisedFit:
    solution: Solution
    record: PenaltyRecord
    notices: tuple[str, ...]


def fit_penalised(
    data: Dataset,
    penalty: Penalty,
    columns: Sequence[str],
    *,
    terms: Mapping[str, Sequence[int]],
    groups: PerRow | None = None,
    counted: bool = False,
    classes: Sequence[str],
    scales: Array | None = None,
) -> PenalisedFit:
    """`terms` gives positions among `columns`, and `scales` replace standard deviations.

    See `deal_folds` for `groups` and `counted`.
    """
    if not len(columns):
        raise InputError("The model has no predictors to penalise. Add some, or drop the penalty.")
    recipe = replace(_recipe(penalty, columns, terms), scales=scales)
    with thread_budget():
        if penalty.strength is None:
            check_room_for_folds(data)
            groups = data.vector(groups) if isinstance(groups, str) else groups
            counted = groups is None and (counted or data.weights is None)
            rows = one_outcome_a_row(data) if counted else data
            tuning, notices = _tune(rows, recipe, penalty, groups, counted, classes)
            record = PenaltyRecord(penalty, tuning.strengths[tuning.chosen], tuning)
        else:
            record, notices = PenaltyRecord(penalty, penalty.strength), ()
        solution = solve(data, recipe.unit(data) * record.strength, tol=_TOLERANCE)
    if not record.strength:
        return PenalisedFit(solution, record, (bounds_notice(data, recipe, solution, columns),))
    if solution.status is Status.SEPARATED:
        raise InputError(
            "The columns with a penalty factor of 0 separate the outcome, so they have no finite "
            "estimate. Give them a factor above 0."
        )
    if solution.status is not Status.CONVERGED:
        raise ConvergenceError(
            f"The {record.name} fit at strength {record.strength:.4g} ended short of its optimum "
            f"({solution.status}). Use a stronger penalty."
        )
    return PenalisedFit(solution, record, notices)


def _tune(
    data: Dataset,
    recipe: PenaltyRecipe,
    penalty: Penalty,
    groups: Array | None,
    counted: bool,
    classes: Sequence[str],
) -> tuple[Tuning, tuple[str, ...]]:
    from berkson.engine.tuning import PenaltySearch, log_loss_judge

    n_folds = penalty.folds or FOLDS
    data, merged = with_common_classes(data, n_folds)
    # The standard error of fewer folds is larger, which would change what the 1se rule chooses.
    needs_all = penalty.folds or penalty.grid or penalty.rule == "1se"
    first = None if needs_all else folds_worth_fitting(data, n_folds, groups, counted)
    dealt = deal_folds(data, n_folds, penalty.seed, groups, counted, first)
    folds, rare = train_on_every_class(data, dealt)
    sizes = np.array([fold.test_weights(data.weights).sum() for fold in folds])
    judge = log_loss_judge(data, data.weights)
    plan = PenaltySearch(data, [recipe], folds, sizes, judge, penalty.rule)
    trials = plan.run(np.array(penalty.grid)) if penalty.grid else plan.search()
    tuning = plan.best_curve(trials)[1]
    notices = (
        trials.convergence_notice(),
        rare_notice([classes[code] for code in np.flatnonzero(np.isin(merged, rare)).tolist()]),
        tuning.edge_notice("Penalty(grid=...)"),
    )
    return tuning, tuple(filter(None, notices))


def _recipe(
    penalty: Penalty, columns: Sequence[str], terms: Mapping[str, Sequence[int]]
) -> PenaltyRecipe:
    def by_column(argument: str, default: float) -> Array | None:
        values: dict[str, float] = getattr(penalty, argument)
        if not values:
            return None
        positions = dict(terms)
        if not values.keys() <= terms.keys():  # only then are the columns named
            positions = {name: [j] for j, name in enumerate(columns)} | positions
        vector = np.full(len(columns), default)
        for name in sorted(
            values, key=lambda name: name not in terms
        ):  # a column outranks its term
            if name not in positions:
                known = [*columns[:10_000], *terms]
                near = get_close_matches(name, dict.fromkeys(known), n=3) or known[:3]
                raise InputError(
                    f"The penalty's {argument} names {name!r}, which is no column or term of the "
                    f"model. Use a name such as {' or '.join(map(repr, near))}."
                )
            vector[list(positions[name])] = values[name]
        return vector

    vectors = by_column("factors", 1.0), by_column("lower", -np.inf), by_column("upper", np.inf)
    checked = check_columnwise(columns, *vectors)
    return PenaltyRecipe(
        penalty.l1_ratio, *checked, standardize=bool(penalty.standardize), mean_loss=True
    )
