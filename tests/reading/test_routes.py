"""The same rows give the same model, or the same error, by every route.

Set ROUTE_SEEDS to try more tables, as in ROUTE_SEEDS=300 or ROUTE_SEEDS=300:600.
"""

import os
import re
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest

import berkson
from berkson import InputError
from berkson.tables.streaming import places

pytestmark = pytest.mark.filterwarnings("ignore")

SEEDS = range(*map(int, os.environ.get("ROUTE_SEEDS", "16").split(":")))
N = 360
STREAMED = {"memory": "2kB"}


def pick(random, values, late=()):
    """Each of `late` is only in the last rows, so that most pieces give the wrong idea."""
    cells = [values[at] for at in random.integers(len(values), size=N)]
    for value in late:
        for row in random.integers(N - 60, N, random.choice([1, 25])):
            cells[row] = value
    return pd.Series(cells)


def written(random, form, late=()):
    return pick(random, [form(x) for x in random.uniform(1, 9, 80)], late)


DAYS = pd.date_range("2024-03-01", periods=3)

COLUMNS = {
    "floats": lambda r: pd.Series(r.normal(size=N)),
    "integers": lambda r: pick(r, range(-2, 4)).astype("Int64"),
    "zeros": lambda r: pick(r, [0.0, -0.0, 1.5, 1e-5]),
    "float32": lambda r: pick(r, [0.1, 0.7, 12.3]).astype("float32"),
    "decimals": lambda r: pick(r, [Decimal("0.70"), Decimal("0.80"), Decimal("10.00")]),
    "booleans": lambda r: pick(r, [True, False]).astype("boolean"),
    "truths": lambda r: pick(r, ["TRUE", "false"], ["1", "0"]),
    "words": lambda r: pick(r, ["no", "yes", "maybe"], ["No", "YES", " no "]),
    "bytes": lambda r: pick(r, [b"east", b"west"]),
    "codes": lambda r: pick(r, ["xA", "Qb"], ["xa"]),
    "category": lambda r: pick(r, ["west", "east"], ["north"]).astype("category"),
    "postcodes": lambda r: pick(r, ["10001", "94110"], ["02134", "02134", "06037"]),
    "counts": lambda r: pick(r, ["0", "1.0", "2"], ["3+"]),
    "choices": lambda r: pick(r, ["1", "2", "3"], ["1,3", "2,3"]),
    "percents": lambda r: written(r, lambda x: f"{10 * x:.1f}%", r.choice(["0.5", "12", "0"], 1)),
    "prices": lambda r: written(r, lambda x: f"{x * 200:,.2f}"),
    "thousands": lambda r: written(r, "{:.3f}".format, ["1.234,5", "2.000,25", "12,5"] * 3),
    "commas": lambda r: written(r, lambda x: f"{x:.2f}".replace(".", ",")),
    "kilograms": lambda r: written(r, "{:.1f} kg".format, ["7.5"]),
    "strays": lambda r: written(r, "{:.2f}".format, r.choice(["-", "unknown", "<1", "inf"], 1)),
    "dates": lambda r: pick(r, DAYS.date),
    "times": lambda r: pick(r, DAYS, [DAYS[0] + pd.Timedelta("90min")]).astype("M8[ns]"),
    "zoned": lambda r: pick(r, DAYS.tz_localize("UTC")),
    "durations": lambda r: pick(r, pd.to_timedelta(["0D", "2D", "36h", "-90s"])),
    "identifiers": lambda r: pd.Series([f"K{row}" for row in range(N)]),
}
OUTCOMES = [(0, 1), (False, True), ("no", "yes"), (1.0, 2.0)]


def messy_table(random):
    names = random.choice(list(COLUMNS), 3, replace=False).tolist()
    if {"thousands", "commas"} <= {*names}:  # a file's other columns settle what a frame's cannot
        names.remove("commas")
    frame = pd.DataFrame({name: COLUMNS[name](random) for name in names})
    for name in names:
        gaps = [[], random.integers(N, size=9), range(110)][random.choice(3, p=[0.5, 0.35, 0.15])]
        frame[name] = frame[name].mask(frame.index.isin(gaps))
    frame["y"] = pick(random, OUTCOMES[random.integers(len(OUTCOMES))])
    are_few = [frame[name].nunique() < 10 and random.random() < 0.5 for name in names]
    terms = [f"C({name})" if few else name for name, few in zip(names, are_few, strict=True)]
    return frame, "y ~ " + ("." if random.random() < 0.3 else " + ".join(terms))


def routes(frame, folder):
    """Each as (name, data, options)."""
    table, thirds = pa.Table.from_pandas(frame), [slice(110), slice(110, 280), slice(280, N)]
    yield "pandas", frame, {}
    yield "polars", pl.from_pandas(frame), {}
    yield "arrow", table, {}
    yield (
        "dict",
        {name: frame[name][::-1] if name != "y" else frame.y for name in ["y", *frame]},
        {},
    )
    yield "dask", dd.from_pandas(frame, npartitions=4).astype(frame.dtypes), {}
    frame.to_csv(folder / "one.csv", index=False)
    frame.to_parquet(folder / "one.parquet")
    pl.from_pandas(frame).write_parquet(folder / "polars.parquet")
    files = ["one.csv", "one.parquet", "polars.parquet", "part*.csv", "part*.parquet", "mixed*"]
    for number, rows in enumerate(thirds):
        frame[rows].to_csv(folder / f"part{number}.csv", index=False)
        frame[rows].to_parquet(folder / f"part{number}.parquet")
    frame[thirds[0]].to_parquet(folder / "mixed0.parquet")
    frame[thirds[1]].to_csv(folder / "mixed1.csv", index=False)
    frame[thirds[2]].to_csv(folder / "mixed2.csv", index=False)
    if not {"durations", "bytes"} & {*frame}:  # not every library can write these as text
        pyarrow.csv.write_csv(table, folder / "arrow.csv")
        pl.from_pandas(frame).write_csv(folder / "polars.csv")
        files += ["arrow.csv", "polars.csv"]
    for name in files:
        yield name, str(folder / name), {}
        yield f"{name}, streamed", str(folder / name), STREAMED


def fitted(formula, data, options):
    """The model, or the error less its row, which each format numbers in its own way."""
    try:
        return berkson.fit(formula, data, penalty=berkson.Penalty(0, strength=0.01), **options)
    except InputError as error:
        return re.sub(r"row \d+( \(index \d+\)| of partition \d+| of \w+\.\w+)?", "row", str(error))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_route(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(places, "_PIECE_ROWS", (100, 100))
    frame, formula = messy_table(np.random.default_rng(seed))
    expected = fitted(formula, frame, {})
    risks = None if isinstance(expected, str) else expected.predict(frame)
    for name, data, options in routes(frame, tmp_path):
        found, where = fitted(formula, data, options), f"{formula} of {list(frame)} by {name}"
        if risks is None:
            assert found == expected, where
            continue
        assert not isinstance(found, str), f"{where}: {found}"
        assert (found.names, found.nobs) == (expected.names, expected.nobs), where
        assert found.recipe.fingerprint.matches(expected.recipe.fingerprint), where
        np.testing.assert_allclose(found.coef, expected.coef, rtol=1e-5, atol=1e-6, err_msg=where)
        np.testing.assert_allclose(found.predict(frame), risks, atol=1e-6, err_msg=where)
        if not options:
            np.testing.assert_allclose(expected.predict(data), risks, atol=1e-12, err_msg=where)
