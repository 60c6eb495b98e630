"""What should worry the reader of a validation."""

from collections.abc import Iterator, Mapping, Sequence

from berkson.assess import advice, schemes
from berkson.assess.cases import Cases, Predictions
from berkson.assess.plan import Plan, Problem
from berkson.assess.splits import Split
from berkson.model.model import Model
from berkson.present.records import Estimate, Table

NOTABLE_UNSCORED = 0.005


def on_performance(
    model: Model,
    held_out: Predictions,
    cases: Cases,
    estimates: Mapping[str, Estimate],
    split: Split | None,
) -> Iterator[str]:
    if rate := model.recipe.roles.negative_rate:
        yield advice.weighted_up(rate)
    if split is None:
        is_clustered = cases.clusters is not None and held_out.views.has_risks
        difference = "cluster" if is_clustered else None
        yield from advice.performance_worries(model, held_out.views, estimates, difference)
        return
    share = split.training_share(cases)
    yield from advice.performance_worries(model, held_out.views, estimates, split.method, share)
    yield from advice.worst_fold(held_out, split.column, split.names)


def on_separation(model: Model, tally: schemes.Tally) -> Iterator[str]:
    has_firth = model.family.has_firth and not model.settings.is_bounded
    if not has_firth and tally.rescued > schemes.WORRYING_FAILURES * tally.attempted:
        yield (
            f"{tally.rescued:,} of {tally.attempted:,} resamples were separated, and were fitted "
            "with a weak ridge penalty. Without one the model may do worse than these figures say: "
            "fit it with penalty='ridge'."
        )


def on_folds(folded: schemes.CrossValidation, split: Split | None) -> Iterator[str]:
    if split is None and folded.held_out.folds_are_clusters and folded.held_out.views.has_risks:
        yield "Each fold is one group, so the corrected ranking is of cases within a group."
    if (share := folded.unscored) > NOTABLE_UNSCORED:
        yield (
            f"{share:.0%} of the held-out observations got no prediction, because the other rows "
            "did not determine one, as in a group whose outcome did not vary among them. The "
            "corrected figures are for the rest."
        )


def on_size_and_failures(
    problem: Problem, plan: Plan, tally: schemes.Tally, tables: Sequence[Table]
) -> Iterator[str]:
    if plan.method == "bootstrap" and (reason := problem.against_bootstrap()):
        yield f"The bootstrap's figures are too hopeful when {reason}. Use cross-validation."
    if problem.rarest_class < 2:
        yield "A class has a single observation, so how well it is predicted cannot be validated."
    if tally.is_worrying:
        yield (
            f"{tally.failed:,} of {tally.attempted:,} resamples could not be fitted and were left "
            "out, so the corrected figures may be too hopeful."
        )
    for table in tables:
        if table.key == "sample_size":
            needed, available = (size for _, size in table.rows[-2:])
            if available < needed:
                yield (
                    f"The sample is small for this model: Riley's criteria ask for {needed:,} "
                    f"observations, and there are {available:,.0f}."
                )
