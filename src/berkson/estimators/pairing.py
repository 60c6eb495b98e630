"""Which value goes with which row of X, and with which column."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from berkson.engine.recipe import check_columnwise
from berkson.errors import InputError
from berkson.tables.wording import listing

# Dask has no way to ask whether an order is repeatable, so its tasks are recognised by name. A
# merge that needs no shuffle still orders its rows by how the optimiser groups the partitions.
_REORDERING = re.compile(r"(disk|task|simple|p2p)shuffle|hashjoin|broadcastjoin|blockwisemerge")


def is_partitioned(values: Any) -> bool:
    return hasattr(type(values), "__dask_graph__")


def check_length(length: int, n_rows: int, name: str) -> None:
    if length != n_rows:
        raise InputError(
            f"Found input variables with inconsistent numbers of samples: [{n_rows}, {length}]. "
            f"X and {name} must have one row for each sample."
        )


def check_paired(X: Any, vectors: Mapping[str, Any]) -> None:
    """Rows are paired by position. This refuses vectors that show signs of another order.

    Matching by label would be no safer: an index that was reset on one side only looks the same
    as rows that were reordered on one side only.
    """
    for name, vector in vectors.items():
        if vector is None:
            continue
        if is_partitioned(X) or is_partitioned(vector):
            if np.isscalar(vector) or shuffles(X) == shuffles(vector):
                continue
            raise InputError(
                f"The rows of X and {name} cannot be paired, because they did not go through the "
                "same Dask shuffle (merge, set_index, sort_values or the like), which may give "
                "another order each time. Put them in one frame and pass its columns, as in "
                "fit(frame[columns], frame[outcome]), or call persist() on that frame first."
            )
        if label_difference(X, vector) == 0:
            raise reordered(name)


def label_difference(X: Any, vector: Any) -> int | None:
    """0 if pandas objects have the same row labels in another order; None if in the same order.

    It is a sum over the rows, modulo 2**64, so that partitions' differences can be added up.
    """
    if not (_has_labels(vector) and _has_labels(X)) or X.index.equals(vector.index):
        return None
    hashes = sys.modules["pandas"].util.hash_pandas_object
    return int(hashes(X.index).to_numpy().sum()) - int(hashes(vector.index).to_numpy().sum())


def reordered(name: str) -> InputError:
    return InputError(
        f"The index of {name} has the labels of X's rows in another order, so it is unclear which "
        f"value belongs to which row. Pass {name}.loc[X.index] to pair them by label, or "
        f"{name}.values to pair them by position, as scikit-learn does."
    )


def shuffles(values: Any) -> frozenset[str]:
    """The names of the shuffles and merges that computing a Dask collection would run."""
    if not is_partitioned(values):
        return frozenset()
    from dask.task_spec import Task

    # A persisted result keeps its name, but is data or a future rather than a task.
    keys = (
        key
        for key, node in values.__dask_graph__().items()
        if isinstance(node, Task) or type(node) is tuple
    )
    names = {str(key[0] if isinstance(key, tuple) else key) for key in keys}
    return frozenset(filter(_REORDERING.match, names))


def _has_labels(values: Any) -> bool:
    if values is None or type(values) is np.ndarray or "pandas" not in sys.modules:
        return False
    pandas = sys.modules["pandas"]
    return isinstance(values, pandas.Series | pandas.DataFrame)


def columnwise(
    X: Any, n_columns: int, factors: Any, lower: Any, upper: Any
) -> tuple[Any, Any, Any]:
    """Checked penalty factors and bounds, in the order of X's columns."""
    if factors is None and lower is None and upper is None:
        return 1.0, None, None
    columns = column_labels(X, n_columns)
    return check_columnwise(
        columns,
        by_label(factors, columns, 1.0, "penalty_factor"),
        by_label(lower, columns, -np.inf, "lower"),
        by_label(upper, columns, np.inf, "upper"),
    )


def column_labels(X: Any, n_columns: int) -> list[Any]:
    """A frame's column labels, or else the columns' numbers."""
    labels = getattr(X, "column_names", getattr(X, "columns", range(n_columns)))
    return list(labels)


def by_label(values: Any, columns: list[Any], default: float, name: str) -> Any:
    """A dict's or a Series' values in the order of `columns`. Anything else is left as it is."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(values.mask, np.nan, values.data)
    is_series = _has_labels(values) and values.ndim == 1
    if not (is_series or isinstance(values, Mapping)):
        return values
    labels, known = list(values.keys()), set(columns)
    if is_series and labels == list(range(len(labels))) and known.isdisjoint(labels):
        return values  # pandas numbered it, so it has no labels of its own
    if unknown := [label for label in labels if label not in known]:
        remedy = (
            "X has no column names, so use the columns' numbers from 0, or pass a data frame; "
            'a pipeline does that after set_output(transform="pandas").'
            if columns == list(range(len(columns)))
            else f"Its columns are {listing(columns, 8)}."
        )
        raise InputError(f"{name} names {listing(unknown, 8)}, which X lacks. {remedy}")
    given = dict(values.items())
    if len(given) < len(labels):
        twice = next(label for label in given if labels.count(label) > 1)
        raise InputError(f"{name} names {twice!r} more than once. Give each column one value.")
    return [default if given.get(column) is None else given[column] for column in columns]
