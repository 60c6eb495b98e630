"""berkson show"""

import sys
from typing import TYPE_CHECKING, Any

from berkson.cli.console import notify, print_document, print_json
from berkson.cli.options import Json, Level, ModelFile

if TYPE_CHECKING:
    from berkson.assess.assessment import Assessment
    from berkson.model.model import Model

EXAMPLES = ["berkson show model.json", "berkson show model.json --json"]


def show(model: ModelFile, level: Level = 0.95, as_json: Json = False) -> None:
    """Print a saved model."""
    from berkson.model.model import load

    print_model(load(model), level, as_json)


def print_model(
    model: "Model",
    level: float,
    as_json: bool,
    validation: "Assessment | None" = None,
    data: Any = None,
) -> None:
    """With the training `data`, the intervals are profile intervals and terms are tested."""
    if as_json:
        notify(*model.notices)
        notify(*(validation.notices if validation else ()))
        content = model.as_dict(data, level)
        print_json(content | ({"validation": validation.to_dict()} if validation else {}))
        return
    summary = model.summary(data, level)
    # Whoever sends the summary to a file should still see its warnings.
    shown = summary.notices if sys.stdout.isatty() else []
    notify(*(notice for notice in model.notices if notice not in shown))
    print_document(summary)
    if validation:
        print()
        print_document(validation.headline())
