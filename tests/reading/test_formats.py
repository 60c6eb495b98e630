"""Workbooks, typed files and frames."""

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

from berkson import InputError
from berkson.tables.opening import open_source
from berkson.tables.reading import part
from berkson.tables.reading.columns import Kind
from berkson.tables.reading.options import ReadOptions

FRAME = pd.DataFrame(
    {"y": [0, 1, 1, 0], "x": [1.234, np.nan, -2.0, 8.5], "g": ["b", "a", None, "b"]}
)

WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.set_axis(frame.index[::-1].tolist()).to_parquet(path),
    "feather": pd.DataFrame.to_feather,
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
}


def assert_is_frame(source):
    assert source.names == ["y", "x", "g"]
    fitted = source.read(source.names)
    for table in (fitted, source.read_as({name: fitted[name].kind for name in ["x", "g"]})):
        np.testing.assert_equal(table["x"].values, FRAME["x"].to_numpy())
        assert table["g"].levels == ("a", "b")
        assert table["g"].codes.tolist() == [1, 0, -1, 1]
        assert not table["g"].problems


@pytest.mark.parametrize("suffix", WRITERS)
def test_files(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    WRITERS[suffix](FRAME, path)
    assert_is_frame(open_source(path))
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(InputError, match="Cannot read"):
        open_source(path).read(["x"])


@pytest.mark.parametrize("suffix", ["parquet", "feather", "dta", "sav", "xpt"])
def test_files_stream(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(part, "BATCH_CELLS", 1)
    WRITERS[suffix](pd.DataFrame({"x": np.arange(2000.0)}), tmp_path / f"d.{suffix}")
    chunks = list(open_source(tmp_path / f"d.{suffix}").chunks({"x": Kind()}))
    assert [chunk["x"].values[0] for chunk in chunks] == [0, 1000]


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype({"g": "category"}),
        lambda frame: frame.to_dict("list"),
        pa.Table.from_pandas,
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"g": pl.Enum(["a", "b"])}),
        lambda frame: pl.from_pandas(frame).cast({"g": pl.Categorical}),
    ],
)
def test_frames(convert):
    assert_is_frame(open_source(convert(FRAME)))


def test_a_frame_keeps_its_own_types():
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["small", "large"], ["small", "medium", "large"]),
            "region": ["NA", "EU"],
            "month": ["10", "9"],
            "dose": ["0.5", "NA"],
        }
    )
    table = open_source(frame).read(frame.columns)
    assert table["size"].levels == ("small", "large")
    assert table["region"].levels == ("EU", "NA")
    assert table["month"].levels == ("9", "10")
    np.testing.assert_equal(table["dose"].values, [0.5, np.nan])
    assert len(table.notices) == 4
    assert "'region' has 'NA' among its levels" in table.notices[0]


def test_one_stray_word_in_a_frame_is_named():
    frame = pd.DataFrame({"x": [*range(30), "12 kg"]}, index=range(100, 131))
    with pytest.raises(InputError, match=r"row 31 \(index 130\): '12 kg'"):
        open_source(frame).read(["x"])


def test_merged_cells_fill_their_rows(tmp_path):
    frame = pd.DataFrame({"site": [*"aab"], "visit": [1, 2, 1], "x": [5, 6, 7]})
    frame.set_index(["site", "visit"]).to_excel(tmp_path / "d.xlsx", merge_cells=True)
    assert open_source(tmp_path / "d.xlsx").read(["site"])["site"].codes.tolist() == [0, 0, 1]


def test_workbook_sheets(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About these data"])
    for name in ("2023", "2024"):
        sheet = book.create_sheet(name)
        for row in [["Survey"], [], [None, "y", "x"], [None, 0, int(name)], [], [None, 1, " 7 "]]:
            sheet.append(row)
    book.save(tmp_path / "d.xlsx")

    table = open_source(tmp_path / "d.xlsx").read(["x"])
    assert table["x"].values.tolist() == [2023, 7]
    assert table.place(1) == "row 6"
    assert "Read sheet '2023'" in table.notices[0]
    for sheet in ("2024", "3"):
        assert (
            open_source(tmp_path / "d.xlsx", ReadOptions(sheet=sheet)).read(["x"])["x"].values[0]
            == 2024
        )
    with pytest.raises(InputError, match=r"no sheet 'Data'.*'2024'"):
        open_source(tmp_path / "d.xlsx", ReadOptions(sheet="Data"))


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels(tmp_path, suffix):
    path = tmp_path / f"d.{suffix}"
    frame = pd.DataFrame({"race": [2, 1, 3, np.nan], "age": [30, 99, 41, 25]})
    labels = {"race": {1: "white", 2: "black", 3: "other"}, "age": {99: "refused"}}
    WRITERS[suffix](frame, path, variable_value_labels=labels)
    table = open_source(path).read(["race", "age"])
    assert table["race"].levels == ("white", "black", "other")
    assert table["age"].values.tolist() == [30, 99, 41, 25]
    assert "99 = 'refused'" in table.notices[0]
    for data in (path, frame):
        scored = open_source(data).read_as({"race": table["race"].kind})
        assert scored["race"].codes.tolist() == [1, 0, 2, -1]


@pytest.mark.parametrize("name", ["d.libsvm", "a1a"])
def test_libsvm(tmp_path, name):
    (tmp_path / name).write_text("+1 1:0.5 4:2\n-1\n-1 2:3 # a comment\n")
    source = open_source(tmp_path / name)
    assert source.names == ["label", "x1", "x2", "x3", "x4"]
    table = source.read(["label", "x2"])
    assert table["label"].values.tolist() == [1, -1, -1]
    assert table["x2"].values.tolist() == [0, 0, 3]
    assert table.sparse.toarray()[:, 1:].tolist() == [[0.5, 0, 0, 2], [0, 0, 0, 0], [0, 3, 0, 0]]


def test_a_huge_libsvm_index_is_refused(tmp_path):
    (tmp_path / "d.svm").write_text("1 2000000000:1\n")
    with pytest.raises(InputError, match="limit"):
        open_source(tmp_path / "d.svm").read(["label"])
