"""An estimator's y, as classes and each row's position among them."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from berkson.engine.arrays import Array
from berkson.engine.storage import memory
from berkson.errors import InputError
from berkson.estimators import devices
from berkson.estimators.pairing import check_length

_FEW_CLASSES = 20  # scikit-learn, too, asks no questions up to here
_MANY_CLASSES = 100  # up to here a slip costs little, and one-shot tasks are this large
_MANY_SCORES = 1 << 26  # rows times classes, where a fit takes gigabytes
_FEW_ROWS = 10  # for each value, as an identifier has in repeated visits or orders
_BYTES_A_SCORE = 48  # the peak of a fit, as traced on 60,000 rows of 200 classes
_MEASUREMENT = (
    "To predict a quantity use a regression, such as scikit-learn's Ridge, or cut it into classes, "
    "as in y > threshold."
)


def check_y(y: Any, n_rows: int, classes: Array | None = None) -> tuple[Array, Array]:
    """The sorted classes, and each row's position among them.

    Given `classes`, y need not hold them all, but may hold no others.
    """
    found, codes = find_classes(y, n_rows)
    if classes is None:
        if len(found) < 2:
            raise InputError(
                f"y holds only one class, {found.tolist()[0]!r}. A fit needs at least 2 classes."
            )
        if len(found) > _FEW_CLASSES:
            check_really_classes(found, np.bincount(codes))
        return found, codes
    known = np.isin(found, classes)
    if not known.all():
        row = int(np.argmin(known[codes]))
        raise InputError(
            f"y holds {found.tolist()[codes[row]]!r} in row {row}, which is not among the "
            f"classes {np.asarray(classes).tolist()}. List every class in the first call."
        )
    return classes, np.searchsorted(classes, found).astype(np.int32)[codes]


def check_really_classes(classes: Array, sizes: Array) -> None:
    """Refuses an identifier or a measurement, given the number of rows with each value.

    Their number alone says little, since real problems have thousands of classes. The sign is
    values that occur once: in most rows for an identifier, and in the tails for a measurement.
    A long tail of real classes is told from the latter by being text or consecutive codes.
    """
    n_classes, n_rows, lone = len(classes), int(sizes.sum()), int(np.count_nonzero(sizes == 1))
    if n_classes <= _FEW_CLASSES:
        return
    found = f"y has {n_classes:,} different values in {n_rows:,} rows, and {lone:,} occur only once"
    if lone > n_rows / 2:
        message = (
            f"{found}, so it looks like an identifier or a continuous measurement and not like "
            f"classes. Check that y is the column of outcomes. {_MEASUREMENT}"
        )
        if n_classes > _MANY_CLASSES:
            raise InputError(message)
        warnings.warn(message, stacklevel=2)
        return
    is_costly = n_rows * n_classes > _MANY_SCORES
    is_numbered = classes.dtype.kind in "iuf" and classes[0] == 0 and not _is_a_scale(classes)
    if is_costly and n_rows < _FEW_ROWS * n_classes and not is_numbered:
        raise InputError(
            f"y has {n_classes:,} different values in only {n_rows:,} rows, so it looks like an "
            "identifier or a measurement and not like classes. Check that y is the column of "
            "outcomes. If they are classes, number them from 0, as LabelEncoder does."
        )
    # With very many rows, even a measurement's tails have few such values.
    has_tails = lone > (0 if is_costly else n_classes / 20)
    if n_classes > _MANY_CLASSES and has_tails and _is_a_scale(classes):
        raise InputError(
            f"{found}. They run from {classes[0]} to {classes[-1]}, so y looks like a continuous "
            f"measurement or an identifier and not like classes. {_MEASUREMENT} If they are "
            "classes, pass them as text: y.astype(str)."
        )


def check_room(n_rows: int, n_classes: int) -> None:
    """Refuses many classes whose scores, one for each row and class, would exhaust main memory."""
    if n_classes <= _MANY_CLASSES or n_rows * n_classes <= _MANY_SCORES:
        return
    needed = _BYTES_A_SCORE * n_rows * n_classes
    if needed > (free := 2 * memory.default_memory()):
        raise InputError(
            f"y has {n_classes:,} different values in {n_rows:,} rows. Fitting them as classes "
            f"needs about {memory.readable_size(needed)} of memory, and "
            f"{memory.readable_size(free)} is free. Check that y is not an identifier or a "
            "measurement. If they are classes, merge the rare ones or fit fewer rows."
        )


def _is_a_scale(classes: Array) -> bool:
    if classes.dtype.kind not in "iuf":
        return classes.dtype.kind in "mM"
    # A training set may lack a few of the codes.
    return bool(classes[0] < -1 or classes[-1] > 1.1 * len(classes))


def find_classes(y: Any, n_rows: int) -> tuple[Array, Array]:
    """Like `check_y` for some of the rows, which may all be of one class."""
    if encoded := devices.few_classes(y):
        check_length(len(encoded[1]), n_rows, "y")
        return encoded
    try:
        return _encode(_labels(y, n_rows))
    except TypeError as error:
        raise InputError(f"y must hold class labels, all of one type: {error}.") from None


def _labels(y: Any, n_rows: int) -> Array:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    y = devices.on_host(y)
    if type(y) is not np.ndarray or y.ndim != 1:
        if isinstance(y, np.ma.MaskedArray):
            _refuse_missing(np.ma.getmaskarray(y))
        elif isinstance(y, list | tuple):  # among text, NumPy would make NaN the class "nan"
            _refuse_missing(np.array([isinstance(v, float) and v != v for v in y]))
        plain = isinstance(getattr(y, "dtype", None), np.dtype) and not sparse.issparse(y)
        try:
            y = np.asarray(y) if plain and y.ndim == 1 else column_or_1d(y, warn=True)
        except ValueError as error:
            raise InputError(str(error)) from None
    check_length(len(y), n_rows, "y")
    labels: Array = y
    return labels


def _encode(y: Array) -> tuple[Array, Array]:
    codes: Array
    if y.dtype.kind == "O":
        from pandas import factorize

        codes, classes = factorize(y)
        _refuse_missing(codes < 0)
    else:
        if y.dtype.kind in "fmM":
            _refuse_missing(~np.isfinite(y))
        # Two comparisons find two classes far sooner than sorting does.
        codes = y != y[0]
        classes = y[[0, int(np.argmax(codes))]]
        if np.count_nonzero(y == classes[1]) != np.count_nonzero(codes):
            classes = np.unique(y)
            codes = np.searchsorted(classes, y)
    _check_kind(classes)
    order = np.argsort(classes)
    if codes.dtype == bool:
        return classes[order], (~codes if order[0] else codes).view(np.int8)
    return classes[order], np.argsort(order).astype(np.int32)[codes]


def _check_kind(classes: Array) -> None:
    if classes.dtype.kind == "f":
        if len(fractions := classes[classes != np.round(classes)]):
            raise InputError(
                f"Unknown label type: continuous. y holds fractions such as {fractions[0]:g}, so "
                f"it looks like a measurement and not like classes. {_MEASUREMENT}"
            )
    elif classes.dtype.kind not in "iubU":
        try:
            usable = type_of_target(classes[:2]) == "binary"
        except ValueError:
            usable = False
        if not usable:
            raise InputError(
                f"Unknown label type: y holds {classes[0]!r} with dtype {classes.dtype}. Give "
                "class labels, all of one type, as with y.astype(int) or y.astype(str)."
            )


def _refuse_missing(missing: Array) -> None:
    if missing.any():
        raise InputError(
            f"y contains NaN, infinity or no label in row {np.argmax(missing)} (counting from 0). "
            "Drop that row."
        )
