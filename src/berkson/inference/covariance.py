"""Covariances of the estimates, each as a root R with covariance R @ R.T.

A root keeps the digits that x'Vx would lose to cancellation with a year or a timestamp in x.
"""

from dataclasses import dataclass

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, PerRow
from berkson.engine.storage.sums import ByKey
from berkson.errors import InputError
from berkson.inference.basis import DenseRows, Rows, inverse_root, tiles
from berkson.inference.leverage import Leverage, copies_in
from berkson.inference.maximum import Maximum

_FEWEST_SUMS = 1_000_000
_BYTES_PER_SUM = 150  # 8 in each of the copies that threads hold while they merge


@dataclass(frozen=True)
class Units:
    """What is independent of what."""

    nobs: float
    counts: PerRow | None = None  # identical, independent copies of each row
    clusters: PerRow | None = None  # codes from 0
    n_clusters: int | None = None


def covariance_root(maximum: Maximum, kind: str, units: Units) -> Array:
    """(K * (1 + p), r), class by class, in the columns' own units."""
    root = inverse_root(maximum.information)
    if kind != "model":
        meat = _cluster_meat(maximum, units) if kind == "cluster" else _meat(maximum, kind, units)
        sizes, axes = np.linalg.eigh(root.T @ meat @ root)
        root = root @ (axes * np.sqrt(np.maximum(sizes, 0.0)))
        if maximum.cone is not None and maximum.likelihood.firth:
            # Separated rows have next to no residuals, so a sandwich would call their
            # coefficients precise. Across the cone, the model's own variance is added.
            directions = maximum.cone.basis.to_centred(maximum.cone.span.T)
            span = np.column_stack([maximum.basis.from_centred(each) for each in directions])
            root = np.hstack([root, span @ inverse_root(span.T @ maximum.information @ span)])
    coef = maximum.basis.to_original(root.T)
    return np.ascontiguousarray(coef.reshape(len(coef), maximum.finite_part.size).T)


def _meat(maximum: Maximum, kind: str, units: Units) -> Array:
    basis, theta = maximum.basis, maximum.theta[None]
    leverage = Leverage(maximum, units.counts) if kind in ("HC2", "HC3") else None

    def sums(rows: Rows) -> Array:
        if leverage is None:
            residuals = maximum.likelihood.fitted(rows, theta).residuals[:, 0]
        else:
            residuals = leverage.of(rows).inflated_residuals(halfway=kind == "HC2")
        outer = residuals[:, None] * residuals / copies_in(rows, units.counts)
        return basis.outer_sums(rows, outer[:, :, None])

    total = basis.map_sum(sums)
    if np.isnan(total).any():
        raise InputError(
            f"cov={kind!r} is undefined here: a row has leverage 1, as when it alone has some "
            "level of a factor. Merge rare levels, or pass cov='HC1'."
        )
    meat: Array = basis.whiten(total)[0]
    if kind != "HC1":
        return meat
    if units.nobs <= basis.size:
        raise InputError("cov='HC1' needs more rows than parameters. Pass cov='model'.")
    return meat * units.nobs / (units.nobs - basis.size)


def _cluster_meat(maximum: Maximum, units: Units) -> Array:
    """With the factor G / (G - 1) alone, as R's sandwich::vcovCL has for a glm."""
    basis, theta, clusters = maximum.basis, maximum.theta[None], units.clusters
    assert clusters is not None and units.n_clusters is not None

    def cluster_sums(chunk: Chunk, first: int, stop: int) -> ByKey:
        sums = ByKey(np.empty(0, np.intp), np.empty((0, basis.size)))
        for tile in tiles(chunk, basis.width):
            codes = tile.part_of(clusters)
            if (wanted := (first <= codes) & (codes < stop)).any():
                rows = DenseRows(tile, basis.transform)
                residuals = maximum.likelihood.fitted(rows, theta).residuals[:, 0, wanted]
                scores = residuals[:, None] * rows.whitened[:, wanted]
                sums += ByKey(codes[wanted], scores.reshape(basis.size, -1).T)
        return sums

    # A pass takes as many clusters as the memory allows sums for.
    count, memory = units.n_clusters, basis.data.memory
    band = count if memory is None else max(_FEWEST_SUMS, memory // _BYTES_PER_SUM) // basis.size
    meat = np.zeros((basis.size, basis.size))
    for first in range(0, count, band):
        _, totals = basis.data.map_sum(cluster_sums, first, first + band).result()
        meat += totals.T @ totals
    return meat * count / (count - 1)
