"""A model's performance on data that it was not fitted to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np

from berkson.assess import advice, assessment, comparison
from berkson.assess.assessment import Assessment, Scored
from berkson.assess.calibration import integrated_calibration_index, observed_over_expected
from berkson.assess.cases import Predictions
from berkson.assess.comparison import Comparison
from berkson.assess.decisions import chosen_thresholds
from berkson.assess.glossary import FURTHER
from berkson.assess.groups import kind_name
from berkson.assess.metrics import point_values, standard_errors, with_intervals
from berkson.assess.population_stability import stability_blocks
from berkson.assess.ranking import kolmogorov_smirnov
from berkson.assess.scorer import SampleScorer
from berkson.assess.streamed import score_stream
from berkson.assess.subgroups import read_groups
from berkson.engine.threads import thread_budget
from berkson.errors import InputError
from berkson.model.down_sampling import rate_of_rows
from berkson.model.grouped import columns_to_score
from berkson.model.model import Model
from berkson.model.ordinal_scoring import Question
from berkson.model.wording import left_out_sentence
from berkson.present.records import Block, Estimate, Notice
from berkson.tables.opening import in_use, placed, with_memory
from berkson.tables.reading.source import Source
from berkson.tables.recipe.recipe import HasRecipe, RowAccount
from berkson.tables.rows import require_rows

FEWEST_EVENTS = 100  # the usual floor for an external validation


@dataclass(frozen=True, repr=False)
class Evaluation(Assessment):
    is_training_data: bool
    account: RowAccount


@overload
def evaluate(model: Model, data: Any, **options: Any) -> Evaluation: ...
@overload
def evaluate(model: Mapping[Any, Model], data: Any, **options: Any) -> Comparison: ...
def evaluate(  # type: ignore[misc]
    model: Model | Mapping[Any, Model],
    data: Any,
    *,
    threshold: float | Sequence[float] | None = None,
    costs: tuple[float, float] | None = None,
    by: str | Sequence[str] | None = None,
    groups: str | None = None,
    reference: Any = None,
    memory: int | str | None = None,
    negative_rate: float | None = None,
) -> Evaluation | Comparison:
    """Measure how well `model` predicts the outcomes in `data`, with 95% intervals.

    `threshold` is the risk, or risks, at which to tabulate decisions. `costs`, of a false positive
    and of a false negative, imply one. `by` names columns that form subgroups. Files that would
    need more than `memory` are streamed, as in `fit`. A mixed model takes `groups` as `predict`
    does, and a conditional model is judged within sets. A dict of models by name is compared with
    its first, on the rows that all of them score. `negative_rate` is the share of non-events that
    `data` keep, if they were down-sampled. One model also gets the indexes of
    `population_stability`, against its training population or the table `reference`.
    """
    models = comparison.named(model) if isinstance(model, Mapping) else {"": model}
    thresholds = chosen_thresholds(threshold, costs)
    for each in models.values():
        assessment.check_model(each)
        assessment.check_thresholds(each, thresholds)
    names = [by] if isinstance(by, str) else list(by or ())
    read = {c for m in models.values() for c in (*m.design.variables, *m.recipe.roles.columns)}
    source = placed(with_memory(data, memory), 1 + len(read) + len(names))
    any_groups = any(each.groups for each in models.values())
    asked = {name: groups if m.groups or not any_groups else None for name, m in models.items()}
    if reference is not None and isinstance(model, Mapping):
        raise InputError("reference is for the population stability of one model. Leave it out.")
    with in_use(source):
        scored = {name: _score(each, source, names, asked[name]) for name, each in models.items()}
        scored, rate = _in_population(scored, models, negative_rate)
        if not isinstance(model, Mapping):
            stability, _ = stability_blocks(model, source, reference, rate)
            result = evaluate_scored(scored[""], model, thresholds, groups)
            return replace(result, blocks=[*result.blocks, *stability])
    results = {
        name: evaluate_scored(each, models[name], thresholds, asked[name])
        for name, each in comparison.on_shared_rows(scored).items()
    }
    name, first = next(iter(results.items()))
    return comparison.compare(results, models[name], first.account)


def evaluate_scored(
    scored: Scored, subject: HasRecipe, thresholds: tuple[float, ...], groups: str | None = None
) -> Evaluation:
    """`subject` is the model or, for risks that came from elsewhere, the sample of outcomes."""
    model = subject if isinstance(subject, Model) else None
    predictions, parts = scored.predictions, scored.groups
    is_training = model is not None and model.recipe.fingerprint.matches(scored.fingerprint)
    basis = "the training data" if is_training else "new data" if model else "the given data"
    views = predictions.views
    with thread_budget():
        values = point_values(predictions)
        errors = standard_errors(predictions, values)
        estimates = with_intervals(values, errors, predictions)
        details = list(assessment.detail_tables(predictions, estimates, thresholds, parts, basis))
        if predictions.is_binary:
            ratio, error = observed_over_expected(predictions)
            errors |= {"observed_expected": error, "gini": 2 * errors["auc"]}
            estimates |= {
                "observed_expected": ratio,
                "gini": Estimate(*(2 * point - 1 for point in estimates["auc"])),
                "ks": Estimate(kolmogorov_smirnov(predictions), np.nan, np.nan),
                "ici": integrated_calibration_index(predictions),
            }
    performance = assessment.performance_table(
        f"Performance on {basis}",
        views.metrics | (FURTHER if predictions.is_binary else {}),
        assessment.metric_columns(predictions, estimate="Estimate", se="Std. error"),
        lambda key: (estimates[key].value, errors.get(key, np.nan), *estimates[key][1:]),
        views.notes,
    )
    notices = [
        *_data_worries(scored, is_training),
        *advice.performance_worries(model, views, estimates, None if is_training else "new"),
        *advice.drift(predictions, estimates),
    ]
    outcome = assessment.describe_outcome(subject, predictions.cases)
    blocks: list[Block] = [
        f"This evaluates the {'model' if model else 'risks'} for {outcome}.",
        *(_scope(model, predictions, groups) if model else ()),
        *map(Notice, notices),
        performance,
        *details,
    ]
    account = scored.account
    return Evaluation(blocks, estimates, predictions, basis, thresholds, is_training, account)


def _score(model: Model, source: Source, by: list[str], groups: str | None) -> Scored:
    columns_to_score(model, source, Question(groups=groups), False)  # refuses what predict would
    if source.is_streamed and model.groups is not None:
        source.require_in_memory("A model with groups")
    elif source.is_streamed:
        return score_stream(model, source, by)
    scorer = SampleScorer(model, groups)
    sample = scorer.pieces(source).only()
    predictions, account = scorer.predictions(sample)
    require_rows(account)
    parts, notices = read_groups(source, by, sample), [*sample.notices, *scorer.notices]
    return Scored(predictions, parts, sample.recipe.fingerprint, account, notices, sample.rows)


def _in_population(
    scored: dict[str, Scored], models: Mapping[str, Model], given: float | None
) -> tuple[dict[str, Scored], float | None]:
    """With down-sampled non-events weighted up, alike for every model; and their rate."""
    rate = None
    for name, (predictions, _, marks, *_) in scored.items():
        model, cases = models[name], predictions.cases
        rows = predictions.scores[0], cases.labels, cases.mass
        rate = rate or rate_of_rows(model.settings, model.recipe, given, marks, *rows)
    if rate is None:
        return scored, None
    return {
        name: each._replace(
            predictions=replace(each.predictions, cases=each.predictions.cases.in_population(rate)),
            notices=[*each.notices, advice.weighted_up(rate)],
        )
        for name, each in scored.items()
    }, rate


def _scope(model: Model, predictions: Predictions, groups: str | None) -> list[str]:
    """Which of a mixed model's risks were judged, and what their intervals allow for."""
    if kind_name(model) != "mixed":
        return []
    risks = {
        None: "A known group has its own effect, and a new group's risk is averaged over groups.",
        "average": "Every risk is averaged over groups.",
        "typical": "Every risk is for a group whose effects are 0.",
    }[groups or (None if model.groups and model.groups.factors[0].effects else "average")]
    if n_groups := predictions.cases.n_clusters:
        return [f"{risks} The intervals treat the {n_groups:,} groups as the independent units."]
    return [f"{risks} The intervals treat the rows as independent, so hold only for these groups."]


