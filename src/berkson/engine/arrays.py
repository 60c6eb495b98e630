"""What all array code here shares."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_BLOCK_CELLS = 2**16  # they stay in the cache


def read_only(array: Array) -> Array:
    """A view that cannot be written to. Numba then compiles one version for all callers' arrays."""
    view = array.view()
    view.flags.writeable = False
    return view


def in_blocks(columns: Sequence[Array]) -> Iterator[tuple[slice, Array]]:
    """Runs of equally long vectors, each as one (vectors, length) array, not to be written to.

    A NumPy call costs more than a short vector's arithmetic. Long vectors come singly, uncopied.
    """
    step = max(1, _BLOCK_CELLS // max(1, len(columns[0]))) if len(columns) else 1
    for start in range(0, len(columns), step):
        run = slice(start, start + step)
        yield run, columns[start][None] if step == 1 else np.array(columns[run])


def namespace(array: Any) -> Any:
    """The functions for `array`: NumPy's, or those of the array API standard on a GPU."""
    if isinstance(array, np.ndarray):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


def runs(n_rows: int, longest: int) -> list[slice]:
    """`n_rows` cut into even runs of at most `longest`."""
    count = -(-n_rows // max(1, longest))
    return even_runs(n_rows, count) if count > 1 else [slice(0, n_rows)]


def even_runs(n_rows: int, count: int) -> list[slice]:
    return [slice(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]
