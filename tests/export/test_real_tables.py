"""Tables as users load them, under a penalty, where a label that is not matched still scores."""

import itertools
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import onnx
import pandas as pd
import pytest

import berkson

pytestmark = pytest.mark.filterwarnings("ignore:.*variant spelling")
TOWNS = ["".join(each).title() + " Falls" for each in itertools.product("bdfghjklmnp", repeat=3)]
LEVELS = {
    "town": TOWNS,
    "postcode": [f"{k:05}" for k in range(500, 1800)],
    "shop": [*range(1300), np.nan],
    "rate": [0.1, 0.7, 2.5],
    "day": ["2013-01-01", "2013-01-02"],
    "home": ["own house", "Rent", "Co. flat"],
}


@pytest.fixture(scope="module")
def fitted():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({c: random.permutation(np.resize(x, 4000)) for c, x in LEVELS.items()})
    frame = frame.assign(x=random.random(4000).round(1), y=random.integers(0, 2, 4000))
    frame.loc[:50, "x"] = np.nan
    formula = f"y ~ {' + '.join(map('C({})'.format, LEVELS))} + cut(x, [0.7]) + I(x <= 0.3)"
    model = berkson.fit(formula, frame, missing="indicator", penalty=berkson.Penalty(0, 0.001))
    return model, frame.drop(columns="y")[45:75]


def test_labels_in_another_case_or_with_stray_spaces(fitted, agrees):
    model, rows = fitted
    homes = ["OWN HOUSE", " Own house ", "own  house", "Rent.", "NA", "", "  ", "boat", None, "x"]
    agrees(model, rows.assign(town=rows["town"].str.upper(), home=homes * 3))
    agrees(model, rows.assign(home=["rent.", "own House", "OWN  house."] * 10))
    agrees(model, rows.assign(home="", day=rows["day"] + " 00:00:00"))


def test_numbers_as_labels_whatever_their_type(fitted, target, agrees):
    model, rows = fitted
    rows = rows.assign(shop=[np.nan, 5000, 2.5, *rows["shop"][3:]])
    agrees(model, rows.astype({"rate": "float32", "x": "float32"}))
    if target != "onnx":
        texts = ["NA", "007", " 7.0", "1e2", "seven", "", "-", "1-2", "1.2.3", "e"] * 3
        agrees(model, rows.assign(postcode=rows["postcode"].astype(int), shop=texts))
        agrees(model, rows.assign(home="\trent\r", x=["0.7", " 7e-2", "NA", "", "1-2", "."] * 5))


def test_onnx_takes_doubles_for_labels_that_are_numbers(fitted, tmp_path):
    fitted[0].export(path := tmp_path / "model.onnx")
    inputs = onnx.load(path).graph.input
    doubles = {i.name for i in inputs if i.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE}
    assert doubles == {"shop", "rate", "x"}


@pytest.mark.parametrize("named", [False, True])
def test_the_usual_loaders(fitted, named, tmp_path):
    model, rows = fitted
    rows = rows.assign(day=pd.to_datetime(rows["day"]), id=range(len(rows)))
    rows.to_csv(tmp_path / "rows.csv", na_rep="NA", index=False)
    model.export(path := tmp_path / "model.sql", "sqlite" if named else None)
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("data", database, index=False)
        found = [pd.read_sql(path.read_text(encoding="utf-8"), database)]
    model.export(path, "duckdb" if named else None)
    with duckdb.connect() as database:
        database.read_csv(str(tmp_path / "rows.csv")).to_table("data")
        found.append(database.sql(path.read_text(encoding="utf-8")).df())
    for each in (each.sort_values("id") for each in found):
        np.testing.assert_allclose(each["probability"], model.predict(rows), 1e-12)


@pytest.mark.filterwarnings("ignore:.*is read as")
@pytest.mark.parametrize("target", ["sqlite", "duckdb", "postgres", "portable-sqlite", "py"])
def test_numbers_that_are_written_with_their_unit(agrees):
    rates, fees = [f"{k * 0.37:.2f}%" for k in range(60)], [f"${k * k % 47}" for k in range(60)]
    rows = pd.DataFrame({"rate": rates, "fee": fees, "y": np.arange(60) % 7 % 2})
    model = berkson.fit("y ~ cut(rate, [0.0703]) + rate + fee", rows, missing="impute")
    rows.loc[:4, "rate"] = ["NA", "%", "0.12", "12", "7.03 %"]
    assert np.isnan(agrees(model, rows)).ravel().nonzero()[0].tolist() == [1, 3]