def _data_worries(scored: Scored, is_training: bool) -> Iterator[str]:
    if is_training:
        yield (
            "These are the data that the model was fitted to, so the figures are too optimistic. "
            "Validation (berkson.validate, or berkson fit --validate) corrects for that."
        )
    account = scored.account
    if account.n_used < account.n_read:
        yield left_out_sentence(account)
    for what, rows in account.imputed.items():
        yield f"Column {what} in {rows:,} of the {account.n_used:,} rows used."
    yield from scored.notices
    cases, classes = scored.predictions.cases, scored.predictions.views.classes
    unseen = 0 if cases.ranks is None else cases.counts @ (cases.ranks % 1 != 0)
    if unseen and not scored.predictions.views.is_merged:
        yield (
            f"{unseen:,.0f} observations have an outcome that the training data lack. Each counts "
            "with the next class up, or with the highest."
        )
    sizes = np.bincount(cases.labels, cases.counts, len(classes))
    rarest = classes[sizes.argmin()]
    if sizes.min() == 0:
        yield f"No row has the class “{rarest}”, so its AUC and calibration cannot be estimated."
    elif sizes.min() < FEWEST_EVENTS and not is_training:
        yield (
            f"Only {sizes.min():.0f} observations are in the class “{rarest}”, and a precise "
            f"evaluation needs about {FEWEST_EVENTS}. Go by the intervals, not the estimates."
        )
