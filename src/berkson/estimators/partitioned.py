"""The estimators' inputs when X is a Dask array or frame: checked partition by partition."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import compute
from dask.delayed import delayed
from scipy import sparse

from berkson.engine.arrays import Array
from berkson.engine.families import family_for
from berkson.engine.matrix.layout import readable
from berkson.engine.storage.cluster import shards_of
from berkson.engine.storage.memory import default_memory
from berkson.engine.storage.stored import StoredChunk, StoredDataset
from berkson.errors import InputError
from berkson.estimators import inputs, outcomes, pairing

Vectors = Mapping[str, Any]  # y, sample_weight and the like, by name
Differences = dict[str, int | None]  # each vector's `pairing.label_difference` in one partition


class Summary(NamedTuple):
    """What the client learns of a partition."""

    classes: Array
    sizes: Array  # the rows of each class
    totals: Array  # and their weight
    differences: Differences
    extras: dict[str, Array]


def stored_dataset(
    estimator: Any, X: Any, vectors: Vectors, extras: dict[str, Any]
) -> tuple[StoredDataset, Array, Callable[[], object]]:
    """The dataset, its classes, and a function that names any missing or infinite cell of X.

    Those of `extras` that have a value a row are replaced by arrays in the dataset's order.
    """
    if estimator.device == "cuda":
        raise InputError("A Dask collection is fitted on its workers' CPUs. Leave device out.")
    X = _by_rows(X, estimator, reset=True)
    if vectors["y"] is None:
        outcomes.check_y(None, 0)
    wanted = [name for name, values in extras.items() if _is_vector(values)]
    check = delayed(_checked, pure=False)
    partitions = _paired(X, {**vectors, **{name: extras[name] for name in wanted}})
    memory = default_memory()
    tasks = [check(n, rows, own, wanted) for n, (rows, own) in enumerate(partitions)]
    checked = shards_of(tasks, memory // 2)

    summaries = checked.map(itemgetter(1))
    _check_labels([summary.differences for summary in summaries])
    filled = [number for number, summary in enumerate(summaries) if len(summary.classes)]
    if not filled:
        raise InputError("X has no rows. A fit needs rows of at least 2 classes.")
    labels, sizes, totals = map(
        np.concatenate, zip(*(summaries[n][:3] for n in filled), strict=True)
    )
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        outcomes.check_y(classes, 1)
    outcomes.check_really_classes(classes, np.bincount(codes, sizes))
    if vectors["offset"] is not None:
        inputs.check_offset(0.0, 1, 1 if len(classes) == 2 else len(classes))
    totals = np.bincount(codes, totals)
    factors = inputs.class_factors(estimator.class_weight, classes, totals)
    inputs.check_some_weight(totals if factors is None else totals * factors)
    for name in wanted:
        extras[name] = np.concatenate([summaries[n].extras[name] for n in filled])

    shards = checked.subset(filled).apply(_encoded, classes, factors).kept()
    data = StoredDataset(shards, family_for(len(classes)), estimator.fit_intercept, memory)
    names = getattr(estimator, "feature_names_in_", None)

    def check_each(check: Callable[[StoredChunk], None]) -> None:
        def run(stored: StoredChunk, number: int) -> None:
            with _in_partition(number):
                check(stored)

        shards.paired(run, filled).map(id)

    if len(classes) > 2:
        check_each(lambda stored: inputs.refuse_sentinels(stored.X, stored.weights, names))
    return data, classes, lambda: check_each(lambda s: inputs.check_finite(s.X, names=names))


def lazily(estimator: Any, method: str, X: Any, offset: Any) -> Any:
    """A Dask array of what a fitted estimator's `method` gives for each partition."""
    X = _by_rows(X, estimator, reset=False)
    names = vars(estimator).pop("feature_names_in_", None)  # checked once, above
    predict = getattr(estimator, method)
    nothing = predict(np.zeros((1, estimator.n_features_in_)))[:0]

    def predicted(number: int, rows: Any, own: Vectors) -> Array:
        if not rows.shape[0]:
            return np.asarray(nothing)
        with _in_partition(number):
            # One partition cannot tell unrelated labels from reordered ones.
            if pairing.label_difference(rows, own["offset"]) is not None:
                raise InputError(
                    "The index of offset differs from X's. Make it a column of X's frame, or pass "
                    "offset.values to pair them by position."
                )
            return np.asarray(predict(_finite(rows, names), **own))

    task = delayed(predicted, name=f"berkson-{method}", pure=False)
    partitions = zip(_paired(X, {"offset": offset}), _lengths(X), strict=True)
    blocks = [
        da.from_delayed(task(number, *parts), (n_rows, *nothing.shape[1:]), meta=nothing)
        for number, (parts, n_rows) in enumerate(partitions)
    ]
    return da.concatenate(blocks)


