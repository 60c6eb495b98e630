"""Every type of column works or is refused by name, and a value is one level in any storage."""

import datetime as dt
import uuid
from decimal import Decimal

import dask.dataframe as dd
import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

import berkson
from berkson import InputError
from berkson.model.scoring import linear_scores
from berkson.tables.opening import open_source
from berkson.tables.reading import summary
from berkson.tables.recipe.variables import values_of

# Risks of 0.3 and 0.6, so the odds ratio of x is 3.5.
X = np.repeat([0, 1], 100)
Y = (np.arange(200) % 100 < np.where(X, 60, 30)).astype(int)
RISKS = np.where(X, 0.6, 0.3)
LOG_RATIO = pytest.approx(np.log(3.5))

KEYS = [uuid.UUID(int=1), uuid.UUID(int=2**127)]
DAYS = [dt.date(2024, 1, 1), dt.date(2024, 1, 2)]
ARROW = {
    "float16": pa.array(np.array([0.1, 0.7], np.float16)),
    "uint64": pa.array([0, 2**64 - 1], pa.uint64()),
    "decimal256": pa.array([Decimal("0.70"), Decimal("1E+3")], pa.decimal256(50, 2)),
    "bytes": pa.array([b"no", b"\xff\xfe"]),
    "fixed bytes": pa.array([b"ab", b"cd"], pa.binary(2)),
    "bytes view": pa.array([b"ab", b"cd"], pa.binary_view()),
    "text view": pa.array(["ab", "cd"], pa.string_view()),
    "uuid": pa.array([key.bytes for key in KEYS], pa.uuid()),
    "bool8": pa.array([0, 1], pa.int8()).cast(pa.bool8()),
    "date64": pa.array(DAYS, pa.date64()),
    "nanosecond time": pa.array([1, 2], pa.time64("ns")),
    "nanosecond stamp": pa.array([1, 2], pa.timestamp("ns", "Asia/Tokyo")),
    "far stamp": pa.array([0, 10**11], pa.timestamp("s")),
    "duration": pa.array([1, 2], pa.duration("ns")),
    "calendar interval": pa.array([(1, 0, 0), (2, 0, 0)], pa.month_day_nano_interval()),
    "dictionary": pa.array([2.5, 0.5]).dictionary_encode(),
    "null level": pa.DictionaryArray.from_arrays([0, 1], ["a", "b", None]),
    "list": pa.array([[1], [1, 2]]),
    "struct": pa.array([{"a": 1}, {"a": 2}]),
    "map": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)),
}
PANDAS = {
    "period": pd.period_range("2024-01", periods=2, freq="M"),
    "interval": pd.interval_range(0, 2),
    "bands": pd.cut([1, 5], [0, 2, 10]),
    "sparse": pd.arrays.SparseArray([0.0, 2.0]),
    "complex": np.array([1j, 2j]),
    "long double": np.array([1, 2], np.longdouble),
    "uuid": KEYS,
    "huge": [10**30, 10**31],
    "word and number": ["a", 1],
    "date and number": [DAYS[0], 1],
    "date and time": [DAYS[0], dt.datetime(2024, 1, 1, 12)],
    "bytes and text": [b"a", "b"],
    "broken text": np.array(["\udc80", "b"], object),
    "objects": [int, str],
    "list and word": [[1], "a"],
    "sets": [{1}, {2}],
    "dicts": [{"a": 1}, {"a": "b"}],
}
POLARS = {
    "int128": pl.Series([1, 2], dtype=pl.Int128),
    "object": pl.Series(KEYS, dtype=pl.Object),
    "time": pl.Series([dt.time(1), dt.time(2)]),
    "bytes": pl.Series([b"a", b"b"]),
    "array": pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Int8, 2)),
    "list of text": pl.Series([["a"], ["b"]]),
    "struct": pl.Series([{"a": "x"}, {"a": "y"}]),
}
NESTED = ("list", "struct", "map", "tensor", "array", "sets", "dicts")


def tables():
    for name, pair in ARROW.items():
        yield (
            f"arrow {name}",
            pa.table({"y": Y, "x": X, "v": pa.concat_arrays([pair[x : x + 1] for x in X])}),
        )
    runs = pa.RunEndEncodedArray.from_arrays([100, 200], ["a", "b"])
    yield "arrow runs", pa.table({"y": Y, "x": X, "v": runs})
    for name, pair in PANDAS.items():
        values = pd.Series(pair, dtype=object if name == "broken text" else None)
        yield (
            f"pandas {name}",
            pd.DataFrame({"y": Y, "x": X, "v": values.take(X).set_axis(range(200))}),
        )
    for name, pair in POLARS.items():
        yield f"polars {name}", pl.DataFrame({"y": Y, "x": X, "v": pair.gather(X)})


