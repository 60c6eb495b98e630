"""The cells of a table, and each as the text that a person reads."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

Rows = Sequence[Sequence[Any]]

# Control codes, line separators, lone surrogates, and the overrides that reorder a whole line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Estimate(NamedTuple):
    """A cell with an interval. Shown as "0.78 (0.71 to 0.85)"; stored as three fields."""

    value: float
    lower: float
    upper: float


class Labelled(NamedTuple):
    """A cell that programs know by one value and people by another: "auc" and "AUC"."""

    value: Any
    label: str


@dataclass(frozen=True)
class Heading:
    """`format` is "number", "count", "p", "text", or a format specification such as ".3f"."""

    key: str
    label: str
    format: str = "number"


def printable(text: object) -> str:
    r"""`text` with anything that could drive a terminal spelt out, as in "\x1b"."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def format_cell(cell: Any, format: str = "number") -> str:
    if isinstance(cell, Labelled):
        return printable(cell.label)
    if isinstance(cell, Estimate):
        value, lower, upper = (format_cell(part, format) for part in cell)
        return f"{value} ({lower} to {upper})" if lower and upper else value
    if cell is None:
        return ""
    if format == "text" or isinstance(cell, bool) or not isinstance(cell, Real):
        return printable(cell)
    return _format_number(float(cell), format)


def decimals(estimate: Iterable[float], least: int) -> int:
    """At least `least`, and up to four more where an estimate would look like one of its limits."""
    points = {point for point in estimate if math.isfinite(point)}
    enough = (
        n for n in range(least, least + 5) if len({round(x, n) for x in points}) == len(points)
    )
    return next(enough, least)


def brief(value: float) -> str:
    """A value of the user's data, to about three digits and without trailing zeros."""
    return f"{value:.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def count_text(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")


def _format_number(value: float, format: str) -> str:
    if math.isnan(value):
        return ""
    if math.isinf(value):
        return f"{value:+}"
    if format == "p":
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    if format == "count":
        return f"{value:,.0f}" if math.isclose(value, round(value)) else f"{value:,.1f}"
    if format != "number":
        return f"{value:z{format}}"  # z: no minus sign on what rounds to zero
    if value and not 1e-3 <= abs(value) < 1e7:
        return f"{value:.2e}"
    return f"{value:,.0f}" if abs(value) >= 999.95 or not value else f"{value:#.4g}"
