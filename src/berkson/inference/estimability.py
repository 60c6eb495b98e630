"""The one test of whether the training data determine a function of the coefficients.

Each aliased column gives a relation n with X n = 0 in the training rows. Adding n to any class's
coefficients changes no fitted value, so a function is estimable only if its gradient is orthogonal
to every n (Searle, Linear Models). Gradients are measured in standardised columns, so that neither
a column's unit nor its origin matters.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from berkson.engine.arrays import Array


@dataclass(frozen=True, eq=False)
class NullSpace:
    """Every axis of length 1 + p starts with the intercept, whose mean is 0 and scale 1."""

    columns: Array  # (m,) the aliased columns
    relations: Array  # (m, 1 + p): each has -1 for its own column, and 0 for the other aliased ones
    tolerances: Array  # (m,) the |x n| that rounding explains, for an x of standardised length 1
    means: Array  # (1 + p,)
    scales: Array  # (1 + p,) standard deviations; for a constant column, its size

    def violations(self, gradients: Array) -> Array:
        """(count, m): the relations that each of the (count, K, 1 + p) gradients breaks."""
        flat = gradients.reshape(-1, len(self.means))
        gaps = np.abs(flat @ self.relations.T).reshape(*gradients.shape[:2], len(self.columns))
        centred = np.abs(gradients - gradients[..., :1] * self.means)
        lengths = (centred @ self._inverse_scales).sum(axis=1)
        broken: Array = gaps.max(axis=1) > lengths[:, None] * self.tolerances
        return broken

    @cached_property
    def members(self) -> Array:
        """(m, 1 + p): `violations` of each single coefficient, so the columns in each relation."""
        lengths = self._inverse_scales.copy()
        lengths[0] += np.abs(self.means) @ self._inverse_scales
        members: Array = np.abs(self.relations) > self.tolerances[:, None] * lengths
        members[np.arange(len(members)), self.columns] = True
        return members

    def testable(self, columns: Array) -> Array:
        """(count, 1 + p): a basis of the estimable functions of this mask of coefficients."""
        inside = columns[self.columns]
        free = np.setdiff1d(np.flatnonzero(columns), self.columns)
        scales = self.scales[free]
        # An aliased column outside the mask can stand in for some of those inside it.
        binding = (self.relations * self.members)[~inside][:, free] * scales
        binding = binding[binding.any(axis=1)]
        functions = np.eye(len(free))
        if len(binding):
            _, sizes, axes = np.linalg.svd(binding / np.linalg.norm(binding, axis=1)[:, None])
            functions = axes[np.count_nonzero(sizes > 1e-9) :] * scales
        basis = np.zeros((len(functions), len(columns)))
        basis[:, free] = functions
        basis[:, self.columns[inside]] = functions @ self.relations[inside][:, free].T
        return basis

    @cached_property
    def _inverse_scales(self) -> Array:
        inverse: Array = 1 / np.where(self.scales > 0, self.scales, np.inf)
        return inverse
