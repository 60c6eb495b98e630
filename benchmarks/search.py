"""Find the fastest way for any peer to reach the required accuracy."""

from collections.abc import Iterator
from typing import Any

from benchmarks.needs import Missing
from benchmarks.objective import gap, lowest
from benchmarks.worker import Failed, Worker
from benchmarks.workload import Peer, Setting, Workload

_FIRST_LIMIT = 300.0  # seconds, until one peer has succeeded
_GRACE = 0.3  # seconds past the best time before a trial is stopped; quicker calls are warmed


class Search:
    """Each setting tightens its tolerance until it is accurate or slower than the best so far."""

    def __init__(self, workload: Workload, data: Any, optimum: list[float]) -> None:
        self.workload, self.data, self.optimum = workload, data, optimum
        self.trials: list[dict[str, Any]] = []
        self.best: dict[str, Any] | None = None

    def run(self) -> dict[str, Any]:
        for peer, ladder in self._ladders():
            try:
                self._climb(peer, ladder)
            except Missing as missing:
                print(f"  {peer.library} left out: {missing}")
        if self.best is None:
            raise Failed("no peer reached the required accuracy")
        return {"best": self.best, "trials": self.trials, "optimum": self.optimum}

    def _ladders(self) -> Iterator[tuple[Peer, list[Setting]]]:
        ladders = [(peer, peer.ladder(s)) for peer in self.workload.peers for s in peer.settings]
        yield from ladders
        if self.best is None:
            return
        for peer, ladder in ladders:
            finished = [t for t in self.trials if t["library"] == peer.library and "gap" in t]
            reached = [ladder.index(t["setting"]) for t in finished if t["setting"] in ladder]
            if (
                peer.threaded and reached
            ):  # a setting that finished any trial might win on one thread
                yield peer, [{**setting, "threads": 1} for setting in ladder[max(reached) :]]
        winner, setting = find_peer(self.workload, self.best["library"]), self.best["setting"]
        if "tol" in setting:  # ladders go by factors of ten
            yield winner, [{**setting, "tol": float(f"{3 * setting['tol']:.1g}")}]

    def _climb(self, peer: Peer, ladder: list[Setting]) -> None:
        with Worker(self.workload, self.data, peer.prepare) as worker:
            for setting in ladder:
                trial = {"library": peer.library, "setting": setting, **self._try(worker, setting)}
                self.trials.append(trial)
                print(" ", trial, flush=True)
                if "seconds" not in trial or (
                    self.best and trial["seconds"] > self.best["seconds"]
                ):
                    return
                if trial["gap"] is None or trial["gap"] <= self.workload.allowed_gap(self.optimum):
                    self.best = trial
                    return

    def _try(self, worker: Worker, setting: Setting) -> dict[str, Any]:
        limit = self.best["seconds"] + _GRACE if self.best else _FIRST_LIMIT
        try:
            worker.set_up(setting)
            turn = worker.turn(limit=limit)
            seconds = min(turn.seconds, worker.turn().seconds if turn.seconds < _GRACE else limit)
            objective = worker.objective()
        except TimeoutError:
            return {"stopped_at": round(limit, 2)}
        except Failed as failure:
            return {"failed": str(failure).strip().splitlines()[-1][:200]}
        self.optimum = lowest(self.optimum, objective)
        return {"seconds": float(f"{seconds:.3g}"), "gap": gap(objective, self.optimum)}


def search(workload: Workload, data: Any, optimum: list[float]) -> dict[str, Any]:
    """`optimum` is the best objective known so far; if there is none, Berkson supplies one."""
    if workload.objective and not optimum:
        with Worker(workload, data, workload.ours) as ours:
            ours.set_up({})
            ours.turn()
            optimum = ours.objective()
    return Search(workload, data, optimum).run()


def find_peer(workload: Workload, library: str) -> Peer:
    return next(peer for peer in workload.peers if peer.library == library)
