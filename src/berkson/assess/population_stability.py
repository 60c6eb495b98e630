"""The population stability index (PSI) of a model's score and of each of its predictors."""

from itertools import pairwise
from typing import Any

import numpy as np

from berkson.assess.assessment import check_model
from berkson.engine.arrays import Array
from berkson.engine.storage.sums import Several
from berkson.errors import InputError
from berkson.model.explanation import unused_name
from berkson.model.model import Model
from berkson.model.population import Bins, Population
from berkson.model.population_bins import bin_totals, learn_population, rows_of, weighted_tables
from berkson.present.records import Block, Document, Heading, Notice, Table
from berkson.tables.learning.row_sample import RowSample
from berkson.tables.opening import in_use, placed, with_memory
from berkson.tables.reading.source import Source
from berkson.tables.wording import listing

MODERATE, LARGE = 0.1, 0.25  # the credit trade's rules of thumb
_LEAST_SHARE = 1e-4  # stands in for a smaller one, since an empty bin's index is infinite
_NO_POPULATION = (
    "There is no population stability index, since this model keeps no record of its training "
    "population. Pass those rows as reference (--reference)."
)
_NO_COLUMNS = "There is no population stability index for a model of a LIBSVM file."


def population_stability(
    model: Model, data: Any, reference: Any = None, *, memory: int | str | None = None
) -> Document:
    """How far the scores and predictors in `data` have moved. It needs no outcomes.

    They are set against the training population, or against the table `reference`. The result's
    tables are "population_stability", with each `psi`, and "population_bins", with the shares.
    """
    check_model(model)
    source = placed(with_memory(data, memory), len(model.recipe.scoring_kinds()) + 1)
    with in_use(source):
        blocks, bins = stability_blocks(model, source, reference)
    if bins is None:
        raise InputError(str(blocks[0]))
    return Document([*map(Notice, source.notices), *blocks, bins])


def stability_blocks(
    model: Model, source: Source, reference: Any, negative_rate: float | None = None
) -> tuple[list[Block], Table | None]:
    """The indexes with any notice, and the table of bins; or only why there are none."""
    if model.design.sparse_columns or (reference is None and model.population is None):
        return [_NO_COLUMNS if model.design.sparse_columns else _NO_POPULATION], None
    if reference is None and model.population is not None:
        population, origin = model.population.get(), "training"
    else:
        population, origin = learn_population(model, _rows(model, reference, source)), "reference"
    n_rows, *totals = weighted_tables(model, source, negative_rate).map_sum(
        _totals, model, population
    )
    if not n_rows:
        raise InputError("The data have no rows, or none that weighs anything.")
    scores = ["score"] if len(population.scores) == 1 else [f"risk of {c}" for c in model.classes]
    named = dict(zip(scores, population.scores, strict=True))
    for name in model.design.variables:
        named[unused_name(name, "variable", named)] = population.predictors[name]
    rows, bin_rows = [], []
    for (name, bins), total in zip(named.items(), totals, strict=True):
        expected, actual = np.array(bins.shares), total / total.sum()
        before, now = np.maximum([expected, actual], _LEAST_SHARE)
        parts, used = (now - before) * np.log(now / before), np.flatnonzero(expected + actual)
        labels, psi = _labels(bins, name in scores), float(parts.sum())
        bin_rows += [(name, labels[k], expected[k], actual[k], parts[k]) for k in used]
        shift = _verdict(psi, np.array([population.n_rows * expected, n_rows * actual])[:, used])
        most = int(parts.argmax())
        moved = (labels[most], expected[most], actual[most]) if psi > 5e-4 else (None,) * 3
        rows.append((name, psi, shift, *moved))
    shares = [Heading("expected", origin.title(), ".1%"), Heading("actual", "Now", ".1%")]
    variable, index = Heading("variable", "Variable", "text"), Heading("psi", "PSI", ".3f")
    columns = [variable, index, Heading("shift", "Shift", "text")]
    columns += [Heading("bin", "Bin that moved most", "text"), *shares]
    note = (
        f"The population stability index (PSI) measures how far all the rows, scored or not, have "
        f"moved from the {origin} data. A shift is small below {MODERATE}, large from {LARGE}, and "
        "unclear if chance could explain it in so few rows."
    )
    large = [str(name) for name, _, shift, *_ in rows if shift == "large"]
    worry = f"The population has shifted far from the {origin} data in {listing(large)}."
    table = Table("population_stability", "Population stability", columns, rows, [note])
    columns = [variable, Heading("bin", "Bin", "text"), *shares, index]
    notices: list[Block] = [Notice(worry)] * bool(large)
    return [*notices, table], Table("population_bins", "Shares by bin", columns, bin_rows)


def _rows(model: Model, reference: Any, source: Source) -> RowSample:
    earlier = placed(with_memory(reference, source.options.memory), len(model.design.variables) + 1)
    if not (rows := rows_of(model, earlier)).weights.any():
        raise InputError("The reference has no rows, or none that weighs anything.")
    return rows


def _verdict(psi: float, counts: Array) -> str:
    """Chance is judged by the G-test of the (2, bins) `counts`."""
    from scipy.special import chdtrc, rel_entr

    if psi < MODERATE:
        return "small"
    alike = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    p = chdtrc(counts.shape[1] - 1, 2 * rel_entr(counts, alike).sum())
    return "unclear" if p > 0.001 else "large" if psi >= LARGE else "moderate"


def _labels(bins: Bins, is_score: bool) -> list[str]:
    gaps = "(no score)" if is_score else "(missing)"
    if bins.levels:
        return [*bins.levels, "(other levels)", "(unseen levels)", gaps]
    digits = next(
        (d for d in range(4, 17) if len({f"{e:.{d}g}" for e in bins.edges}) == len(bins.edges)), 17
    )
    ends = ["-inf", *(f"{float(f'{edge:.{digits}g}'):.16g}" for edge in bins.edges), "inf"]
    return [*(f"({low}, {high}]" for low, high in pairwise(ends)), "(unusable)", gaps]


def _totals(piece: tuple[Any, Array | None], model: Model, population: Population) -> Several:
    table, weights = piece
    n_rows = table.n_rows if weights is None else np.count_nonzero(weights)
    return Several([n_rows, *bin_totals(model, population, table, weights)])
