"""Folders and globs as data engineers write them."""

import numpy as np
import pandas as pd
import pytest

import berkson
from berkson import InputError, ReadOptions, open_source

SITES = ["a/b = c", "New York", "São Paulo 100%"]


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    columns = {
        "y": random.integers(2, size=3000),
        "x": random.normal(size=3000),
        "site": random.choice([*SITES, None], size=3000),
        "year": random.choice([2019, 2020, 2022], size=3000),
    }
    return pd.DataFrame(columns)


@pytest.fixture
def folder(frame, tmp_path):
    root = tmp_path / "run=7 [final]" / "out"
    frame.to_parquet(root, partition_cols=["site", "year"])
    for stray in ("_temporary/0/part.parquet", "backup/part.parquet", "site=x/.part.parquet"):
        (root / stray).parent.mkdir(parents=True)
        frame[:50].to_parquet(root / stray)
    (root / "_SUCCESS").touch()
    return root


@pytest.mark.parametrize("memory", [None, "50kB"])
@pytest.mark.parametrize("pattern", ["", "site=*", "*/*/*.parquet", "site=*/**"])
def test_a_partitioned_folder_gives_the_frames_model(frame, folder, pattern, memory):
    expected = berkson.fit("y ~ .", frame)
    model = berkson.fit("y ~ .", folder / pattern, memory=memory)
    assert model.nobs == frame["site"].count()
    pd.testing.assert_series_equal(model.coef, expected.coef, rtol=1e-6)


def test_partition_columns_alone_are_scored(frame, folder):
    model = berkson.fit("y ~ site + year", frame)
    with pytest.warns(UserWarning, match="Passed over 1 of the files"):
        scores = model.predict(folder)
    np.testing.assert_allclose(np.sort(scores), np.sort(model.predict(frame)))


def test_partitions_of_text_files(tmp_path):
    for key, text in {
        "dose=0.5/zip=02134": "y;x\n0;1,5\n",
        "dose=2.0/zip=10001": "y;x\n1;2\n",
    }.items():
        (tmp_path / key).mkdir(parents=True)
        (tmp_path / key / "000000_0").write_text(text)
    (tmp_path / key / "000001_0").touch()
    with pytest.raises(InputError, match="--format"):
        open_source(tmp_path)
    table = open_source(tmp_path, ReadOptions(format="csv")).read(["x", "dose", "zip"])
    assert table["x"].values.tolist() == [1.5, 2]
    assert table["dose"].values.tolist() == [0.5, 2]
    assert table["zip"].levels == ("02134", "10001")
    assert table.place(1) == "row 2 of dose=2.0/zip=10001/000000_0"


def test_other_folders_count_only_where_there_is_nothing_else(tmp_path):
    for month in ("01", "02"):
        (tmp_path / month).mkdir()
        (tmp_path / month / "d.csv").write_text("y,x\n0,1\n")
    assert open_source(tmp_path).read(["x"]).n_rows == 2
    (tmp_path / "all.csv").write_text("y,x\n0,1\n")
    table = open_source(tmp_path).read(["x"])
    assert table.n_rows == 1
    assert table.notices[0].startswith("Passed over 2 of the files")


def test_a_glob_passes_over_hidden_names_unless_it_asks_for_them(tmp_path):
    for name in ("a.csv", "_b.csv", "~$a.csv"):
        (tmp_path / name).write_text("y,x\n0,1\n")
    assert open_source(tmp_path / "*.csv").paths == [tmp_path / "a.csv"]
    assert open_source(tmp_path / "_*.csv").paths == [tmp_path / "_b.csv"]


@pytest.mark.parametrize("pattern", ["", "data", "**/*.parquet", "data/k=1/*", "../*/data/*/*"])
@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_that_keeps_deleted_rows_is_refused(frame, tmp_path, marker, name, pattern):
    root = tmp_path / "sales"
    frame[:5].assign(k=1).to_parquet(root / "data", partition_cols=["k"])
    (root / marker).parent.mkdir()
    (root / marker).write_text("{}")
    with pytest.raises(InputError, match=f"sales is an? {name} table"):
        open_source(root / pattern)


def test_a_partitioned_folder_is_described_as_its_frame_is(frame, folder):
    expected = berkson.describe(frame, "year", columns=["x"])
    assert str(berkson.describe(folder, "year", columns=["x"])) == str(expected)
