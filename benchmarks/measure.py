"""Time Berkson and the chosen peer in alternation."""

import statistics
from typing import Any

from benchmarks.objective import gap, lowest
from benchmarks.search import find_peer
from benchmarks.worker import Turn, Worker
from benchmarks.workload import Workload

SLOW_SECONDS = 10  # a slower contender runs once, with no warm-up


def measure(workload: Workload, data: Any, searched: dict[str, Any] | None) -> dict[str, Any]:
    """`searched` is what `search` returned. Without it the first peer's first setting runs."""
    if searched:
        peer = find_peer(workload, searched["best"]["library"])
        setting = searched["best"]["setting"]
    else:
        peer = workload.peers[0]
        setting = peer.ladder(peer.settings[0])[-1]

    with Worker(workload, data, workload.ours) as ours, Worker(workload, data, peer.prepare) as its:
        its.set_up(setting)
        ours.set_up({})
        turns = {worker: [worker.turn(trim=True)] for worker in (ours, its)}
        for repeat in range(5 if turns[its][0].first < 1 else 3):
            for worker, past in turns.items():
                if past[0].first < SLOW_SECONDS or worker is ours:
                    past.append(worker.turn(trim=repeat == 0))
        our_objective, its_objective = ours.objective(), its.objective()

    optimum = lowest(our_objective, its_objective, searched["optimum"] if searched else [])
    return {
        "ours": _summarise(turns[ours]) | {"gap": gap(our_objective, optimum)},
        "peer": _summarise(turns[its]) | {"gap": gap(its_objective, optimum)},
        "library": peer.library,
        "setting": setting,
    }


def _summarise(turns: list[Turn]) -> dict[str, Any]:
    warm = turns[1:] or turns
    return {
        "seconds": statistics.median(turn.seconds for turn in warm),
        "first_call": turns[0].first,
        "memory": warm[0].memory,
        "repeats": len(warm),
    }
