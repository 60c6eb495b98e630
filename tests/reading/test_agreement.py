"""Where a frame and its text file might be read differently, and text files that are damaged."""

import csv
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from berkson import InputError, open_source
from berkson.engine.storage.quantiles import quantiles


def test_digits_beside_a_marker_are_numbers():
    column = open_source({"age": ["34", "NA", "51"]}).read(["age"])["age"]
    np.testing.assert_equal(column.values, [34, np.nan, 51])


def test_a_presumed_decimal_mark_is_stated():
    assert "'1,234' is 1234" in open_source({"x": ["1,234", "2,500"]}).read(["x"]).notices[0]
    assert "--decimal" not in open_source({"x": ["1,234", "2.5"]}).read(["x"]).notices[0]


def test_escaped_bytes_name_their_text(tmp_path):
    frame = pd.DataFrame({"x": ["café".encode(), b"tea"], "y": 1})
    frame.to_csv(tmp_path / "d.csv")
    for data in (frame, tmp_path / "d.csv"):
        assert open_source(data).read(["x"])["x"].levels == ("café", "tea")


@pytest.mark.parametrize("n_columns", [2, 40])
def test_float32_decimals_equal_their_text(n_columns):
    random = np.random.default_rng(0)
    values = random.normal(size=(50, n_columns)).round(3)
    values[:, 0], values[0, 1] = random.normal(size=50).astype(np.float32), np.nan
    frame = pd.DataFrame(values, dtype="float32").add_prefix("x")
    columns = open_source(frame).read(frame.columns).columns.values()
    np.testing.assert_equal(np.transpose([column.values for column in columns]), values)


@pytest.mark.parametrize(("first", "end"), [("north", "nor"), ("12.5", "7"), ("A17", "A2")])
def test_a_file_cut_in_a_first_value_is_refused(tmp_path, first, end):
    path, whole = tmp_path / "d.csv", "a,b\n" + f"{first},1\n" * 9
    path.write_text(whole + end)
    with pytest.raises(InputError, match=r"cut short.*row 11"):
        open_source(path).read(["b"])
    path.write_text(whole + "Source: census")
    assert open_source(path).read(["b"]).n_rows == 9


def test_long_values_need_no_change_to_the_csv_modules_limit(tmp_path, monkeypatch):
    limit, long = csv.field_size_limit(), 'a, "b"\n' * 30_000 + "c"
    monkeypatch.setattr(csv, "field_size_limit", lambda: limit)
    path = tmp_path / "d.csv"
    pd.DataFrame({"text": ["a", long, "b"], "x": [1, 2, 3]}).to_csv(path, index=False)
    table = open_source(path).read(["x", "text"])
    assert table["x"].values.tolist() == [1, 2, 3]
    assert long in table["text"].levels
    path.write_text("a,b\n" + "c,1\n" * 300 + '"c,1\n' + "c,1\n" * 50_000)
    with pytest.raises(InputError, match=r"Row 302 .* opens a quote"):
        open_source(path).read(["b"])


def test_quantiles_of_long_columns():
    x = np.random.default_rng(0).normal(size=(2, 60_001))
    x[1], shares = x[1].round(), [0, 0.025, 0.3333, 0.5, 0.975, 1]
    np.testing.assert_allclose(quantiles(x, shares), np.quantile(x, shares, axis=1).T, rtol=1e-14)


@pytest.mark.skipif(not hasattr(pa, "decimal32"), reason="new in Arrow 19")
def test_narrow_decimals_can_be_levels():
    table = pa.table({"x": pa.array([Decimal("0.50"), Decimal("2.00")], pa.decimal32(5, 2))})
    assert open_source(table).read(["x"], categorical=["x"])["x"].levels == ("0.5", "2")


def test_a_workbooks_typed_point_is_not_presumed_silently(tmp_path):
    frame = pd.DataFrame({"typed": ["139.750", "79.000"], "stored": [139.751, 1.234]})
    frame.to_excel(tmp_path / "d.xlsx", index=False)
    (notice,) = open_source(tmp_path / "d.xlsx").read(frame.columns).notices
    assert "'typed'" in notice
    assert "--decimal" in notice
