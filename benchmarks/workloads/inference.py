"""Fits by formula, with their standard errors or profile intervals."""

import warnings
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.needs import need_module
from benchmarks.peers import warmed
from benchmarks.workload import Peer, Workload
from benchmarks.workloads.commands import FACTORS, GROUP, NUMBERS

FLIGHTS = "late ~ " + " + ".join([*NUMBERS, *(f"C({name})" for name in FACTORS)])
SMALL = "late ~ distance + air_time + day + origin"


def busy_destinations(table: Any) -> Any:
    return table[table.groupby("dest")["dest"].transform("size") >= 100]


def some_rows(table: Any) -> Any:
    return table[table["hour"].between(8, 12) & table["carrier"].isin(["AA", "DL"])][::5]


def fitting(formula: str) -> Any:
    def prepare(table: Any) -> Any:
        import berkson

        warnings.simplefilter("ignore", berkson.SeparationWarning)

        def call() -> Any:
            model = berkson.fit(formula, table)
            return model.se, lambda: model.predict(table)

        return call

    return prepare


def glum(table: Any, tol: float) -> Any:
    need_module("glum")
    from glum import GeneralizedLinearRegressor

    def call() -> Any:
        # Categorical columns are glum's fastest route: its formulas take longer.
        X = table[NUMBERS + FACTORS].astype(dict.fromkeys(FACTORS, "category"))
        model = GeneralizedLinearRegressor(
            family="binomial", alpha=0, drop_first=True, gradient_tol=tol, robust=False
        )
        model.fit(X, table["late"], store_covariance_matrix=True)
        return model.std_errors(), lambda: model.predict(X)

    return call


def statsmodels(formula: str, rows: Any = lambda table: table) -> Any:
    def prepare(table: Any) -> Any:
        need_module("statsmodels")
        from statsmodels.formula.api import logit

        chosen = rows(table)

        def call() -> Any:
            model = logit(formula, chosen).fit(disp=False)
            return model.bse, model.predict

        return call

    return prepare


def mean_loss(table: Any, answer: Any) -> float:
    from sklearn.metrics import log_loss

    return float(log_loss(table["late"], np.asarray(answer[1]())))


def firth(arrays: data.Data) -> Any:
    import pandas as pd

    import berkson

    X, y = arrays
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)

    def call() -> Any:
        return berkson.fit("y ~ .", table, method="firth").coefficients()["estimate"].to_numpy()

    return call


def firthmodels(arrays: data.Data) -> Any:
    need_module("firthmodels")
    from firthmodels import FirthLogisticRegression

    warnings.simplefilter("ignore")

    def call() -> Any:
        # Its default of 25 iterations stops well short on the cancer data.
        model = FirthLogisticRegression(max_iter=500).fit(*arrays)
        model.lrt().conf_int(method="pl")
        return np.r_[model.intercept_, model.coef_]

    return call


def firth_objective(arrays: data.Data, coef: Any) -> float:
    X, y = arrays
    design = np.column_stack([np.ones(len(X)), X])
    scores = design @ coef
    roots = np.exp(-(np.logaddexp(0, scores) + np.logaddexp(0, -scores)) / 2)
    triangle = np.linalg.qr(design / np.linalg.norm(design, axis=0) * roots[:, None], mode="r")
    return float(
        np.sum(np.logaddexp(0, scores) - y * scores) - np.log(abs(np.diag(triangle))).sum()
    )


def firth_workload(name: str, title: str, load: Any, target: float = 2, **options: Any) -> Workload:
    return Workload(
        name=name,
        title=f"Firth with profile intervals, {title}",
        group=GROUP,
        load=load,
        ours=firth,
        peers=[Peer("firthmodels", firthmodels)],
        objective=firth_objective,
        target=target,
        note="The fit, profile intervals and profile p-values. Berkson starts from a formula and "
        "a data frame, and firthmodels, with its Numba backend, from arrays.",
        **options,
    )


WORKLOADS = [
    Workload(
        name="flights-formula",
        title="flights by formula, with standard errors",
        group=GROUP,
        load=lambda: busy_destinations(data.flights_table()),
        ours=fitting(FLIGHTS),
        peers=[
            Peer("glum", glum, tolerances=[1e-2, 1e-4, 1e-6]),
            Peer("statsmodels", statsmodels(FLIGHTS), threaded=False),
        ],
        objective=mean_loss,
        target=3.5,
        goal=8,
        note="From a data frame with text columns, on destinations of 100 or more flights.",
    ),
    Workload(
        name="flights-separated",
        title="flights by formula, where a rare destination separates",
        group=GROUP,
        load=data.flights_table,
        ours=fitting(FLIGHTS),
        peers=[
            Peer(
                "statsmodels",
                warmed(statsmodels(FLIGHTS, busy_destinations), some_rows),
                threaded=False,
            )
        ],
        slow_peer=True,
        target=3,
        note="Berkson takes every destination, finds the separation and fits Firth's estimate. "
        "statsmodels takes only those of 100 or more flights, where the maximum exists.",
    ),
    Workload(
        name="small-formula",
        title="200 rows by formula, with standard errors",
        group=GROUP,
        load=lambda: data.flights_table().sample(200, random_state=0),
        ours=fitting(SMALL),
        peers=[Peer("statsmodels", statsmodels(SMALL), threaded=False)],
        objective=mean_loss,
        target=1,
    ),
    firth_workload("firth-cancer", "cancer", data.cancer),
    firth_workload("firth-medium", "5,000 x 30", lambda: data.simulate(5000, 30)),
    firth_workload("firth-small", "200 x 6", lambda: data.simulate(200, 6), 1, goal=2, repeats=11),
]
