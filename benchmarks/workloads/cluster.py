"""`LogisticRegression.fit` on a Dask cluster, against dask-ml on one of the same size."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.external import new_folder, served_call
from benchmarks.needs import need_environment, need_module
from benchmarks.objective import penalised_loss
from benchmarks.workload import Peer, Timed, Workload

_SERVER = Path(__file__).parents[1] / "dask_server.py"


def _served(python: Any, library: str, rows: data.Data, options: Any) -> Callable[[], Timed]:
    folder = new_folder()
    np.save(folder / "X.npy", rows[0])
    np.save(folder / "y.npy", rows[1])
    call = served_call([python, _SERVER, library, json.dumps(options)], folder, np.asarray)
    (folder / "X.npy").unlink()  # the workers have it now
    return call


def _ours(rows: data.Data) -> Callable[[], Timed]:
    need_module("distributed", "'.[dask]'")
    return _served(sys.executable, "berkson", rows, {})


def _dask_ml(rows: data.Data, **options: Any) -> Callable[[], Timed]:
    return _served(need_environment("dask-ml"), "dask-ml", rows, options | {"max_iter": 1000})


def _objective(rows: data.Data, coef: Any) -> float:
    return penalised_loss(rows, coef[None, 1:], coef[:1], l1=0, l2=1)


_SOLVERS = [{"solver": name} for name in ("newton", "lbfgs", "admm", "proximal_grad")]

WORKLOADS = [
    Workload(
        "dask-tall",
        "tall on 2 Dask workers",
        "On a cluster",
        data.tall,
        _ours,
        [Peer("dask-ml", _dask_ml, _SOLVERS, (1e-1, 1e-2, 1e-3, 1e-4, 1e-6), threaded=False)],
        target=3,
        objective=_objective,
        note="Two worker processes of one thread hold 8 partitions before the clock starts. "
        "Memory is the client's. dask-ml's newton ignores the penalty, which here hardly matters.",
    )
]
