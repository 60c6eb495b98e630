"""`berkson.describe`: the characteristics of a study's rows, which is a paper's Table 1."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.storage.quantiles import quantiles
from berkson.errors import InputError
from berkson.manuscript.sheet import INDENT, Labels, Sheet, check_digits, fixed, make_sheet
from berkson.present.cells import count_text
from berkson.tables.domain import outside_domain
from berkson.tables.opening import open_source
from berkson.tables.reading.columns import Factor, Numbers
from berkson.tables.reading.options import QUANTITY
from berkson.tables.reading.source import Source
from berkson.tables.recipe.variables import gaps_in, values_of
from berkson.tables.wording import listing

MOST_GROUPS = 20
MOST_LEVELS = 30  # of a column that was not asked for by name

Part = tuple[Array, Array, Array]  # a group's known values, their counts and their weights


class Characteristic(NamedTuple):
    values: Array  # numbers with NaN for a gap, or the codes of `levels` with -1
    levels: Sequence[str] = ()
    unit: str = ""


def describe(
    data: Any,
    by: str | None = None,
    weights: str | None = None,
    labels: Mapping[str, str] | None = None,
    *,
    columns: Sequence[str] | None = None,
    categorical: Sequence[str] = (),
    digits: int = 1,
    domain: str | None = None,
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
        domain: The rows to describe, as in a Survey: a condition such as "age >= 20".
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
    outside = outside_domain(source, domain)
    inside = np.ones(table.n_rows, bool) if outside is None else ~outside
    w = 1.0 * inside if weights is None else _weights(source, weights, inside)
    described = {
        name: Characteristic(values_of(own), own.kind.levels or (), own.kind.unit)
        for name, own in table.columns.items()
    }
    weighted_by = None if weights is None else words.of(weights)
    groups, n_compared = _groups(source, by, words, w > 0)
    grid, notes = tabulate(
        described, groups, n_compared, words, 1.0 * (w > 0), w, weighted_by, digits
    )
    if domain is not None:
        notes.append(f"The table describes the domain {domain}.")
    if skipped:
        notes.append(f"Identifiers, dates and free text are left out: {listing(skipped)}.")
    return make_sheet(
        "Characteristics" + (f" by {words.of(by)}" if by else ""), grid, notes, source
    )


def tabulate(
    columns: Mapping[str, Characteristic],
    groups: Mapping[str, Array],
    n_compared: int,
    words: Labels,
    counts: Array,
    w: Array,
    weighted_by: str | None,
    digits: int = 1,
    fewest: int = 1,
) -> tuple[list[list[str]], list[str]]:
    """The cells and the notes. `groups` are masks by heading, and the first few are compared.

    A row stands for `counts` observations that weigh `w` in all. The numbers of a group with under
    `fewest` observations are not described.
    """
    masks, has_smd = [counts > 0, *groups.values()], n_compared > 1

    def sizes(among: Array | bool) -> Iterator[str]:
        return (count_text(counts[mask & among].sum()) for mask in masks)

    grid = [["Characteristic", "Overall", *groups, *["SMD"] * has_smd]]
    grid.append(["Rows" if np.isin(counts, (0, 1)).all() else "Observations", *sizes(True)])
    if weighted_by:
        grid.append(["Sum of weights", *(fixed(w[mask].sum(), digits) for mask in masks)])
    for name, (x, levels, unit) in columns.items():
        gaps = gaps_in(x)
        parts = [(x[rows], counts[rows], w[rows]) for rows in (mask & ~gaps for mask in masks)]
        known = parts[0][0]
        if levels or any(np.isin(known, codes).all() for codes in ((0, 1), (1, 2))):
            present = np.unique(known)
            levels = [levels[int(k)] if levels else f"{k:.0f}" for k in present]
            parts = [(np.searchsorted(present, own), *rest) for own, *rest in parts]
        if levels or not len(known):
            label = f"{words.of(name)}, n (%)"
            lines = _level_lines([words.level(name, each) for each in levels], parts, digits)
        else:
            label = words.of(name) + f" ({unit})" * bool(unit)
            lines = _number_lines(parts, digits, fewest)
        grid.append([label])
        if has_smd:
            smd = standardised_difference(parts[1 : 1 + n_compared], len(levels))
            grid[-1] += [""] * len(masks) + ["" if math.isnan(smd) else fixed(smd, digits + 2)]
        grid += [[INDENT + first, *cells] for first, *cells in lines]
        grid += [[f"{INDENT}Missing", *sizes(gaps)]] * bool(gaps[masks[0]].any())

    notes = ["SD, standard deviation; Q1 and Q3, quartiles. Percentages exclude missing values."]
    if weighted_by:
        notes.append(
            f"Means, quartiles, percentages and differences are weighted by {weighted_by}; counts "
            "are not."
        )
    if has_smd:
        pairs = ", averaged over pairs of groups" * (n_compared > 2)
        notes.append(
            f"SMD, absolute standardised mean difference{pairs} (for categories, Yang and "
            "Dalton's)."
        )
    return grid, notes


def standardised_difference(parts: Sequence[Part], n_levels: int) -> float:
    """The Mahalanobis distance between two groups' means, under their mean covariance."""
    moments = []
    for x, counts, w in (part for part in parts if len(part[0])):
        if n_levels:
            shares = np.bincount(x, w, n_levels) / w.sum()
            moments.append((shares, np.diag(shares) - np.outer(shares, shares)))
        else:
            mean, variance = _moments(x, counts, w)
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


