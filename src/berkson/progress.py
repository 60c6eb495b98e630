"""A progress bar that appears on a terminal only, once a loop has proved to be long."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

Item = TypeVar("Item")

QUIET_SECONDS = 1.0

# Held by the outermost tracked loop, so that inner loops and other threads draw nothing.
_terminal = threading.Lock()


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Pass `items` through, with a bar on standard error if they take more than a second."""
    if sys.stderr is None or not sys.stderr.isatty():
        return items
    if total is None and isinstance(items, Sized):
        total = len(items)
    return _tracked(iter(items), description, total)


def _tracked(items: Iterator[Item], description: str, total: int | None) -> Iterator[Item]:
    if not _terminal.acquire(blocking=False):
        yield from items
        return
    try:
        deadline = time.monotonic() + QUIET_SECONDS
        for done, item in enumerate(items, start=1):
            yield item
            if time.monotonic() > deadline and done != total:
                yield from _with_bar(items, description, total, done)
    finally:
        _terminal.release()


def _with_bar(
    items: Iterator[Item], description: str, total: int | None, done: int
) -> Iterator[Item]:
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn() if total else progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(description, total=total, completed=done)
        for item in items:
            yield item
            bar.advance(task)
