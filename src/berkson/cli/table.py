"""berkson table"""

from pathlib import Path
from typing import Annotated

import typer

from berkson.cli.console import notify, print_document
from berkson.cli.options import Level, option
from berkson.errors import InputError

EXAMPLES = [
    "berkson table model.json --data births.dta --crude -o table2.docx",
    "berkson table small.json large.json --per age=10 --label 'age=Age (years)' -o table.tex",
]


def table(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help="Saved by `fit -o`.")],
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
    digits: Annotated[int, option("N", "Decimal places of the ratios.")] = 2,
    level: Level = 0.95,
    intervals: Annotated[str | None, option("METHOD", "wald or profile.")] = None,
) -> None:
    """Tabulate saved models' effects for a manuscript."""
    import berkson
    from berkson.output import check_outputs
    from berkson.present.records import Document

    check_outputs([output], models)
    try:
        steps = {name: float(step) for name, step in _pairs("--per", per).items()}
    except ValueError:
        raise InputError(f"--per is {per!r}. Give a name and a number, as in age=10.") from None
    fitted, words = list(map(berkson.load, models)), _pairs("--label", label)
    names = [name.strip() for text in only or () for name in text.split(",")] or None
    sheet = berkson.table(
        fitted, data, crude, words, digits, only=names, per=steps, level=level, intervals=intervals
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
