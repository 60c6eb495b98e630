"""Time Berkson and the chosen peer in alternation."""

import statistics
from typing import Any

from benchmarks.objective import gap, lowest
from benchmarks.search import find_peer
from benchmarks.worker import Turn, Worker
from benchmarks.workload import OUR_GAP, Workload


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
        first_call = ours.turn().first
        for _ in range(2):  # a process moves to compiled loops by its third fit
            ours.turn()
        if not workload.slow_peer:
            its.turn()
        our_turns, its_turns, stopped = [], [], False
        for repeat in range(workload.repeats):
            our_turns.append(ours.turn(trim=repeat == 0))
            if repeat == 0 or not workload.slow_peer:
                try:
                    its_turns.append(its.turn(limit=workload.peer_limit, trim=repeat == 0))
                except TimeoutError:
                    assert workload.slow_peer and workload.peer_limit
                    its.stop()
                    its_turns, stopped = (
                        [Turn(workload.peer_limit, workload.peer_limit, None)],
                        True,
                    )
        our_objective, its_objective = ours.objective(), [] if stopped else its.objective()

    optimum = lowest(our_objective, its_objective, searched["optimum"] if searched else [])
    our_gap, its_gap = gap(our_objective, optimum), gap(its_objective, optimum)
    return {
        "ours": _summarise(our_turns) | {"gap": our_gap, "first_call": first_call},
        "peer": _summarise(its_turns) | {"gap": its_gap, "stopped": stopped},
        "accurate": (our_gap is None or our_gap <= OUR_GAP)
        and (its_gap is None or its_gap <= workload.allowed_gap(optimum)),
        "library": peer.library,
        "setting": setting,
    }


def _summarise(turns: list[Turn]) -> dict[str, Any]:
    return {
        "seconds": statistics.median(turn.seconds for turn in turns),
        "memory": turns[0].memory,
        "repeats": len(turns),
    }
