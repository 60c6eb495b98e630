"""Time Berkson against its peers, and write docs/benchmarks.md and its charts from that one run."""

import argparse
import compileall
import json
import shutil
import signal
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from benchmarks import beyond_memory, page, scripts
from benchmarks.machine import describe_run
from benchmarks.measure import measure
from benchmarks.needs import SCRATCH, Missing, need_module
from benchmarks.scripts import SCRIPTS, Script
from benchmarks.search import search
from benchmarks.worker import Failed
from benchmarks.workload import Workload, all_workloads

SETTINGS = Path(__file__).with_name("settings.json")
RESULTS = Path(__file__).with_name("results.jsonl")  # the run's description, then a line per row

_FIRST = (
    *("cancer", "tall", "flights", "shirts", "fashion", "gloss", "verbs", "gloss-l1"),
    *("leukaemia-path", "gloss-path", "shirts-path", "small-path", "firth-small"),
    *("flights-formula", "bootstrap"),
)


def main() -> int:
    rows = _all_rows()
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {' '.join(rows)}")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--search", action="store_true", help="find the peers' best settings again")
    mode.add_argument("--dry", action="store_true", help="print the results and write nothing")
    mode.add_argument("--page", action="store_true", help="only write the page, from the last run")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in rows]:
        parser.error(f"no workload {unknown[0]!r}. Choose from: {' '.join(rows)}")
    if options.names and not (options.dry or options.search):
        parser.error("the page comes from one run of every row. Add --dry to time only some.")
    if options.page and not RESULTS.exists():
        parser.error("there is no run to write the page from. Leave out --page.")

    # pip compiled the peers' bytecode, but leaves an editable install's alone.
    compileall.compile_dir(need_module("berkson").parent, quiet=1)
    publishing = not (options.dry or options.search)
    if publishing and not options.page:
        RESULTS.write_text(json.dumps(describe_run()) + "\n")
    try:
        chosen = [] if options.page else [rows[name] for name in options.names or rows]
        troubles = _run_each(chosen, options)
    finally:  # an interrupted run publishes what it finished
        if publishing:
            page.write(rows, _last_run(), _settings(), beyond_memory.tables())
    return int(troubles > 0)


def _all_rows() -> Mapping[str, Workload | Script]:
    """In the order of a run: the headline calls, the scripts, the others with a goal, the rest."""
    workloads = all_workloads()
    others = sorted(workloads.values(), key=lambda workload: workload.goal is None)
    return {row.name: row for row in (*map(workloads.__getitem__, _FIRST), *SCRIPTS, *others)}


def _run_each(rows: Iterable[Workload | Script], options: argparse.Namespace) -> int:
    """Returns the number of rows that gave no result."""
    troubles = 0
    for row in rows:
        try:
            _search(row) if options.search else _measure(row, keep=not options.dry)
        except (Missing, Failed) as trouble:
            reason = "did not run. First" if isinstance(trouble, Missing) else "failed"
            print(f"{row.name} {reason}: {trouble}", file=sys.stderr)
            troubles += 1
        finally:
            shutil.rmtree(SCRATCH, ignore_errors=True)
    return troubles


def _measure(row: Workload | Script, keep: bool) -> None:
    if isinstance(row, Script):
        result = scripts.measure(row, row.load())
    else:
        result = measure(row, row.load(), _settings().get(row.name))
    if keep:
        with RESULTS.open("a") as file:
            print(json.dumps({"name": row.name} | result), file=file)
    print(page.describe(row, result), flush=True)


def _search(row: Workload | Script) -> None:
    if isinstance(row, Script):  # scikit-learn keeps its defaults
        return
    print(row.name)
    settings = _settings()
    settings[row.name] = search(row, row.load(), settings.get(row.name, {}).get("optimum", []))
    lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in sorted(settings.items())]
    SETTINGS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _settings() -> dict[str, Any]:
    return dict(json.loads(SETTINGS.read_text()))


def _last_run() -> dict[str, Any]:
    run, *results = map(json.loads, RESULTS.read_text().splitlines())
    return {**run, "rows": {result["name"]: result for result in results}}


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwind, and so stop the workers
    sys.exit(main())
