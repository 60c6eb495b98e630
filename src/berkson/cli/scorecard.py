"""berkson scorecard"""

from typing import Annotated, Any

from berkson.cli import options
from berkson.cli.console import notify
from berkson.cli.options import ModelFile, option, reads_data, split_names
from berkson.errors import InputError

EXAMPLES = [
    "berkson scorecard model.json --whole -o card.csv",
    "berkson scorecard model.json --whole --data new.csv --keep id -o points.csv",
]


@reads_data
def scorecard(
    model: ModelFile,
    output: options.TableFile = None,
    points: Annotated[float, option("N", "The score at --odds.")] = 600,
    odds: Annotated[float, option("N", "The odds against the event, to 1, at --points.")] = 50,
    doubling: Annotated[float, option("N", "The points that double those odds.")] = 20,
    whole: Annotated[bool, option(None, "Round to whole points.", "--whole")] = False,
    data: Annotated[
        str | None, option("DATA", "Write these rows' points in place of the table.", "--data")
    ] = None,
    keep: Annotated[list[str] | None, option("A,B", "Columns of --data to copy.")] = None,
) -> None:
    """Write a saved model as a table of points, as CSV."""
    from berkson.cli.writers import check_format, with_kept, write_tables
    from berkson.model.model import load
    from berkson.model.scorecard import Scorecard
    from berkson.model.scoring import CLASSES, scored_chunks
    from berkson.output import check_output

    source: Any = data
    check_output(output, [model, *(source.paths if data else ())])
    check_format(output, False)
    fitted = load(model)
    card = Scorecard(fitted, points, odds, doubling, whole)
    notify(f"More points mean less risk of {fitted.outcome.label} = {fitted.positive}.")
    if data is not None:
        chunks = scored_chunks(fitted, source, None, CLASSES, split_names(keep, source))
        tables = (with_kept(chunk.kept, card.of_rows(chunk, scores)) for chunk, scores in chunks)
        write_tables(tables, output, None)
    elif keep:
        raise InputError("--keep copies columns of the rows. Name their file with --data.")
    else:
        table, error = card.table()
        write_tables(iter([table]), output, None)
        notify(*[f"Rounding moves a score by at most {error:.2f} points."] * whole)
    if output:
        notify(f"Wrote {output}.")
