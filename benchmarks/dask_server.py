"""Fits on a Dask cluster for `external.served_call`: Berkson's, or dask-ml's in its environment."""

import json
import sys
import time
import warnings

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

WORKERS = 2
PARTITIONS = 8


def cluster() -> LocalCluster:
    return LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        memory_limit=None,
    )


def _rows(path: str, block_info: dict) -> np.ndarray:
    start, stop = block_info[None]["array-location"][0]
    return np.array(np.load(path, mmap_mode="r")[start:stop])


def _on_the_workers(path: str) -> da.Array:
    whole = np.load(path, mmap_mode="r")
    chunks = da.empty(whole.shape, chunks=(len(whole) // PARTITIONS, *whole.shape[1:])).chunks
    return da.map_blocks(_rows, path, chunks=chunks, meta=np.array(whole[:0]))


def main(library: str, options: dict) -> None:
    warnings.simplefilter("ignore")  # the gap says whether a fit converged
    if library == "dask-ml":
        from dask_ml.linear_model import LogisticRegression
    else:
        from berkson import LogisticRegression

    with cluster() as workers, Client(workers) as client:
        X, y = client.persist([_on_the_workers("X.npy"), _on_the_workers("y.npy")])
        wait([X, y])
        LogisticRegression(**options | {"max_iter": 1}).fit(X, y)  # the workers import the library
        print("ready", flush=True)
        for _ in sys.stdin:
            start = time.perf_counter()
            fit = LogisticRegression(**options).fit(X, y)
            seconds = time.perf_counter() - start
            np.hstack([seconds, fit.intercept_, np.ravel(fit.coef_)]).tofile("reply")
            print("ready", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
