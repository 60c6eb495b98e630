"""Labels, masks, column types and outcomes that are not classes."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import simulate

from berkson import (
    GradientDescentClassifier,
    InputError,
    LogisticRegression,
    LogisticRegressionCV,
    logistic_path,
)
from berkson.engine.storage import memory

X, Y = simulate(200, 3)
FRAME = pd.DataFrame(X, columns=[*"abc"])
PENALISED = [
    lambda X, **options: LogisticRegression(**options).fit(X, Y).coef_,
    lambda X, **options: LogisticRegressionCV(**options).fit(X, Y).coef_,
    lambda X, **options: logistic_path(X, Y, [0.01], **options).coef,
]
FITS = [
    LogisticRegression().fit,
    LogisticRegressionCV().fit,
    GradientDescentClassifier().fit,
    logistic_path,
]


@pytest.mark.parametrize("fit", PENALISED)
@pytest.mark.parametrize("kind", [dict, pd.Series])
@pytest.mark.parametrize(
    ("table", "labels"),
    [
        (FRAME, "abc"),
        (pl.from_pandas(FRAME), "abc"),
        (X, (0, 1, 2)),
        (FRAME.set_axis([2, 0, 1], axis=1), (2, 0, 1)),
    ],
)
def test_arguments_follow_their_columns(fit, kind, table, labels):
    a, b, c = labels
    found = fit(
        table, lower=kind({c: 2, a: -9}), upper=kind({b: -3}), penalty_factor=kind({c: 0, a: 5})
    )
    expected = fit(X, lower=[-9, -np.inf, 2], upper=[np.inf, -3, np.inf], penalty_factor=[5, 1, 0])
    assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("table", "lower", "message"),
    [
        (FRAME, {"A": 0}, "lower names 'A', which X lacks. Its columns are 'a', 'b', 'c'"),
        (X, pd.Series({"a": 0, "b": 0, "c": 0}), "X has no column names"),
        (FRAME, pd.Series([0, 1], ["b", "b"]), "'b' more than once"),
        (FRAME, {"b": np.nan}, "column 'b'"),
    ],
)
def test_labels_that_fit_no_column_are_refused(table, lower, message):
    with pytest.raises(InputError, match=message):
        LogisticRegression(lower=lower).fit(table, Y)


def test_a_series_without_labels_goes_by_position():
    assert PENALISED[0](FRAME, lower=pd.Series([-9, 5, -9]))[0, 1] == 5


@pytest.mark.parametrize("fit", FITS)
def test_a_reordered_series_is_refused(fit):
    y = pd.Series(Y)
    with pytest.raises(InputError, match=r"y.loc\[X.index\]"):
        fit(FRAME, y.sort_values())
    with pytest.raises(InputError, match="index of sample_weight"):
        fit(FRAME, y, sample_weight=(y + 1)[::-1])


def test_a_reordered_series_is_refused_after_the_fit_too():
    model, backwards = LogisticRegression().fit(FRAME, Y), pd.Series(Y)[::-1]
    with pytest.raises(InputError, match="index of offset"):
        model.predict(FRAME, offset=backwards)
    with pytest.raises(InputError, match="index of y"):
        model.score(FRAME, backwards)
    with pytest.raises(InputError, match="index of groups"):
        LogisticRegressionCV().fit(FRAME, Y, groups=backwards)


@pytest.mark.parametrize("index", [np.arange(200)[::-1] * 3, [f"r{i}" for i in range(200)]])
def test_unrelated_labels_go_by_position(index):
    found = LogisticRegression().fit(FRAME, pd.Series(Y, index))
    assert_allclose(found.coef_, LogisticRegression().fit(X, Y).coef_)


def masked(values, at):
    values = np.ma.array(values)
    values[at] = np.ma.masked
    return values


@pytest.mark.parametrize("fit", FITS)
def test_masked_cells_are_missing(fit):
    with pytest.raises(InputError, match="NaN in column 1, row 7"):
        fit(masked(X.astype(int), (7, 1)), Y)
    with pytest.raises(InputError, match="no label in row 8"):
        fit(X, masked(Y, 8))
    with pytest.raises(InputError, match="sample_weight is nan in row 9"):
        fit(X, Y, sample_weight=masked(Y + 1, 9))


def test_masked_cells_are_not_scored():
    model = LogisticRegression().fit(np.ma.array(X), np.ma.array(Y))
    assert_array_equal(model.coef_, LogisticRegression().fit(X, Y).coef_)
    with pytest.raises(InputError, match="column 1, row 7"):
        model.predict(masked(X, (7, 1)))
    with pytest.raises(InputError, match="row 8"):
        model.score(X, masked(Y, 8))


BITS = (X[:, 1] > 0).astype(int).tolist()
DAYS = [datetime.datetime(2020, 1, 1 + bit) for bit in BITS]
DECIMALS = [Decimal(bit) for bit in BITS]


def beside_numbers(column):
    return (pd if isinstance(column, pd.Series) else pl).DataFrame({"a": X[:, 0], "odd": column})


@pytest.mark.parametrize(
    "column",
    [
        *(
            pd.Series(BITS).astype(type_)
            for type_ in (
                *("Int8", "UInt64", "Float32", "boolean", "float16", "category", "object", "str"),
                *("Sparse[int]", "Sparse[float]", "int64[pyarrow]", "bool[pyarrow]"),
            )
        ),
        pd.Series(DECIMALS),
        pd.Series(DECIMALS, dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
        *(pl.Series(BITS).cast(t) for t in (pl.Int128, pl.Boolean, pl.Decimal(5, 2), pl.String)),
    ],
    ids=lambda column: str(column.dtype),
)
def test_every_type_of_number_is_fitted_and_its_gaps_are_named(column):
    expected = LogisticRegression().fit(np.c_[X[:, 0], BITS], Y)
    model = LogisticRegression().fit(beside_numbers(column), Y)
    assert_allclose(model.coef_, expected.coef_)
    with pytest.raises(InputError, match="NaN in column 'odd', row 0"):
        model.predict(beside_numbers(column.shift(1)))


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(DAYS),
        pd.Series(DAYS).dt.tz_localize("UTC"),
        pd.Series(DAYS).dt.to_period("D"),
        pd.Series(DAYS).dt.date,
        pd.Series(DAYS, dtype="timestamp[ns][pyarrow]"),
        pd.Series(pd.to_timedelta(BITS)),
        pd.Series(pd.cut(X[:, 1], 3)),
        pd.Series(BITS) * 1j,
        pd.Series([[bit] for bit in BITS]),
        pd.Series([[bit] for bit in BITS], dtype=pd.ArrowDtype(pa.list_(pa.int8()))),
        pd.Series(["no", "yes"] * 100, dtype="category"),
        *(pl.Series(BITS).cast(t) for t in (pl.Date, pl.Datetime, pl.Duration, pl.Time)),
        pl.Series(["no", "yes"] * 100, dtype=pl.Enum(["no", "yes"])),
        pl.Series([[bit] for bit in BITS]),
        pl.Series([{"bit": bit} for bit in BITS]),
        pl.Series([b"\xff"] * 200),
        pl.Series([None] * 200),
    ],
    ids=lambda column: str(column.dtype),
)
def test_other_types_are_refused_by_name(column):
    table = beside_numbers(column)
    for rows in (table, table[["odd"]]):
        with pytest.raises(InputError, match="olumn 'odd'"):
            LogisticRegression().fit(rows, Y)


@pytest.mark.parametrize(
    "y",
    [
        ["no", "yes", "no", np.nan],
        *(pd.Series([0, 1, 0, None], dtype=t) for t in ("Int8", "boolean", "category", "string")),
        pd.Series([0, 1, 0, None], dtype="int8[pyarrow]"),
        pd.Series(pd.to_datetime([0, 1, 0, None])),
        *(pl.Series([0, 1, 0, None]).cast(t) for t in (pl.Int8, pl.Boolean, pl.String)),
    ],
)
def test_a_missing_label_of_any_type_is_named(y):
    with pytest.raises(InputError, match="no label in row 3"):
        LogisticRegression().fit(X[:4], y)
    assert len(LogisticRegression().fit(X[:3], y[:3]).classes_) == 2


def test_an_arrow_table_keeps_its_names():
    model = LogisticRegression(lower={"b": 5}).fit(pa.table(dict(FRAME.items())), Y)
    assert model.feature_names_in_.tolist() == [*"abc"] and model.coef_[0, 1] == 5


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(
    ("y", "intent"),
    [
        (np.arange(5000), "identifier"),
        (np.array([f"P{i}" for i in range(5000)], object), "identifier"),
        (RANDOM.normal(size=5000), "measurement"),
        (RANDOM.lognormal(5, 1, 5000).round(), "measurement"),
        (RANDOM.normal(3400, 100, 5000).astype(int), "measurement"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_an_outcome_that_is_no_class_is_refused(fit, y, intent):
    with pytest.raises(InputError, match=intent):
        fit(np.zeros((5000, 1)), y)


@pytest.mark.parametrize("fit", FITS)
def test_a_large_slip_is_refused_on_less_evidence(fit, monkeypatch):
    monkeypatch.setattr(memory, "default_memory", lambda: 10**9)
    rows, y = np.zeros((100_000, 1)), np.arange(100_000) % 1000 * 5
    with pytest.raises(InputError, match=r"needs about 4\.8 GB of memory, and 2 GB is free"):
        fit(rows, y)
    y[0] = 5001
    with pytest.raises(InputError, match="looks like a continuous measurement"):
        fit(rows, y)


LONG_TAIL = np.repeat(np.arange(150), 1 + 100 // np.arange(1, 151))


@pytest.mark.parametrize(
    "y",
    [np.arange(600) // 2 * 1000, LONG_TAIL, (LONG_TAIL * 7).astype(str).astype(object)],
    ids=["few-shot", "long tail of codes", "long tail of names"],
)
@pytest.mark.filterwarnings("error")
def test_many_real_classes_are_fitted(y):
    model = LogisticRegression().fit(RANDOM.normal(size=(len(y), 2)), y)
    assert_array_equal(model.classes_, np.unique(y))
