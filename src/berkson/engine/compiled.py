"""How loops are compiled. Importing this module imports Numba, which takes a while.

Users wait for the compiler in their first fit, so loops are plain: they allocate nothing, and use
no array expressions. Each of those would add a tenth of a second or more.
"""

import gc
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
# Sums may be reordered, so that they vectorise. NaN and infinity must still propagate, since
# that is how bad input is noticed without a pass of its own.
_REORDERED = frozenset({"reassoc", "contract", "nsz"})


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes so many objects that Python would keep searching its whole heap for cycles."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


with _collector_paused():
    from numba import njit


def kernel(function: Function, fastmath: Set[str] = _REORDERED) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk."""
    options: dict[str, Any] = _OPTIONS | {"nogil": True, "fastmath": set(fastmath)}
    try:
        compiled = njit(cache=True, **options)(function)
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        compiled = njit(**options)(function)
    if compiled is not function:  # as it is under NUMBA_DISABLE_JIT
        compiled.compile = _collector_paused()(compiled.compile)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A part of a kernel. Python must not call it, which spares compiling an entry point."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return cast(Function, njit(**options)(function))