def _weights(source: Source, name: str, inside: Array) -> Array:
    table = source.read({name: QUANTITY})
    column = table[name]
    values = column.values if isinstance(column, Numbers) else np.full(table.n_rows, np.nan)
    values = np.where(inside, values, 0.0)
    bad = ~(np.isfinite(values) & (values >= 0))
    if bad.any() or not values.any():
        raise InputError(
            f"Column {name!r}, {table.place(int(bad.argmax()))}: weights must be numbers, none "
            "below 0 and not all 0. Correct it, or drop the row."
        )
    return values


def _groups(
    source: Source, by: str | None, words: Labels, used: Array
) -> tuple[dict[str, Array], int]:
    """A mask for each heading, and how many are of a value and not of the gaps."""
    if by is None:
        return {}, 0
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
    n_values = sum(bool(mask.any()) for mask in masks)
    return {head: mask for head, mask in groups.items() if mask.any()}, n_values


def _moments(x: Array, counts: Array, w: Array) -> tuple[float, float]:
    """The mean and the variance, which is that of R's svyvar."""
    mean, n = float(np.average(x, weights=w)), float(counts.sum())
    spread = float(np.average((x - mean) ** 2, weights=w))
    return mean, spread * n / (n - 1) if n > 1 else math.nan


def _level_lines(levels: list[str], parts: list[Part], digits: int) -> Iterator[Sequence[str]]:
    cells = []
    for codes, *amounts in parts:
        counts, totals = (np.bincount(codes, each, len(levels)) for each in amounts)
        percents = (fixed(100 * total / (totals.sum() or 1), digits) for total in totals)
        cells.append([f"{count_text(n)} ({p})" for n, p in zip(counts, percents, strict=True)])
    return zip(levels, *cells, strict=True)


def _number_lines(parts: list[Part], digits: int, fewest: int) -> Iterator[Sequence[str]]:
    spread = parts[0][0].std() if len(parts[0][0]) else 0.0
    digits += max(0, -math.floor(math.log10(spread))) if spread > 1e-9 else 0
    cells, shares = [], [0.5, 0.25, 0.75]
    is_weighted = len(np.unique((parts[0][2] / parts[0][1]).round(12))) > 1
    for x, counts, w in parts:
        if counts.sum() < fewest:
            cells.append(["", ""])
            continue
        mean, variance = _moments(x, counts, w)
        if is_weighted:
            median, first, third = np.quantile(x, shares, weights=w, method="inverted_cdf")
        else:
            median, first, third = quantiles(x, shares, None if (counts == 1).all() else counts)
        sd = "" if math.isnan(variance) else f" ({fixed(math.sqrt(variance), digits)})"
        quartiles = f"{fixed(first, digits)} to {fixed(third, digits)}"
        cells.append([fixed(mean, digits) + sd, f"{fixed(median, digits)} ({quartiles})"])
    return zip(["Mean (SD)", "Median (Q1 to Q3)"], *cells, strict=True)
