"""What all array code here shares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# glibc hands freed memory back to the system until it has seen one large block freed. Till then a
# solver's scratch vectors are paged in afresh at every step, which took a third of a sparse fit.
np.empty(31 << 20, np.uint8)


def read_only(array: Array) -> Array:
    """A view that cannot be written to. Numba then compiles one version for all callers' arrays."""
    view = array.view()
    view.flags.writeable = False
    return view
