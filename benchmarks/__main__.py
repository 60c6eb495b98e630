"""Time Berkson against the fastest peer, and write docs/benchmarks.md with its chart."""

import argparse
import json
import shutil
import signal
import sys
from pathlib import Path
from typing import Any

from benchmarks import beyond_memory, page
from benchmarks.machine import describe_run
from benchmarks.measure import measure
from benchmarks.needs import SCRATCH, Missing
from benchmarks.search import search
from benchmarks.worker import Failed
from benchmarks.workload import Workload, all_workloads

SETTINGS = Path(__file__).with_name("settings.json")
RESULTS = Path(__file__).with_name("results.json")


def main() -> int:
    workloads = all_workloads()
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {' '.join(workloads)}")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--search", action="store_true", help="find the peers' best settings again")
    mode.add_argument("--dry", action="store_true", help="print the results and write nothing")
    mode.add_argument(
        "--page", action="store_true", help="only write the page, from stored results"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in workloads]:
        parser.error(f"no workload {unknown[0]!r}. Choose from: {' '.join(workloads)}")

    troubles = []
    for name in () if options.page else options.names or workloads:
        try:
            _run(workloads[name], options)
        except Missing as missing:
            troubles.append(f"{name} did not run. First: {missing}")
        except Failed as failure:
            troubles.append(f"{name} failed: {failure}")
    if not (options.search or options.dry) and RESULTS.exists():
        page.write(workloads, _read(RESULTS), _read(SETTINGS), beyond_memory.tables())
    for trouble in troubles:
        print(trouble, file=sys.stderr)
    return int(bool(troubles))


def _run(workload: Workload, options: argparse.Namespace) -> None:
    data, searched = workload.load(), _read(SETTINGS).get(workload.name)
    if options.search:
        print(workload.name)
        _update(SETTINGS, workload, search(workload, data, searched["optimum"] if searched else []))
        return
    result = measure(workload, data, searched)
    print(" | ".join(page.cells(workload, result)), flush=True)
    if not options.dry:
        _update(RESULTS, workload, result | describe_run())


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def _update(path: Path, workload: Workload, entry: dict[str, Any]) -> None:
    """A line for each workload, so that a rerun changes only its own."""
    entries = sorted((_read(path) | {workload.name: entry}).items())
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwind, and so stop the workers
    try:
        sys.exit(main())
    finally:
        shutil.rmtree(SCRATCH, ignore_errors=True)
