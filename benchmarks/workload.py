"""What a row of the benchmark consists of. Each module in `workloads` lists its own."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

OUR_GAP = 1e-8
PEER_GAP = 1e-6

Setting = Mapping[str, Any]
# Called untimed with the data and a setting's keywords. Returns the call to time.
Prepare = Callable[..., Callable[[], Any]]


@dataclass(frozen=True)
class Timed:
    """What a call returns if it keeps its own clock, as work in another process must."""

    seconds: float
    answer: Any = None
    memory: int | None = None  # peak bytes above the start


@dataclass(frozen=True)
class Peer:
    library: str
    prepare: Prepare
    settings: Sequence[Setting] = ({},)
    tolerances: Sequence[float] = ()  # loosest first; passed as `tol`
    threaded: bool = True  # whether holding BLAS and OpenMP to one thread is worth a trial

    def ladder(self, setting: Setting) -> list[Setting]:
        return [{**setting, "tol": tol} for tol in self.tolerances] or [setting]


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    group: str
    load: Callable[[], Any]
    ours: Prepare
    peers: Sequence[Peer]  # likeliest winner first: it sets the time limit for the others
    target: float  # the least acceptable ratio of the peer's time to ours
    objective: Callable[[Any, Any], Any] | None = None  # (data, answer) -> a value for each fit
    peer_gap: float = PEER_GAP
    note: str = ""
    goal: float | None = None  # the ratio that we aim for
    repeats: int = 5  # timed turns of each side, after its warm-up
    slow_peer: bool = False  # its `prepare` warms it up on part of the problem; it is timed once
    peer_limit: float | None = None  # seconds after which a slow peer is stopped
    peer_shortfall: float | None = None  # if given, replaces `peer_gap`: in the objective's units

    def allowed_gap(self, optimum: Sequence[float]) -> float:
        """The relative gap within which a peer counts as exact."""
        return self.peer_gap if self.peer_shortfall is None else self.peer_shortfall / optimum[0]


def all_workloads() -> dict[str, Workload]:
    modules = pkgutil.iter_modules([str(Path(__file__).parent / "workloads")])
    return {
        workload.name: workload
        for module in modules
        for workload in import_module(f"benchmarks.workloads.{module.name}").WORKLOADS
    }
