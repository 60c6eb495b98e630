"""The one thread budget.

Berkson spreads blocks of rows over its own threads and holds BLAS to one thread meanwhile: NumPy
and SciPy each bring a BLAS pool, and pools that compete are slower than any one alone. The default
budget is whatever BLAS was allowed before, which is how threadpoolctl, OMP_NUM_THREADS and joblib's
workers state a limit.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import count, repeat
from typing import Any, TypeVar

from berkson.engine.tiers import side_by_side

Item = TypeVar("Item")
Result = TypeVar("Result")


class _ThisThread(threading.local):
    budget = 0  # 0 outside any thread_budget
    stop: threading.Event | None = None  # set while running one of parallel_map's tasks
    blas_limits: Sequence[int] = ()  # of the libraries that have a limit for each thread


class _Process:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0  # threads inside a thread_budget
        self.blas_limits: list[int] = []  # to restore when the last one leaves
        self.pool = ThreadPoolExecutor(_cores(), thread_name_prefix="berkson")

    def restore_blas(self) -> None:
        _set_limits(_blas_libraries(per_thread=False), self.blas_limits)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _all_blas_libraries() -> list[Any]:
    """The search takes longer than a small fit."""
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
def _blas_libraries(per_thread: bool) -> list[Any]:
    """Those with a limit for each thread that calls them, or those with one for the process."""
    return [library for library in _all_blas_libraries() if _is_per_thread(library) == per_thread]


@cache
def has_small_products() -> bool:
    """Whether BLAS multiplies small matrices without repacking them. OpenBLAS needs AVX-512."""
    repacks = {"Haswell", "Zen"}
    return not any(getattr(each, "architecture", "") in repacks for each in _all_blas_libraries())


def _is_per_thread(library: Any) -> bool:
    if library.internal_api == "openblas":
        return bool(library.threading_layer == "openmp" and os.name != "nt")
    return bool(library.internal_api == "mkl")


def _set_limits(libraries: list[Any], limits: Iterable[int]) -> None:
    """threadpoolctl ignores all threads but the first to set OpenBLAS's limit, so none stays so."""
    for library, limit in zip(libraries, limits, strict=False):
        release = getattr(library, "clear_controlling_thread", lambda force: None)
        release(force=True)
        library.set_num_threads(limit)
        release(force=True)


def _hold(libraries: list[Any]) -> list[int]:
    """Hold these to one thread, and give the limits that they had."""
    limits = [library.get_num_threads() for library in libraries]
    _set_limits(libraries, repeat(1))
    return limits


def _start_afresh_after_fork() -> None:
    """A child has none of its parent's other threads, and may inherit a held lock."""
    global _process
    parent, _process = _process, _Process()
    if _this.budget:
        _process.holders, _process.blas_limits = 1, parent.blas_limits
    elif parent.holders:
        parent.restore_blas()


_this = _ThisThread()
_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh_after_fork)


class thread_budget:
    """Run the body on at most `n_jobs` threads (negative as in joblib); gives their number.

    A budget inside another can only lower it.
    """

    def __init__(self, n_jobs: int | None = None) -> None:
        self._n_jobs = n_jobs

    def __enter__(self) -> int:
        self._outer = _this.budget
        allowed = self._outer or self._hold_blas()
        wanted = self._n_jobs or allowed
        _this.budget = min(allowed, wanted if wanted > 0 else max(1, _cores() + 1 + wanted))
        return _this.budget

    def __exit__(self, *_: object) -> None:
        _this.budget = self._outer
        if not self._outer:
            _set_limits(_blas_libraries(per_thread=True), _this.blas_limits)
            with _process.lock:
                _process.holders -= 1
                if not _process.holders:
                    _process.restore_blas()

    @staticmethod
    def _hold_blas() -> int:
        with _process.lock:
            if not _process.holders:
                _process.blas_limits = _hold(_blas_libraries(per_thread=False))
            _process.holders += 1
            _this.blas_limits = _hold(_blas_libraries(per_thread=True))
            return min([_cores(), *_process.blas_limits, *_this.blas_limits])


@contextmanager
def lent_to_blas() -> Iterator[None]:
    """Let BLAS use the budget, unless other work holds it too.

    Its threads spin where ours sleep, so they can share a product of under a millisecond. They
    may round otherwise than one thread does, so concurrent fits can differ in their last digits.
    """
    lent: list[Any] = []
    try:
        with _process.lock:
            if _this.budget > 1 and _process.holders == 1:
                lent = _blas_libraries(per_thread=False) + _blas_libraries(per_thread=True)
                _set_limits(lent, repeat(_this.budget))
        yield
    finally:
        _set_limits(lent, repeat(1))


def stop_if_cancelled() -> None:
    """End a task whose siblings failed or were interrupted: only the main thread sees Ctrl-C."""
    if _this.stop is not None and _this.stop.is_set():
        raise CancelledError


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[function(item) for item in items]` within the budget. Calls from inside it run serially."""
    tasks = list(items)
    with thread_budget() as threads:
        if threads == 1 or len(tasks) < 2:
            return [function(task) for task in tasks]
        with side_by_side(function, len(tasks)) as counted:
            return _share_out(counted, tasks, threads)


def fill_rows(matrix: Any, rows: dict[int, Any]) -> None:
    """A large matrix is filled on all threads, since fresh pages are slow to touch."""
    each: Any = parallel_map if matrix.size > 2_000_000 else map
    list(each(lambda k: matrix.__setitem__(k, rows[k]), rows))


def _share_out(function: Callable[[Item], Result], tasks: list[Item], threads: int) -> list[Result]:
    results: dict[int, Result] = {}
    tickets, stop = count(), threading.Event()

    def work() -> None:
        outer = _this.budget
        _this.budget, _this.stop = 1, stop
        try:
            while (index := next(tickets)) < len(tasks) and not stop.is_set():
                results[index] = function(tasks[index])
        except CancelledError:
            pass  # the sibling that set `stop` raises the cause
        except BaseException:
            stop.set()
            raise
        finally:
            _this.budget, _this.stop = outer, None

    def help_out() -> None:
        _set_limits(_blas_libraries(per_thread=True), repeat(1))
        work()

    helpers = [_process.pool.submit(help_out) for _ in range(min(threads, len(tasks)) - 1)]
    try:
        work()
        # A helper still queued behind other callers' work has nothing left to do.
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException:
        stop.set()
        wait([helper for helper in helpers if not helper.cancel()])
        raise
    return [results[index] for index in range(len(tasks))]
