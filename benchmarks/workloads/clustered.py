"""The bias-reduced cluster sandwich, against clubSandwich."""

from benchmarks import tables
from benchmarks.models import berkson_model, model_workload, r_model

_FORMULA = "y ~ service + studage + lectage"
_CLUB = f"fit <- glm({_FORMULA}, binomial, d); coef_test(fit, vcov='CR2', cluster=d$d)"

WORKLOADS = [
    model_workload(
        "cr2",
        "ratings, CR2 by lecturer",
        tables.ratings,
        berkson_model(_FORMULA, cluster="d", cov="CR2"),
        [r_model("clubSandwich", _CLUB)],
        100,
        300,
        slow_peer=True,
    ),
]