def summed(estimator: Any, X: Any, vectors: Vectors) -> Array:
    """The weight of the rows that a fitted estimator predicts correctly, and of all."""
    parts = _mapped(
        lambda rows, own: estimator._right_and_total(rows, **own), estimator, X, vectors
    )
    return np.asarray(np.sum(parts, axis=0))


def scores_and_vectors(estimator: Any, X: Any, vectors: Vectors) -> tuple[Array, dict[str, Any]]:
    """A fitted estimator's scores as a matrix, and `vectors` in the same order, in memory."""
    by_row = {name: values for name, values in vectors.items() if _is_vector(values)}

    def scored(rows: Any, own: Vectors) -> list[Array]:
        scores = estimator.decision_function(rows).reshape(rows.shape[0], -1)
        found, codes = outcomes.find_classes(own["y"], len(scores))
        return [scores, *map(np.asarray, {**own, "y": found[codes]}.values())]

    scores, *rest = map(np.concatenate, zip(*_mapped(scored, estimator, X, by_row), strict=True))
    return scores, {**vectors, **dict(zip(by_row, rest, strict=True))}


def _mapped(
    function: Callable[[Any, Vectors], Any], estimator: Any, X: Any, vectors: Vectors
) -> list[Any]:
    """`function(rows, vectors)` of each partition that has rows, computed in one graph."""
    X = _by_rows(X, estimator, reset=False)
    names = vars(estimator).pop("feature_names_in_", None)  # checked once, above

    def run(number: int, rows: Any, own: Vectors) -> tuple[Any, Differences]:
        with _in_partition(number):
            differences = _differences(rows, own)
            return function(_finite(rows, names), own) if rows.shape[0] else None, differences

    task = delayed(run, name="berkson-score", pure=False)
    results = compute(*(task(n, *parts) for n, parts in enumerate(_paired(X, vectors))))
    _check_labels([differences for _, differences in results])
    if not (filled := [result for result, _ in results if result is not None]):
        raise InputError("X has no rows, so there is nothing to score.")
    return filled


def _finite(rows: Any, names: Array | None) -> Any:
    rows = inputs.check_X(rows)
    inputs.check_finite(rows, names=names)
    return rows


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


def _is_vector(values: Any) -> bool:
    return pairing.is_partitioned(values) or np.ndim(values) > 0


def _paired(X: Any, vectors: Vectors) -> list[tuple[Any, dict[str, Any]]]:
    """X's partitions, each with the same rows of `vectors`. A single value serves them all."""
    pairing.check_paired(X, vectors)
    is_shuffled = bool(pairing.shuffles(X))
    partitions, lengths = _partitions(X, is_shuffled), _lengths(X)
    cut: dict[str, list[Any]] = {}
    for name, vector in vectors.items():
        if not _is_vector(vector):
            cut[name] = [vector] * len(partitions)
            continue
        if pairing.is_partitioned(vector):
            parts, own = _partitions(vector, is_shuffled), _lengths(vector)
            # Parts of one frame match without being counted, which would take a pass of its own.
            if own == lengths or (len(own) == len(lengths) and np.isnan(sum(own + lengths))):
                cut[name] = parts
                continue
            own = _counted(parts, own)
        else:
            parts = [vector if hasattr(vector, "shape") else np.asarray(vector)]
            own = (len(parts[0]),)
        lengths = _counted(partitions, lengths)
        pairing.check_length(int(sum(own)), int(sum(lengths)), name)
        cut[name] = list(_recut(parts, own, lengths))
    return [(rows, {name: cut[name][n] for name in cut}) for n, rows in enumerate(partitions)]


