"""Rows that go from a data frame to estimates with standard errors.

Each call answers with its negative log-likelihood.
"""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks.external import new_folder, r_call, served_call
from benchmarks.needs import need_environment, need_r
from benchmarks.peers import Call
from benchmarks.workload import Peer, Prepare, Workload

GROUP = "Models"
_SHORTFALL = 0.01  # of log-likelihood, within which a peer is exact
_PYTHON_SERVER = """
import sys, time, warnings
import numpy as np, pandas as pd
import {package}

warnings.simplefilter("ignore")

def fit(d):
{body}

d = pd.read_csv("table.csv")
fit(d[:2000])
print("ready", flush=True)
for _ in sys.stdin:
    start = time.perf_counter()
    loss = fit(d)
    np.array([time.perf_counter() - start, loss]).tofile("reply")
    print("ready", flush=True)
"""


def model_workload(
    name: str,
    title: str,
    load: Callable[[], Any],
    ours: Prepare,
    peers: Sequence[Peer],
    target: float,
    goal: float,
    **options: Any,
) -> Workload:
    options = {"objective": lambda _, loss: loss, "peer_shortfall": _SHORTFALL} | options
    return Workload(name, title, GROUP, load, ours, peers, target, goal=goal, **options)


def berkson_model(formula: str, **options: Any) -> Prepare:
    def prepare(table: Any) -> Call:
        import berkson

        def call() -> float:
            model = berkson.fit(formula, table, **options)
            model.se  # noqa: B018 (in case they are worked out on demand)
            return -model.loglik

        return call

    return prepare


def r_model(
    package: str,
    timed: str,
    answer: str = "-logLik(fit)",
    setup: str = "",
    tolerances: Sequence[float] = (),
) -> Peer:
    """`timed` sees the frame `d`, and `tol` if there are tolerances. It warms up on 2,000 rows."""

    def prepare(table: Any, tol: float = 0) -> Call:
        rscript = need_r(package, f"r-cran-{package.lower()}")
        warm_up = f"invisible(local({{ d <- droplevels(head(d, 2000)); {timed} }}))"
        return r_call(
            f"library({package}); tol <- {tol}\n{setup}\n{warm_up}",
            timed,
            answer,
            {"d": table},
            rscript=rscript,
        )

    return Peer(f"R {package}", prepare, tolerances=tolerances, threaded=False)


def python_model(package: str, body: str) -> Peer:
    """A peer in its own environment. `body` sees the frame `d`. It warms up on 2,000 rows."""

    def prepare(table: Any) -> Call:
        python, folder = need_environment(package), new_folder()
        table.to_csv(folder / "table.csv", index=False)
        indented = textwrap.indent(textwrap.dedent(body), "    ")
        server = _PYTHON_SERVER.format(package=package, body=indented)
        return served_call([python, "-c", server], folder, lambda reply: reply[0])

    return Peer(package, prepare, threaded=False)


def fixest(formula: str, link: str = "logit") -> Peer:
    return r_model(
        "fixest",
        f"fit <- feglm({formula}, d, binomial('{link}'), vcov='iid', glm.tol=tol); se(fit)",
        setup="setFixest_nthreads(0); setFixest_notes(FALSE)",  # 0 is every core
        tolerances=(1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8),
    )
