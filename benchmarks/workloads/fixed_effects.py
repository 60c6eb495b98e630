"""Absorbed fixed effects, against fixest."""

from collections.abc import Callable
from typing import Any

from benchmarks import tables
from benchmarks.models import berkson_model, fixest, model_workload
from benchmarks.workload import Workload


def _absorbed(name: str, load: Callable[[], Any], formula: str, target: float) -> Workload:
    ours, peers = berkson_model(formula), [fixest(formula)]
    return model_workload(f"fixed-{name}", f"{name}, fixed effects", load, ours, peers, target, 8)


WORKLOADS = [
    _absorbed(
        "flights",
        tables.grouped_flights,
        "late ~ distance + hour + origin | tailnum + dest + date",
        2,
    ),
    _absorbed("clinics", tables.clinics, f"y ~ {tables.numbered(10)} | clinic", 3),
]
