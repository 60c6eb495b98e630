"""What every picture shares: the axes, the colours, and users' labels as plain text."""

from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from berkson.engine.arrays import Array

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, BLACK, GREY = "#CC79A7", "#56B4E9", "#000000", "#767676"
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, RED, SKY, BLACK)
MARKERS = ("o", "^", "s", "D", "v", "P", "X", "*")
DASHES = ("-", "--", "-.", ":")
SIZE = (6.4, 4.4)


def axes(ax: Axes | None, size: tuple[float, float] = SIZE) -> Axes:
    """`ax`, or new axes that a notebook and `pyplot.show()` will display."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained").add_subplot()


def offscreen_axes(size: tuple[float, float] = SIZE) -> Axes:
    """Axes for a picture that is only saved: they need no display and no closing."""
    return Figure(figsize=size, layout="constrained").add_subplot()


def save(ax: Axes, target: Any, **options: Any) -> None:
    """Save the whole figure that `ax` is in."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    figure.savefig(target, **options)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def line_style(index: int) -> dict[str, Any]:
    """The colour and dashes of the `index`th line, so that colour is never the only cue."""
    return {"color": colour(index), "linestyle": DASHES[index % len(DASHES)]}


def spread_evenly(total: int, most: int) -> Array:
    """At most `most` of `total` positions, from the first to the last."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(np.intp)


def ratio_ticks(axis: Axis, span: float) -> None:
    """Round values in plain digits, for a log axis whose ends differ by the factor `span`."""
    steps = (1, 2, 5) if span < 100 else (1, 3) if span < 1000 else (1,)
    axis.set_major_locator(MaxNLocator(4) if span < 5 else LogLocator(subs=steps, numticks=5))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")


def band(fill: str) -> dict[str, Any]:
    """The look of a shaded interval."""
    return {"facecolor": fill, "alpha": 0.18, "linewidth": 0}


def plain(label: object, width: int = 60) -> str:
    """A user's name or value as one line that Matplotlib draws as it is, cut to `width`."""
    text = "".join(" " if ord(char) < 32 else char for char in str(label))
    if len(text) > width:
        text = text[: width - 1] + "…"
    if text.startswith("_"):  # a legend skips such labels
        text = "\N{ZERO WIDTH SPACE}" + text
    return text.replace("$", r"\$")


def finish(ax: Axes, title: str, xlabel: str, ylabel: str, legend: bool | str = False) -> Axes:
    """Label and tidy `ax`; call it last. `legend` is True, or a place such as "lower right"."""
    ax.set(title=title, xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    if legend:
        place: Any = "best" if legend is True else legend
        ax.legend(loc=place, fontsize="small", framealpha=0.9)
    for text in ax.findobj(Text):
        cover_scripts(text)
    return ax


def cover_scripts(text: Text) -> None:
    """Give `text` further installed fonts for the characters that its own font lacks."""
    if text.get_text().isascii():
        return
    own = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
    lacking = (char for char in text.get_text() if not own.get_char_index(ord(char)))
    families = dict.fromkeys(filter(None, map(_family_with, lacking)))
    text.set_fontfamily([*text.get_fontfamily(), *families])


@cache
def _family_with(char: str) -> str | None:
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda f: ("Sans" not in f.name, f.name))
    for font in fonts:
        # Last Resort claims every character and draws a box for each.
        regular = font.style == "normal" and font.weight == 400 and "Last Resort" not in font.name
        if regular and FT2Font(font.fname).get_char_index(ord(char)):
            return font.name
    return None
