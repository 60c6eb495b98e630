"""Risk ratios by standardisation, against marginaleffects."""

from typing import Any

from benchmarks import tables
from benchmarks.models import model_workload, r_model
from benchmarks.peers import Call

_FORMULA = "late ~ distance + hour + origin"
_RATIOS = (
    f"fit <- glm({_FORMULA}, binomial, d);"
    "avg_comparisons(fit, newdata=d, variables='origin', comparison='lnratioavg')"
)


def _ours(table: Any) -> Call:
    import berkson

    def call() -> float:
        model = berkson.fit(_FORMULA, table)
        model.adjusted_risks(table, "origin")
        return -model.loglik

    return call


WORKLOADS = [
    model_workload(
        "adjusted-risks",
        "flights, adjusted risk ratios of origin",
        tables.grouped_flights,
        _ours,
        [r_model("marginaleffects", _RATIOS)],
        40,
        150,
        slow_peer=True,
        note="Both times include the fit.",
    ),
]
