"""`LogisticRegression.fit` at one value of C."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import data, peers
from benchmarks.objective import penalised_loss
from benchmarks.workload import Peer, Prepare, Setting, Workload

_TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-10)
_CHOLESKY, _CG, _LBFGS, _SAG, _SAGA = (
    {"solver": name} for name in ("newton-cholesky", "newton-cg", "lbfgs", "sag", "saga")
)
# liblinear penalises the intercept; scaling it up weakens that, and slows the solver.
_LIBLINEAR: list[Setting] = [
    {"solver": "liblinear", "intercept_scaling": scale} for scale in (1, 10, 100)
]
_DUAL: Setting = {"solver": "liblinear", "dual": True}
_OTHERS: dict[str, tuple[Prepare, Sequence[Setting]]] = {
    "scikit-learn-intelex": (peers.intelex_fit, [_LBFGS, _CG]),
    "glum": (peers.glum_fit, [{}]),
    "skglm": (peers.skglm_fit, [{}]),
}


def _fit(
    name: str,
    title: str,
    load: Callable[[], data.Data],
    solvers: Sequence[Setting],
    others: Sequence[str] = (),
    *,
    target: float = 2,
    goal: float | None = None,
    repeats: int = 5,
    group: str = "Ridge",
    C: float = 1,
    l1_ratio: float = 0,
) -> Workload:
    def objective(rows: data.Data, fit: Any) -> float:
        return penalised_loss(
            rows, fit.coef_, fit.intercept_, l1=l1_ratio / C, l2=(1 - l1_ratio) / C
        )

    model: Setting = {"C": C, "l1_ratio": l1_ratio}
    libraries = {"scikit-learn": (peers.sklearn_fit, solvers), **{n: _OTHERS[n] for n in others}}
    rivals = [
        Peer(library, partial(fit, **model), settings, _TOLERANCES)
        for library, (fit, settings) in libraries.items()
    ]
    ours = partial(peers.berkson_fit, **model)
    return Workload(
        name, title, group, load, ours, rivals, target, objective, goal=goal, repeats=repeats
    )


def _slow(workload: Workload) -> Workload:
    part = partial(data.head, count=500)
    rivals = [replace(peer, prepare=peers.warmed(peer.prepare, part)) for peer in workload.peers]
    return replace(workload, peers=rivals, slow_peer=True)


_shape = partial(_fit, group="Other shapes, ridge")
_TALL: list[Setting] = [_CHOLESKY, _LBFGS, _CG, _LIBLINEAR[0]]
_EVERY = [*_TALL, _SAG, _SAGA]
_RIVALS = ["scikit-learn-intelex", "glum"]

WORKLOADS = [
    _fit(
        "cancer",
        "cancer, 569 x 30, raw",
        data.cancer,
        _EVERY,
        _RIVALS,
        target=3,
        goal=6,
        repeats=11,
    ),
    _fit("tall", "tall, 1,000,000 x 100", data.tall, _EVERY, _RIVALS, target=10, goal=20),
    _fit("flights", "flights, 327,346 x 153", data.flights, _EVERY, _RIVALS, target=25, goal=50),
    _fit(
        "shirts",
        "shirts, 12,000 x 784",
        data.shirts,
        [_CHOLESKY, _CG, _LBFGS, _LIBLINEAR[1], _SAG, _SAGA],
        _RIVALS,
        target=8,
        goal=15,
    ),
    _fit(
        "gloss",
        "gloss, 117,659 x 167,975 sparse, C=10",
        data.gloss,
        [*_LIBLINEAR[:2], _DUAL, _CG, _LBFGS, _SAG, _SAGA],
        ["scikit-learn-intelex"],
        target=3,
        goal=5,
        repeats=11,
        C=10,
    ),
    _slow(
        _fit(
            "fashion",
            "fashion, 60,000 x 784, 10 classes",
            data.fashion,
            [_CG, _LBFGS, _CHOLESKY, _SAG, _SAGA],
            ["scikit-learn-intelex"],
            target=12,
            goal=25,
        )
    ),
    replace(
        _fit(
            "gloss-l1",
            "gloss, L1, C=1",
            data.gloss,
            [*_LIBLINEAR[1:], _LIBLINEAR[0], _SAGA],
            ["skglm"],
            group="Lasso and cross-validation",
            l1_ratio=1,
            target=5,
            goal=10,
        ),
        peer_gap=1.1e-6,
        note="A gap of 1.1e-6 is allowed, because liblinear lingers just above 1e-6.",
    ),
    _shape("narrow", "5,000,000 x 8", data.narrow, _TALL),
    _shape("wide", "200 x 20,000", data.wide, [_CG, _LBFGS, _LIBLINEAR[2]]),
    _shape("float32", "float32, 400,000 x 60", data.float32, _TALL),
    _shape("column-major", "column-major, 400,000 x 60", data.column_major, _TALL),
    _shape("heavy-tails", "heavy tails, 400,000 x 60", data.heavy_tails, _TALL),
    _shape("rare-events", "0.1% events, 400,000 x 60", data.rare_events, _TALL),
    _shape("sorted", "sorted by outcome, 400,000 x 60", data.sorted_rows, _TALL),
    _shape("many-classes", "100 classes, 20,000 x 50", data.many_classes, [_CG, _LBFGS, _SAG]),
    _shape(
        "verbs",
        "verbs, 13,767 x 25,352 sparse, 15 classes",
        data.verbs,
        [_CG, _LBFGS, _SAG],
        goal=5,
        repeats=11,
    ),
]
