"""Mixed models by Laplace's approximation, against glmmTMB, mixedlm and GPBoost."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks import tables
from benchmarks.models import berkson_model, model_workload, python_model, r_model
from benchmarks.workload import Peer, Workload


def _contraception() -> Any:
    table = tables.r_table("mlmRev", "Contraception")
    return table.assign(y=(table["use"] == "Y").astype(int), age2=table["age"] ** 2)


def _verbagg() -> Any:
    table = tables.r_table("lme4", "VerbAgg")
    return table.assign(y=(table["r2"] == "Y").astype(int))


def _glmmtmb(formula: str) -> Peer:
    return r_model("glmmTMB", f"fit <- glmmTMB({formula}, d, binomial); vcov(fit)")


def _mixedlm(formula: str) -> Peer:
    return python_model(
        "mixedlm",
        f"""
        model = mixedlm.glmer({formula!r}, d, family=mixedlm.families.Binomial())
        model.vcov()
        return -model.logLik()""",
    )


def _gpboost(outcome: str, fixed: str, groups: Sequence[str]) -> Peer:
    return python_model(
        "gpboost",
        f"""
        X = pd.get_dummies(d[{fixed.split(" + ")}], drop_first=True).assign(intercept=1)
        model = gpboost.GPModel(group_data=d[{list(groups)}], likelihood="bernoulli_logit")
        model.fit(y=d[{outcome!r}], X=X.astype(float))
        model.get_coef(std_err=True)
        return model.get_current_neg_log_likelihood()""",
    )


def _mixed(
    name: str,
    load: Callable[[], Any],
    formula: str,
    peers: Sequence[Callable[[str], Peer]],
    target: float,
    goal: float,
    **options: Any,
) -> Workload:
    ours, rivals = berkson_model(formula, quadrature=1), [peer(formula) for peer in peers]
    return model_workload(
        f"mixed-{name}", f"{name}, mixed", load, ours, rivals, target, goal, **options
    )


def _against_gpboost(
    name: str,
    load: Callable[[], Any],
    outcome: str,
    fixed: str,
    groups: Sequence[str],
    target: float,
    goal: float,
    **options: Any,
) -> Workload:
    return _mixed(
        name,
        load,
        f"{outcome} ~ {fixed}" + "".join(f" + (1 | {group})" for group in groups),
        [lambda _: _gpboost(outcome, fixed, groups)],
        target,
        goal,
        peer_shortfall=math.inf,
        note="GPBoost keeps its defaults, whatever gap they leave.",
        **options,
    )


WORKLOADS = [
    _mixed(
        "contraception",
        _contraception,
        "y ~ age + age2 + urban + livch + (1 + urban | district)",
        [_glmmtmb, _mixedlm],
        8,
        25,
    ),
    _mixed(
        "verbagg",
        _verbagg,
        "y ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",
        [_mixedlm, _glmmtmb],
        15,
        40,
    ),
    _mixed(
        "ratings",
        tables.ratings,
        "y ~ service + studage + lectage + (1 | s) + (1 | d)",
        [_glmmtmb],
        20,
        50,
        slow_peer=True,
    ),
    _against_gpboost("clinics", tables.clinics, "y", tables.numbered(10), ["clinic"], 3, 8),
    _against_gpboost(
        "flights",
        tables.grouped_flights,
        "late",
        "distance + hour + origin",
        ["tailnum", "dest", "date"],
        8,
        20,
        slow_peer=True,
    ),
]
