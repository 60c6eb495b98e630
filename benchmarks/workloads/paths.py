"""Lasso paths, and cross-validation over a path."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import joblib
import numpy as np
from scipy import sparse

from benchmarks import data
from benchmarks.external import new_folder, r_call, served_call
from benchmarks.needs import need_environment, need_r
from benchmarks.objective import penalised_loss
from benchmarks.peers import Call
from benchmarks.workload import Peer, Workload

_GROUP = "Lasso and cross-validation"


@dataclass(frozen=True)
class _Problem:
    X: Any
    y: Any
    lambdas: Any
    n_scores: int

    def decode(self, triplets: Any) -> SimpleNamespace:
        """A path from the (lambda and class, column, value) entries; column 0 is the intercept."""
        fits, columns, values = triplets.reshape(3, -1)
        table = np.zeros((len(self.lambdas), self.n_scores, 1 + self.X.shape[1]))
        table.reshape(-1, table.shape[2])[fits.astype(int), columns.astype(int)] = values
        return SimpleNamespace(intercept=table[..., 0], coef=table[..., 1:])


def _problem(load: Callable[[], data.Data], smallest: float) -> _Problem:
    X, y = load()
    indicators = np.eye(y.max() + 1)[y]
    top = np.abs(X.T @ (indicators - indicators.mean(axis=0))).max() / len(y)
    return _Problem(X, y, top * np.geomspace(1, smallest, 100), 1 if y.max() == 1 else y.max() + 1)


def _path_objective(problem: _Problem, path: Any) -> list[float]:
    rows = problem.X, problem.y
    return [
        penalised_loss(rows, coef, intercept, l1=strength * len(problem.y), l2=0)
        for strength, coef, intercept in zip(
            problem.lambdas, path.coef, path.intercept, strict=True
        )
    ]


def _berkson_path(problem: _Problem) -> Call:
    from berkson import logistic_path

    return lambda: logistic_path(problem.X, problem.y, problem.lambdas, standardize=False)


def _glmnet(problem: _Problem, tol: float = 1e-7) -> Call:
    need_r("glmnet", "r-cran-glmnet")
    family = "binomial" if problem.n_scores == 1 else "multinomial"
    return r_call(
        setup="""library(glmnet); glmnet.control(fdev=0, devmax=1)
            triplets <- function(tables) {
              parts <- Map(function(table, class) with(Matrix::summary(table),
                cbind((j - 1) * length(tables) + class - 1, i - 1, x)), tables, seq_along(tables))
              do.call(rbind, parts)
            }"""
        f"\ninvisible(glmnet(X, y, '{family}', lambda=lambdas[1:3], standardize=FALSE))",
        timed=f"fit <- glmnet(X, y, '{family}', lambda=lambdas, standardize=FALSE,"
        f" thresh={tol}, maxit=1e8)",
        answer="triplets(c(coef(fit)))",
        arrays={"X": problem.X, "y": problem.y, "lambdas": problem.lambdas},
        decode=problem.decode,
    )


def _adelie(problem: _Problem, n_threads: int, tol: float) -> Call:
    python, folder = need_environment("adelie"), new_folder()
    inputs = {"y": problem.y.astype(float), "lambdas": problem.lambdas}
    if sparse.issparse(problem.X):
        sparse.save_npz(folder / "X.npz", problem.X, compressed=False)
    else:
        inputs["X"] = problem.X
    np.savez(folder / "problem.npz", tol=tol, n_threads=n_threads, **inputs)
    server = Path(__file__).parents[1] / "adelie_server.py"
    return served_call([python, "-P", server], folder, problem.decode)


_THRESHOLDS = (1e-7, 1e-8, 1e-9, 1e-10, 1e-11, 1e-12)
_GLMNET = Peer("glmnet", _glmnet, tolerances=_THRESHOLDS, threaded=False)
_ADELIE_THREADS = [{"n_threads": 1}, {"n_threads": os.cpu_count() or 1}]
_ADELIE = Peer("adelie", _adelie, _ADELIE_THREADS, _THRESHOLDS, threaded=False)


def _path(
    name: str,
    load: Callable[[], data.Data],
    smallest: float,
    peers: Sequence[Peer],
    target: float = 2,
    shape: str = "",
    **options: Any,
) -> Workload:
    return Workload(
        f"{name}-path",
        f"{name}{shape}, lasso path to {smallest}",
        _GROUP,
        partial(_problem, load, smallest),
        _berkson_path,
        peers,
        target,
        _path_objective,
        **options,
    )


def _folds(n_rows: int) -> list[tuple[Any, Any]]:
    fold = np.arange(n_rows) % 5
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5)]


def _berkson_cv(rows: data.Data, l1_ratio: float, Cs: Any) -> Call:
    from berkson import LogisticRegressionCV

    model = LogisticRegressionCV(Cs=Cs, l1_ratios=[l1_ratio], cv=_folds(len(rows[1])))
    return lambda: model.fit(*rows)


def _sklearn_cv(rows: data.Data, l1_ratio: float, Cs: Any, **options: Any) -> Call:
    from sklearn.linear_model import LogisticRegressionCV

    model = LogisticRegressionCV(
        Cs=Cs,
        l1_ratios=[l1_ratio],
        cv=_folds(len(rows[1])),
        scoring="neg_log_loss",
        max_iter=100_000,
        random_state=0,
        use_legacy_attributes=False,
        **options,
    )
    joblib.Parallel(options["n_jobs"])(
        joblib.delayed(repr)(model) for _ in range(8)
    )  # starts workers
    return lambda: model.fit(*rows)


def _cv(
    name: str, l1_ratio: float, n_rows: int, Cs: Any, solvers: Sequence[dict[str, Any]]
) -> Workload:
    def objective(rows: data.Data, fit: Any) -> list[float]:
        X, y = rows
        return [
            penalised_loss(train, coef[:, :-1], coef[:, -1], l1=l1_ratio / C, l2=(1 - l1_ratio) / C)
            for (kept, _), path in zip(_folds(len(y)), fit.coefs_paths_[:, 0], strict=True)
            for train in [(X[kept], y[kept])]
            for C, coef in zip(Cs, path, strict=True)
        ]

    settings = [solver | {"n_jobs": n_jobs} for solver in solvers for n_jobs in (1, -1)]
    prepare = partial(_sklearn_cv, l1_ratio=l1_ratio, Cs=Cs)
    return Workload(
        f"cv-{name}",
        f"{name} by cross-validation, {n_rows:,} x 100",
        _GROUP,
        partial(data.simulate, n_rows, 100),
        partial(_berkson_cv, l1_ratio=l1_ratio, Cs=Cs),
        [Peer("scikit-learn", prepare, settings, (1e-3, 1e-4, 1e-5, 1e-6, 1e-7))],
        5,
        objective,
        note="`LogisticRegressionCV` with the same 5 folds and 10 values of C on both sides.",
    )


_SHIRTS = _path(
    "shirts", data.shirts, 0.001, [_GLMNET, _ADELIE], target=15, goal=40, slow_peer=True
)

WORKLOADS = [
    _path(
        "leukaemia",
        data.leukaemia,
        0.01,
        [_ADELIE, _GLMNET],
        shape=", 128 x 12,625",
        goal=5,
        repeats=11,
    ),
    _SHIRTS,
    replace(
        _SHIRTS,
        name="shirts-path-default",
        title="shirts, the same path, glmnet's default",
        peers=[replace(_GLMNET, tolerances=())],
        peer_gap=np.inf,
        target=2,
        goal=None,
        slow_peer=False,
        note="glmnet keeps its default threshold, whatever gap that leaves.",
    ),
    _path("gloss", data.gloss, 0.001, [_GLMNET, _ADELIE], target=2.5, goal=5, slow_peer=True),
    _path("digits", data.digits, 0.001, [_GLMNET], shape=", 1,797 x 64, 10 classes"),
    replace(
        _path("small", partial(data.simulate, 500, 10, slope_sd=0.5), 0.001, [_GLMNET]),
        title="500 x 10, lasso path to 0.001",
        target=1,
        goal=2,
        repeats=11,
    ),
    _cv(
        "ridge",
        0,
        100_000,
        np.logspace(-4, 1, 10),
        [{"solver": s} for s in ("newton-cholesky", "lbfgs", "newton-cg")],
    ),
    _cv(
        "lasso",
        1,
        5_000,
        np.logspace(-2, 2, 10),
        [{"solver": "saga"}, {"solver": "liblinear", "intercept_scaling": 100}],
    ),
]
