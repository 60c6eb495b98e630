"""How a model knows its training data again."""

import math
from collections.abc import Iterator

import numpy as np

from berkson.engine.arrays import Array, in_blocks, runs
from berkson.engine.threads import parallel_map
from berkson.tables.reading.levels import Levels
from berkson.tables.recipe.design import Design, Values
from berkson.tables.record import Record

_ROWS_IN_CACHE = 2**16


class Fingerprint(Record, frozen=True):
    """Sums over the rows, so their order is free and no row can be recovered.

    They are compared with a tolerance, since two CSV readers may differ in a number's last digit.
    """

    n_rows: int
    outcome: float
    predictors: dict[str, float]  # each tied to the outcome
    joint: float

    def __add__(self, other: "Fingerprint") -> "Fingerprint":
        return Fingerprint(
            self.n_rows + other.n_rows,
            self.outcome + other.outcome,
            {name: total + other.predictors[name] for name, total in self.predictors.items()},
            self.joint + other.joint,
        )

    def matches(self, other: "Fingerprint") -> bool:
        return self.difference(other) is None and self._close(self.joint, other.joint)

    def difference(self, other: "Fingerprint") -> str | None:
        """None if two models, whose predictors may differ, were fitted to the same rows."""
        if self.n_rows != other.n_rows:
            return f"it has {other.n_rows:,} usable rows, and the model used {self.n_rows:,}"
        if not self._close(self.outcome, other.outcome):
            return "its outcomes or weights differ"
        for name, total in self.predictors.items():
            if not self._close(total, other.predictors.get(name, total)):
                return f"column {name!r} differs"
        return None

    def _close(self, first: float, second: float) -> bool:
        return math.isclose(first, second, rel_tol=1e-10, abs_tol=1e-10 * self.n_rows)


def fingerprint(
    design: Design, values: Values, y: Array, weights: Array | None, others: list[Array]
) -> Fingerprint:
    """`others` are further numbers of each row, such as offsets."""

    def of(rows: slice) -> Fingerprint:
        tie = (1.0 + 0.618 * y[rows]) * (1.0 if weights is None else np.sqrt(weights[rows]))
        joint = tie + sum(each[rows] for each in others)
        totals = np.zeros(len(design.predictors))
        for positions, marks in _marks(design, values, rows):
            totals[positions] = np.einsum("ji,i->j", marks, tie)
            joint += np.einsum("j,ji->i", np.sin(positions + 1.0), marks)
        by_name = dict(zip(design.variables, totals.tolist(), strict=True))
        return Fingerprint(len(tie), float(tie.sum()), by_name, float(np.sqrt(1 + joint**2).sum()))

    first, *rest = parallel_map(of, runs(len(y), _ROWS_IN_CACHE))
    return sum(rest, first)


def _marks(design: Design, values: Values, rows: slice) -> Iterator[tuple[Array, Array]]:
    """Some predictors' positions, and for each row a number near 1 in size, whatever the units."""
    positions, columns, spreads = [], [], []
    for position, variable in enumerate(design.predictors):
        own = values[variable.name][rows]
        if variable.quantiles is None:
            yield np.array([position]), Levels.of(variable.levels).checksums.take(own)[None] / 2**32
        else:
            low, _, median, _, high = variable.quantiles
            positions.append(position)
            columns.append(np.where(np.isnan(own), median, own) if variable.has_indicator else own)
            spreads.append((median, high - low or 1.0))
    for run, block in in_blocks(columns):
        medians, ranges = np.array(spreads[run]).T[:, :, None]
        centred = block - medians
        centred /= ranges
        # Clipped, so that an outlier cannot drown the other rows.
        yield np.array(positions[run]), centred.clip(-1e4, 1e4, out=centred)
