"""`berkson.describe`: the characteristics of a study's rows, which is a paper's Table 1."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.manuscript.sheet import INDENT, Labels, Sheet, check_digits, fixed, make_sheet
from berkson.tables.opening import open_source
from berkson.tables.reading.columns import Factor, Numbers
from berkson.tables.reading.source import Source
from berkson.tables.wording import listing

MOST_GROUPS = 20
MOST_LEVELS = 30  # of a column that was not asked for by name


def describe(
    data: Any,
    by: str | None = None,
    weights: str | None = None,
    labels: Mapping[str, str] | None = None,
    *,
    columns: Sequence[str] | None = None,
    categorical: Sequence[str] = (),
    digits: int = 1,
) -> Sheet:
    """Table 1: each column's distribution and gaps, with standardised differences between groups.

    Args:
        data: A table, or the path of a file.
        by: The column whose values are the groups.
        weights: A column of sampling or propensity weights.
        labels: Words for a column or a "column=level", in place of the file's.
        columns: Those to describe, in order. By default all.
        categorical: Columns whose numbers are codes.
        digits: Decimal places. A column of small numbers gets more.
    """
    check_digits(digits)
    source = open_source(data)
    words, roles = Labels(labels, source), {}
    for role, name in (("by", by), ("weights", weights)):
        if not isinstance(name, str | None):
            raise InputError(f"{role} must be the name of a column, not a {type(name).__name__}.")
        roles[role] = name and source.resolve(name)
    by, weights = roles.values()
    chosen, coded = ([x] if isinstance(x, str) else x or () for x in (columns, categorical))
    names = [n for n in map(source.resolve, chosen or source.names) if n not in (by, weights)]
    seen = source.inspect(names, coded).columns
    many = [n for n in names if isinstance(own := seen[n], Factor) and _is_unfit(own)]
    skipped = [] if chosen else many
    table = source.read([name for name in names if name not in skipped], coded)
    words.tell_apart(table.columns)
    w = np.ones(table.n_rows) if weights is None else _weights(source, weights)
    groups, compared = _groups(source, by, words, w > 0)
    masks = [w > 0, *groups.values()]

    heads = ["Characteristic", "Overall", *groups, *["SMD"] * (len(compared) > 1)]
    grid = [heads, ["Rows", *(f"{mask.sum():,}" for mask in masks)]]
    if weights is not None:
        grid.append(["Sum of weights", *(fixed(w[mask].sum(), digits) for mask in masks)])
    for name, column in table.columns.items():
        present = ~column.missing
        if isinstance(column, Numbers) and np.isin(column.values[present], (0, 1)).all():
            column = column.as_factor()
        label, parts = words.of(name), [mask & present for mask in masks]
        if isinstance(column, Factor):
            levels = [words.level(name, level) for level in column.levels]
            label, lines = f"{label}, n (%)", _level_lines(column, levels, w, parts, digits)
        else:
            label += f" ({column.kind.unit})" * bool(column.kind.unit)
            lines = _number_lines(column.values, w, parts, digits)
        grid.append([label])
        if len(compared) > 1:
            smd = standardised_difference(column, w, [mask & present for mask in compared])
            grid[-1] += [""] * len(masks) + ["" if math.isnan(smd) else fixed(smd, digits + 2)]
        grid += [[INDENT + first, *cells] for first, *cells in lines]
        if not present.all():
            grid.append([f"{INDENT}Missing", *(f"{(mask & ~present).sum():,}" for mask in masks)])

    notes = ["SD, standard deviation; Q1 and Q3, quartiles. Percentages exclude missing values."]
    if weights is not None:
        notes.append(
            f"Means, quartiles, percentages and differences are weighted by {words.of(weights)}; "
            "counts are not."
        )
    if len(compared) > 1:
        pairs = ", averaged over pairs of groups" * (len(compared) > 2)
        notes.append(
            f"SMD, absolute standardised mean difference{pairs} (for categories, Yang and "
            "Dalton's)."
        )
    if skipped:
        notes.append(f"Left out as identifiers, dates or free text: {listing(skipped)}.")
    title = "Characteristics" + (f" by {words.of(by)}" if by else "")
    return make_sheet(title, grid, notes, source)


def standardised_difference(column: Factor | Numbers, w: Array, masks: list[Array]) -> float:
    """The Mahalanobis distance between two groups' means, under their mean covariance."""
    moments = []
    for mask in filter(np.any, masks):
        if isinstance(column, Factor):
            shares = np.bincount(column.codes[mask], w[mask], len(column.levels)) / w[mask].sum()
            moments.append((shares, np.diag(shares) - np.outer(shares, shares)))
        else:
            mean, variance = _moments(column.values[mask], w[mask])
            moments.append((np.array([mean]), np.array([[variance]])))
    distances = []
    for (first, one), (second, other) in combinations(moments, 2):
        gap, pooled = first - second, (one + other) / 2
        if np.isnan(pooled).any():
            return math.nan
        solved = np.linalg.lstsq(pooled, gap, rcond=1e-12)[0]
        overlap = np.allclose(pooled @ solved, gap)
        distances.append(math.sqrt(max(gap @ solved, 0.0)) if overlap else math.inf)
    return float(np.mean(distances)) if distances else math.nan


