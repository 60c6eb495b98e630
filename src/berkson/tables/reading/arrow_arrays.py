"""Conversions to and from Arrow arrays that do not import pandas.

`pa.array`, `pa.scalar` and `to_numpy` all do, and so does any Python value given to a compute
function. That adds a quarter to a short command, so the usual path goes through buffers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def to_numpy(array: Any, null: float = np.nan) -> NDArray[Any]:
    """Integers, floats or booleans, with `null` for each null. The result may be read-only."""
    if isinstance(array, pa.ChunkedArray):
        chunks = [to_numpy(chunk, null) for chunk in array.chunks or [pa.nulls(0, array.type)]]
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
    is_boolean = pa.types.is_boolean(array.type)
    numbers = array.cast(pa.uint8()) if is_boolean else array
    buffers = [None, numbers.buffers()[1]]
    values = np.from_dlpack(
        pa.Array.from_buffers(numbers.type, len(array), buffers, offset=numbers.offset)
    )
    values = values.view(bool) if is_boolean else values
    return np.where(to_numpy(array.is_valid()), values, null) if array.null_count else values


def from_numpy(values: NDArray[Any], is_null: NDArray[np.bool_] | None = None) -> Any:
    """A vector as an Arrow array. Without `is_null`, each NaN becomes a null."""
    if values.dtype.kind not in "biuf" or not values.dtype.isnative:
        return pa.array(values, mask=is_null, from_pandas=True)
    if is_null is None and values.dtype.kind == "f":
        is_null = np.isnan(values)
    validity = _bitmap(~is_null) if is_null is not None and is_null.any() else None
    data = _bitmap(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def from_strings(texts: Sequence[str | None]) -> Any:
    encoded = [(text or "").encode() for text in texts]
    validity = _bitmap(np.array([text is not None for text in texts])) if None in texts else None
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers).cast(pa.string())


def _bitmap(flags: NDArray[Any]) -> Any:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
