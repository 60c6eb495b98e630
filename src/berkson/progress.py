"""One line of progress on a terminal or in a notebook, once some work has proved to be long.

It is plain text redrawn after a carriage return, which notebooks show without any widget.
"""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeVar

Item = TypeVar("Item")

QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.25
_BAR, _LABEL = 16, 32  # characters


@dataclass(eq=False)
class _Task:
    description: str
    total: int | None = None
    done: int = 0
    is_loop: bool = True
    start: float = field(default_factory=time.monotonic)
    thread: int = field(default_factory=threading.get_ident)


class _Line:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.tasks: list[_Task] = []  # of every thread, oldest first
        self.iteration = 0
        self.is_ticking = False
        self._width, self._drawn_at = 0, 0.0

    def add(self, task: _Task) -> None:
        with self.lock:
            self.tasks.append(task)
            if not task.is_loop and not self.is_ticking:
                self.is_ticking = True
                threading.Thread(target=self._tick, name="berkson-progress", daemon=True).start()

    def remove(self, task: _Task) -> None:
        """Loops that began inside `task` go too: an exception may have left them suspended."""
        with self.lock:
            if task in self.tasks:
                at = self.tasks.index(task)
                later = self.tasks[at + 1 :]
                self.tasks[at:] = [t for t in later if task.is_loop or t.thread != task.thread]
            if not self.tasks:
                self.iteration = 0
                self.write("")

    def _tick(self) -> None:
        while True:
            time.sleep(_REDRAW_SECONDS)
            with self.lock:
                if all(task.is_loop for task in self.tasks):
                    self.is_ticking = False
                    return
                self.draw()

    def draw(self) -> None:
        now = time.monotonic()
        if now - self._drawn_at < min(_REDRAW_SECONDS, QUIET_SECONDS):
            return
        with self.lock:
            if self.tasks and (seconds := now - self.tasks[0].start) > QUIET_SECONDS:
                self._drawn_at = now
                self.write(f"{self._state()}, {seconds:.0f} s")

    def _state(self) -> str:
        task = next((task for task in self.tasks if task.is_loop), self.tasks[0])
        label = "".join(filter(str.isprintable, task.description))[:_LABEL]
        if task.total:
            share = min(task.done / task.total, 1)
            return f"{label} [{'#' * int(share * _BAR):-<{_BAR}}] {share:.0%}"
        return label + (f", iteration {self.iteration:,}" if self.iteration else "")

    def write(self, text: str) -> None:
        """The cursor is left at the start, so that a warning overwrites the line."""
        if (text or self._width) and _is_watched():
            with suppress(OSError, ValueError):  # a terminal that has gone must not stop a fit
                sys.stderr.write(f"\r{text:<{self._width}}\r")
                sys.stderr.flush()
        self._width = len(text)


_line = _Line()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Line.__init__(_line))


@contextmanager
def working(description: str) -> Iterator[None]:
    """Show that the block is running, and for how long."""
    if not _is_watched():
        yield
        return
    task = _Task(description, is_loop=False)
    try:
        _line.add(task)
        yield
    finally:
        _line.remove(task)


def at_iteration(number: int) -> None:
    """Tell the line how far a solver has come."""
    if _line.tasks:
        _line.iteration = number


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Pass `items` through, and show the share done if this is the outermost such loop."""
    if not _is_watched():
        return items
    if total is None and isinstance(items, Sized):
        total = len(items)
    return _tracked(items, _Task(description, total))


def erase() -> None:
    """Make way for a message."""
    with _line.lock:
        _line.write("")


def _tracked(items: Iterable[Item], task: _Task) -> Iterator[Item]:
    try:
        _line.add(task)
        for item in items:
            yield item
            task.done += 1
            _line.draw()
    finally:
        _line.remove(task)


def _is_watched() -> bool:
    """Worker processes share their parent's terminal, and would draw over each other."""
    try:
        is_live = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel.")
    except (AttributeError, ValueError):  # absent, a bare logger, or closed
        return False
    multiprocessing = sys.modules.get("multiprocessing")
    return is_live and not (multiprocessing and multiprocessing.parent_process())
