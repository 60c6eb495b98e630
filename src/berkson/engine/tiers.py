"""The one choice between NumPy's and SciPy's routines and compiled loops (tiered execution).

A process starts on NumPy and counts the time that compiled loops would have saved. It moves over
once that, with the saving expected of the fit in hand, reaches the price of loading or compiling
them: the ski-rental rule. Times are estimated from sizes, in nanoseconds, and no clock is read, so
a script takes the same route on every run that finds the same cache.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any, TypeVar

from berkson.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

SETTING = "BERKSON_COMPILE"
_STARTING_NUMBA, _LOADING = 0.45e9, 0.03e9
# A fit that has done this share of the last one's work is taken for a repeat, as in a search or a
# notebook. From the second repeat on, so many more are expected.
_ALIKE, _FITS_TO_COME = 0.1, 20


class Kernels:
    """A module of compiled loops, which takes `compile_time` to compile."""

    def __init__(self, name: str, compile_time: float) -> None:
        self.name, self._compile_time = name, compile_time

    @cached_property
    def module(self) -> Any:
        return import_module(f"berkson.engine.{self.name}")

    def worth(self, saving: float) -> Any:
        """The module, or None if NumPy should do the work that it would shorten by `saving`."""
        if self.repay(saving):
            return self.module
        self.forgo(saving)
        return None

    def repay(self, expected: float = 0.0) -> bool:
        """Whether to use them from now on, given the saving `expected` of work still to come."""
        ledger = _this.ledger or _process
        if self in ledger.chosen:
            return True
        if ledger.fixed is not None:
            return ledger.fixed
        current = ledger.current[self] + ledger.n_tasks * (ledger.forgone[self] + expected)
        earlier = ledger.before[self] - ledger.last[self]
        repeats = _FITS_TO_COME * (min(current, earlier) >= _ALIKE * ledger.last[self])
        if self._costs_at_most(ledger.before[self] + current + repeats * ledger.last[self], ledger):
            ledger.chosen.add(self)
        return self in ledger.chosen

    def forgo(self, saving: float) -> None:
        (_this.ledger or _process).forgone[self] += int(saving)

    def _costs_at_most(self, saving: float, ledger: "Ledger") -> bool:
        left = saving - (0 if ledger.chosen else _STARTING_NUMBA)
        return left >= _LOADING and (left >= self._compile_time or self._is_cached)

    @cached_property
    def _is_cached(self) -> bool:
        from berkson.engine.kernel_cache import holds

        return holds(self.name)


DENSE = Kernels("matrix.dense_kernels", 1.5e9)
SPARSE = Kernels("matrix.sparse_kernels", 1.5e9)
JOINED = Kernels("matrix.joined_kernels", 1.0e9)
LOSS = Kernels("compiled_loss", 0.5e9)
LINK = Kernels("compiled_links", 0.7e9)
ACTIVE_SET = Kernels("solvers.active_set_kernels", 2.5e9)
DESCENT = Kernels("solvers.descent.kernels", 1.5e9)
COORDINATES = Kernels("solvers.coordinate_kernels", 2.5e9)


@dataclass
class Ledger:
    """The savings forgone by a process, or by one of `n_tasks` that run side by side."""

    fixed: bool | None = None  # whether always or never to compile, if the user has said
    chosen: set[Kernels] = field(default_factory=set)
    before: Counter[Kernels] = field(default_factory=Counter)  # in all the earlier fits
    last: Counter[Kernels] = field(default_factory=Counter)  # in the latest of them
    current: Counter[Kernels] = field(default_factory=Counter)  # in this fit, before this task
    forgone: Counter[Kernels] = field(default_factory=Counter)  # since then
    n_tasks: int = 1


class _ThisThread(threading.local):
    ledger: Ledger | None = None


def _setting() -> bool | None:
    choices = {"auto": None, "always": True, "never": False}
    value = os.environ.get(SETTING) or "auto"
    if value not in choices:
        raise InputError(f"{SETTING} is set to {value!r}. Set it to auto, always or never.")
    return choices[value]


_this, _process = _ThisThread(), Ledger(_setting())


def begin_fit() -> None:
    """Called as a user's fit starts, so that a repeat can be recognised."""
    if _this.ledger is None and (_process.last or _process.forgone):
        _process.last, _process.forgone = _process.forgone, Counter()
        _process.before = _process.before + _process.last.copy()


@contextmanager
def side_by_side(
    function: Callable[[Item], Result], n_tasks: int
) -> Iterator[Callable[[Item], Result]]:
    """`function` with a ledger for each call, so that no route depends on the threads' timing."""
    outer, ledgers = _this.ledger or _process, []
    if outer.fixed is not None:
        yield function
        return
    current = outer.current + outer.forgone.copy() if outer.forgone else outer.current

    def task(item: Item) -> Result:
        own = Ledger(None, set(outer.chosen), outer.before, outer.last, current, Counter(), n_tasks)
        ledgers.append(own)
        previous, _this.ledger = _this.ledger, own
        try:
            return function(item)
        finally:
            _this.ledger = previous

    yield task
    for own in ledgers:
        outer.chosen |= own.chosen
        outer.forgone.update(own.forgone)
