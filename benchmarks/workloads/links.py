"""Probit and ordinal models, against R."""

from typing import Any

from benchmarks import tables
from benchmarks.models import berkson_model, fixest, model_workload, r_model
from benchmarks.workload import Workload

_PROBIT = f"y ~ {tables.numbered(10)}"


def _ordinal(
    outcome: str, classes: str, target: float, goal: float, method: str = "NR", **options: Any
) -> Workload:
    formula = f"{outcome} ~ carat + depth + table + color + clarity"
    return model_workload(
        f"ordinal-{outcome}",
        f"diamonds' {outcome}, ordinal, {classes} classes",
        lambda: tables.diamonds().sample(frac=1, random_state=0),  # the table is sorted by price
        berkson_model(formula, ordered=True),
        [r_model("rms", f"fit <- orm({formula}, d, opt_method='{method}', maxit=100); vcov(fit)")],
        target,
        goal,
        **options,
    )


WORKLOADS = [
    _ordinal("cut", "5", 4, 10),
    _ordinal(
        "price",
        "11,602",
        20,
        60,
        method="LM",
        slow_peer=True,
        peer_limit=45,
        note="`orm` does not converge on this table, so there is no time to compare. Its default "
        "Newton steps fail, and Levenberg-Marquardt is still short after 100 iterations.",
    ),
    model_workload(
        "probit",
        "clinics, probit, no groups",
        tables.clinics,
        berkson_model(_PROBIT, link="probit"),
        [fixest(_PROBIT, "probit")],
        5,
        12,
    ),
]
