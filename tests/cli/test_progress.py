import io
import sys
import threading

import pytest

from berkson import progress


class Screen(io.StringIO):
    def __init__(self):
        super().__init__()
        self.drawn = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.drawn.set()


class Notebook(Screen):
    __module__ = "ipykernel.iostream"

    def isatty(self):
        return False


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)


@pytest.mark.parametrize("kind", [Screen, Notebook, io.StringIO])
def test_only_the_outer_loop_is_drawn_and_only_where_someone_watches(monkeypatch, kind):
    monkeypatch.setattr(sys, "stderr", screen := kind())
    seen = [a + b for a in progress.track("ab", "Outer") for b in progress.track("xy", "Inner")]
    assert seen == ["ax", "ay", "bx", "by"]
    if kind is io.StringIO:
        assert not screen.getvalue()
    else:
        assert "Outer [########--------] 50%" in screen.getvalue()
        assert "Inner" not in screen.getvalue()
        assert screen.getvalue().split("\r")[-2].isspace()


def test_one_long_step_is_shown_and_a_failure_leaves_nothing_running(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    with pytest.raises(KeyboardInterrupt), progress.working("Fitting"):
        progress.at_iteration(3)
        screen.drawn.clear()
        assert screen.drawn.wait(60)
        suspended = iter(progress.track("ab", "Path"))
        next(suspended)
        raise KeyboardInterrupt
    assert "Fitting, iteration 3" in screen.getvalue()
    assert screen.getvalue().split("\r")[-2].isspace()
