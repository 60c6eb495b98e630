"""Each unit's share M of the information, held as a short root F with M = F'F."""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from berkson.engine.arrays import Array

INFLUENTIAL = 0.02  # where no eigenvalue of M is this large, a series does for a decomposition
# The ratios of successive terms in the binomial series of (I - M)^(-1/2), to ten digits.
SERIES = [1 - 0.5 / k for k in range(1, math.ceil(-10 / math.log10(INFLUENTIAL)))]
WIDE = 40  # parameters, past which a unit's trace much overstates its eigenvalues
IN_CACHE = 250_000  # numbers
_BACKLOG = 4_000_000  # numbers, before it is worth shortening the roots


def roots_of(matrices: Array) -> Array:
    """F with F'F = M, for a stack of positive semidefinite M: Cholesky's, after a nudge."""
    nudge = 1e-13 * np.einsum("gii->g", matrices) + 1e-300
    nudged = matrices + nudge[:, None, None] * np.eye(matrices.shape[1])
    return np.linalg.cholesky(nudged).swapaxes(1, 2)


def row_roots(matrices: Array) -> Array:
    """The same for (m, m, rows) with a small m, where LAPACK's overhead would be most of it."""
    roots = np.zeros_like(matrices)
    for k, root in enumerate(roots):
        rest = matrices[k, k:] - np.einsum("ji,jli->li", roots[:k, k], roots[:k, k:])
        is_pivot = rest[0] > 1e-14 * matrices[k, k] + 1e-300
        np.divide(rest, np.sqrt(np.abs(rest[0])), out=root[k:], where=is_pivot)
    return roots


class SharesByCluster:
    """Rows of the clusters' roots, which chunks add up. None keeps more rows than columns."""

    def __init__(self, codes: Array, roots: Array) -> None:
        """`roots` is (rows, r, size)."""
        self._pieces = [(codes.repeat(roots.shape[1]), roots.reshape(-1, roots.shape[2]))]

    def __iadd__(self, other: "SharesByCluster") -> Self:
        self._pieces += other._pieces
        if sum(rows.size for _, rows in self._pieces[1:]) > max(_BACKLOG, self._pieces[0][1].size):
            parts = [SharesByCluster(*batch)._pieces[0] for batch in self.batches()]
            self._pieces = [_joined(parts)]
        return self

    def batches(self) -> Iterator[tuple[Array, Array]]:
        """Codes, and (clusters, r, size) roots, for the clusters of each r."""
        codes, rows = _joined(self._pieces)
        order, size = np.argsort(codes, kind="stable"), rows.shape[1]
        present, starts, lengths = np.unique(codes[order], return_index=True, return_counts=True)
        for length in np.unique(lengths[lengths <= size]).tolist():
            chosen = lengths == length
            yield present[chosen], rows[order[starts[chosen, None] + np.arange(length)]]
        if (long := lengths > size).any():
            spans = zip(starts[long].tolist(), (starts + lengths)[long].tolist(), strict=True)
            blocks = (rows.take(order[start:stop], axis=0) for start, stop in spans)
            yield present[long], roots_of(np.array([block.T @ block for block in blocks]))


def _joined(pieces: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    codes, rows = zip(*pieces, strict=True)
    return np.concatenate(codes), np.concatenate(rows)
