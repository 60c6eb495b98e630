"""A bar chart of the peer's time over Berkson's, on a logarithmic axis."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

Bar = tuple[float, str]  # the ratio and its label


def draw(title: str, rows: Sequence[str], series: Mapping[str, Sequence[Bar]], path: Path) -> None:
    """Each series has a bar for each row. Bars that point left are the peer's wins."""
    from berkson.plot import style

    ax = style.offscreen_axes((9, 1.5 + 0.24 * len(rows) * len(series)))
    height = 0.8 / len(series)
    colours = (style.ORANGE, style.BLUE)[-len(series) :]
    for place, (name, bars) in enumerate(series.items()):
        middles = np.arange(len(rows)) - 0.4 + (place + 0.5) * height
        lengths = [ratio - 1 for ratio, _ in bars]
        drawn = ax.barh(middles, lengths, height, left=1, color=colours[place], label=name)
        ax.bar_label(drawn, [label for _, label in bars], padding=3, fontsize="small")
    ratios = [ratio for bars in series.values() for ratio, _ in bars]
    ax.set_yticks(range(len(rows)), [row.replace("`", "") for row in rows], fontsize="small")
    ax.set_xscale("log")
    room = max(4, (max(ratios) / min(ratios)) ** 0.45)  # for the labels
    ax.set_xlim(1 if min(ratios) >= 1 else min(ratios) / room, 1.5 * room * max(*ratios, 1))
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.xaxis.set_minor_formatter("")
    ax.axvline(1, color=style.BLACK, linewidth=0.8)
    style.finish(ax, title, "The peer's time over Berkson's", "")
    if len(series) > 1:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    style.save(ax, path, dpi=110)