TABLES = dict(tables())


def stored(name, path):
    """The table by each route that can hold its type."""
    table = TABLES[name]
    yield table, None
    if "object" in name or " and " in name:  # Arrow would not keep these values
        return
    try:
        pq.write_table(pa.table(table), path)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        return
    yield from [(path, None), (path, "1kB")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TABLES)
def test_every_type(name, tmp_path):
    for data, memory in stored(name, tmp_path / "d.parquet"):
        assert berkson.fit("y ~ x", data, memory=memory).coef["x"] == LOG_RATIO
        assert berkson.fit("y ~ .", data, memory=memory).predict(data).tolist() == pytest.approx(
            RISKS
        )
        model = berkson.fit("y ~ C(v)", data, memory=memory)
        assert model.predict(data).tolist() == pytest.approx(RISKS)
        if any(word in name for word in NESTED) and " and " not in name:
            with pytest.raises(InputError, match="'v' holds lists or records"):
                berkson.fit("y ~ v", data, memory=memory)
            assert "'v' (lists or records)" in str(
                berkson.fit("y ~ .", data, memory=memory).notices
            )
        else:
            assert model.predict(TABLES[name]).tolist() == pytest.approx(RISKS)


def rows(pair, dtype=None):
    return pd.DataFrame({"y": Y, "v": pd.Series(pair, dtype=dtype).take(X).to_numpy()})


@pytest.mark.parametrize(
    "storages",
    [
        [[False, True], [0, 1], [-0.0, 1.0], ["FALSE", "true"], [b"0", b"1"]],
        [np.float32([0.1, 0.7]), ["0.10", "0.7"], [Decimal("0.1"), Decimal("0.70")]],
        [np.float32([1 / 3, 2 / 3]), np.float32([1 / 3, 2 / 3]).astype(float)],
        [DAYS, pd.to_datetime(DAYS), ["2024-01-01T00:00:00.000", "2024-01-02"]],
        [
            pd.to_timedelta(["1h", "2D"]),
            ["0 days 01:00:00", "2 days"],
            ["1:00:00", "2 days, 0:00:00"],
        ],
    ],
)
def test_a_model_scores_a_level_in_any_storage(storages):
    for fitted in storages:
        model = berkson.fit("y ~ C(v)", rows(fitted))
        for scored in storages:
            assert model.predict({"v": scored}).tolist() == pytest.approx([0.3, 0.6])


@pytest.mark.parametrize("pair", [np.float32([0.1, 0.3]), [Decimal("0.10"), Decimal("0.30")]])
def test_a_short_decimal_equals_its_text(pair):
    assert berkson.fit("y ~ I(v > 0.1)", rows(pair)).coef.iloc[1] == LOG_RATIO


def test_durations_are_days_at_any_resolution():
    model = berkson.fit("y ~ v", rows(pd.to_timedelta(["12h", "36h"])))
    assert model.coef["v"] == LOG_RATIO
    assert "number of days" in model.notices[0]
    for stay in (np.timedelta64(2160, "m"), dt.timedelta(1.5), "1 days 12:00:00", 1.5):
        assert model.predict({"v": stay}).item() == pytest.approx(0.6)
    stays = rows(pd.to_timedelta(["12h", "36h"]))
    assert berkson.fit("y ~ 1", stays, offset="v").predict(stays).mean() == pytest.approx(0.45)
    plain = berkson.fit("y ~ v", rows([0, 1]))
    assert "duration" in plain.predict({"v": dt.timedelta(1)}, reasons=True).reason.item()


@pytest.mark.parametrize("memory", [None, "1kB"])
def test_categories_keep_their_order_in_parquet(tmp_path, memory):
    path, levels = tmp_path / "d.parquet", ["low", "medium", "high"]
    frame = pd.DataFrame({"y": Y, "v": pd.Categorical.from_codes(2 * X, levels, ordered=True)})
    frame.assign(n=pd.Categorical(X + 7)).to_parquet(path, row_group_size=50)
    assert berkson.fit("y ~ v", path, memory=memory).coef["v[T.high]"] == LOG_RATIO
    assert berkson.fit("y ~ n", path, memory=memory).coef["n[T.8]"] == LOG_RATIO
    assert open_source(path).read(["v"])["v"].kind.order == tuple(levels)


