"""What only a real process shows: imports, pipes and signals."""

import json
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest
from r_cases import read_data

import berkson

COMMAND = [sys.executable, "-m", "berkson"]


@pytest.fixture
def files(tmp_path):
    births = read_data("birthwt")
    berkson.fit("low ~ age + race", births).save(tmp_path / "model.json")
    births.sample(20_000, replace=True, random_state=0).to_csv(tmp_path / "many.csv")
    return [tmp_path / "model.json", tmp_path / "many.csv"]


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in report.splitlines()}


def test_help_loads_no_numerical_library():
    assert not imported_by("fit", "--help") & {"numpy", "pyarrow", "rich.console", "pydantic"}


def test_predict_loads_nothing_that_only_fitting_needs(files):
    unwanted = {"numba", "sklearn", "formulaic", "scipy.linalg", "pandas.core"}
    assert not imported_by("predict", *files) & unwanted


def test_evaluate_does_without_pandas(files):
    assert "pandas.core" not in imported_by("evaluate", *files)


def test_a_closed_pipe_is_quiet(files):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "predict", *files], text=True, **pipes) as process:
        assert process.stdout.readline().startswith("probability")
        process.stdout.close()
        assert all(line.startswith("Note:") for line in process.stderr)
    assert process.returncode == 141


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_is_quiet_and_leaves_no_file(files, tmp_path, number):
    with subprocess.Popen(
        [*COMMAND, "predict", files[0], "-", "-o", tmp_path / "out.csv"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(files[1].read_bytes())  # more than a pipe holds, so it is being read
        process.send_signal(number)
        assert not process.communicate()[1].strip()
    assert process.returncode == 128 + number
    assert sorted(tmp_path.iterdir()) == sorted(files)


def test_completion_offers_options():
    words = {
        "_BERKSON_COMPLETE": "complete_bash",
        "COMP_WORDS": "berkson fit --pen",
        "COMP_CWORD": "2",
    }
    result = subprocess.run(COMMAND, env=os.environ | words, capture_output=True, text=True)
    assert result.stdout.split() == ["--penalty"]


def test_nanoseconds_are_read_without_pandas(tmp_path):
    births = read_data("birthwt")[["low", "age"]]
    births["seen"] = pd.to_datetime(births.index * 10**12 + 1)
    births.to_parquet(tmp_path / "d.parquet")
    command = [*COMMAND, "fit", tmp_path / "d.parquet", "--target", "low", "--json"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "'seen' (dates)" in json.loads(printed)["notices"][0]


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_half_written_output_does_not_outlive_the_process(tmp_path, number):
    script = f"""
import os
from berkson.output import writing
with writing("scored.csv") as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), {number})
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -number
    assert not list(tmp_path.iterdir())


def test_a_report_names_no_folder(files, tmp_path):
    page = tmp_path / "page.html"
    arguments = [
        "evaluate",
        files[0],
        tmp_path / "m*.csv",
        f"--report={tmp_path}/./page.html",
        "--na",
        "n/a",
    ]
    subprocess.run([*COMMAND, *arguments], check=True, capture_output=True)
    text = page.read_text(encoding="utf-8")
    assert tmp_path.name not in text
    assert "evaluate model.json &#39;m*.csv&#39; --report=page.html --na n/a" in text


def test_the_library_leaves_the_process_as_it_was(files):
    script = """
import csv, gc, os, sys, warnings
import matplotlib.figure, numba, pandas, scipy.stats, sklearn.linear_model

def state():
    settings = dict(os.environ), dict(dict.items(matplotlib.rcParams)), csv.field_size_limit()
    return settings, gc.isenabled(), gc.get_threshold(), warnings.filters[:], sys.meta_path[:]

before = state()
import berkson
berkson.report(berkson.load("model.json"), "many.csv", "page.html", external=True)
berkson.LogisticRegression().fit([[0], [1], [2]], [0, 1, 0])
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], cwd=files[0].parent, check=True)
