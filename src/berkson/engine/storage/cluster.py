"""Shards on the workers of a Dask cluster.

Every stored part is the result of a task, never scattered data, so the scheduler can work out again
whatever a lost worker held.
"""

import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import partial
from operator import getitem
from tempfile import TemporaryDirectory
from typing import Any

from dask import config
from dask.base import compute
from dask.delayed import delayed
from distributed import KilledWorker, LocalCluster, get_client, get_worker
from distributed.client import FutureCancelledError

from berkson.engine.matrix.block import total
from berkson.engine.storage.shards import Item, Result, Shards, dismantle
from berkson.engine.storage.spill import Loader, LocalShards, Spill
from berkson.engine.storage.worker_store import WorkerStore
from berkson.errors import InputError

FAN_IN = 8  # sums that one task, or at the root the client, adds together
_ROUND_COST, _TASK_COST = 1e7, 2e6  # nanoseconds, as measured on a cluster of local processes


class _Held:
    """A stored item that knows its size. Dask would take it for tiny, and move it about freely."""

    def __init__(self, item: Any) -> None:
        outline, buffers = dismantle(item)
        self._size = len(outline) + sum(map(len, buffers))
        self.load: Loader = lambda: item
        with suppress(ValueError):  # outside a task
            worker = get_worker()
            if isinstance(worker.data, WorkerStore):
                self.load = worker.data.put(item, self._size, worker.memory_manager.memory_limit)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Held, (self.load(),)

    def __sizeof__(self) -> int:
        return self._size


class ClusterShards(Shards[Item]):
    """Each part is a future."""

    def __init__(self, client: Any, parts: Iterable[tuple[Any, ...]]) -> None:
        super().__init__(parts)
        self._client = client

    @property
    def round_cost(self) -> float:
        return _ROUND_COST + _TASK_COST * len(self)

    @classmethod
    def generated(
        cls, client: Any, generate: Callable[[Any], Iterable[Result]], sources: Sequence[Any]
    ) -> "ClusterShards[Result]":
        """All that `generate(source)` yields, for each source, run on the workers."""
        lists = client.map(partial(_listed, generate), sources, key="berkson-read", pure=False)
        lengths = _gather(client, client.map(len, lists, pure=False))
        places = [(each, i) for each, n in zip(lists, lengths, strict=True) for i in range(n)]
        items = client.map(getitem, *zip(*places, strict=True), pure=False) if places else []
        return ClusterShards(client, zip(items))

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return _gather(self._client, self._submit(self._job(function, *args)))

    def map_sum(self, function: Callable[..., Result], *args: Any) -> Result:
        sums = self._submit(self._job(function, *args))
        while len(sums) > FAN_IN:
            groups = [sums[start : start + FAN_IN] for start in range(0, len(sums), FAN_IN)]
            sums = self._client.map(_add, groups, key="berkson-sum", pure=False)
        result: Result = _add(_gather(self._client, sums))
        return result

    def kept(self) -> Shards[Item]:
        return ClusterShards(self._client, zip(self._submit(self._job(_Held))))

    def _hold(self, values: Sequence[Any]) -> list[Any]:
        # Bound to functions, the values are hidden from Dask, which would search them for futures.
        return [self._client.submit(partial(_Held, value), pure=False) for value in values]

    def _submit(self, job: Callable[..., Any]) -> list[Any]:
        if not self._parts:
            return []
        columns = zip(*self._parts, strict=True)
        return list(self._client.map(partial(_run, job), *columns, key="berkson", pure=False))


@contextmanager
def local_cluster(n_workers: int, **options: Any) -> Iterator[Any]:
    """Worker processes of one thread each, on this machine only, that leave no file behind.

    They serve the command line, which only reads files, and have no scratch folder for a shuffle.
    `security=True` admits only a client that is given the cluster's own TLS credentials.
    """
    with TemporaryDirectory(prefix="berkson-", ignore_cleanup_errors=True) as folder:
        settings = {
            "temporary_directory": folder,
            # Dask always opens HTTP ports, which TLS does not guard.
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
            "distributed.worker.memory.pause": False,  # to wait for a spill that never comes
        }
        with (
            config.set(settings),
            LocalCluster(
                n_workers=n_workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
                data=WorkerStore,
                **options,
            ) as cluster,
        ):
            shutil.rmtree(folder, ignore_errors=True)  # it holds only locks; a kill would leave it
            yield cluster


def shards_of(items: Sequence[Any], allowance: int) -> Shards[Any]:
    """Shards from Dask's delayed objects, on the current client's workers.

    With no client they are computed here, and what exceeds `allowance` bytes is spilled.
    """
    try:
        client = get_client()
    except ValueError:
        put = delayed(Spill(allowance).put, name="berkson-spill", pure=False)
        return LocalShards(zip(compute(*map(put, items), scheduler="threads")), allowance)
    hold = delayed(_Held, name="berkson-hold", pure=False)
    return ClusterShards(client, zip(client.compute(list(map(hold, items)))))


def _gather(client: Any, futures: list[Any]) -> list[Any]:
    try:
        return list(client.gather(futures))
    except (KilledWorker, FutureCancelledError) as error:
        raise InputError(
            "The cluster lost some rows and could not work them out again. Give the workers more "
            f"memory or smaller partitions, and do not scatter the data. Dask says: {error}"
        ) from error


def _listed(generate: Callable[[Any], Iterable[Any]], source: Any) -> list[_Held]:
    return [_Held(item) for item in generate(source)]


def _run(job: Callable[..., Result], *parts: Any) -> Result:
    return job(*(part.load() if isinstance(part, _Held) else part for part in parts))


def _add(sums: list[Any]) -> Any:
    """The first is copied, since a task may run twice and so must leave its inputs alone."""
    return total([deepcopy(sums[0]), *sums[1:]])
