import os
import sys
from pathlib import Path

import pytest

from berkson import InputError
from berkson.output import check_output, check_outputs, write_text, writing, written_together


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_text(tmp_path / "a.txt", "old")
    with pytest.raises(KeyboardInterrupt), writing(tmp_path / "a.txt") as file:
        file.write(b"half")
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


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture(params=["links", "no links"])
def folder(request, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    if request.param == "no links":  # as on a memory stick
        monkeypatch.setattr(os, "link", refuse)
    (tmp_path / "a").write_text("old")
    return tmp_path


def test_files_appear_together_and_have_no_name_before(folder):
    with written_together():
        write_text(folder / "a", "1")
        write_text(folder / "b", "2")
        assert contents(folder) == {"a": "old"} or sys.platform == "win32"
    assert contents(folder) == {"a": "1", "b": "2"}


@pytest.mark.parametrize("locked", "abc")
def test_a_file_that_cannot_be_replaced_undoes_the_others(folder, monkeypatch, locked):
    def replace(source, target):
        if target.name == locked:
            raise PermissionError(13, "It is open in another program")
        os.replace(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(InputError, match="another program"), written_together():
        for name in "abc":
            write_text(folder / name, "new")
    assert contents(folder) == {"a": "old"}


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/fd")
def test_a_redirected_descriptor_is_added_to(tmp_path):
    (tmp_path / "log").write_text("old ")
    with (tmp_path / "log").open("a") as log:
        write_text(f"/dev/fd/{log.fileno()}", "new")
    assert contents(tmp_path) == {"log": "old new"}


@pytest.mark.parametrize(
    "command",
    [
        "fit d.csv -t y -o m.pkl",
        "fit d.csv -t y -o m.html",
        "fit d.csv -t y --report r.pdf",
        "evaluate absent.json d.csv --report r.docx",
        "predict absent.json d.csv -o p.html",
        "predict absent.json d.csv -o p.parquet.gz",
        "predict absent.json d.csv -o p.csv --json",
        "descend d.csv -t y -o cost.png",
        "demo -o demo.html",
    ],
)
def test_a_misleading_extension_is_refused_before_any_work(berkson, tmp_path, command):
    Path("d.csv").write_text("no,outcome\n1,2\n")
    name = next(word for word in reversed(command.split()) if "." in word)
    assert name in berkson(*command.split(), status=1).stderr
    assert list(contents(tmp_path)) == ["d.csv"]


@pytest.mark.parametrize("slip", [["--level", "95"], ["--report", "r.html", "--resamples", "-1"]])
def test_a_fit_that_fails_late_keeps_the_old_model(berkson, tmp_path, slip):
    Path("d.csv").write_text("y,x\n" + "0,1\n1,2\n0,3\n1,5\n" * 10)
    Path("m.json").write_text("old")
    berkson("fit", "d.csv", "-t", "y", "-o", "m.json", *slip, status=1)
    assert contents(tmp_path).keys() == {"d.csv", "m.json"}
    assert Path("m.json").read_text() == "old"
