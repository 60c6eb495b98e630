"""docs/benchmarks.md and its chart, from the stored results."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

from benchmarks import startup
from benchmarks.workload import OUR_GAP, Setting, Workload

DOCS = Path(__file__).parents[1] / "docs"
Row = tuple[Workload, dict[str, Any]]

_FIRST_GROUPS = ("Ridge", "Lasso and cross-validation", "Other shapes, ridge")
_HEADINGS = (
    *("Workload", "Berkson", "Fastest peer", "Peer's time", "Ratio", "Target"),
    *("Gap: ours, peer's", "Memory: ours, peer's", "First call"),
)


def write(
    workloads: Mapping[str, Workload],
    results: dict[str, Any],
    searches: dict[str, Any],
    beyond_memory: Mapping[str, str],
) -> None:
    groups: dict[str, list[Row]] = {group: [] for group in _FIRST_GROUPS}
    for name, workload in workloads.items():
        if name in results:
            groups.setdefault(workload.group, []).append((workload, results[name]))
    rows = [row for group in groups.values() for row in group]
    runs = sorted({f"{r['date']}, {r['machine']}. {r['versions']}." for _, r in rows})
    unmeasured = [f"`{name}`" for name in workloads if name not in results]
    text = Template(Path(__file__).with_name("page.md").read_text()).substitute(
        beyond_memory,
        runs="\n".join(f"- {run}" for run in runs),
        tables="\n\n".join(_section(group, part) for group, part in groups.items() if part)
        + (f"\n\nNot measured: {', '.join(unmeasured)}." if unmeasured else ""),
        startup=table(
            ("Data", "Model", "After an install", "In a new process", "Again"),
            startup.stored_rows(),
        ),
        searches=table(
            ("Name", "Chosen", "Also tried", "Not tried"),
            [
                _search_cells(workload, result, searches.get(workload.name))
                for workload, result in rows
            ],
        ),
    )
    DOCS.mkdir(exist_ok=True)
    (DOCS / "benchmarks.md").write_text(text)
    _draw(rows, DOCS / "benchmarks.png")


def cells(workload: Workload, result: dict[str, Any]) -> list[str]:
    ours, peer = result["ours"], result["peer"]
    missed = " (missed)" * (_ratio(result) < workload.target)
    inexact = ours["gap"] is not None and not (
        ours["gap"] <= OUR_GAP and peer["gap"] <= workload.peer_gap
    )
    return [
        workload.title,
        _time(ours["seconds"]),
        _solver(result["library"], result["setting"]),
        _time(peer["seconds"]) + " (once)" * (peer["repeats"] == 1),
        f"**{_ratio(result):.1f}x**",
        f"{workload.target:g}x{missed}",
        "-" if ours["gap"] is None else f"{_gap(ours)}, {_gap(peer)}" + " (too wide)" * inexact,
        f"{_memory(ours)}, {_memory(peer)}",
        _time(ours["first_call"]),
    ]


def _section(group: str, rows: Sequence[Row]) -> str:
    notes: dict[str, list[str]] = {}
    for workload, _ in rows:
        notes.setdefault(workload.note, []).append(f"`{workload.name}`")
    bullets = [f"- {', '.join(names)}: {note}" for note, names in notes.items() if note]
    times = table(_HEADINGS, [cells(*row) for row in rows])
    return (
        f"## {group}\n\n{times}\n\n" + "\n".join(bullets) if bullets else f"## {group}\n\n{times}"
    )


def _search_cells(workload: Workload, result: dict[str, Any], search: Any) -> list[str]:
    chosen = _solver(result["library"], result["setting"])
    last = {_solver(t["library"], t["setting"]): t for t in search["trials"]} if search else {}
    every = (_solver(peer.library, setting) for peer in workload.peers for setting in peer.settings)
    untried = [name for name in dict.fromkeys(every) if name not in last and name != chosen]
    tried = [name + " (failed)" * ("failed" in t) for name, t in last.items() if name != chosen]
    options = ", ".join(_options(result["setting"]))
    return [
        f"`{workload.name}`",
        f"{chosen} ({options})" if options else chosen,
        ", ".join(tried) or "-",
        ", ".join(untried) or "-",
    ]


def _solver(library: str, setting: Setting) -> str:
    return f"{library} {setting.get('solver', '')}".strip()


def _options(setting: Setting) -> Iterator[str]:
    return (f"{key}={json.dumps(value)}" for key, value in setting.items() if key != "solver")


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _ratio(result: dict[str, Any]) -> float:
    return float(result["peer"]["seconds"] / result["ours"]["seconds"])


def _time(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _gap(side: dict[str, Any]) -> str:
    return "<1e-12" if side["gap"] < 1e-12 else f"{side['gap']:.0e}".replace("e-0", "e-")


def _memory(side: dict[str, Any]) -> str:
    return "-" if side["memory"] is None else f"{side['memory'] / 1e6:,.0f} MB"


def _draw(rows: Sequence[Row], path: Path) -> None:
    from berkson.plot import style

    ax = style.offscreen_axes((9, 1.3 + 0.26 * len(rows)))
    ratios = [_ratio(result) for _, result in rows]
    colours = [style.BLUE if ratio >= 1 else style.ORANGE for ratio in ratios]
    bars = ax.barh(range(len(rows)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    labels = [f"{ratio:.1f}x {row[1]['library']}" for ratio, row in zip(ratios, rows, strict=True)]
    ax.bar_label(bars, labels, padding=3, fontsize="small")
    ax.set_yticks(
        range(len(rows)), [row[0].title.replace("`", "") for row in rows], fontsize="small"
    )
    ax.set_xscale("log")
    ax.set(xlim=(1 if min(ratios) >= 1 else min(ratios) / 4, 4 * max(*ratios, 1)))
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.xaxis.set_minor_formatter("")
    ax.axvline(1, color=style.BLACK, linewidth=0.8)
    style.finish(ax, "Berkson against the fastest peer", "The peer's time over Berkson's", "")
    style.save(ax, path, dpi=110)
