"""Arrays that are not NumPy's: CuPy's, PyTorch's, and others of the array API standard."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from berkson.engine.arrays import Array, namespace
from berkson.errors import InputError, install_hint

_SHORT = 100_000  # labels


def is_foreign(values: Any) -> bool:
    return (
        hasattr(type(values), "__dlpack_device__")
        and hasattr(values, "device")
        and (not isinstance(values, np.ndarray))
    )


def on_host(values: Any) -> Any:
    if not is_foreign(values):
        return values
    from berkson.engine.matrix.device import to_host

    return to_host(values)


def few_classes(y: Any) -> tuple[Array, Array] | None:
    """Classes and one-byte codes, found where y lives: copying it out would outlast the fit.

    None unless y is a foreign vector of a few whole numbers.
    """
    if not (is_foreign(y) and y.ndim == 1 and y.shape[0] > _SHORT and str(y.device) != "cpu"):
        return None
    xp = namespace(y)
    if not xp.isdtype(y.dtype, ("signed integer", xp.float32, xp.float64)):
        return None
    there = xp.sort(xp.unique_values(y))
    if there.shape[0] > 127 or not xp.all(xp.isfinite(there) & (there == xp.round(there))):
        return None
    return np.array(on_host(there)), on_host(xp.astype(xp.searchsorted(there, y), xp.int8))


def in_place(X: Any) -> Any:
    """A foreign X as the engine reads it, with no copy."""
    from berkson.engine.matrix.device import DeviceMatrix

    # NumPy can read a PyTorch tensor in main memory, and the loops for NumPy are faster.
    if str(X.device) == "cpu" and not str(X.dtype).endswith("bfloat16"):
        return on_host(X)
    if X.ndim != 2 or 0 in X.shape:
        raise InputError(f"X has shape {tuple(X.shape)}. Give a 2D array with rows and columns.")
    return DeviceMatrix(X)


def labels(classes: Array, codes: Any) -> Any:
    """`classes[codes]`, found where the codes live if the classes are numbers."""
    if is_foreign(codes) and classes.dtype.kind in "fi":
        return namespace(codes).take(beside(codes, classes), codes)
    return classes.take(on_host(codes))


def beside(X: Any, result: Any) -> Any:
    """`result` where X lives, unless it holds text."""
    if not is_foreign(X):
        return on_host(result)  # a scorer is given the engine's own rows, and expects NumPy back
    if is_foreign(result) or result.dtype.kind not in "fiub":
        return result
    from berkson.engine.matrix.device import DeviceMatrix

    return DeviceMatrix(X).send(result)


def moved(X: Any, device: str | None) -> Any:
    """A checked X on `device`: "cuda", "cpu", or None for wherever it is."""
    if device is None:
        return X
    from berkson.engine.matrix.device import DeviceMatrix

    if isinstance(X, DeviceMatrix):
        return X.toarray() if device == "cpu" else X
    if device == "cpu":
        return X
    if not isinstance(X, np.ndarray):
        raise InputError("Only dense arrays are fitted on a GPU. Leave out device for a sparse X.")
    if find_spec("cupy") and (cupy := import_module("cupy")).cuda.is_available():
        return DeviceMatrix(cupy.asarray(X))
    if find_spec("torch") and (torch := import_module("torch")).cuda.is_available():
        return DeviceMatrix(torch.tensor(X, device="cuda"))
    raise InputError(
        'device="cuda" needs an NVIDIA GPU, and a CUDA build of PyTorch or else CuPy. '
        f"{install_hint('gpu')} Or leave out device."
    )
