"""The spill, the choice to stream, and what is refused."""

import json
import os
import subprocess
import sys
import tempfile

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import berkson
from berkson import InputError
from berkson.cli.app import app
from berkson.engine.families import family_for
from berkson.engine.storage import spill
from berkson.engine.storage.memory import parse_memory
from berkson.engine.storage.quantiles import WeightedColumns, quantiles_of
from berkson.engine.storage.spill import LocalShards, Spill
from berkson.estimators import partitioned
from berkson.model import fitting
from berkson.tables.reading import source

LITTLE = "20kB"


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(["normal", "standard_cauchy", "poisson", "lognormal"]),
    st.sampled_from([1, 2, 7, 5000]),
    st.sampled_from([1, 1e-300, 1e290]),
    st.booleans(),
    st.sampled_from([1, 4]),
)
def test_quantiles_of_pieces_are_exact(law, n, scale, counted, n_pieces):
    random, shares = np.random.default_rng(n), [0, 0.025, 0.5, 0.75, 1]
    x, copies = getattr(random, law)(size=n) ** 3.0 * scale, random.integers(1, 4, n) * 1.0
    with_gap, times, store = np.r_[x, np.nan], np.r_[copies, 2], Spill()
    pieces = LocalShards(
        (store.put(WeightedColumns([with_gap[run]], times[run] if counted else None)),)
        for run in np.array_split(np.argsort(with_gap), n_pieces)
    )
    (found,) = quantiles_of(pieces, shares)
    expected = np.quantile(np.repeat(x, copies.astype(int)) if counted else x, shares)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize(("text", "size"), [("1.5GB", 1.5e9), ("512 MiB", 2**29), ("2g", 2e9)])
def test_sizes(text, size):
    assert parse_memory(text) == size


@pytest.mark.parametrize("size", ["4", "lots", "-1GB", 0, 4, float("nan"), "0MB"])
def test_a_size_needs_a_unit(size):
    with pytest.raises(InputError, match="with its unit"):
        parse_memory(size)


@pytest.fixture
def file(table, tmp_path):
    table.to_csv(tmp_path / "d.csv", index=False)
    return tmp_path / "d.csv"


def test_streaming_is_chosen_when_memory_is_short(file, monkeypatch):
    streamed, fit_sample = [], fitting.fit_sample

    def watched(sample, *arguments):
        streamed.append(not sample.dataset(family_for(2)).in_memory)
        return fit_sample(sample, *arguments)

    monkeypatch.setattr(fitting, "fit_sample", watched)
    monkeypatch.setattr(source, "_SURELY_FITS", 0)
    for free in (10**10, 10**5):
        monkeypatch.setattr(source, "default_memory", lambda free=free: free)
        berkson.fit("ill ~ age", file)
    assert streamed == [False, True]


def test_dask_without_a_cluster_spills(table, assert_same, monkeypatch):
    found = berkson.fit("ill ~ age + site", dd.from_pandas(table, npartitions=5), memory=LITTLE)
    assert_same(found, berkson.fit("ill ~ age + site", table))
    monkeypatch.setattr(partitioned, "default_memory", lambda: 100_000)
    X, y = table[["dose", "visits"]].to_numpy(), table.smoker.to_numpy()
    fit = berkson.LogisticRegression().fit(da.from_array(X, (1000, 2)), y)
    assert fit.coef_ == pytest.approx(berkson.LogisticRegression().fit(X, y).coef_)


def test_a_file_that_changes_mid_fit(file, monkeypatch):
    fit_sample = fitting.fit_sample

    def appending(*arguments):
        with file.open("a") as text:
            text.write("\n")
        return fit_sample(*arguments)

    monkeypatch.setattr(fitting, "fit_sample", appending)
    with pytest.raises(InputError, match=r"d\.csv changed"):
        berkson.fit("ill ~ age", file, memory=LITTLE)


def test_the_spill_is_private_and_released(file, monkeypatch):
    opened, make = [], tempfile.TemporaryFile

    def watched(**options):
        opened.append(make(**options))
        status = os.fstat(opened[-1].fileno())
        assert (status.st_nlink, status.st_mode & 0o077) == (0, 0)  # so even SIGKILL leaves nothing
        return opened[-1]

    monkeypatch.setattr(spill.tempfile, "TemporaryFile", watched)
    berkson.fit("ill ~ age", file, memory=LITTLE)
    assert opened and all(each.closed for each in opened)


def test_a_full_disk(file, monkeypatch):
    if not os.path.exists("/dev/full"):
        pytest.skip("this system has no device that is always full")
    monkeypatch.setattr(spill.tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b", 0))  # noqa: SIM115
    with pytest.raises(InputError, match=r"No space left on device.*TMPDIR"):
        berkson.fit("ill ~ age", file, memory=LITTLE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--memory", LITTLE, "--profile"], "--profile cannot stream"),
        (["--memory", LITTLE, "--report", "r.html"], "--report cannot stream"),
        (["--workers", "2", "--profile"], "--profile cannot stream"),
        (
            ["--memory", LITTLE, "--trials", "tries", "--penalty", "ridge", "--features", "age"],
            "trials cannot stream",
        ),
        (["--workers", "0"], "from 1 to"),
        (["--memory", "2"], "with its unit"),
    ],
)
def test_refusals_come_first(file, monkeypatch, options, message):
    monkeypatch.chdir(file.parent)
    monkeypatch.setattr(Spill, "put", None)  # no row may be read
    result = CliRunner().invoke(app, ["fit", str(file), "--target", "wins", *options])
    assert result.exit_code == 1 and message in result.stderr


def test_a_workbook_cannot_stream(table, tmp_path):
    table[1100:1400].to_excel(tmp_path / "d.xlsx", index=False)
    with pytest.raises(InputError, match=r"d\.xlsx cannot stream"):
        berkson.fit("ill ~ age", tmp_path / "d.xlsx", memory="2kB")


def test_the_command_line_starts_a_cluster(file, table, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    command = [sys.executable, "-m", "berkson", "fit", file.name, "-f", "ill ~ dose", "--json"]
    done = subprocess.run(
        [*command, "--workers", "1"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    expected = berkson.fit("ill ~ dose", table).loglik
    assert json.loads(done.stdout)["loglik"] == pytest.approx(expected)
    assert not list(scratch.iterdir())
