"""The cluster that --workers starts."""

import ssl
from contextlib import ExitStack
from http.client import HTTPConnection

import numpy as np
import pytest
from distributed import Client, Security

from berkson.cli import placing
from berkson.engine.storage import cluster, worker_store


@pytest.fixture(scope="module")
def client():
    with ExitStack() as stack:
        yield stack.enter_context(Client(placing._own_cluster(stack, 2, 2 * 10**9)))


def test_a_client_without_the_credentials_is_turned_away(client):
    scheduler = client.cluster.scheduler
    assert all(
        each.startswith("tls://127.0.0.1") for each in [scheduler.address, *scheduler.workers]
    )
    with pytest.raises((OSError, ssl.SSLError, RuntimeError)):
        Client(scheduler.address, security=Security.temporary(), timeout=1, set_as_default=False)
    web = HTTPConnection("127.0.0.1", scheduler.http_server.port)
    web.request("GET", "/json/identity.json")
    assert web.getresponse().status == 404
    web.close()


def test_rows_past_a_workers_memory_go_to_unnamed_files(client):
    def shrink():
        from berkson.engine.storage import worker_store

        worker_store._SHARE_OF_LIMIT = 2e-4

    client.run(shrink)
    shards = cluster.ClusterShards.generated(
        client, lambda seed: (np.full(10_000, seed + i) for i in range(5)), [0, 5]
    ).kept()
    assert shards.map_sum(np.sum) == 450_000
    assert sum(shards.map(lambda rows: not rows.flags.writeable)) >= 6  # mapped from a file


def test_memory_is_counted_free_again_when_rows_are_dropped():
    store, rows = worker_store.WorkerStore(), np.ones(10)
    first = store.put(rows, 300, 1000)
    assert first() is rows and store.put(rows, 300, 1000)() is not rows
    del first
    assert store.put(rows, 300, 1000)() is rows
