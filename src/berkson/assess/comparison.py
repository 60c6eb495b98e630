"""Several models on the same rows, with paired tests of their differences.

A difference's variance is that of the difference between each case's influences on the two
estimates. For the AUC of independent rows that is DeLong's test for paired ROC curves.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from berkson.assess.assessment import Assessment, Scored, describe_outcome, metric_columns
from berkson.assess.cases import Cases, Predictions, ratio
from berkson.assess.metrics import influences
from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.tails import two_sided_p
from berkson.present.cells import format_cell
from berkson.present.records import Block, Document, Heading, Labelled, Notice, Table
from berkson.tables.recipe.recipe import HasRecipe, RowAccount


@dataclass(frozen=True, repr=False)
class Comparison(Assessment):
    """The models side by side. The ROC, calibration and decision plots draw a curve for each."""

    evaluations: Mapping[str, Assessment]  # of each model, on the shared rows

    @property
    def table(self) -> Any:
        """Each model's differences from the first, as a pandas frame."""
        return self.tables["comparison"].to_frame()

    def to_dict(self) -> dict[str, Any]:
        metrics = {name: each.to_dict()["metrics"] for name, each in self.evaluations.items()}
        return {"metrics": metrics} | Document.to_dict(self)


def named(given: Mapping[Any, Any]) -> dict[str, Any]:
    by_name = {str(name): each for name, each in given.items()}
    if len(by_name) < max(len(given), 2):
        raise InputError(
            "A comparison needs two or more entries with different names, as in "
            "{'old': first, 'new': second}."
        )
    return by_name


def on_shared_rows(scored: Mapping[str, Scored]) -> dict[str, Scored]:
    """Each model's predictions for the rows that all of them score, under one sampling design."""
    in_table = {}
    for name, each in scored.items():
        if not each.predictions.views.has_risks:
            raise InputError(
                f"{name!r} is a conditional model, which estimates no risks to compare. Evaluate "
                "it alone, or test it against a nested model with model.compare."
            )
        if each.rows is None:
            raise InputError(
                "There are too many rows to keep each one's score, which a comparison needs. "
                "Raise memory, or use a sample of the rows."
            )
        in_table[name] = each.rows[each.predictions.cases.rows]
    shared = reduce(np.intersect1d, in_table.values())
    if not len(shared):
        raise InputError("No row is scored by every model. Evaluate each alone to see why.")
    kept = {
        name: each.predictions.take(np.flatnonzero(np.isin(in_table[name], shared)))
        for name, each in scored.items()
    }
    _check_outcomes(kept)
    design = {role: _shared_role(kept, role) for role in ("counts", "weights", "clusters")}
    results = {}
    for name, each in scored.items():
        own, predictions = each.account, kept[name]
        lost = {"not scored by another model": n} if (n := own.n_used - len(shared)) else {}
        results[name] = each._replace(
            predictions=predictions.with_cases(**design),
            account=RowAccount(own.n_read, len(shared), own.left_out | lost, own.imputed),
        )
    return results


def _check_outcomes(predictions: Mapping[str, Predictions]) -> None:
    (first, base), *others = predictions.items()
    for name, own in others:
        if (own.views.kind, own.views.classes) != (base.views.kind, base.views.classes) or (
            not np.array_equal(own.cases.labels, base.cases.labels)
        ):
            raise InputError(
                f"{first!r} and {name!r} do not predict the same outcome, so they cannot be "
                "compared. Fit both to one column, with the same event or order of classes."
            )


def _shared_role(predictions: Mapping[str, Predictions], role: str) -> Any:
    """The counts, weights or clusters describe the rows, so one model's serve for all."""

    def form(values: Array) -> Any:
        if role != "clusters":
            return values / values[0]
        _, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
        return firsts[codes]

    values = {name: getattr(each.cases, role) for name, each in predictions.items()}
    given = {name: own for name, own in values.items() if own is not None and (own != 1).any()}
    (first, base), *others = (given or values).items()
    for name, own in others if given else ():
        if not np.allclose(form(own), form(base), rtol=1e-9, atol=0):
            raise InputError(
                f"{first!r} and {name!r} were fitted with different {role}, and a comparison needs "
                "one set. Refit one, or pass their risks to berkson.evaluate_risks."
            )
    return base


