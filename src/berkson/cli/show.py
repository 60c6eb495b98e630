"""berkson show"""

from typing import TYPE_CHECKING

from berkson.cli.console import notify, print_document, print_json
from berkson.cli.options import Json, Level, ModelFile

if TYPE_CHECKING:
    from berkson.model.model import Model

EXAMPLES = ["berkson show model.json", "berkson show model.json --json"]


def show(model: ModelFile, level: Level = 0.95, as_json: Json = False) -> None:
    """Print a saved model."""
    from berkson.model.file import load

    print_model(load(model), level, as_json)


def print_model(model: "Model", level: float, as_json: bool) -> None:
    if as_json:
        notify(*model.notices)
        print_json(model.as_dict())
        return
    summary = model.summary(level=level)
    notify(*(notice for notice in model.notices if notice not in summary.notices))
    print_document(summary)
