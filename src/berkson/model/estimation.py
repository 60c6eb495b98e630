"""Coefficients by the method that the settings choose, with no errors or intervals."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import islice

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
from berkson.inference.maximum import Maximum, find_maximum
from berkson.model.bounds import bounds_notice
from berkson.model.penalised import FOLDS, Penalty, PenaltyRecord
from berkson.model.penalised_scales import indicator_scales
from berkson.model.settings import Settings
from berkson.tables.recipe.products import ordered
from berkson.tables.recipe.variables import MISSING
from berkson.tables.sample import Sample
from berkson.tables.streamed_sample import StreamedSample

# An ordinal fit holds dense arrays of columns by columns, and of thresholds by columns.
MOST_ORDINAL_COLUMNS = 5000
MOST_ORDINAL_CELLS = 50_000_000
# Coefficients err by about the root of the gap. This makes them agree wherever the rows live.
_TOLERANCE = 1e-15


@dataclass(frozen=True, eq=False)
class Estimation:
    method: str
    scoring_coef: Array
    data: Dataset
    details: Maximum | Solution  # the latter if penalised
    penalty: PenaltyRecord | None = None
    notices: tuple[str, ...] = ()


def estimate(
    sample: Sample | StreamedSample,
    settings: Settings,
    data: Dataset | None = None,
    groups: PerRow | None = None,
    start: Array | None = None,
) -> Estimation:
    """Fit `sample`, or `data`: its dataset reweighted, or some of its rows, as in a resample.

    When a penalty is tuned, rows of `data` with one code in `groups` stay in one fold.
    `start` holds coefficients near the answer, which only saves time.
    """
    if data is None:
        _check_size(sample)
        sample = _in_level_order(sample)
        data, groups = sample.dataset(settings.family(sample.outcome)), sample.clusters
    if settings.penalty is None:
        maximum = find_maximum(data, settings.method, sample.outcome.baseline, start)
        return Estimation(maximum.method, maximum.scoring_coef, data, maximum)
    return _penalised(sample, settings.penalty, data, groups)


def _penalised(
    sample: Sample | StreamedSample, penalty: Penalty, data: Dataset, groups: PerRow | None
) -> Estimation:
    """Its strength is chosen by cross-validation if none is given."""
    if not len(columns := sample.design.column_names):
        raise InputError("The model has no predictors to penalise. Add some, or drop the penalty.")
    scales = indicator_scales(sample) if penalty.standardize == "auto" else None
    recipe = replace(_recipe(penalty, columns, sample.design.term_columns), scales=scales)
    with thread_budget():
        if penalty.strength is None:
            tuning, notices = _tune(sample, data, recipe, penalty, groups)
            record = PenaltyRecord(penalty, tuning.strengths[tuning.chosen], tuning)
        else:
            record, notices = PenaltyRecord(penalty, penalty.strength), ()
        solution = solve(data, recipe.unit(data) * record.strength, tol=_TOLERANCE)
    if not record.strength:
        notices = (bounds_notice(data, recipe, solution, columns),)
    elif solution.status is Status.SEPARATED:
        raise InputError(
            "The columns with a penalty factor of 0 separate the outcome, so they have no finite "
            "estimate. Give them a factor above 0."
        )
    elif solution.status is not Status.CONVERGED:
        raise ConvergenceError(
            f"The {record.name} fit at strength {record.strength:.4g} ended short of its optimum "
            f"({solution.status}). Use a stronger penalty."
        )
    return Estimation(record.name, solution.coef, data, solution, record, notices)


def _tune(
    sample: Sample | StreamedSample,
    data: Dataset,
    recipe: PenaltyRecipe,
    penalty: Penalty,
    clusters: PerRow | None,
) -> tuple[Tuning, tuple[str, ...]]:
    from berkson.engine.tuning import LogLoss, PenaltySearch

    check_room_for_folds(data)
    roles, classes = sample.recipe.roles, sample.outcome.classes
    groups = data.vector(clusters) if isinstance(clusters, str) else clusters
    are_counts = roles.weights is None and (roles.counts or roles.trials) is not None
    counted = groups is None and (are_counts or data.weights is None)
    data = one_outcome_a_row(data) if counted else data
    n_folds = penalty.folds or FOLDS
    data, merged = with_common_classes(data, n_folds)
    # The standard error of fewer folds is larger, which would change what the 1se rule chooses.
    needs_all = penalty.folds or penalty.grid or penalty.rule == "1se"
    first = None if needs_all else folds_worth_fitting(data, n_folds, groups, counted)
    dealt = deal_folds(data, n_folds, penalty.seed, groups, counted, first)
    folds, rare = train_on_every_class(data, dealt)
    sizes = np.array([fold.test_weights(data.weights).sum() for fold in folds])
    judge = LogLoss(data, data.weights)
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
            positions |= {name: [j] for j, name in enumerate(columns) if name not in terms}
        values = {_known_name(name, positions, argument): x for name, x in values.items()}
        vector = np.full(len(columns), default)
        for name in sorted(values, key=lambda name: name not in terms):  # a column outranks a term
            # A bound says how the recorded values act, and a gap is none of them.
            gaps = () if argument == "factors" else (f"{name}[T.{MISSING}]", f"{name}[{MISSING}]")
            vector[[j for j in positions[name] if columns[j] not in gaps]] = values[name]
        return vector

    vectors = by_column("factors", 1.0), by_column("lower", -np.inf), by_column("upper", np.inf)
    checked = check_columnwise(columns, *vectors)
    return PenaltyRecipe(
        penalty.l1_ratio, *checked, standardize=bool(penalty.standardize), mean_loss=True
    )


def _known_name(name: str, known: Collection[str], argument: str) -> str:
    """The model's name for a term or column, which may be spaced otherwise in the formula."""
    if name in known:
        return name
    bare = "".join(name.split())
    if len(same := [each for each in known if "".join(each.split()) == bare]) == 1:
        return same[0]
    some = list(islice(known, 10_000))
    near = get_close_matches(name, some, n=3) or some[:3]
    raise InputError(
        f"The penalty's {argument} names {name!r}, which is no column or term of the model. Use a "
        f"name such as {' or '.join(map(repr, near))}."
    )


def _in_level_order(sample: Sample | StreamedSample) -> Sample | StreamedSample:
    """A wide fit's rows sorted by its widest term, whose coefficients then stay in the cache."""
    if not isinstance(sample, Sample) or not sample.design.is_wide or sample.trials is not None:
        return sample
    if not (terms := sample.X.terms):
        return sample
    order = ordered(max(terms, key=lambda term: term.n_columns).codes)[1]
    names = "X", "y", "counts", "weights", "offset", "clusters"
    vectors = {name: own[order] for name in names if (own := getattr(sample, name)) is not None}
    return replace(sample, **vectors)


def _check_size(sample: Sample | StreamedSample) -> None:
    if not sample.outcome.ordered:
        return
    n_columns, n_classes = sample.design.n_columns, sample.outcome.n_classes
    if n_columns > MOST_ORDINAL_COLUMNS:
        raise InputError(
            f"An ordinal model takes at most {MOST_ORDINAL_COLUMNS:,} columns, and this one has "
            f"{n_columns:,}. Drop terms or pool rare levels, or fit a binary model with a penalty."
        )
    if n_columns * n_classes > MOST_ORDINAL_CELLS:
        raise InputError(
            f"With {n_columns:,} columns, an ordinal model takes at most "
            f"{MOST_ORDINAL_CELLS // n_columns:,} classes, and {sample.outcome.label!r} has "
            f"{n_classes:,}. Round the outcome, or drop terms."
        )
