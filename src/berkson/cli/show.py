"""berkson show"""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from berkson.cli.console import notify, print_document, print_json
from berkson.cli.options import Json, Level, ModelFile

if TYPE_CHECKING:
    from berkson.assess.assessment import Assessment
    from berkson.model.model import Model
    from berkson.present.records import Table

EXAMPLES = ["berkson show model.json", "berkson show model.json --json"]


def show(model: ModelFile, level: Level = 0.95, as_json: Json = False) -> None:
    """Print a saved model."""
    from berkson.model.model import load

    model_printer(load(model), level, as_json)()


def model_printer(
    model: "Model",
    level: float,
    as_json: bool,
    validation: "Assessment | None" = None,
    data: Any = None,
    tables: "Sequence[Table]" = (),
    in_full: bool = False,
) -> Callable[[], None]:
    """Work out what to show, which may fail, and give the function that prints it.

    With the training `data`, the intervals are profile intervals and terms are tested.
    The validation's further tables are shown only `in_full`.
    """
    from berkson.present.records import Document, json_ready

    if as_json:
        content = model.as_dict(data, level)
        content |= {table.key: json_ready(table.records()) for table in tables}
        content |= {"validation": validation.to_dict()} if validation else {}
    else:
        summary = Document([*model.summary(data, level).blocks, *tables])

    def print_model() -> None:
        if as_json:
            notify(*model.notices, *(validation.notices if validation else ()))
            print_json(content)
            return
        # Whoever sends the summary to a file should still see its warnings.
        shown = summary.notices if sys.stdout.isatty() else []
        notify(*(notice for notice in model.notices if notice not in shown))
        print_document(summary)
        if validation:
            print()
            print_document(validation if in_full else validation.headline())

    return print_model
