"""Multiple imputation with Rubin's rules, against mice."""

from typing import Any

import numpy as np

from benchmarks import tables
from benchmarks.models import model_workload, r_model
from benchmarks.peers import Call

_COLUMNS = ["age", "sex", "year", "kappa", "lambda_", "mgus"]
_FORMULA = f"death ~ {' + '.join(_COLUMNS)}"


def _gaps() -> Any:
    """flchain, with 15% of each of three columns blanked."""
    names = {"sample.yr": "year", "lambda": "lambda_"}
    table = tables.r_table("survival", "flchain").rename(columns=names)[["death", *_COLUMNS]]
    random = np.random.default_rng(13)
    for name in ("age", "kappa", "lambda_"):
        table[name] = table[name].mask(random.random(len(table)) < 0.15)
    return table


def _ours(table: Any) -> Call:
    import berkson

    return lambda: berkson.fit(_FORMULA, table, missing="multiple", imputations=20).se


_MICE = f"summary(pool(with(mice(d, m=20, printFlag=FALSE), glm({_FORMULA}, binomial))))"

WORKLOADS = [
    model_workload(
        "imputation",
        "flchain with gaps, 20 imputations and pooling",
        _gaps,
        _ours,
        [r_model("mice", _MICE, "NULL")],
        10,
        40,
        objective=None,
    ),
]
