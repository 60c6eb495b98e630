"""berkson predict"""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from berkson.cli import options
from berkson.cli.console import notify
from berkson.cli.options import Data, Json, Level, ModelFile, option, reads_data, split_names
from berkson.errors import InputError

if TYPE_CHECKING:
    from berkson.model.model import Model
    from berkson.model.ordinal_scoring import Question
    from berkson.model.scoring import Scores

EXAMPLES = [
    "berkson predict model.json new.csv --keep id -o scored.csv",
    "berkson predict model.json new.xlsx --threshold 0.2 --interval",
    "berkson predict model.json new.csv --keep id --explain 3",
    "berkson predict ordinal.json new.csv --above 5000 --interval",
    "cat new.csv | berkson predict model.json - | head",
]


@reads_data
def predict(
    model: ModelFile,
    data: Data,
    output: options.TableFile = None,
    keep: Annotated[list[str] | None, option("A,B", "Columns to copy to the output.")] = None,
    threshold: Annotated[
        float | None, option("P", "Predict the event from this probability up, if not 0.5.")
    ] = None,
    interval: Annotated[
        bool, option(None, "Add each probability's confidence interval.", "--interval")
    ] = False,
    above: Annotated[
        str | None, option("VALUE", "Of an ordinal outcome: the probability of exceeding this.")
    ] = None,
    statistic: Annotated[
        str | None,
        option("NAME", "Ordinal: mean, median or a quantile such as 0.9. With strata: score."),
    ] = None,
    groups: Annotated[
        Literal["average", "typical"] | None,
        option(None, "Of a mixed model: the risk averaged over groups, or with an effect of 0."),
    ] = None,
    explain: Annotated[
        int | None, option("N", "Add the N variables that raise each row's risk most.")
    ] = None,
    level: Level = 0.95,
    as_json: Json = False,
) -> None:
    """Score new rows with a saved model.

    Writes CSV with one row for each row of DATA: its probability, its predicted class, and the
    reason if it has neither or if a value was filled in.
    """
    from berkson.cli.writers import check_format, write_tables
    from berkson.model.model import load
    from berkson.model.ordinal_scoring import Question
    from berkson.output import check_output
    from berkson.progress import track

    check_output(output, [model, *data.paths])
    check_format(output, as_json)
    fitted = load(model)
    if threshold is not None and fitted.positive is None:
        raise InputError(
            "--threshold is for two classes with no order. Otherwise the likeliest is predicted."
        )
    if threshold is not None and fitted.recipe.is_conditional:
        raise InputError("A conditional model gives shares and not risks. Drop --threshold.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold must be a probability from 0 to 1, not {threshold:g}.")
    if level != 0.95 and not interval:
        raise InputError("--level has no effect without --interval.")
    cut = 0.5 if threshold is None else threshold
    is_share = statistic and statistic.replace(".", "", 1).isdecimal()
    question = Question(above, float(statistic) if statistic and is_share else statistic, groups)
    kept = split_names(keep, data)
    tables = _scored(fitted, data, kept, cut, level if interval else None, question, explain)
    if output or not sys.stdout.isatty():  # rows on the screen are their own progress
        tables = iter(track(tables, "Scoring"))
    head = {"positive": fitted.positive} | ({} if above is None else {"above": above})
    write_tables(tables, output, head if as_json else None)
    if output:
        notify(f"Wrote {output}.")


def _scored(
    model: "Model",
    data: Data,
    keep: list[str],
    threshold: float,
    level: float | None,
    question: "Question",
    top: int | None,
) -> Iterator[Any]:
    from berkson.cli.writers import with_kept
    from berkson.model.scoring import scored_chunks

    quoted = []
    if top is not None:
        from berkson.model import explanation

        explanation.check(model, top)
        quoted = explanation.cells_needed(model, data, question)
    n_rows = n_unscored = n_noted = 0
    are_fills = True
    for chunk, scores in scored_chunks(model, data, level, question, [*keep, *quoted]):
        columns = _columns(model, scores, threshold, question)
        if top is not None:
            columns |= explanation.top_reasons(model, chunk, scores, top)
        table = with_kept({name: chunk.kept[name] for name in keep}, columns)
        if not n_rows and model.positive is not None:
            notify(f"The event is {model.outcome.label} = {model.positive}.")
        if not n_rows and model.recipe.is_conditional and not question:
            notify("Each probability is the row's share of its set, and not a risk.")
        if not n_rows and question.above is not None:
            notify(f"The event is {model.outcome.label} > {question.above}.")
        (unscored,) = scores.reasons.nonzero()
        if len(unscored) and not n_unscored:
            example = f"{chunk.place(int(unscored[0]))} ({scores.reasons[unscored[0]]})"
        n_rows += chunk.n_rows
        n_unscored += len(unscored)
        n_noted += len(columns["reason"].drop_null()) - len(unscored)
        are_fills &= all(
            ": missing, filled with " in note or not rows.any()
            for note, rows in scores.notes.items()
        )
        yield table
    if n_unscored:
        notify(f"No probability for {n_unscored:,} of {n_rows:,} rows, starting with {example}.")
    if n_noted:
        what = "Filled in a value" if are_fills else "There is a note"
        notify(f"{what} for {n_noted:,} of {n_rows:,} rows. The reason column names it.")


def _columns(
    model: "Model", scores: "Scores", threshold: float, question: "Question"
) -> dict[str, Any]:
    import numpy as np

    from berkson.model.ordinal_scoring import declared, with_empty_classes
    from berkson.tables.reading.arrow_arrays import from_numpy, from_strings

    def classes_of(codes: Any) -> Any:
        labels: Any = model.classes
        labels = (
            from_strings(labels) if isinstance(labels[0], str) else from_numpy(np.array(labels))
        )
        return labels.take(from_numpy(np.nan_to_num(codes).astype(int), scores.reasons != ""))

    probability, columns = scores.probability, {}
    estimates = {question.name: probability, "lower": scores.lower, "upper": scores.upper}
    for name, values in estimates.items():
        if values is not None and values.ndim == 1:
            columns[name] = from_numpy(values) if question.share is None else classes_of(values)
        elif values is not None:
            by_class = zip(
                declared(model.outcome).classes,
                with_empty_classes(model.outcome, values).T,
                strict=True,
            )
            columns |= {f"{name}_{label}": from_numpy(column) for label, column in by_class}
    if not question and not model.recipe.is_conditional:
        codes = probability >= threshold if probability.ndim == 1 else probability.argmax(axis=1)
        columns["predicted_class"] = classes_of(codes)
    remarks = scores.remarks()
    has_remark = remarks != ""
    reasons = from_strings(remarks[has_remark].tolist())
    return columns | {"reason": reasons.take(from_numpy(np.cumsum(has_remark) - 1, ~has_remark))}
