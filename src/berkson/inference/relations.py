"""Finding the linear relations by which the aliased columns follow from the others."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk
from berkson.engine.families import LOGIT
from berkson.engine.matrix.block import total
from berkson.inference.basis import Basis, Rows, design_gram, inverse_root, tiles
from berkson.inference.estimability import NullSpace

# Tolerances, as shares of a relation's terms: of their spread, and of their size.
_OF_SPREAD, _OF_SIZE = 1e-9, 1e-14


def null_space_of(basis: Basis) -> NullSpace | None:
    """None if no column is aliased."""
    data, aliased = basis.data, np.flatnonzero(~basis.columns[1:]) + 1
    if not len(aliased):
        return None
    if data.family.n_thresholds:  # the relations are the columns' own, with an intercept
        data = data.relabelled(np.zeros(data.family.n_classes, np.int8), LOGIT)
        basis = Basis(data, basis.columns, 0, design_gram(data))
    means, spreads = (np.r_[0.0, part] for part in data.moments())
    scales = np.where(spreads > 0, spreads, np.abs(means))
    scales[0] = 1.0
    relations, residuals = np.zeros((len(aliased), data.n_columns)), np.zeros(len(aliased))
    relations[np.arange(len(aliased)), aliased] = -1.0
    if (filled := scales[aliased] > 0).any():  # an empty cell's column of zeros needs no work
        centred = _regressed(basis, relations[filled], scales)
        relations[filled] = data.to_original(centred)
        residuals[filled] = np.max(data.map(_largest_residuals, centred), axis=0)
    sizes = np.abs(relations)
    # Twice the worst training row, so that all of them pass however loosely they are aliased.
    tolerances = 2 * residuals + sizes @ (_OF_SPREAD * spreads + _OF_SIZE * np.abs(means))
    relations[sizes[:, 0] < 1e-3 * tolerances, 0] = 0.0  # rounding error, which would fill the file
    return NullSpace(aliased, relations, tolerances, means, scales)


def _regressed(basis: Basis, targets: Array, scales: Array) -> Array:
    """Each target less its least-squares fit on the kept columns, by iterative refinement."""
    data, each_class = basis.data, np.eye(len(basis.classes))[:, :, None, None]

    def gram(rows: Rows) -> Array:
        return basis.outer_sums(rows, each_class * rows.chunk.in_use())

    whitened = basis.whiten(basis.map_sum(gram))[0, : basis.width, : basis.width]
    root = basis.transform @ inverse_root(whitened)
    centred = targets.copy()
    for _ in range(4 if basis.ill_conditioned else 2):
        centred -= data.map_sum(_normal_residuals, centred) @ root @ root.T
    shares = np.abs(centred) * scales
    noise = (shares < 1e-13 * shares.max(axis=1, keepdims=True)) & (targets == 0)
    return np.where(noise, 0.0, centred)


def _normal_residuals(chunk: Chunk, relations: Array) -> Array:
    sums: Array = total(
        tile.block.transposed_times(tile.block.times(relations) * tile.in_use())
        for tile in tiles(chunk, len(relations))
    )
    return sums


def _largest_residuals(chunk: Chunk, relations: Array) -> Array:
    largest = np.zeros(len(relations))
    for tile in tiles(chunk, len(relations)):
        residuals = np.abs(tile.block.times(relations) * tile.in_use())
        largest = np.maximum(largest, residuals.max(axis=1, initial=0.0))
    return largest