def _is_unfit(column: Factor) -> bool:
    return bool(column.unusable) or len(column.levels) > MOST_LEVELS


def _weights(source: Source, name: str) -> Array:
    table = source.read([name], quantities=[name])
    column = table[name]
    values = column.values if isinstance(column, Numbers) else np.full(table.n_rows, np.nan)
    bad = ~(np.isfinite(values) & (values >= 0))
    if bad.any() or not values.any():
        raise InputError(
            f"Column {name!r}, {table.place(int(bad.argmax()))}: weights must be numbers, none "
            "below 0 and not all 0. Correct it, or drop the row."
        )
    return values


def _groups(
    source: Source, by: str | None, words: Labels, used: Array
) -> tuple[dict[str, Array], list[Array]]:
    """A mask for each heading, and those of them that are compared."""
    if by is None:
        return {}, []
    column = source.read([by], [by])[by]
    assert isinstance(column, Factor)
    if len(column.levels) > MOST_GROUPS:
        raise InputError(
            f"Column {by!r} has {len(column.levels):,} values, and a table has room for "
            f"{MOST_GROUPS} groups. Make bands of it, or choose another column."
        )
    masks = [used & (column.codes == code) for code in range(len(column.levels))]
    groups = {}
    for level, mask in zip(column.levels, masks, strict=True):
        text = words.level(by, level)
        groups[text if text[:1].isalpha() and text not in groups else f"{by} = {level}"] = mask
    groups[f"{by} missing"] = used & column.missing
    return {head: mask for head, mask in groups.items() if mask.any()}, list(filter(np.any, masks))


def _moments(x: Array, w: Array) -> tuple[float, float]:
    """The mean and the variance, which is that of R's svyvar."""
    mean = float(np.average(x, weights=w))
    spread = float(np.average((x - mean) ** 2, weights=w))
    return mean, spread * len(x) / (len(x) - 1) if len(x) > 1 else math.nan


def _level_lines(
    column: Factor, levels: list[str], w: Array, masks: list[Array], digits: int
) -> Iterator[Sequence[str]]:
    cells = []
    for mask in masks:
        counts, totals = (np.bincount(column.codes[mask], x, len(levels)) for x in (None, w[mask]))
        percents = 100 * totals / (totals.sum() or 1)
        cells.append([f"{n:,} ({fixed(p, digits)})" for n, p in zip(counts, percents, strict=True)])
    return zip(levels, *cells, strict=True)


def _number_lines(x: Array, w: Array, masks: list[Array], digits: int) -> Iterator[Sequence[str]]:
    spread = x[masks[0]].std() if masks[0].any() else 0.0
    digits += max(0, -math.floor(math.log10(spread))) if spread > 1e-9 else 0
    cells = []
    for mask in masks:
        if not mask.any():
            cells.append(["", ""])
            continue
        mean, variance = _moments(x[mask], w[mask])
        options: Any = {"weights": w[mask], "method": "inverted_cdf"} if np.ptp(w) else {}
        median, first, third = np.quantile(x[mask], [0.5, 0.25, 0.75], **options)
        sd = "" if math.isnan(variance) else f" ({fixed(math.sqrt(variance), digits)})"
        quartiles = f"{fixed(first, digits)} to {fixed(third, digits)}"
        cells.append([fixed(mean, digits) + sd, f"{fixed(median, digits)} ({quartiles})"])
    return zip(["Mean (SD)", "Median (Q1 to Q3)"], *cells, strict=True)
