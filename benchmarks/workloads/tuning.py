"""What tuning a penalty costs, in Berkson's own single fits."""

from typing import Any

from benchmarks import data
from benchmarks.models import GROUP
from benchmarks.peers import Call
from benchmarks.workload import Peer, Workload
from benchmarks.workloads.inference import FLIGHTS


def _tuned(table: Any) -> Call:
    import berkson

    return lambda: berkson.fit(FLIGHTS, table, penalty="ridge")


def _ten_fits(table: Any) -> Call:
    import berkson

    penalty = berkson.Penalty(l1_ratio=0, strength=_tuned(table)().penalty.strength)
    return lambda: [berkson.fit(FLIGHTS, table, penalty=penalty) for _ in range(10)]


WORKLOADS = [
    Workload(
        "tuned-ridge",
        "flights by formula, tuned ridge",
        GROUP,
        data.flights_table,
        _tuned,
        [Peer("ten single fits", _ten_fits, threaded=False)],
        target=1,
        repeats=1,
        note="Against ten of Berkson's own fits, at the strength that the tuning chooses.",
    )
]
