"""Measure fits of data that no process holds: time and memory from files, traffic on a cluster.

These have no peer. The files take 8 GB under benchmarks/.cache, and the fit 16 GB more in TMPDIR.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.special import expit

from benchmarks.external import REPORT_MEMORY
from benchmarks.machine import describe_run
from benchmarks.needs import CACHE
from benchmarks.page import table
from benchmarks.workloads.commands import BERKSON

RESULTS = Path(__file__).with_name("beyond_memory.json")
FOLDER = CACHE / "beyond-memory"

COLUMNS = 50
FILE_ROWS = 500_000
FILE_COUNTS = (10, 20, 40)
MEMORY = "1.5GB"
PARTITION_ROWS = 125_000
PARTITION_COUNTS = (8, 16, 32)
PROJECTED_ROWS = 10**9

_SLOPES = np.random.default_rng(0).normal(0, 0.2, COLUMNS)


def _rows(seed: int, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng([1, seed])
    X = random.standard_normal((COLUMNS, n_rows))
    for j in range(1, COLUMNS):
        X[j] = 0.7 * X[j - 1] + np.sqrt(1 - 0.7**2) * X[j]
    return X.T, (random.random(n_rows) < expit(_SLOPES @ X - 1)).astype(np.int8)


def write_file(number: int) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    X, y = _rows(number, FILE_ROWS)
    table = pa.table({f"x{j}": X[:, j] for j in range(COLUMNS)} | {"y": y})
    FOLDER.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, FOLDER / f"{number:03}.parquet", use_dictionary=False)


def fit_files(n_rows: int) -> dict[str, Any]:
    """The whole command, on the files that are in the folder."""
    model = FOLDER.with_suffix(".json")
    command = ["fit", FOLDER, "--target", "y", "--memory", MEMORY, "-o", model]
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", REPORT_MEMORY + BERKSON, *command],
        check=True,
        capture_output=True,
        text=True,
    )
    seconds = time.perf_counter() - start
    import berkson

    fit = berkson.load(model)
    model.unlink()
    assert fit.nobs == n_rows
    return {
        "rows": n_rows,
        "seconds": seconds,
        "peak": 1024 * int(done.stderr.split("VmHWM:")[1].split()[0]),
        "largest_z": float(np.max(np.abs(fit.coef - np.append(-1, _SLOPES)) / fit.se)),
    }


def measure_files() -> list[dict[str, Any]]:
    found = []
    try:
        for count in range(1, FILE_COUNTS[-1] + 1):
            write_file(count)
            if count in FILE_COUNTS:
                found.append(fit_files(count * FILE_ROWS))
                print(found[-1], flush=True)
    finally:
        shutil.rmtree(FOLDER, ignore_errors=True)
    return found


def measure_cluster() -> list[dict[str, Any]]:
    """Rounds are waits for the workers. Bytes are all that crossed the loopback interface."""
    import dask.array as da
    import psutil
    from dask import delayed
    from distributed import Client, wait

    from benchmarks.dask_server import cluster as start_cluster
    from berkson import LogisticRegression
    from berkson.engine.storage import cluster

    def sent() -> int:
        return int(psutil.net_io_counters(pernic=True)["lo"].bytes_sent)

    found = []
    with start_cluster() as workers, Client(workers) as client:
        for count in PARTITION_COUNTS:
            parts = [delayed(_rows)(seed, PARTITION_ROWS) for seed in range(count)]
            X = da.vstack([da.from_delayed(p[0], (PARTITION_ROWS, COLUMNS), float) for p in parts])
            y = da.hstack([da.from_delayed(p[1], (PARTITION_ROWS,), np.int8) for p in parts])
            X, y = client.persist([X, y])
            wait([X, y])
            LogisticRegression().fit(X, y)  # the workers import the library
            with patch.object(cluster, "_gather", wraps=cluster._gather) as gather:
                before, start = sent(), time.perf_counter()
                fit = LogisticRegression().fit(X, y)
                seconds, n_bytes = time.perf_counter() - start, sent() - before
            sizes = {"rows": len(X), "partitions": count, "seconds": seconds, "bytes": n_bytes}
            found.append(sizes | {"rounds": gather.call_count, "passes": fit.n_passes_})
            print(found[-1], flush=True)
    return found


def tables() -> dict[str, Any]:
    """The values that benchmarks/page.md asks for."""
    stored = json.loads(RESULTS.read_text())
    files, cluster = stored["files"]["fits"], stored["cluster"]["fits"]
    largest = cluster[-1]
    scale = PROJECTED_ROWS / largest["rows"]
    runs = {f"{r['date']}, {r['machine']}" for r in stored.values()}
    return {
        "beyond_runs": "; ".join(sorted(runs)),
        "from_files": table(
            ("Rows", "As float64", "Time", "Per million rows", "Peak memory", "Largest error"),
            [
                [
                    f"{fit['rows']:,}",
                    f"{8 * COLUMNS * fit['rows'] / 1e9:g} GB",
                    f"{fit['seconds']:.1f} s",
                    f"{1e6 * fit['seconds'] / fit['rows']:.2f} s",
                    f"{fit['peak'] / 1e6:,.0f} MB",
                    f"{fit['largest_z']:.1f} SE",
                ]
                for fit in files
            ],
        ),
        "traffic": table(
            ("Rows", "Partitions", "Time", "Rounds", "Passes", "Network", "Share of the data"),
            [
                [
                    f"{fit['rows']:,}",
                    str(fit["partitions"]),
                    f"{fit['seconds']:.2f} s",
                    str(fit["rounds"]),
                    str(fit["passes"]),
                    f"{fit['bytes'] / 1e6:.1f} MB",
                    f"{fit['bytes'] / (8 * COLUMNS * fit['rows']):.2%}",
                ]
                for fit in cluster
            ],
        ),
        "projection": (
            f"{scale * largest['partitions']:,.0f} partitions, about {largest['rounds']} rounds, "
            f"{scale * largest['bytes'] / 1e9:.1f} GB of traffic and "
            f"{2 * scale * largest['seconds'] / 60:.0f} core-minutes"
        ),
    }


def main() -> None:
    measures = {"files": measure_files, "cluster": measure_cluster}
    parser = argparse.ArgumentParser("python -m benchmarks.beyond_memory", description=__doc__)
    parser.add_argument("name", choices=measures)
    name = parser.parse_args().name
    result = {"fits": measures[name]()} | describe_run()
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    RESULTS.write_text(json.dumps(stored | {name: result}, indent=1) + "\n")


if __name__ == "__main__":
    main()
