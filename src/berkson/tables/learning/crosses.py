"""Finding which combinations of levels occur, so that only those get columns."""

import math

import numpy as np
from msgspec.structs import replace

from berkson.engine.arrays import Array
from berkson.engine.storage.shards import Shards
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.recipe.design import Design
from berkson.tables.recipe.products import Run, distinct
from berkson.tables.rows import ChosenRows

_FEW_CELLS = 100  # a cross of no more keeps R's columns


def with_occurring_cells(design: Design, pieces: Shards[ChosenRows]) -> Design:
    """For a penalised fit, which would give an empty cell's column a coefficient of 0 anyway."""
    products = ((term.label, part) for term in design.terms for part in term.products)
    runs = [design.run(label, part) for label, part in products if len(part.features) > 1]
    runs = [run for run in runs if len(run.factors) > 1 and math.prod(run.shape) > _FEW_CELLS]
    if not runs:
        return design
    for run in runs:
        if math.prod(run.shape) > 2**62:
            raise InputError(
                f"The factors of {run.term} have over 2^62 combinations. Cross fewer of them, or "
                "pool their rare levels with C(x, min_count=20)."
            )
    found = pieces.map_sum(_Cells, design, runs).merged()
    pairs = zip(runs, found, strict=True)
    listed = {run.part: replace(run.part, cells=cells.tobytes()) for run, cells in pairs}
    terms = (replace(t, products=tuple(listed.get(p, p) for p in t.products)) for t in design.terms)
    return replace(design, terms=tuple(terms))


class _Cells:
    """For each run, the cells that some pieces' rows are in."""

    def __init__(self, chosen: ChosenRows, design: Design, runs: list[Run]) -> None:
        values = design.evaluated(design.filled(chosen.observed(design.predictors)))[0]
        codes = ([values[factor.label] for factor in run.factors] for run in runs)
        self._pieces = [[distinct(r.cells_of(own)) for r, own in zip(runs, codes, strict=True)]]

    def __iadd__(self, other: "_Cells") -> "_Cells":
        self._pieces += other._pieces
        first, *rest = (sum(map(len, piece)) for piece in self._pieces)
        if sum(rest) > first:  # merging no sooner keeps the time linear
            n_cells = sum(map(len, self.merged()))
            remedy = "Cross fewer factors, or pool their rare levels with C(x, min_count=20)."
            limits.refuse_past(limits.COLUMNS, n_cells, "combinations of levels", remedy)
        return self

    def merged(self) -> list[Array]:
        if len(self._pieces) > 1:
            by_run = zip(*self._pieces, strict=True)
            self._pieces = [[distinct(np.concatenate(cells)) for cells in by_run]]
        return self._pieces[0]
