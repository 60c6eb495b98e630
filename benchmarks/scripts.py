"""Whole scripts (import, load, fit, predict) that differ only in which library they import."""

import statistics
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks import data
from benchmarks.external import new_folder, run
from benchmarks.objective import penalised_loss

_OURS, _PEER = "berkson", "sklearn.linear_model"
_SOURCE = """
import sys
import numpy as np
from {library} import LogisticRegression
from scipy.sparse import load_npz

folder = sys.argv[1]
X, y = {read_x}, np.load(f"{{folder}}/y.npy")
fits = []
for C in {Cs}:
    model = LogisticRegression(C=C{options}).fit(X, y)
    model.predict(X)
    fits.append(np.column_stack([model.intercept_, model.coef_]))
np.save(f"{{folder}}/fits.npy", fits)
"""


@dataclass(frozen=True)
class Script:
    name: str
    title: str
    load: Callable[[], data.Data]
    targets: tuple[float, float]  # the least acceptable ratios: after an install, and later
    repeats: int = 15  # imports vary by a fifth from one process to the next
    lasso: bool = False
    Cs: Sequence[float] = (1.0,)
    limit: float = 60  # seconds after which Berkson is stopped; scikit-learn always finishes

    def source(self, library: str, X: Any) -> str:
        return _SOURCE.format(
            library=library,
            read_x=(
                "load_npz(f'{folder}/X.npz')"
                if sparse.issparse(X)
                else "np.load(f'{folder}/X.npy')"
            ),
            Cs=list(self.Cs),
            # scikit-learn's default solver has no L1 penalty.
            options=", l1_ratio=1, solver='liblinear'" if self.lasso else "",
        )

    def objective(self, rows: data.Data, fits: Any) -> float:
        rows = rows[0], np.unique(rows[1], return_inverse=True)[1]  # a subset may lack a class
        return sum(
            penalised_loss(rows, fit[:, 1:], fit[:, 0], l1=self.lasso / C, l2=(1 - self.lasso) / C)
            for C, fit in zip(self.Cs, fits, strict=True)
        )


def measure(script: Script, rows: data.Data) -> dict[str, Any]:
    """Each repeat runs Berkson with an empty compile cache, scikit-learn, then Berkson again."""
    part = _save(data.head(rows, 500))
    run(script.source(_PEER, rows[0]), part)  # warms up, and reads the libraries from disk
    run("from berkson import LogisticRegression")
    folder = _save(rows)

    def time(library: str, cache: Path) -> dict[str, Any]:
        limit = script.limit if library == _OURS else None
        try:
            timed = run(
                script.source(library, rows[0]), folder, limit=limit, NUMBA_CACHE_DIR=str(cache)
            )
        except subprocess.TimeoutExpired:
            return {"seconds": limit, "stopped": True, "memory": None, "objective": None}
        objective = script.objective(rows, np.load(folder / "fits.npy"))
        return {
            "seconds": timed.seconds,
            "stopped": False,
            "memory": timed.memory,
            "objective": objective,
        }

    libraries = {"install": _OURS, "peer": _PEER, "later": _OURS}
    runs: dict[str, list[dict[str, Any]]] = {side: [] for side in libraries}
    for _ in range(script.repeats):
        cache = new_folder()
        for side, library in libraries.items():
            runs[side].append(time(library, cache))
    return {side: _median(done) | {"repeats": script.repeats} for side, done in runs.items()}


def _median(runs: list[dict[str, Any]]) -> dict[str, Any]:
    seconds = statistics.median_high(one["seconds"] for one in runs)
    return next(one for one in runs if one["seconds"] == seconds)


def _save(rows: data.Data) -> Path:
    folder, (X, y) = new_folder(), rows
    if sparse.issparse(X):
        sparse.save_npz(folder / "X.npz", X, compressed=False)
    else:
        np.save(folder / "X.npy", X)
    np.save(folder / "y.npy", y)
    return folder


_PROBE = "50,000 x 512 embeddings, 100 classes"

SCRIPTS = [
    Script(
        "script-small-l1",
        "1,000 x 18, L1",
        partial(data.simulate, 1000, 18),
        (0.9, 0.9),
        lasso=True,
    ),
    Script("script-text", "text, 5,000 x 20,000, ridge", data.text, (0.9, 0.9)),
    Script("script-text-l1", "text, 5,000 x 20,000, L1", data.text, (0.75, 0.9), lasso=True),
    Script("script-float32", "2,000,000 x 40, float32", data.long_float32, (0.9, 1), repeats=5),
    Script("script-probe", f"{_PROBE}, unit norm", data.unit_embeddings, (2, 2.5), repeats=1),
    Script("script-probe-raw", f"{_PROBE}, not normalised", data.embeddings, (1.2, 1.5), repeats=1),
    Script(
        "script-sweep",
        "10,000 of those rows, six values of C",
        lambda: data.head(data.embeddings(), 10_000),
        (1, 1.2),
        repeats=1,
        Cs=(0.001, 0.01, 0.1, 1.0, 10.0, 100.0),
    ),
    Script(
        "script-pixels",
        "Fashion-MNIST, 10,000 rows of raw pixels",
        data.raw_pixels,
        (0.2, 0.25),
        repeats=1,
        limit=30,
    ),
]
