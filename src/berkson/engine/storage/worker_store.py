"""What a Dask worker of our own does with rows that exceed its memory.

Dask would spill them to named files, which a killed run leaves behind.
"""

import threading
import weakref
from typing import Any

from berkson.engine.storage.spill import Loader, Spill

_SHARE_OF_LIMIT = 0.3  # the rest is for the libraries and for the piece being worked on
_FILE_BYTES = 2**28  # a file is freed only once all its items are, so none should hold many


class WorkerStore(dict[Any, Any]):
    """A worker's `data`. Dask spills nothing from a plain dictionary; rows go through `put`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._in_memory, self._in_file = 0, 0
        self._spill = Spill()

    def put(self, item: Any, size: int, memory_limit: int | None) -> Loader:
        with self._lock:
            if not memory_limit or self._in_memory + size <= _SHARE_OF_LIMIT * memory_limit:

                def load() -> Any:
                    return item

                self._count(size)
                weakref.finalize(load, self._count, -size)
                return load
            if self._in_file >= _FILE_BYTES:
                self._spill, self._in_file = Spill(), 0
            self._in_file += size
            return self._spill.put(item)

    def _count(self, size: int) -> None:
        with self._lock:
            self._in_memory += size
