"""Probit and ordinal models, against R."""

from typing import Any

from benchmarks import tables
from benchmarks.models import berkson_model, fixest, model_workload, r_model
from benchmarks.workload import Workload

_PROBIT = f"y ~ {tables.numbered(10)}"


def _ordinal(
    outcome: str, classes: str, target: float, goal: float, in_r: str = "", **options: Any
) -> Workload:
    terms = "carat + depth + table + color + clarity"
    return model_workload(
        f"ordinal-{outcome}",
        f"diamonds' {outcome}, ordinal, {classes} classes",
        lambda: tables.diamonds().sample(frac=1, random_state=0),  # the table is sorted by price
        berkson_model(f"{outcome} ~ {terms}", ordered=True),
        [r_model("rms", f"fit <- orm({in_r or outcome} ~ {terms}, d); vcov(fit)")],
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
        in_r="I(-price)",
        slow_peer=True,
        peer_limit=45,
        note="`orm` gets minus the price, which is the same model. On the price itself it does "
        "not converge.",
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
