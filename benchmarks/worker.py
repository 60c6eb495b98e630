"""Each contender runs in a process of its own, so it can be stopped and its memory measured.

Linux only: workers are forked, to share the data, and memory is read from /proc.
"""

import ctypes
import gc
import multiprocessing
import os
import signal
import statistics
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.needs import Missing
from benchmarks.workload import Prepare, Setting, Timed, Workload

_TURN_SECONDS = 0.1  # quicker calls repeat for this long, to run warm
_REST_SECONDS = 0.1  # idle BLAS and OpenMP threads spin for a while, and would slow the other side


class Failed(Exception):
    """A contender raised an error or died."""


@dataclass(frozen=True)
class Turn:
    first: float  # seconds for the turn's first call
    seconds: float  # the median over its calls
    memory: int | None


class Worker:
    def __init__(self, workload: Workload, data: Any, prepare: Prepare) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        contender = _Contender(workload, data, prepare)
        self._process = multiprocessing.get_context("fork").Process(
            target=_serve, args=(theirs, contender)
        )
        self._process.start()
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        if self._process.pid is not None and not self._pipe.closed:
            os.killpg(self._process.pid, signal.SIGKILL)  # with any R or Python process it started
            self._process.join()
            self._pipe.close()

    def set_up(self, setting: Setting) -> None:
        self._ask("set_up", setting)
        time.sleep(_REST_SECONDS)

    def turn(self, *, limit: float | None = None, trim: bool = False) -> Turn:
        """Time the call. Past `limit` seconds it raises TimeoutError, and the worker is spent."""
        turn: Turn = self._ask("turn", trim, limit=limit)
        time.sleep(_REST_SECONDS)
        return turn

    def objective(self) -> list[float]:
        """The workload's objective at the latest answer; empty if it has none."""
        return list(self._ask("objective"))

    def _ask(self, *request: Any, limit: float | None = None) -> Any:
        self._pipe.send(request)
        if not self._pipe.poll(limit):
            raise TimeoutError
        try:
            reply = self._pipe.recv()
        except EOFError:
            raise Failed("the process died") from None
        if isinstance(reply, Exception):
            raise reply
        return reply


class _Contender:
    def __init__(self, workload: Workload, data: Any, prepare: Prepare) -> None:
        self.workload, self.data, self.prepare = workload, data, prepare
        self.answer: Any = None

    def set_up(self, setting: Setting) -> None:
        keywords = {key: value for key, value in setting.items() if key != "threads"}
        self.call = self.prepare(self.data, **keywords)
        threadpool_limits(setting.get("threads"))

    def turn(self, trim: bool) -> Turn:
        self.answer = None
        if trim:  # freed pages that the allocator kept would hide part of the peak
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)
        peak = watch_memory(os.getpid())
        start = time.perf_counter()
        first = self._time_once()
        memory = peak() if first.memory is None else first.memory
        times = [first.seconds]
        while time.perf_counter() - start < _TURN_SECONDS:
            times.append(self._time_once().seconds)
        return Turn(times[0], statistics.median(times), memory)

    def objective(self) -> list[float]:
        if self.workload.objective is None:
            return []
        return list(map(float, np.ravel(self.workload.objective(self.data, self.answer))))

    def _time_once(self) -> Timed:
        start = time.perf_counter()
        answer = self.call()
        seconds = time.perf_counter() - start
        timed = answer if isinstance(answer, Timed) else Timed(seconds, answer)
        self.answer = timed.answer
        return timed


def _serve(pipe: Connection, contender: _Contender) -> None:
    os.setpgid(0, 0)
    warnings.simplefilter("ignore")  # the gap, not a peer's warning, says whether it converged
    while True:
        method, *arguments = pipe.recv()
        try:
            pipe.send(getattr(contender, method)(*arguments))
        except Missing as missing:
            pipe.send(missing)
        except Exception:
            pipe.send(Failed(traceback.format_exc()))


def watch_memory(pid: int) -> Callable[[], int]:
    """A function that gives the process's peak resident bytes above their present level."""
    folder = Path("/proc", str(pid))

    def peak() -> int:
        return 1024 * int((folder / "status").read_text().split("VmHWM:")[1].split()[0])

    (folder / "clear_refs").write_text("5")  # resets the peak
    start = peak()
    return lambda: peak() - start
