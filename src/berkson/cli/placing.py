"""The options that say where rows may live: within some memory, or on a Dask cluster."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Annotated, Any

from berkson.cli.options import Data, option
from berkson.errors import InputError, install_hint

Memory = Annotated[
    str | None,
    option("SIZE", "Stream files that need more, such as 2GB; by default half of what is free."),
]
Scheduler = Annotated[
    str | None, option("ADDRESS", "Have this Dask cluster's workers read and keep the rows.")
]
Workers = Annotated[int | None, option("N", "Start a Dask cluster of N processes on this machine.")]

MOST_WORKERS = 256
_SECONDS_TO_CONNECT = 10
_LEAST_WORKER_MEMORY = 10**9  # Dask restarts a worker near its limit, and imports take 300 MB


@contextmanager
def placing(
    data: Data,
    n_columns: int | None,
    memory: str | None,
    scheduler: str | None,
    workers: int | None,
    in_memory_only: list[str],
) -> Iterator[Data]:
    """`data` where the options put it. `in_memory_only` lists given options that cannot stream."""
    from berkson.tables.opening import placed, with_memory

    data = with_memory(data, memory)
    with ExitStack() as stack:
        connect = None
        if scheduler is not None or workers is not None:
            _check_cluster_options(scheduler, workers)
            # It is called when the first row is wanted, so that any refusal comes sooner.
            connect = partial(_client, stack, scheduler, workers, data.options.memory)
        source = placed(data, n_columns, connect)
        if source.is_streamed and in_memory_only:
            source.require_in_memory(in_memory_only[0])
        yield source


def _check_cluster_options(scheduler: str | None, workers: int | None) -> None:
    if scheduler is not None and workers is not None:
        raise InputError("Give --scheduler to join a cluster or --workers to start one, not both.")
    if workers is not None and not 1 <= workers <= MOST_WORKERS:
        raise InputError(f"--workers is {workers}. Give a number from 1 to {MOST_WORKERS}.")
    for package in ["distributed"] + ["cryptography"] * (workers is not None):
        if find_spec(package) is None:
            raise InputError(f"A cluster needs {package}. {install_hint('dask')}")


def _client(
    stack: ExitStack, scheduler: str | None, workers: int | None, memory: int | None
) -> Any:
    import logging

    from distributed import Client

    for name in ("distributed", "asyncio"):  # a failure reaches the user as one error
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if workers is not None:
        return stack.enter_context(Client(_own_cluster(stack, workers, memory)))
    try:
        client = stack.enter_context(Client(scheduler, timeout=_SECONDS_TO_CONNECT))
        client.wait_for_workers(1, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot use the Dask scheduler at {scheduler}: {error}. Check the address, which "
            "looks like tcp://host:8786, and that the cluster has workers."
        ) from error
    return client


def _own_cluster(stack: ExitStack, workers: int, memory: int | None) -> Any:
    from berkson.engine.storage.cluster import local_cluster

    limit = "auto" if memory is None else max(memory // workers, _LEAST_WORKER_MEMORY)
    # The workers inherit this. On Ctrl-C they are closed from here, without a traceback each.
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        return stack.enter_context(local_cluster(workers, memory_limit=limit, security=True))
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
