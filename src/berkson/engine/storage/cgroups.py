"""The memory that Linux's control groups (cgroups), version 1 or 2, leave to this process.

A limit may be set on any group from the process's own up: Slurm sets it on the job, and runs the
process in a task of a step of that job.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
_NO_LIMIT = 2**62  # version 1 writes about 2**63 for none


def headrooms(process: str = "/proc/self") -> Iterator[int]:
    """The bytes left under each limit. Cached files count as free, since the system drops them."""
    for group in _groups(process):
        limits = [int(text) for name in _LIMITS if (text := _read(group / name)).isdigit()]
        if min(limits, default=_NO_LIMIT) < _NO_LIMIT:
            in_version_1 = _read(group / "memory.usage_in_bytes")
            used = int(in_version_1 or _read(group / "memory.current") or 0)
            cached = rf"(?m)^{'total_' * bool(in_version_1)}(?:in)?active_file (\d+)"
            used -= sum(map(int, re.findall(cached, _read(group / "memory.stat"))))
            yield min(limits) - max(used, 0)


@cache
def _groups(process: str) -> list[Path]:
    """The folders of the process's group and of those above it, as far as they are mounted."""
    paths = {}
    for line in _read(Path(process, "cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    groups = []
    for line in _read(Path(process, "mountinfo")).splitlines():
        fields = line.split(" ")
        root, mount_point, kind, options = fields[3], Path(fields[4]), fields[-3], fields[-1]
        if kind in paths and (kind == "cgroup2" or "memory" in options.split(",")):
            # A container may see only its own group, under the name that the host gives it.
            own = paths[kind].relative_to(root) if paths[kind].is_relative_to(root) else Path()
            groups += [mount_point / group for group in (own, *own.parents)]
    return groups


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
