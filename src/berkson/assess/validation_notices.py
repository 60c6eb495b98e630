"""What should worry the reader of a validation."""

from collections.abc import Iterator, Mapping, Sequence

from berkson.assess import advice, schemes
from berkson.assess.plan import Plan, Problem
from berkson.assess.refitting import Refitting
from berkson.assess.splits import Holdout
from berkson.present.records import Estimate, Table

NOTABLE_UNSCORED = 0.005


def worries(
    refitter: Refitting,
    problem: Problem,
    plan: Plan,
    split: Holdout | None,
    folded: schemes.CrossValidation,
    tally: schemes.Tally,
    estimates: Mapping[str, Estimate],
    tables: Sequence[Table],
) -> Iterator[str]:
    """`tally` is of the scheme that corrects the figures."""
    model, views, held_out = refitter.model, refitter.views, folded.held_out
    if rate := model.recipe.roles.negative_rate:
        yield advice.weighted_up(rate)
    if split is None:
        difference = "cluster" if problem.has_clusters else None
        yield from advice.performance_worries(model, views, estimates, difference)
    else:
        share = split.training_share(refitter.cases)
        yield from advice.performance_worries(model, views, estimates, split.method, share)
        yield from advice.worst_fold(held_out, split.column, split.names)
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
    has_firth = model.family.has_firth and not model.settings.is_bounded
    if not has_firth and tally.rescued > schemes.WORRYING_FAILURES * tally.attempted:
        yield (
            f"{tally.rescued:,} of {tally.attempted:,} resamples were separated, and were fitted "
            "with a weak ridge penalty. Without one the model may do worse than these figures say: "
            "fit it with penalty='ridge'."
        )
    if split is None and held_out.folds_are_clusters and views.has_risks:
        yield "Each fold is one group, so the corrected ranking is of cases within a group."
    if folded.unscored > NOTABLE_UNSCORED:
        yield (
            f"{folded.unscored:.0%} of the held-out observations got no prediction, because the "
            "other rows did not determine one, as in a group whose outcome did not vary among "
            "them. The corrected figures are for the rest."
        )
