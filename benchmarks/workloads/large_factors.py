"""A click model with large factors and a cross, from a Parquet file to its coefficients."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from benchmarks.models import GROUP
from benchmarks.needs import SCRATCH
from benchmarks.peers import Call, sklearn_fit
from benchmarks.workload import Peer, Workload

ROWS = 1_000_000
LEVELS = {"user": 130_000, "ad": 17_000, "site": 3_300}
C = 0.25


def clicks() -> Path:
    """Simulated, with a few popular levels and a long tail of rare ones."""
    import pandas as pd

    random, columns, scores = np.random.default_rng(0), {}, np.full(ROWS, -2.5)
    for name, n_levels in LEVELS.items():
        codes = (n_levels * random.random(ROWS) ** 3).astype(int)
        labels = np.array([f"{name[0]}{k:x}" for k in random.permutation(n_levels)], dtype=object)
        columns[name] = labels[codes]
        scores += random.normal(0, 0.5, n_levels)[codes]
    SCRATCH.mkdir(parents=True, exist_ok=True)
    path = SCRATCH / "clicks.parquet"
    pd.DataFrame(columns).assign(y=(random.random(ROWS) < expit(scores)) * 1).to_parquet(path)
    return path


def ours(path: Path) -> Call:
    import berkson

    penalty = berkson.Penalty(l1_ratio=0, strength=1 / (C * ROWS))
    return lambda: berkson.fit("y ~ user + ad * site", path, penalty=penalty)


def one_hot(path: Path) -> tuple[Any, Any]:
    """Berkson's columns, from pandas's codes: quicker than OneHotEncoder or FeatureHasher."""
    import pandas as pd

    table = pd.read_parquet(path)
    user, ad, site = (pd.factorize(table[name], sort=True)[0] - 1 for name in LEVELS)
    pair, is_pair = np.full(len(table), -1), (ad >= 0) & (site >= 0)
    pair[is_pair] = pd.factorize((ad * LEVELS["site"] + site)[is_pair])[0]
    codes = np.column_stack([user, ad, site, pair])
    starts = np.append(0, np.cumsum(codes.max(axis=0) + 1))
    indices = (codes + starts[:-1])[codes >= 0].astype(np.int32)
    indptr = np.append(0, np.cumsum((codes >= 0).sum(axis=1))).astype(np.int32)
    return sparse.csr_array((np.ones(len(indices)), indices, indptr)), table["y"].to_numpy()


def peer(path: Path, **options: Any) -> Call:
    return lambda: sklearn_fit(one_hot(path), C=C, **options)()


def objective(path: Path, model: Any) -> float:
    if hasattr(model, "loglik"):
        loss, slopes = -model.loglik, model.scoring_coef[0, 1:]
    else:
        X, y = one_hot(path)
        scores, slopes = model.decision_function(X), model.coef_[0]
        loss = np.sum(np.logaddexp(0, scores) - y * scores)
    return float(loss + slopes @ slopes / (2 * C))


WORKLOADS = [
    Workload(
        "large-factors",
        "clicks, three large factors and a cross, from Parquet",
        GROUP,
        clicks,
        ours,
        [
            Peer(
                "pandas and scikit-learn",
                peer,
                settings=({"solver": "newton-cg"}, {"solver": "lbfgs"}),
                tolerances=(1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8),
            )
        ],
        target=1.5,
        goal=4,
        objective=objective,
    )
]