def compare(
    evaluations: Mapping[str, Assessment], subject: HasRecipe, account: RowAccount
) -> Comparison:
    first, base = next(iter(evaluations.items()))
    outcome = describe_outcome(subject, base.predictions.cases)
    is_mixed = any(each.basis != base.basis for each in evaluations.values())
    basis = "the same rows" if is_mixed else base.basis
    blocks: list[Block] = [
        f"This compares {len(evaluations)} models for {outcome}. Each is judged on the same "
        f"{account.n_used:,} of {account.n_read:,} rows, those that all of them can score.",
        *map(Notice, _notices(evaluations)),
        _side_by_side(evaluations, basis),
        _differences(evaluations, first),
    ]
    for key in ("thresholds", "subgroups"):
        if key in base.tables and (key != "thresholds" or base.thresholds):
            blocks.append(_stacked({name: each.tables[key] for name, each in evaluations.items()}))
    return Comparison(blocks, {}, base.predictions, basis, base.thresholds, evaluations)


def _notices(evaluations: Mapping[str, Assessment]) -> Iterator[str]:
    if any(each.basis == "the training data" for each in evaluations.values()):
        yield (
            "The tests hold only for rows that no model was fitted to. On training data, test "
            "nested models with model.compare instead."
        )
    for text in dict.fromkeys(text for each in evaluations.values() for text in each.notices):
        names = [name for name, each in evaluations.items() if text in each.notices]
        yield text if len(names) == len(evaluations) else f"For {', '.join(names)}: {text}"


def _side_by_side(evaluations: Mapping[str, Assessment], basis: str) -> Table:
    first = next(iter(evaluations.values()))
    digits, own = first.predictions.cases.number_format, first.tables["performance"]
    columns = [own.columns[0], *(Heading(f"model:{name}", name, digits) for name in evaluations)]
    rows = [
        (metric, *(each.estimates[metric.value] for each in evaluations.values()))
        for metric, *_ in own.rows
    ]
    notes = ["The brackets hold 95% intervals.", *own.notes]
    return Table("performance", f"Performance on {basis}", columns, rows, notes)


def _differences(evaluations: Mapping[str, Assessment], first: str) -> Table:
    values = {
        name: {key: estimate.value for key, estimate in each.estimates.items()}
        for name, each in evaluations.items()
    }
    predictions, base = evaluations[first].predictions, values.pop(first)
    cases, on_base = predictions.cases, influences(predictions, base)
    rows, is_pair = [], len(values) == 1
    for name, own in values.items():
        on_own = influences(evaluations[name].predictions, own)
        for key, metric in predictions.views.metrics.items():
            if key not in on_base:
                continue
            test = _paired_test(own[key] - base[key], on_own[key] - on_base[key], cases)
            rows.append((Labelled(key, metric.label), *[name] * (not is_pair), *test))
    label, *numbers = metric_columns(predictions, difference="Difference", se="Std. error")
    model = [] if is_pair else [Heading("model", "Model", "text")]
    units = "" if cases.n_clusters is None else f", summed within {cases.n_clusters:,} clusters"
    note = (
        "The tests are paired, since the models are judged on the same rows. Their errors come "
        f"from each row's influence on the difference{units}. For the AUC that is DeLong's test."
    )
    title = f"Differences: {name if is_pair else 'each model'} minus {first}"
    return Table(
        "comparison", title, [label, *model, *numbers, Heading("p", "p", "p")], rows, [note]
    )


def _paired_test(difference: float, influence: Array, cases: Cases) -> tuple[float, ...]:
    error = cases.variance(influence) ** 0.5
    margin = error * cases.critical_value
    # Models that rank the rows alike have equal AUCs but for rounding, and no spread.
    is_tied = error < 1e-12 and abs(difference) < 1e-10
    z = 0.0 if is_tied else ratio(difference, error)
    p = two_sided_p(np.array(z), np.inf if cases.n_clusters is None else cases.n_clusters - 1)
    return difference, error, difference - margin, difference + margin, float(p)


def _stacked(tables: Mapping[str, Table]) -> Table:
    """One table, with the models' rows for each threshold or subgroup together."""
    rows = [
        (f"{format_cell(row[0])}, {name}", *row[1:])
        for alike in zip(*(table.rows for table in tables.values()), strict=True)
        for name, row in zip(tables, alike, strict=True)
    ]
    first = next(iter(tables.values()))
    return replace(
        first, columns=[replace(first.columns[0], format="text"), *first.columns[1:]], rows=rows
    )
