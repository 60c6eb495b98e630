"""The result of `validate` and `evaluate`, and the tables and notices that they share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from berkson.assess.cases import Cases, Predictions
from berkson.assess.decisions import confusion_table, round_thresholds, threshold_table
from berkson.assess.glossary import BINARY, Metric
from berkson.assess.groups import independent_units
from berkson.assess.metrics import view_key
from berkson.assess.stability import Stability
from berkson.assess.subgroups import Subgroups, subgroup_table
from berkson.assess.views import Views
from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.model.model import Model
from berkson.present.cells import format_cell
from berkson.present.records import Document, Estimate, Heading, Labelled, Table, json_ready
from berkson.tables.recipe.fingerprint import Fingerprint
from berkson.tables.recipe.recipe import HasRecipe, RowAccount
from berkson.tables.sample import Sample


@dataclass(frozen=True, repr=False)
class Assessment(Document):
    """Tables and notices on a model's performance, with the predictions that the plots need."""

    estimates: Mapping[str, Estimate]  # the performance to expect, by metric
    predictions: Predictions  # never those of a model for its own training rows
    basis: str  # what they are, as in "held-out predictions"
    thresholds: tuple[float, ...]  # those that the user chose
    stability: Stability | None = field(default=None, kw_only=True)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.predictions.views.classes

    @property
    def table(self) -> Any:
        """The metrics as a pandas frame."""
        return self.tables["performance"].to_frame()

    def headline(self) -> Document:
        """The words, the notices and the metrics, without the further tables."""
        main = self.tables["performance"]
        return Document([b for b in self.blocks if b is main or not isinstance(b, Table)])

    def to_dict(self) -> dict[str, Any]:
        keys = (row[0].value for row in self.tables["performance"].rows)
        metrics = {key: self.estimates[key].value for key in keys}
        return {"metrics": json_ready(metrics)} | super().to_dict()


class Scored(NamedTuple):
    """A model's predictions for a table, and what is known of the table."""

    predictions: Predictions
    groups: Mapping[str, Subgroups]
    fingerprint: Fingerprint
    account: RowAccount
    notices: Sequence[str]
    rows: Array | None = None  # where in the table the sample's rows are, unless they were pooled


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise InputError(
            f"Expected a model from berkson.fit or berkson.load, but got a {type(model).__name__}."
        )


def cases_of(sample: Sample, views: Views) -> Cases:
    roles = sample.counts, sample.weights, sample.trials, independent_units(sample)
    cases = Cases.of_rows(sample.y, *roles, views).in_population(sample.recipe.roles.negative_rate)
    are_sets = sample.recipe.is_conditional and sample.clusters is None
    return replace(cases, counts_copy_clusters=are_sets)


def performance_table(
    title: str,
    metrics: Mapping[str, Metric],
    columns: Sequence[Heading],
    cells: Callable[[str], Sequence[Any]],
    notes: Sequence[str],
) -> Table:
    """A row of `cells` for each metric, and a last note on how to read them."""
    rows = [(Labelled(key, metric.label), *cells(key)) for key, metric in metrics.items()]
    guide = " ".join(metric.meaning for metric in metrics.values() if metric.meaning)
    return Table("performance", title, columns, rows, [*notes, guide])


def metric_columns(predictions: Predictions, **labels: str) -> list[Heading]:
    """The metric's name, a column for each of `labels`, and the interval."""
    labels |= {"lower": "Lower 95%", "upper": "Upper 95%"}
    numbers = (
        Heading(key, label, predictions.cases.number_format) for key, label in labels.items()
    )
    return [Heading("metric", "Metric", "text"), *numbers]


def describe_outcome(model: HasRecipe, cases: Cases) -> str:
    """As in "diabetes = pos, from 392 observations with 130 events"."""
    outcome, total = model.outcome, format_cell(cases.counts.sum(), "count")
    if outcome.n_classes > 2:
        classes = f"{outcome.n_classes:,} {'ordered ' * outcome.ordered}classes"
        return f"{outcome.label} ({classes}), on {total} observations"
    events = format_cell(cases.counts @ cases.labels, "count")
    event = (
        outcome.label if outcome.reason == "successes" else f"{outcome.label} = {outcome.positive}"
    )
    return f"{event}, on {total} observations with {events} events"


def check_thresholds(model: Model, thresholds: Sequence[float]) -> None:
    if thresholds and model.recipe.is_conditional:
        raise InputError(
            "A conditional model estimates no risks, so a threshold or costs have no meaning for "
            "it. Leave them out: it is judged by how it ranks the rows of each set."
        )
    if thresholds and model.outcome.n_classes > 2:
        raise InputError(
            "A threshold or costs apply to two classes only. Leave them out: a model of more "
            "gets a confusion matrix."
        )


def detail_tables(
    predictions: Predictions,
    estimates: Mapping[str, Estimate],
    thresholds: Sequence[float],
    groups: Mapping[str, Subgroups],
    basis: str,
) -> Iterator[Table]:
    source = [f"These figures come from {basis}."]
    if predictions.views.kind in ("multinomial", "ordinal"):
        yield _view_table(predictions, estimates)
        yield confusion_table(predictions, source)
    elif thresholds:
        yield threshold_table(predictions, thresholds, source)
    elif predictions.is_binary:
        advice = "These thresholds are examples: choose one from the costs of the two errors."
        yield threshold_table(predictions, round_thresholds(predictions), [f"{source[0]} {advice}"])
    if groups:
        yield subgroup_table(predictions, groups, source)


def _view_table(predictions: Predictions, estimates: Mapping[str, Estimate]) -> Table:
    views, notes = predictions.views, ["The brackets hold 95% intervals."]
    formats = {"auc": ".3f", "calibration_intercept": ".2f", "calibration_slope": ".2f"}
    rows = [
        (
            name,
            (binary.cases.counts @ binary.cases.labels).round(6),
            *(estimates[view_key(key, view)] for key in formats),
        )
        for view, (name, binary) in enumerate(zip(views.names, predictions.by_view, strict=True))
    ]
    columns = [Heading(key, BINARY[key].label, format) for key, format in formats.items()]
    columns.insert(0, Heading("n", "n", "count"))
    if views.kind == "multinomial":
        columns.insert(0, Heading("class", "Class", "text"))
        return Table("classes", "Predicting each class against the rest", columns, rows, notes)
    notes.append("If the slopes differ from cut to cut, the predictors' effects may differ too.")
    columns.insert(0, Heading("cut", "Outcome", "text"))
    return Table("cuts", "Predicting an outcome above each cut", columns, rows, notes)
