import io
import sys

import pytest

from berkson import InputError, progress
from berkson.output import atomic_path, check_output, check_outputs, write_text


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_text(tmp_path / "a.txt", "old")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "a.txt") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_links_and_permissions_survive(tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "private").read_text() == "new"
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600


def test_unusable_outputs_are_refused(tmp_path):
    (tmp_path / "data").touch()
    (tmp_path / "link").symlink_to("data")
    for path, message in [("link", "is an input"), (".", "a folder"), ("no/x", "does not exist")]:
        with pytest.raises(InputError, match=message):
            check_output(tmp_path / path, [tmp_path / "data"])
    with pytest.raises(InputError, match="Two outputs"):
        check_outputs([tmp_path / "x", None, tmp_path / "x"], [])


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_the_outer_loop_draws_a_bar_and_only_on_a_terminal(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    seen = [a + b for a in progress.track("abc", "Outer") for b in progress.track("xy", "Inner")]
    assert seen == ["ax", "ay", "bx", "by", "cx", "cy"]
    assert ("Outer" in screen.getvalue()) == is_terminal
    assert "Inner" not in screen.getvalue()
