"""How faithfully a Hessian is computed: from what share of the rows, and in which precision."""

import math
from dataclasses import dataclass

from berkson.engine.objective import Objective
from berkson.engine.solvers import costs

_FLOAT32_PIVOT = 1e-4  # a float32 Gram matrix cannot resolve columns more collinear than this
_SINGULAR_PIVOT = 1e-12  # the sample has missed some direction altogether
_MOST_ROWS_PER_COLUMN = 1500
_NEARLY_ALL = 0.99  # as a share, it still leaves out most of the rows that are certain
_TALLEST = 20_000  # rows for each column


def gap_inflation(drift: float, exact: bool) -> float:
    """What to multiply a gap by, when its Hessian was taken before the scores moved by `drift`.

    A row's curvature falls by at most a factor e for each unit that its score moves.
    """
    return math.exp(min(drift, 50.0)) * (1 if exact else 2)


@dataclass(slots=True)
class Sampling:
    share: float
    float32: bool
    next_share: float = 0.0  # the least to which it widens

    @classmethod
    def worth(cls, objective: Objective, passes: float, fewest_per_column: int) -> "Sampling":
        """As many rows as the time of some `passes` buys."""
        one_per_column = objective.data.n_columns / objective.data.n_rows
        affordable = passes * objective.pass_cost / costs.hessian(objective)
        share = min(affordable, one_per_column * _MOST_ROWS_PER_COLUMN)
        sampling = cls(max(share, one_per_column * fewest_per_column), True)
        sampling.widen(1)
        sampling.next_share = 16 * one_per_column  # the first only has to get near the optimum
        # From a sample's fit, two steps reach the optimum only on the tallest data. Three need
        # fewer rows.
        takes_three = 1 / _TALLEST < one_per_column < 1 / _MOST_ROWS_PER_COLUMN / 2
        is_dear = costs.hessian(objective, sampling.share) > costs.NEGLIGIBLE
        if objective.terms is None and takes_three and is_dear:
            sampling.next_share = 1.5 * sampling.share
            sampling.share = min(sampling.share, one_per_column * _MOST_ROWS_PER_COLUMN / 3)
        return sampling

    @property
    def exact(self) -> bool:
        return self.share == 1 and not self.float32

    def widen(self, factor: float) -> None:
        share = max(self.share * factor, self.next_share)
        self.share = share if share < 0.7 else _NEARLY_ALL if self.share < 0.7 else 1.0

    def distrust(self, length: float) -> None:
        """After a step that had to be cut to `length`: more rows, and float64 if it failed."""
        self.widen(4)
        self.float32 &= length > 0

    def make_exact(self) -> None:
        self.share, self.float32 = 1.0, False

    def rejects(self, least_pivot: float) -> bool:
        """Whether a factor is too near singular to trust. If so, the next is computed better."""
        if self.float32 and not least_pivot > _FLOAT32_PIVOT:
            self.float32 = False
        elif self.share < 1 and not least_pivot > _SINGULAR_PIVOT:
            self.share = 1.0
        else:
            return False
        return True
