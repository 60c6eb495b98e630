"""The optimism bootstrap, against R's rms."""

from pathlib import Path
from typing import Any

from benchmarks.external import r_call
from benchmarks.needs import need_r
from benchmarks.workload import Peer, Workload

PIMA = Path(__file__).parents[2] / "tests" / "reference" / "data" / "pima.csv"
RESAMPLES = 1000


def pima() -> Any:
    import pandas as pd

    return pd.read_csv(PIMA).drop(columns="fold").dropna()


def ours(table: Any) -> Any:
    import berkson

    model = berkson.fit("diabetes ~ .", table)
    return lambda: berkson.validate(model, table, RESAMPLES).table.loc["auc", "corrected"]


def rms(table: Any) -> Any:
    need_r("rms", "r-cran-rms")
    return r_call(
        setup="library(rms); f <- lrm(y ~ X, x = TRUE, y = TRUE)",
        timed=f"v <- validate(f, B = {RESAMPLES})",
        answer='v["Dxy", "index.corrected"] / 2 + 0.5',
        arrays={
            "X": table.drop(columns="diabetes").to_numpy(float),
            "y": (table["diabetes"] == "pos").to_numpy(float),
        },
    )


WORKLOADS = [
    Workload(
        name="bootstrap",
        title="pima, 1,000 bootstrap validations",
        group="Tables and commands",
        load=pima,
        ours=ours,
        peers=[Peer("R rms", rms, threaded=False)],
        target=30,
        goal=60,
        note="`validate` on a fitted model. Berkson's time includes 100 cross-validation refits.",
    )
]
