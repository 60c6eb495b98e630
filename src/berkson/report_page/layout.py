"""The parts of a page, and their assembly into one file that refers to nothing outside itself."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from itertools import count

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.axes import Axes

from berkson.plot import style
from berkson.present.cells import printable
from berkson.present.records import Block, Table, to_html
from berkson.progress import track

MOST_ROWS = 200

# Matplotlib's settings belong to the process. Two threads would each restore the other's.
_settings_lock = threading.Lock()


@dataclass(frozen=True)
class Picture:
    draw: Callable[[Axes], object]
    size: tuple[float, float]  # inches
    caption: str


@dataclass(frozen=True)
class Figure:
    """Pictures side by side, each with its caption; or `small` panels under one caption."""

    pictures: Sequence[Picture]
    caption: str = ""


@dataclass(frozen=True)
class Listing:
    """Lines to copy: code, or the terms of an equation."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Highlights:
    values: Sequence[tuple[str, str, str]]  # name, value, detail


Part = Block | Figure | Listing | Highlights


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    parts: Sequence[Part]


def shortened(table: Table) -> Table:
    if len(table.rows) <= MOST_ROWS:
        return table
    note = f"These are the first {MOST_ROWS} of {len(table.rows):,} rows."
    return replace(table, rows=table.rows[:MOST_ROWS], notes=[note, *table.notes])


def render(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    figures = [part for section in sections for part in section.parts if isinstance(part, Figure)]
    pictures = [picture for figure in figures for picture in figure.pictures]
    drawings = {id(each): _svg(each, n) for n, each in enumerate(track(pictures, "Drawing"))}
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "printable": printable,
        "kind": lambda part: type(part).__name__,
        "html": lambda block: Markup(to_html([block])),
        "svg": lambda picture: drawings[id(picture)],
    }
    return environment.get_template("page.html").render(
        title=title,
        subtitle=subtitle,
        sections=[section for section in sections if section.parts],
        stylesheet=Markup((files(__package__) / "page.css").read_text(encoding="utf-8")),
        figure_number=count(1).__next__,
    )


def _svg(picture: Picture, number: int) -> Markup:
    """Labels stay text, which Matplotlib escapes and the browser draws in any script."""
    target = io.StringIO()
    with _settings_lock, matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # the user's settings may ask for TeX or a dark background
        matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": str(number)})
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        ax = style.offscreen_axes(picture.size)
        picture.draw(ax)
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        style.save(ax, target, format="svg", metadata=metadata)
    view_box, content = re.findall(r'(?s)<svg [^>]*viewBox="(.*?)".*?>(.*)', target.getvalue())[0]
    content = re.sub(r'<g id="[^"]*"', "<g", content)  # each picture repeats the same ids
    start = Markup('<svg role="img" viewBox="{}" aria-label="{}">')
    return start.format(view_box, printable(picture.caption)) + Markup(content)
