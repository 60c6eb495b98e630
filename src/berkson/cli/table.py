"""berkson table"""

from pathlib import Path
from typing import Annotated, Any

import typer

from berkson.cli.console import notify, print_document
from berkson.cli.options import Level, option, reads_data, split_names
from berkson.errors import InputError

EXAMPLES = [
    "berkson table --data births.dta --by smoke -o table1.docx",
    "berkson table model.json --data births.dta --crude -o table2.docx",
    "berkson table small.json large.json --per age=10 --label 'age=Age (years)' -o table.tex",
]


@reads_data
def table(
    models: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[MODEL]...", help="Saved by `fit -o`. With none, Table 1 is made."),
    ] = None,
    output: Annotated[
        Path | None, option("FILE", "Write .docx, .tex, .md, .html or .csv.", "-o", "--output")
    ] = None,
    data: Annotated[
        str | None, option("DATA", "The training data, for labels, counts and profiles.", "--data")
    ] = None,
    crude: Annotated[
        bool, option(None, "Add unadjusted effects. Needs --data.", "--crude")
    ] = False,
    label: Annotated[
        list[str] | None, option("NAME=WORDS", "Words for a column, or for a level: sex=1=Male.")
    ] = None,
    only: Annotated[list[str] | None, option("A,B", "Show only these variables.")] = None,
    per: Annotated[list[str] | None, option("NAME=STEP", "The unit of a number's effect.")] = None,
    digits: Annotated[int | None, option("N", "Decimal places: 2, or 1 in Table 1.")] = None,
    level: Level = 0.95,
    intervals: Annotated[str | None, option("METHOD", "wald or profile.")] = None,
    by: Annotated[str | None, option("COLUMN", "Table 1's groups.")] = None,
    weights: Annotated[str | None, option("COLUMN", "Table 1's weights.")] = None,
    categorical: Annotated[list[str] | None, option("A,B", "Table 1's coded numbers.")] = None,
    domain: Annotated[str | None, option("CONDITION", "Table 1's rows: 'age >= 20'.")] = None,
) -> None:
    """Tabulate saved models' effects, or describe the data, for a manuscript."""
    import berkson
    from berkson.output import check_outputs
    from berkson.present.records import Document

    check_outputs([output], models or ())
    try:
        steps = {name: float(step) for name, step in _pairs("--per", per).items()}
    except ValueError:
        raise InputError(f"--per is {per!r}. Give a name and a number, as in age=10.") from None
    shared: dict[str, Any] = {"data": data, "labels": _pairs("--label", label)}
    shared |= {} if digits is None else {"digits": digits}
    if models:
        if by or weights or categorical or domain:
            raise InputError(
                "--by, --weights, --categorical and --domain are for Table 1. Drop the models."
            )
        names = [name.strip() for text in only or () for name in text.split(",")] or None
        fitted = list(map(berkson.load, models))
        sheet = berkson.table(
            fitted, crude=crude, only=names, per=steps, level=level, intervals=intervals, **shared
        )
    elif data is None or crude or per or intervals:
        raise InputError("Name a saved model for its effects, or give --data alone for Table 1.")
    else:
        columns, coded = (split_names(each, shared["data"]) for each in (only, categorical))
        sheet = berkson.describe(
            by=by, weights=weights, columns=columns, categorical=coded, domain=domain, **shared
        )
    if output is None:
        print_document(Document([sheet]))
    else:
        sheet.save(output)
        notify(f"Wrote {output}.")


def _pairs(name: str, given: list[str] | None) -> dict[str, str]:
    for text in given or ():
        if "=" not in text:
            raise InputError(f"{name} is {text!r}. Give a name, an equals sign and its value.")
    return dict(text.rpartition("=")[::2] for text in given or ())
