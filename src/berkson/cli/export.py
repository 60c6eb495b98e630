"""berkson export"""

from pathlib import Path
from typing import Annotated

import typer

from berkson.cli.console import notify
from berkson.cli.options import option

EXAMPLES = [
    "berkson export model.json -o score.sql --dialect postgres",
    "berkson export model.json -o calculator.html",
]


def export(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="Saved by `fit -o`.")],
    output: Annotated[Path, option("FILE", "Write .sql, .onnx, .py or .html.", "-o", "--output")],
    dialect: Annotated[
        str | None, option("NAME", "sqlite, duckdb, postgres, or another that sqlglot knows.")
    ] = None,
) -> None:
    """Write a model as SQL, ONNX, Python or a risk calculator, to score without Berkson."""
    import berkson
    from berkson.output import check_outputs

    check_outputs([output], [model])
    berkson.load(model).export(output, dialect)
    notify(f"Wrote {output}.")