def test_a_stored_index_is_no_predictor():
    frame = pd.DataFrame({"y": Y, "x": X}, index=np.argsort(Y))
    assert berkson.fit("y ~ .", pa.Table.from_pandas(frame)).names == ["Intercept", "x"]


def test_series_are_matched_by_label():
    y, x = pd.Series(Y), pd.Series(X)[::-1]
    model = berkson.fit("y ~ x", {"y": y, "x": x})
    assert model.coef["x"] == LOG_RATIO
    assert model.predict({"x": x}).sort_index().tolist() == pytest.approx(RISKS)
    assert berkson.fit("y ~ x", {"y": y, "x": x[10:]}).rows.left_out == {"missing x": 10}
    for other in ({"z": X}, {"z": pd.Series(X, X)}):
        with pytest.raises(InputError, match="'y' and 'x' label their rows differently"):
            berkson.fit("y ~ x", {"y": y, "x": x, **other})


@pytest.mark.parametrize("values", [X, X * 1.0, X > 0, np.array(["a", "b"])[X]])
def test_masked_cells_are_missing(values):
    x = np.ma.masked_array(values, np.arange(200) < 10)
    assert berkson.fit("y ~ x", {"y": Y, "x": x}).rows.left_out == {"missing x": 10}


def test_a_list_of_dicts_is_a_table():
    model = berkson.fit("y ~ x", pd.DataFrame({"y": Y, "x": X}).to_dict("records"))
    np.testing.assert_allclose(model.predict([{"x": 0}, {"z": 1}, {"x": 1}]), [0.3, np.nan, 0.6])


def test_dask_rows_stay_together(tmp_path):
    frame = dd.from_pandas(pd.DataFrame({"k": np.arange(200) * 7 % 50, "y": Y, "x": X}), 4)
    frame.to_parquet(tmp_path)
    keys = dd.from_pandas(pd.DataFrame({"k": range(50)}), 3)
    for each in (frame.merge(keys, on="k"), frame.set_index("k"), dd.read_parquet(tmp_path)):
        model = berkson.fit("y ~ x", each)
        assert model.coef["x"] == LOG_RATIO
        scored = each.assign(risk=model.predict(each)).compute()
        assert scored.risk.tolist() == pytest.approx(np.where(scored.x, 0.6, 0.3))


def test_a_tally_past_its_limit_is_the_same_however_the_rows_are_divided(monkeypatch):
    monkeypatch.setattr(summary.limits, "LEVELS", 20)
    cells = np.random.default_rng(0).integers(500, size=3000)
    whole, parts = (
        summary.TextCounts.of(summary.convert.distinct_texts(cells), 20),
        summary.TextCounts(most=20),
    )
    for run in np.split(cells[::-1], 30):
        parts += summary.TextCounts.of(summary.convert.distinct_texts(run), 20)
    assert whole.settled() == parts.settled() and not parts.is_complete
    assert all(count == (cells == int(text)).sum() for text, count in parts.counts.items())
    with pytest.raises(InputError, match="Too many levels in column 'v'"):
        berkson.fit("y ~ C(v)", {"y": cells % 2, "v": cells})


@pytest.mark.parametrize(
    ("formula", "pair", "saved"),
    [
        ("y ~ C(v)", pd.to_datetime(DAYS), {"2024-01-01": "2024-01-01 00:00:00"}),
        ("y ~ v", [b"no", b"yes"], {"yes": "b'yes'"}),
        ("y ~ I(v == '1e-05')", ["1e-05", "other"], {"0.00001": "1e-05"}),
        ("y ~ C(2 * v)", np.float32([0.1, 0.7]), {"1.4": "1.399999976158142"}),
        ("y ~ C(v)", np.float32([0.1, 0.7]), {"0.7": "0.699999988079071"}),
    ],
)
def test_a_saved_model_may_spell_its_levels_otherwise(formula, pair, saved):
    model = berkson.fit(formula, rows(pair))
    ((now, then),) = saved.items()
    text = msgspec.json.encode(model.design).decode()
    assert f'"{now}"' in text
    design = msgspec.json.decode(text.replace(f'"{now}"', f'"{then}"'), type=type(model.design))
    column = open_source({"v": pair}).read_as(design.kinds)["v"]
    found, unusable = design.matrix({"v": values_of(column)}, 2)
    assert not unusable and not column.missing.any()
    assert expit(linear_scores(found, model.scoring_coef)[0]) == pytest.approx([0.3, 0.6])
