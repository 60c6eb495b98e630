"""Between a model's covariance, with its degrees of freedom, and the file's fields for them."""

import math
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.grouped.between_within import BetweenWithin
from berkson.inference.variance.protocol import Covariance, Freedom
from berkson.inference.variance.satterthwaite import Satterthwaite
from berkson.model.format import records
from berkson.model.format.records import Root
from berkson.tables import limits

LEAST_BYTES_PER_NUMBER = 12  # half of a triangular root is zeros; the rest take 20 or more


def covariance_to_file(covariance: Covariance) -> dict[str, Any]:
    """The between-within rule's degrees of freedom are written with the groups."""
    content: dict[str, Any] = {
        "covariance_root": _rows(covariance.root),
        "covariance_null_root": _rows(covariance.null_root),
        "error_df": None if math.isinf(covariance.df) else covariance.df,
    }
    if isinstance(found := covariance.freedom, Satterthwaite):
        content["satterthwaite"] = records.Satterthwaite(
            axes=found.axes.tolist(),
            unseen=found.unseen.T.tolist(),
            form=found.form[np.triu_indices(len(found.form))].tolist(),
            by_coefficient=None if found.by_coefficient is None else found.by_coefficient.tolist(),
            floor=found.floor,
            most=found.most,
        )
    return content


def covariance_from_file(stored: records.ModelFile, n_rows: int) -> Covariance | None:
    """`n_rows` is 0 for a model that has no errors."""
    root, null_root = _matrix(stored.covariance_root), stored.covariance_null_root
    if len(stored.covariance_root or ()) != n_rows or not (
        null_root is None or 0 < len(null_root) == n_rows
    ):
        raise InputError("the covariance does not match the coefficients")
    if stored.pooling and (root is None or stored.pooling.n_within > root.shape[1]):
        raise InputError("the covariance does not match the pooling")
    freedom: Freedom | None = None
    if stored.satterthwaite is not None:
        freedom = _satterthwaite(stored.satterthwaite, n_rows)
    elif stored.groups is not None and stored.groups.between_within is not None:
        pairs = [pair or (math.inf, math.inf) for pair in stored.groups.between_within]
        if not stored.groups.points or len(pairs) != n_rows or any(df > n for df, n in pairs):
            raise InputError("the degrees of freedom do not match the groups")
        freedom = BetweenWithin(*np.array(pairs, float).reshape(-1, 2).T)
    df = math.inf if stored.error_df is None else stored.error_df
    return None if root is None else Covariance(root, df, _matrix(null_root), freedom)


def _satterthwaite(stored: records.Satterthwaite, n_rows: int) -> Satterthwaite:
    size, exact = len(stored.axes[0]) if stored.axes else 0, stored.by_coefficient
    width = size * (size + 1) // 2 if exact is None else size
    if (
        not 0 < size <= n_rows == len(stored.axes)
        or any(len(row) != size for row in (*stored.axes, *stored.unseen))
        or len(stored.form) != width * (width + 1) // 2
        or (exact is not None and len(exact) != n_rows)
    ):
        raise InputError("the degrees of freedom do not match the coefficients")
    form, (i, j) = np.empty((width, width)), np.triu_indices(width)
    form[i, j] = form[j, i] = stored.form
    unseen = np.array(stored.unseen).reshape(-1, size).T
    by_coefficient = None if exact is None else np.array(exact)
    return Satterthwaite(
        np.array(stored.axes), unseen, form, by_coefficient, stored.floor, stored.most
    )


def _rows(root: Array | None) -> Root | None:
    if root is None:
        return None
    unknown = np.isnan(root).sum(axis=1).tolist()
    return [None if gap else row for row, gap in zip(root.tolist(), unknown, strict=True)]


def _matrix(rows: Root | None) -> Array | None:
    if not rows:
        return None
    width = max(len(row or ()) for row in rows)
    # Null rows cost a file nothing, so a small one could ask for a large allocation.
    if None in rows and len(rows) * width * LEAST_BYTES_PER_NUMBER > limits.MODEL_FILE_BYTES:
        raise InputError("the covariance is too large")
    unknown = [math.nan] * width
    return np.array([unknown if row is None else row for row in rows])
