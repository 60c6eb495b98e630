"""Several fits' cells side by side in one grid, with the counts of rows and events."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.manuscript.lines import Line, rows_with
from berkson.manuscript.sheet import INDENT
from berkson.model.fitted import Fitted
from berkson.present.cells import count_text
from berkson.tables.sample import Sample

Key = tuple[str, str]  # a line's heading and text


class Panel(NamedTuple):
    """The columns of one model, or of the crude fits to its rows."""

    name: str
    model: Fitted
    sample: Sample | None
    heads: list[str]
    cells: dict[Key, list[str]]
    notes: list[str]


def _sizes(sample: Sample) -> tuple[Array, Array]:
    """How many individuals each row stands for, and how many events, without sampling weights."""
    sizes = np.ones(len(sample.y))
    for factor in (sample.counts, sample.trials):
        sizes = sizes if factor is None else sizes * factor
    return sizes, sizes * sample.y


def _uses_all(model: Fitted, sample: Sample) -> bool:
    """Not if groups whose outcome never varies were left out."""
    return model.rows.n_used == len(sample.y)


def level_counts(panels: list[Panel], listed: Mapping[str, list[Line]]) -> dict[Key, str]:
    counts = {}
    for name, model, sample, *_ in panels:
        if sample is None or name not in listed or not _uses_all(model, sample):
            continue
        sizes, events = _sizes(sample)
        for line in listed[name]:
            if line.setting is not None:
                rows = rows_with(model.design, sample.observed, line.setting)
                size, hits = sizes[rows].sum(), events[rows].sum()
                share = f" ({100 * hits / size:.0f}%)" if size else ""
                both = f"{count_text(hits)}/{count_text(size)}{share}"
                counts[line[:2]] = count_text(size) if model.positive is None else both
    return counts


def lay_out(panels: list[Panel], lines: list[Line], counts: Mapping[Key, str]) -> list[list[str]]:
    def row(first: str, count: str, cells: Sequence[Sequence[str]]) -> list[str]:
        filled = (
            [*own, *[""] * (len(each.heads) - len(own))]
            for each, own in zip(panels, cells, strict=True)
        )
        return [first, *[count] * bool(counts), *(cell for own in filled for cell in own)]

    heads = [
        [h if h == "p" or not each.name else f"{each.name}: {h}" for h in each.heads]
        for each in panels
    ]
    is_binary = [each.model.positive is not None for each in panels]
    grid = [row("Predictor", "Events/rows" if is_binary[0] else "Rows", heads)]
    blocks: dict[str, dict[str, dict[str, None]]] = {}  # a predictor's lines stay together
    for line in lines:
        blocks.setdefault(line.name, {}).setdefault(line.heading, {})[line.text] = None
    for heading, texts in (block for own in blocks.values() for block in own.items()):
        grid += [[heading]] * ("" not in texts)
        for key in ((heading, text) for text in texts):
            cells = [each.cells.get(key, ()) for each in panels]
            grid.append(row(INDENT + key[1] if key[1] else heading, counts.get(key, ""), cells))

    sizes, events = [], []
    for each, binary in zip(panels, is_binary, strict=True):
        totals = each.model.statistics.class_totals
        size, hits, weighted = sum(totals), totals[-1], each.model.settings.weights is not None
        if each.sample is not None and _uses_all(each.model, each.sample):
            size, hits, weighted = *(own.sum() for own in _sizes(each.sample)), False
        is_known = size > 0 and each.model.nobs > 0  # not for a published model
        sizes.append([count_text(size)] * is_known)
        events.append([count_text(hits) + " (weighted)" * weighted] * (binary and is_known))
    footer = {"Rows": sizes, "Events": events}
    return [*grid, *(row(first, "", cells) for first, cells in footer.items() if any(cells))]
