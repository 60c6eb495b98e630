"""Access to the results that R gave, in tests/reference."""

import json
from pathlib import Path

import pandas as pd

REFERENCE = Path(__file__).parent / "reference"


def read_data(name):
    return pd.read_csv(REFERENCE / "data" / f"{name}.csv")


def read_case(name):
    """The case's JSON, with its table under "frame"."""
    case = json.loads((REFERENCE / "cases" / f"{name}.json").read_text())
    return case | {"frame": read_data(Path(case["data"]).stem)}
