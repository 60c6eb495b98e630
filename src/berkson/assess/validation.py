"""How well a model should do on new data, estimated by refitting it to resamples of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from berkson.assess import advice, assessment, schemes
from berkson.assess.assessment import Assessment
from berkson.assess.cases import Predictions
from berkson.assess.decisions import chosen_thresholds
from berkson.assess.group_refitting import GroupRefitter
from berkson.assess.groups import factor_to_resample, independent_units, kind_name, leading_factor
from berkson.assess.metrics import point_values, standard_errors, with_intervals
from berkson.assess.plan import Plan, Problem, check_whole, make_plan
from berkson.assess.refitting import Refitter, Refitting, is_tuned, selected_columns
from berkson.assess.resampling import n_independent
from berkson.assess.sample_size import sample_size_table
from berkson.assess.splits import Holdout, read_split
from berkson.assess.stability import selection_table
from berkson.assess.subgroups import read_groups, subgroup_table
from berkson.assess.validation_notices import worries
from berkson.engine.threads import thread_budget
from berkson.errors import InputError
from berkson.model.model import Model
from berkson.model.training import require_own_fit
from berkson.present.records import Block, Estimate, Heading, Notice, Table
from berkson.tables.groups import is_nested
from berkson.tables.opening import open_source
from berkson.tables.sample import Sample, training_sample


@dataclass(frozen=True, repr=False)
class Validation(Assessment):
    model: Model
    explanation: str  # which scheme was used, and why
    scheme: str  # behind the leading metric, in words
    target: str  # where the corrected figures are to be expected, as in "on new data"
    split: Holdout | None
    plan: Plan
    seed: int
    resamples: int  # refits behind the corrected figures
    failed: int  # how many of them failed and were left out
    selection: Mapping[str, float]  # under a lasso, the share of refits that keep each column

    @property
    def method(self) -> str:
        """The main scheme: "bootstrap", "cross-validation", "time" or "site"."""
        return self.plan.method if self.split is None else self.split.method

    def to_dict(self) -> dict[str, Any]:
        fields = ("method", "target", "resamples", "failed", "seed")
        return {field: getattr(self, field) for field in fields} | super().to_dict()


def validate(
    model: Model,
    data: Any,
    resamples: int = 500,
    seed: int = 0,
    *,
    method: str = "auto",
    time: str | None = None,
    site: str | None = None,
    groups: str | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    stability: int | None = None,
    threshold: float | Sequence[float] | None = None,
    costs: tuple[float, float] | None = None,
    by: str | Sequence[str] | None = None,
    n_jobs: int | None = None,
) -> Validation:
    """Correct the performance of `model` on its training `data` for overfitting.

    Every resample repeats the whole fit: imputation, knots, the choice of penalty and the switch
    to Firth's method. `method` is "bootstrap", "cross-validation", or "auto", which takes the
    bootstrap for each metric only where simulation shows it to be unbiased. `time` names a column
    of dates or numbers, to predict later rows from earlier ones; `site` names one whose groups are
    left out in turn. `folds` and `repeats`, and the number of bootstrap refits that show
    `stability`, follow from the size of the problem unless they are given. `threshold`, `costs` and
    `by` are as in `evaluate`.

    A mixed model is validated for new groups, or with `groups="known"` for new rows of its own;
    a factor's name says which of crossed factors is new. A conditional model is validated within
    new sets, and a fixed-effect model on new rows of its groups.
    """
    assessment.check_model(model)
    require_own_fit(model, "A validation")
    thresholds = chosen_thresholds(threshold, costs)
    assessment.check_thresholds(model, thresholds)
    check_whole("seed", seed, 0, 2**64)
    if model.pooling is not None and not model.rows.imputed:
        raise InputError(
            "These tables were imputed elsewhere, perhaps from the outcomes that validation must "
            "hold out. Fit the table that has the gaps with missing='multiple', and validate that."
        )
    source = open_source(data)
    sample = training_sample(model.recipe, source)
    subgroups = read_groups(source, by, sample)
    split = read_split(source, sample, time, site, folds)
    refitter, resampler = _refitters(model, sample, groups, split)
    own, cases, views = refitter.own, refitter.cases, refitter.views
    units = resampler.cases.clusters
    if split and units is not None and is_nested(units, 1 + split.codes[resampler.cases.rows]):
        own = resampler.own  # every held-out group is new, so the apparent risks are averaged too
    problem = _problem(model, refitter)
    if split:
        if method != "auto" or repeats is not None:
            raise InputError(f"{split.method} fixes the folds, so leave out method and repeats.")
        plan = make_plan(problem, "cross-validation", resamples, None, 1, stability)
        plan = replace(plan, folds=len(split.names))
    else:
        plan = make_plan(problem, method, resamples, folds, repeats, stability)
    folding = split.description if split else plan.cross_validation
    basis = f"held-out predictions ({folding})"
    target, grouped = (split or refitter).target, model.groups is not None

    with thread_budget(n_jobs if refitter.gains_from_threads else 1):
        for_folds, for_bootstrap = np.random.default_rng(seed).spawn(2)
        folded = schemes.cross_validate(refitter, plan, for_folds, split)
        resampled = schemes.bootstrap(resampler, plan, for_bootstrap)
        is_free = method == "auto" and not (plan.reason or split)
        if grouped and is_free and resampled.tally.is_worrying:
            # Those that fail are the most overfitted, and a fold is far less often separated.
            reason = "too many of its resamples could not be fitted"
            plan = replace(plan, method="cross-validation", reason=reason)
        # Rounded, or an intercept of 1e-16 would put the whole frame in scientific notation.
        apparent = {key: round(value, 13) + 0.0 for key, value in point_values(own).items()}
        held_out = folded.held_out
        if grouped and (cases.clusters is None or cases.counts_copy_clusters):
            units = independent_units(sample)  # which need not be what was resampled
            held_out = held_out.with_cases(
                clusters=None if units is None else units[held_out.cases.rows]
            )
        tested = point_values(held_out)
        corrected = {
            key: apparent[key] - resampled.optimism[key] if plan.bootstraps(key) else tested[key]
            for key in apparent
        }
        # What to expect at a new site is only as certain as the sites are many and alike.
        by_site = {"clusters": held_out.folds, "counts_copy_clusters": False}
        judged = held_out if site is None else held_out.with_cases(**by_site)
        estimates = with_intervals(corrected, standard_errors(judged, tested), judged)
        tables = [
            _performance_table(own, apparent, estimates, target, split),
            *([_split_table(held_out, split)] if split else []),
            *assessment.detail_tables(held_out, estimates, thresholds, subgroups, basis),
            resampled.stability.table(thresholds),
        ]
    selection = {}
    if problem.selects:
        names, selected = model.design.column_names, selected_columns(model.scoring_coef, sample)
        shares = resampled.selected.mean(axis=0)
        listed = np.flatnonzero((shares > 0) | selected | (not model.design.is_wide))
        selection = dict(zip(model.design.names_of(listed), shares[listed].tolist(), strict=True))
        tables.append(selection_table(names, selected, resampled.selected))
    # The criteria are for a random sample of independent rows.
    if own.is_binary and not grouped and not model.settings.negative_rate:
        rate, n = cases.mean(cases.labels), float(cases.counts.sum())
        tables.append(sample_size_table(problem.n_parameters, rate, corrected["log_loss"], n))
    tables.append(_resampling_table(model, plan, split, resampled.tally, folded.tally, seed))

    tally = resampled.tally if plan.method == "bootstrap" else folded.tally
    notices = worries(refitter, problem, plan, split, folded, tally, estimates, tables)
    blocks: list[Block] = [
        f"This validates the model for {assessment.describe_outcome(model, cases)}.",
        explanation := _describe_plan(plan, split, refitter),
        *map(Notice, notices),
        *tables,
    ]
    return Validation(
        blocks=blocks,
        estimates=estimates,
        predictions=held_out,
        basis=basis,
        thresholds=thresholds,
        stability=resampled.stability,
        model=model,
        explanation=explanation,
        scheme=plan.description if plan.bootstraps(views.leading_metric) else folding,
        target=target,
        split=split,
        plan=plan,
        seed=int(seed),
        resamples=tally.attempted,
        failed=tally.failed,
        selection=selection,
    )


def _refitters(
    model: Model, sample: Sample, groups: str | None, split: Holdout | None
) -> tuple[Refitting, Refitting]:
    """One for the folds, and one for the bootstrap."""
    factor = factor_to_resample(sample, groups)
    if model.groups is None:
        return (refitter := Refitter(model, sample)), refitter
    if split is not None and groups is not None:
        raise InputError(f"{split.method} decides which groups are new, so leave out groups.")
    if kind_name(model) == "mixed" and (split is not None or factor is None):
        # Copies of a row would pass for a likeness between the rows of its group.
        whole = GroupRefitter(model, sample, leading_factor(sample))
        return GroupRefitter(model, sample, None), whole
    return (grouped := GroupRefitter(model, sample, factor)), grouped


def _problem(model: Model, refitter: Refitting) -> Problem:
    cases, views = refitter.cases, refitter.views
    sizes = np.bincount(cases.labels, cases.counts, len(views.classes))
    events = sizes.min()
    if model.outcome.ordered:  # the classes share their slopes, which the most even cut informs
        events = np.minimum(sizes.cumsum(), sizes.sum() - sizes.cumsum()).max()
    return Problem(
        n_cases=len(cases),
        n_independent=n_independent(cases),
        n_parameters=advice.n_slopes(model),
        n_classes=len(sizes),
        rarest_class=events,
        signal=advice.likelihood_ratio(model),
        is_tuned=is_tuned(model),
        is_firth=model.method == "firth",
        selects=model.method in ("lasso", "elastic net"),
        is_separated=model.separation is not None
        and (model.separation.complete or bool(model.groups)),
        has_clusters=cases.clusters is not None and views.has_risks,
        relative_cost=refitter.relative_cost,
        has_known_groups=refitter.has_known_groups,
    )


def _describe_plan(plan: Plan, split: Holdout | None, refitter: Refitting) -> str:
    whole = "The whole fit was repeated each time."
    if split is not None:
        return f"The model was tested by {split.description}. {whole}"
    why = f", and not by the bootstrap, because {plan.reason}" if plan.reason else ""
    if plan.method == "bootstrap" and plan.cross_validated:
        why = (
            ". The predictors are weak, so the bootstrap would overstate the ranking and the "
            f"calibration slope. Those, and the intercept, come from {plan.cross_validation}"
        )
    text = f"The figures are corrected for overfitting by {plan.description}{why}."
    return f"{text} {whole} {refitter.explanation}".rstrip()


def _split_table(held_out: Predictions, split: Holdout) -> Table:
    if held_out.folds_are_clusters:  # one cluster has no variance of its own
        held_out = held_out.with_cases(clusters=None)
    key, part = ("sites", "site") if split.method == "site" else ("periods", "period")
    groups = {split.column: (split.codes, split.names)}
    title = f"Performance in each held-out {part}"
    return subgroup_table(held_out, groups, (), key, title, len(split.names))


def _performance_table(
    own: Predictions,
    apparent: Mapping[str, float],
    estimates: Mapping[str, Estimate],
    target: str,
    split: Holdout | None,
) -> Table:
    def cells(key: str) -> tuple[float, ...]:
        return apparent[key], apparent[key] - estimates[key].value, *estimates[key]

    columns = assessment.metric_columns(
        own, apparent="Apparent", optimism="Optimism", corrected="Corrected"
    )
    note = (
        "The apparent figures are those on the training data, and the corrected ones are what to "
        f"expect {target}. Optimism is their difference. The intervals are approximate, and are "
        "for the corrected figures."
    )
    if split is not None:
        note += " The corrected ranking compares only cases that were held out together."
    if split is not None and split.method == "site":
        note += " A single site may lie far outside the intervals, which are for the mean."
    notes = [note, *own.views.notes]
    return assessment.performance_table("Performance", own.views.metrics, columns, cells, notes)


def _resampling_table(
    model: Model,
    plan: Plan,
    split: Holdout | None,
    resampled: schemes.Tally,
    folded: schemes.Tally,
    seed: int,
) -> Table:
    tallies = {"bootstrap": resampled, "cross-validation": folded}
    uses = {"bootstrap": "stability", "cross-validation": "held-out predictions"}
    uses[plan.method] = f"correction, {uses[plan.method]}"
    if plan.method == "bootstrap" and plan.cross_validated:
        uses["cross-validation"] = "ranking, calibration line, held-out predictions"
    names = {"cross-validation": f"by {split.method}"} if split else {}
    columns = [
        Heading("scheme", "Scheme", "text"),
        Heading("use", "Used for", "text"),
        Heading("refits", "Refits", "count"),
        Heading("failed", "Failed", "count"),
        Heading("firth", "Used Firth", "count")
        if model.family.has_firth
        else Heading("ridge", "Used ridge", "count"),
    ]
    rows: list[tuple[Any, ...]] = [
        (names.get(name, name), uses[name], t.attempted, t.failed, t.rescued)
        for name, t in tallies.items()
    ]
    causes = resampled.failures + folded.failures
    failures = "".join(f" {why} (in {n:,} of the refits)." for why, n in causes.most_common(3))
    if model.groups is not None:  # nothing rescues its separated resamples
        columns, rows = columns[:-1], [row[:-1] for row in rows]
    note = f"The random seed was {seed}.{failures}"
    if resampled.rescued or folded.rescued:
        how = "Firth's method" if model.family.has_firth else "a ridge penalty"
        note += f" The last column counts the refits that used {how}, as separated data need."
    return Table("resampling", "Resampling", columns, rows, [note])
