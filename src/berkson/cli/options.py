"""The arguments and options that commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from berkson.cli.console import notify
from berkson.errors import InputError

if TYPE_CHECKING:
    from berkson.tables.reading.source import Source as Data
else:
    # Typer passes the path, and `reads_data` opens it.
    Data = Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="A CSV, TSV, Excel, Parquet, Arrow, Stata, SPSS, SAS or LIBSVM file, a folder or "
            "quoted glob of them, or - for standard input.",
        ),
    ]

__all__ = ["Data"]


def option(metavar: str | None, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


Names = list[str] | None
Target = Annotated[str | None, option("COLUMN", "The outcome.", "--target", "-t")]
Features = Annotated[Names, option("A,B", "The predictors, if not all usable columns.")]
Exclude = Annotated[Names, option("A,B", "Columns that are not predictors.")]
Categorical = Annotated[Names, option("A,B", "Columns whose values name categories.")]
Positive = Annotated[str | None, option("LABEL", "The class that is the event.")]
TableFile = Annotated[
    Path | None,
    option("FILE", "Write to this .csv, .csv.gz, .tsv or .parquet file.", "--output", "-o"),
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by `fit -o`.")]
Json = Annotated[bool, option(None, "Print the result as one JSON object.", "--json")]
Report = Annotated[Path | None, option("REPORT.html", "Write a report, with plots, to this file.")]
NegativeRate = Annotated[
    float | None, option("SHARE", "The share of non-events that DATA keeps, if down-sampled.")
]
Level = Annotated[float, option("P", "The confidence level of intervals.")]


def _reading_options(
    sheet: Annotated[str | None, option("NAME", "The workbook's sheet, by name or number.")] = None,
    na: Annotated[
        list[str] | None,
        option("TEXT,...", "What marks a missing value, in place of NA, n/a, #N/A and the like."),
    ] = None,
    encoding: Annotated[str | None, option("NAME", "The text's encoding, if not UTF-8.")] = None,
    separator: Annotated[
        str | None, option("CHAR", "What parts the values, such as ';' or tab.")
    ] = None,
    decimal: Annotated[str | None, option("CHAR", "The decimal mark, '.' or ','.")] = None,
    header_row: Annotated[
        int | None, option("N", "The row that names the columns; 0 if none does.")
    ] = None,
    format: Annotated[
        str | None, option("EXT", "Read DATA as if it had this extension: xlsx, csv.gz...")
    ] = None,
) -> Any:
    from berkson.tables.reading.options import ReadOptions

    return ReadOptions(
        format=format,
        sheet=sheet,
        encoding=encoding,
        separator="\t" if separator in ("tab", "\\t") else separator,
        decimal=decimal,
        header_row=header_row,
        na=tuple(marker for text in na for marker in text.split(",")) if na else None,
    )


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options, and hand it `data` as an opened source."""
    added = inspect.signature(_reading_options).parameters

    @functools.wraps(command)
    def reading(data: str | None, **arguments: Any) -> None:
        from berkson.tables.opening import open_source

        options = _reading_options(**{name: arguments.pop(name) for name in added})
        if data is None:  # where it is an option
            return command(data=None, **arguments)
        source = open_source(data, options)
        try:
            command(data=source, **arguments)
        finally:
            # A row that was skipped may be the very cause of an error.
            notify(*source.notices)

    parameters = [*inspect.signature(command).parameters.values(), *added.values()]
    reading.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    )
    reading.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return reading


def split_names(given: list[str] | None, source: Data) -> list[str]:
    """The columns that options such as `--keep a,b --keep c` name. A name may hold a comma."""
    names = [
        name for text in given or () for name in ([text] if source.has(text) else text.split(","))
    ]
    return list(dict.fromkeys(source.resolve(name.strip()) for name in names if name.strip()))


def formula_for(
    data: Data,
    target: str | None,
    features: list[str] | None,
    exclude: list[str] | None,
    reserved: list[str],
    or_else: str = "",
    penalised: bool = False,
) -> str:
    """The formula that --target, --features and --exclude stand for."""
    from berkson.tables.learning.predictors import target_formula

    if target is None and not data.sparse:
        raise InputError(f"Name the outcome with --target{or_else}. {data.listing()}")
    chosen, excluded = split_names(features, data) or None, split_names(exclude, data)
    taken = [*excluded, *reserved]
    formula, notices = target_formula(data, target or "label", chosen, taken, penalised)
    for notice in notices:
        data.note(notice)  # so that the model and its report have it too
    return formula
