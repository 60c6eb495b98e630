"""docs/benchmarks.md and its charts, from the results of one run."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

from benchmarks import chart
from benchmarks.scripts import Script
from benchmarks.workload import Setting, Workload

DOCS = Path(__file__).parents[1] / "docs"
Result = dict[str, Any]
Row = tuple[Workload, Result | None]

_HEADINGS = (
    *("Workload", "Berkson", "Fastest peer", "Peer's time", "Ratio", "Must, goal", "Repeats"),
    *("Gap: ours, peer's", "Memory: ours, peer's", "First call"),
)
_SCRIPT_HEADINGS = (
    *("Script", "scikit-learn", "Berkson: after an install, later", "Ratio after an install"),
    *("Ratio later", "Must", "Repeats", "Objective: ours, peer's"),
    "Memory: ours after an install, later, peer's",
)
_STATES = {"install": "After an install", "later": "Later runs"}


def write(
    rows: Mapping[str, Workload | Script],
    run: dict[str, Any],
    searches: dict[str, Any],
    beyond_memory: Mapping[str, str],
) -> None:
    results = run["rows"]
    scripts = [(row, results.get(name)) for name, row in rows.items() if isinstance(row, Script)]
    groups: dict[str, list[Row]] = {}
    for name, row in rows.items():
        if isinstance(row, Workload):
            groups.setdefault(row.group, []).append((row, results.get(name)))
    calls = [row for group in groups.values() for row in group]
    text = Template(Path(__file__).with_name("page.md").read_text()).substitute(
        beyond_memory,
        run=f"{run['date']}, {run['machine']}. {run['versions']}",
        scripts=table(_SCRIPT_HEADINGS, [cells(*row) for row in scripts]),
        tables="\n\n".join(_section(group, part) for group, part in groups.items()),
        searches=table(
            ("Name", "Chosen", "Not tried"),
            [_search_cells(row, searches[row.name]) for row, _ in calls if row.name in searches],
        ),
    )
    (DOCS / "benchmarks.md").write_text(text)
    chart.draw(
        "A warm call, against the fastest peer at equal accuracy",
        [row.title for row, _ in calls],
        {"": [_bar(result, "ours") for _, result in calls]},
        DOCS / "benchmarks.png",
    )
    chart.draw(
        "A whole script, against scikit-learn's defaults",
        [row.title for row, _ in scripts],
        {name: [_bar(result, key) for _, result in scripts] for key, name in _STATES.items()},
        DOCS / "benchmarks-scripts.png",
    )


def cells(row: Workload | Script, result: Result | None) -> list[str]:
    if result is None:
        columns = len(_SCRIPT_HEADINGS if isinstance(row, Script) else _HEADINGS)
        return [row.title, "not measured", *"-" * (columns - 2)]
    return _script_cells(row, result) if isinstance(row, Script) else _call_cells(row, result)


def describe(row: Workload | Script, result: Result) -> str:
    """A row for the terminal."""
    headings = _SCRIPT_HEADINGS if isinstance(row, Script) else _HEADINGS
    lines = zip(headings[1:], cells(row, result)[1:], strict=True)
    return "\n".join([row.name, *(f"  {key}: {cell.replace('*', '')}" for key, cell in lines)])


def _call_cells(workload: Workload, result: Result) -> list[str]:
    ours, peer = result["ours"], result["peer"]
    return [
        workload.title,
        _time(ours["seconds"]),
        _solver(result["library"], result["setting"]),
        _duration(peer),
        _verdict(ours, peer, workload.target),
        ", ".join(f"{ratio:g}x" for ratio in (workload.target, workload.goal) if ratio),
        str(ours["repeats"]) + " (peer once)" * (peer["repeats"] < ours["repeats"]),
        f"{_gap(ours)}, {_gap(peer)}" + " (too wide)" * (not result["accurate"]),
        f"{_memory(ours)}, {_memory(peer)}",
        _time(ours["first_call"]),
    ]


def _script_cells(script: Script, result: Result) -> list[str]:
    install, later, peer = result["install"], result["later"], result["peer"]

    return [
        script.title,
        _duration(peer),
        f"{_duration(install)}, {_duration(later)}",
        _verdict(install, peer, script.targets[0]),
        _verdict(later, peer, script.targets[1]),
        ", ".join(f"{target:g}x" for target in script.targets),
        str(peer["repeats"]),
        ", ".join(
            "-" if s["objective"] is None else f"{s['objective']:.8g}" for s in (later, peer)
        ),
        ", ".join(map(_memory, (install, later, peer))),
    ]


def _bar(result: Result | None, side: str) -> chart.Bar:
    if result is None:
        return 1, "not measured"
    ratio = _ratio(result[side], result["peer"])
    bound = _bound(result[side], result["peer"])
    return ratio, f"{bound}{_times(ratio)} {result.get('library', '')}".strip()


def _section(group: str, rows: Sequence[Row]) -> str:
    notes: dict[str, list[str]] = {}
    for workload, _ in rows:
        notes.setdefault(workload.note, []).append(f"`{workload.name}`")
    bullets = [f"- {', '.join(names)}: {note}" for note, names in notes.items() if note]
    times = table(_HEADINGS, [cells(*row) for row in rows])
    return (
        f"### {group}\n\n{times}\n\n" + "\n".join(bullets) if bullets else f"### {group}\n\n{times}"
    )


def _search_cells(workload: Workload, search: dict[str, Any]) -> list[str]:
    best = search["best"]
    chosen = _solver(best["library"], best["setting"])
    tried = {_solver(trial["library"], trial["setting"]) for trial in search["trials"]}
    every = (_solver(peer.library, setting) for peer in workload.peers for setting in peer.settings)
    untried = [name for name in dict.fromkeys(every) if name not in tried and name != chosen]
    options = ", ".join(_options(best["setting"]))
    return [
        f"`{workload.name}`",
        f"{chosen} ({options})" if options else chosen,
        ", ".join(untried) or "-",
    ]


def _solver(library: str, setting: Setting) -> str:
    return f"{library} {setting.get('solver', '')}".strip()


def _options(setting: Setting) -> Iterator[str]:
    return (f"{key}={json.dumps(value)}" for key, value in setting.items() if key != "solver")


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _ratio(ours: dict[str, Any], peer: dict[str, Any]) -> float:
    return float(peer["seconds"] / ours["seconds"])


def _verdict(ours: dict[str, Any], peer: dict[str, Any], target: float) -> str:
    ratio = _ratio(ours, peer)
    missed = ours.get("stopped", False) or ratio < target
    return f"{_bound(ours, peer)}**{_times(ratio)}**" + " (missed)" * missed


def _bound(ours: dict[str, Any], peer: dict[str, Any]) -> str:
    """A side that was stopped leaves only a bound on the ratio."""
    return "under " if ours.get("stopped") else "at least " if peer["stopped"] else ""


def _duration(side: dict[str, Any]) -> str:
    return "over " * side["stopped"] + _time(side["seconds"])


def _times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 3 else f"{ratio:.1f}x"


def _time(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _gap(side: dict[str, Any]) -> str:
    if side["gap"] is None:
        return "-"
    return "<1e-12" if side["gap"] < 1e-12 else f"{side['gap']:.0e}".replace("e-0", "e-")


def _memory(side: dict[str, Any]) -> str:
    return "-" if side["memory"] is None else f"{side['memory'] / 1e6:,.0f} MB"
