"""How loops are compiled. Importing this module imports Numba, which takes a while."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN and infinity must still propagate, since
# that is how bad input is noticed without a pass of its own.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
}


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk."""
    try:
        return cast(Function, njit(cache=True, **_OPTIONS | options)(function))
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return cast(Function, njit(**_OPTIONS | options)(function))
