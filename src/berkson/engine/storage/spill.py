"""Shards on this machine, in a temporary file that has no name.

Only this process can reach such a file, and the system frees it however the process ends.
"""

import mmap
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from berkson.engine.matrix.block import total
from berkson.engine.storage.shards import Item, Result, Shards, dismantle
from berkson.engine.threads import parallel_map, stop_if_cancelled, thread_budget
from berkson.errors import InputError

Loader = Callable[[], Any]

_ALIGNMENT = 64
# Mapping all of a piece's pages in one call is quicker than a fault for each few.
_MAPPING = {"access": mmap.ACCESS_READ} | (
    {"flags": mmap.MAP_SHARED | mmap.MAP_POPULATE, "prot": mmap.PROT_READ, "access": 0}
    if hasattr(mmap, "MAP_POPULATE")
    else {}
)


class Spill:
    """Stores items, the first `allowance` bytes of them in memory, and gives loaders for them."""

    def __init__(self, allowance: int = 0) -> None:
        self._allowance, self._end = allowance, 0
        self._lock = threading.Lock()
        self._file: Any = None

    def put(self, item: object) -> Loader:
        outline, buffers = dismantle(item)
        size = len(outline) + sum(map(len, buffers))
        with self._lock:
            if size <= self._allowance:
                self._allowance -= size
                return partial(pickle.loads, outline, buffers=[b.toreadonly() for b in buffers])
            with _naming_the_folder():
                return self._write([memoryview(outline), *buffers])

    def _write(self, buffers: list[memoryview]) -> Loader:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0, prefix="berkson-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        start, spans = _rounded_up(self._end, mmap.ALLOCATIONGRANULARITY), []
        self._end = start
        for buffer in buffers:
            position = _rounded_up(self._end, _ALIGNMENT) if buffer else self._end
            self._file.seek(position)
            self._end = position + len(buffer)
            spans.append(slice(position - start, self._end - start))
            while buffer:
                buffer = buffer[self._file.write(buffer) :]
        return partial(self._read, start, spans)

    def _read(self, start: int, spans: list[slice]) -> Any:
        """The item's arrays lie in the mapping, which ends when the last of them is dropped."""
        mapped = mmap.mmap(self._file.fileno(), spans[-1].stop, offset=start, **_MAPPING)
        outline, *buffers = (memoryview(mapped)[span] for span in spans)
        return pickle.loads(outline, buffers=buffers)


class LocalShards(Shards[Item]):
    """Each part is a loader. A thread holds one item at a time."""

    def __init__(self, parts: Iterable[tuple[Loader, ...]], allowance: int = 0) -> None:
        super().__init__(parts)
        self._allowance = allowance

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return parallel_map(partial(_run, self._job(function, *args)), self._parts)

    def map_sum(self, function: Callable[..., Result], *args: Any) -> Result:
        run = partial(_run, self._job(function, *args))
        with thread_budget() as threads:
            count = min(threads, len(self))
            shares = [self._parts[i::count] for i in range(count)]
            result: Result = total(parallel_map(lambda share: total(map(run, share)), shares))
        return result

    def kept(self) -> Shards[Item]:
        loaders = self.map(Spill(self._allowance).put)
        return LocalShards(zip(loaders), self._allowance)

    def _hold(self, values: Sequence[Any]) -> list[Loader]:
        return [partial(values.__getitem__, position) for position in range(len(values))]


def _run(job: Callable[..., Result], loaders: tuple[Loader, ...]) -> Result:
    stop_if_cancelled()
    return job(*(load() for load in loaders))


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step


@contextmanager
def _naming_the_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write temporary data in {tempfile.gettempdir()}: {error.strerror or error}. "
            "Streaming needs disk space of about 16 bytes for each value. Free some, or set "
            "TMPDIR to a folder on a larger disk."
        ) from error
