"""How loops are compiled. Importing this module imports Numba, which takes a while.

Users wait for the compiler in their first fit, so loops are plain: they allocate nothing, and use
no array expressions. Each of those would add a tenth of a second or more.
"""

import threading
from collections.abc import Callable, Set
from contextlib import suppress
from functools import update_wrapper
from typing import Any, TypeVar, cast

from numba import config, njit, typeof
from numba.extending import typeof_impl

from berkson.engine.kernel_cache import CacheFiles, source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
# Sums may be reordered, so that they vectorise. NaN and infinity must still propagate, since
# that is how bad input is noticed without a pass of its own.
_REORDERED = frozenset({"reassoc", "contract", "nsz"})


def kernel(function: Function, fastmath: Set[str] = _REORDERED) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk.

    A kernel must not raise, since a call that fails is repeated without the cache.
    """
    if config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    return cast(Function, _Kernel(function, _OPTIONS | {"nogil": True, "fastmath": set(fastmath)}))


def inlined(function: Function) -> Function:
    """A part of a kernel. Python must not call it, which spares compiling an entry point."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return cast(Function, njit(**options)(function))


class _Kernel:
    """Numba's dispatcher for a function, behind a cache that can only save time."""

    may_cache = True  # for all kernels at once, since one may call another
    _lock = threading.Lock()

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self._function, self._name, self._options = function, function.__qualname__, options
        self._dispatcher: Any = None
        self._files: CacheFiles | None = None
        self._n_sealed = 0  # signatures
        try:
            # Numba names the cache's files after the function.
            function.__qualname__ += f".v{source_digest(function.__module__)}"
        except OSError:  # the source is in an archive
            _Kernel.may_cache = False

    def __reduce__(self) -> str:
        return self._name

    def __call__(self, *arguments: Any) -> Any:
        dispatcher = self._dispatcher or self.dispatcher()
        try:
            result = dispatcher(*arguments)
        except Exception:  # a full disk, say; any other fault happens again
            _Kernel.may_cache = False
            return self.dispatcher()(*arguments)
        if len(dispatcher.overloads) != self._n_sealed:
            self._n_sealed = len(dispatcher.overloads)
            if files := self._files:
                files.seal()
        return result

    def dispatcher(self) -> Any:
        with self._lock:
            return self._made_dispatcher()

    def _made_dispatcher(self) -> Any:
        if self._dispatcher is None and self.may_cache:
            with suppress(RuntimeError, OSError):  # no folder that can be written, or be mended
                cached: Any = njit(cache=True, **self._options)(self._function)
                files = CacheFiles(cached.stats.cache_path, self._function)
                files.discard_unusable()
                self._files, self._dispatcher = files, cached
        if self._dispatcher is None or (self._files and not self.may_cache):
            self._files, self._dispatcher = None, njit(**self._options)(self._function)
        return self._dispatcher


@typeof_impl.register(_Kernel)
def _type_in_another_kernel(callee: _Kernel, _: Any) -> Any:
    return typeof(callee.dispatcher())
