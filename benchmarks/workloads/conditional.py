"""Conditional logit, against xlogit and survival's clogit."""

from typing import Any

import numpy as np

from benchmarks import tables
from benchmarks.data import cached
from benchmarks.models import berkson_model, model_workload, python_model, r_model
from benchmarks.workload import Peer

_MATCHED = f"y ~ {tables.numbered(20)} + strata(set)"
_CLINICS = f"y ~ {tables.numbered(10)} + strata(clinic)"


@cached
def matched() -> Any:
    """100,000 sets of 1 case and 4 controls."""
    import pandas as pd

    random = np.random.default_rng(12)
    X = random.standard_normal((500_000, 20))
    utility = (X @ random.normal(0, 0.3, 20) + random.gumbel(size=len(X))).reshape(-1, 5)
    y = (utility == utility.max(axis=1, keepdims=True)).ravel().astype(int)
    return pd.DataFrame(X).add_prefix("x").assign(set=np.arange(len(X)) // 5, y=y)


def _clogit(formula: str) -> Peer:
    return r_model("survival", f"fit <- clogit({formula}, d); vcov(fit)")


_XLOGIT = python_model(
    "xlogit",
    """
    names = [name for name in d if name.startswith("x")]
    model = xlogit.MultinomialLogit()
    model.fit(d[names], d["y"], names, alts=np.arange(len(d)) % 5, ids=d["set"], verbose=0)
    return -model.loglikelihood""",
)

WORKLOADS = [
    model_workload(
        "conditional-matched",
        "matched sets, conditional",
        matched,
        berkson_model(_MATCHED),
        [_XLOGIT, _clogit(_MATCHED)],
        15,
        40,
    ),
    model_workload(
        "conditional-clinics",
        "clinics, conditional",
        tables.clinics,
        berkson_model(_CLINICS),
        [_clogit(_CLINICS)],
        8,
        25,
        slow_peer=True,
    ),
]
