"""The estimators' inputs when X is a Dask array or frame: checked partition by partition."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed
from scipy import sparse

from berkson.engine.arrays import Array
from berkson.engine.matrix.layout import Matrix, readable
from berkson.engine.storage.cluster import shards_of
from berkson.engine.storage.memory import default_memory
from berkson.engine.storage.stored import Slab, StoredDataset
from berkson.errors import InputError
from berkson.estimators import inputs

Checked = tuple[int, Slab, Array]  # a partition's number, its rows, and the classes in it


def stored_dataset(
    estimator: Any, X: Any, y: Any, sample_weight: Any, offset: Any
) -> tuple[StoredDataset, Array, Callable[[], object]]:
    """The dataset, its classes, and a function that names any missing or infinite cell of X."""
    if estimator.device == "cuda":
        raise InputError("A Dask collection is fitted on its workers' CPUs. Leave device out.")
    X = _by_rows(X, estimator, reset=True)
    if y is None:
        inputs.check_y(y, 0)
    X, vectors = _aligned(X, {"y": y, "sample_weight": sample_weight, "offset": offset})
    partitions = enumerate(zip(_partitions(X), *vectors, strict=True))
    check = delayed(_checked, pure=False)
    memory = default_memory()
    checked = shards_of([check(n, *parts) for n, parts in partitions], memory // 2)

    tallies = checked.map(_tally)
    filled = [number for number, (found, _) in enumerate(tallies) if len(found)]
    if not filled:
        raise InputError("X has no rows. A fit needs rows of at least 2 classes.")
    labels, sizes = map(np.concatenate, zip(*(tallies[n] for n in filled), strict=True))
    classes = np.unique(labels)
    if len(classes) < 2:
        inputs.check_y(classes, 1)
    if offset is not None:
        inputs.check_offset(0.0, 1, 1 if len(classes) == 2 else len(classes))
    totals = np.bincount(np.searchsorted(classes, labels), sizes)
    factors = inputs.class_factors(estimator.class_weight, classes, totals)
    inputs.check_some_weight(totals if factors is None else totals * factors)

    slabs = checked.subset(filled).apply(_encoded, classes, factors).kept()
    data = StoredDataset(slabs, len(classes), estimator.fit_intercept, memory)
    names = getattr(estimator, "feature_names_in_", None)
    places = [(number, names) for number in filled]
    if len(classes) > 2:
        slabs.paired(_refuse_sentinels, places).map(id)
    return data, classes, lambda: slabs.paired(_name_bad_cell, places).map(id)


def lazily(estimator: Any, method: str, X: Any, offset: Any) -> Any:
    """A Dask array of what a fitted estimator's `method` gives for each partition."""
    X, (offsets,) = _aligned(_by_rows(X, estimator, reset=False), {"offset": offset})
    names = vars(estimator).pop("feature_names_in_", None)  # checked once, above
    predict = getattr(estimator, method)
    nothing = predict(np.zeros((1, estimator.n_features_in_)))[:0]

    def predicted(number: int, rows: Any, own_offset: Any) -> Array:
        if not rows.shape[0]:
            return np.asarray(nothing)
        with _in_partition(number):
            rows = inputs.check_X(rows)
            inputs.check_finite(rows, names=names)
            return np.asarray(predict(rows, offset=own_offset))

    task = delayed(predicted, name=f"berkson-{method}", pure=False)
    blocks = [
        da.from_delayed(task(number, *parts), (n_rows, *nothing.shape[1:]), meta=nothing)
        for number, (n_rows, *parts) in enumerate(
            zip(_lengths(X), _partitions(X), offsets, strict=True)
        )
    ]
    return da.concatenate(blocks)


def _by_rows(X: Any, estimator: Any, reset: bool) -> Any:
    """X with whole rows in each partition. Its columns are recorded, or checked, on `estimator`."""
    if X.ndim != 2:
        raise InputError(f"X must have 2 dimensions, rows and columns, but it has {X.ndim}.")
    if isinstance(X, da.Array):
        X = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
        inputs.check_X(np.zeros((1, X.shape[1])), estimator, reset=reset)
    else:
        import pandas as pd

        inputs.check_X(pd.DataFrame(0.0, [0], X.columns), estimator, reset=reset)
    return X


def _aligned(X: Any, vectors: dict[str, Any]) -> tuple[Any, list[list[Any]]]:
    """X, and each vector cut where X is. A single value, or None, serves every partition."""
    count, cut = len(_lengths(X)), []
    for name, vector in vectors.items():
        is_lazy = inputs.is_partitioned(vector)
        if not is_lazy and np.ndim(vector) == 0:
            cut.append([vector] * count)
            continue
        unknown = np.isnan(sum(_lengths(X))) or (is_lazy and np.isnan(sum(_lengths(vector))))
        # Parts of one frame match without being counted, which would take a pass of its own.
        if not (is_lazy and unknown and len(_lengths(vector)) == count):
            X = _counted(X)
            vector = _counted(vector) if is_lazy else da.from_array(np.asarray(vector), -1)
            inputs.check_length(len(vector), len(X), name)
            vector = vector.rechunk({0: X.chunks[0]})
        cut.append(_partitions(vector))
    return X, cut


def _counted(values: Any) -> Any:
    if not isinstance(values, da.Array):
        return values.to_dask_array(lengths=True)
    return values.copy().compute_chunk_sizes() if np.isnan(values.shape[0]) else values


def _lengths(values: Any) -> tuple[float, ...]:
    return tuple(
        values.chunks[0] if isinstance(values, da.Array) else [np.nan] * values.npartitions
    )


def _partitions(values: Any) -> list[Any]:
    # Fusing each collection's graph apart would repeat the work that they share.
    parts = values.to_delayed(optimize_graph=not isinstance(values, da.Array))
    return list(parts.ravel() if isinstance(parts, np.ndarray) else parts)


@contextmanager
def _in_partition(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In partition {number}: {error}") from None


def _checked(number: int, X: Matrix, y: Any, weights: Any, offset: Any) -> Checked:
    n_rows = X.shape[0]
    with _in_partition(number):
        if not n_rows:
            inputs.check_length(len(y), 0, "y")
            return number, Slab(None, np.empty(0, np.int8)), np.empty(0)
        X = readable(inputs.check_X(X.tocsr() if sparse.issparse(X) else X))
        found, codes = inputs.find_classes(y, n_rows)
        weights = inputs.check_sample_weight(weights, n_rows)
        return number, Slab(X, codes, weights, inputs.check_offset(offset, n_rows, 1)), found


def _tally(checked: Checked) -> tuple[Array, Array]:
    _, slab, found = checked
    return found, np.bincount(slab.y, slab.weights, len(found))


def _encoded(checked: Checked, classes: Array, factors: Array | None) -> Slab:
    _, slab, found = checked
    codes = np.searchsorted(classes, found).astype(np.int32)[slab.y]
    weights = inputs.weighted_by_class(slab.weights, codes, factors)
    return replace(slab, y=codes.astype(np.int8) if len(classes) == 2 else codes, weights=weights)


def _refuse_sentinels(slab: Slab, place: tuple[int, Array | None]) -> None:
    with _in_partition(place[0]):
        inputs.refuse_sentinels(slab.X, slab.weights, place[1])


def _name_bad_cell(slab: Slab, where: tuple[int, Array | None]) -> None:
    with _in_partition(where[0]):
        inputs.check_finite(slab.X, names=where[1])