def _counted(parts: list[Any], lengths: tuple[float, ...]) -> tuple[float, ...]:
    if not np.isnan(sum(lengths)):
        return lengths
    return tuple(compute(*(part.shape[0] for part in parts)))


def _recut(parts: list[Any], own: tuple[float, ...], lengths: tuple[float, ...]) -> Iterator[Any]:
    """`parts`, which have `own` lengths, cut to `lengths`. Labels and masks are kept."""
    starts, edges = np.cumsum([0, *own]), np.cumsum([0, *lengths])
    for start, stop in pairwise(edges):
        overlapping = np.flatnonzero((starts[:-1] < stop) & (starts[1:] > start)).tolist() or [0]
        pieces = []
        for n in overlapping:
            take = delayed(_rows, pure=False) if pairing.is_partitioned(parts[n]) else _rows
            pieces.append(take(parts[n], int(max(start - starts[n], 0)), int(stop - starts[n])))
        yield delayed(_joined, pure=False)(pieces)


def _rows(values: Any, start: int, stop: int) -> Any:
    return getattr(values, "iloc", values)[start:stop]


def _joined(pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    if hasattr(pieces[0], "iloc"):
        import pandas as pd

        return pd.concat(pieces)
    return np.ma.concatenate(pieces)  # type: ignore[no-untyped-call]


def _lengths(values: Any) -> tuple[float, ...]:
    return tuple(
        values.chunks[0] if isinstance(values, da.Array) else [np.nan] * values.npartitions
    )


def _partitions(values: Any, is_shuffled: bool) -> list[Any]:
    # Optimised apart, collections would stop sharing their work, and so their shuffles, and files
    # would be grouped into partitions by the size of the columns read. Without a shuffle it is
    # safe to simplify, which reads only the columns that are used.
    if not (is_shuffled or isinstance(values, da.Array)):
        values = values.simplify()
    parts = values.to_delayed(optimize_graph=False)
    return list(parts.ravel() if isinstance(parts, np.ndarray) else parts)


@contextmanager
def _in_partition(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In partition {number}: {error}") from None


def _differences(rows: Any, own: Vectors) -> Differences:
    for name in filter(lambda name: _is_vector(own[name]), own):
        pairing.check_length(len(own[name]), rows.shape[0], name)
    return {name: pairing.label_difference(rows, values) for name, values in own.items()}


def _check_labels(partitions: list[Differences]) -> None:
    for name in partitions[0]:
        known = [found for each in partitions if (found := each[name]) is not None]
        if known and sum(known) % 2**64 == 0:
            raise pairing.reordered(name)


def _checked(number: int, X: Any, own: Vectors, extras: list[str]) -> tuple[StoredChunk, Summary]:
    n_rows, nothing = X.shape[0], np.empty(0)
    with _in_partition(number):
        differences = _differences(X, own)
        if not n_rows:
            summary = Summary(nothing, nothing, nothing, differences, {})
            return StoredChunk(None, np.empty(0, np.int8)), summary
        X = readable(inputs.check_X(X.tocsr() if sparse.issparse(X) else X))
        found, codes = outcomes.find_classes(own["y"], n_rows)
        weights = inputs.check_sample_weight(own["sample_weight"], n_rows)
        stored = StoredChunk(X, codes, weights, inputs.check_offset(own["offset"], n_rows, 1))
    sizes, totals = (np.bincount(codes, each, len(found)) for each in (None, weights))
    gathered = {name: np.asarray(own[name]) for name in extras}
    return stored, Summary(found, sizes, totals, differences, gathered)


def _encoded(
    checked: tuple[StoredChunk, Summary], classes: Array, factors: Array | None
) -> StoredChunk:
    stored, found = checked[0], checked[1].classes
    codes = np.searchsorted(classes, found).astype(np.int32)[stored.y]
    weights = inputs.weighted_by_class(stored.weights, codes, factors)
    return replace(stored, y=codes.astype(np.int8) if len(classes) == 2 else codes, weights=weights)
