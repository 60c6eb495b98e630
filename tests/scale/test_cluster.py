"""Fits on a real cluster of worker processes."""

import json
import os
import signal
from unittest.mock import patch

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from scipy import sparse
from typer.testing import CliRunner

import berkson
from berkson import InputError, LogisticRegression, LogisticRegressionCV, SeparationWarning
from berkson.cli.app import app
from berkson.engine.storage import cluster

CHUNKS = (300, 0, 500, 1100, 1100)


@pytest.fixture(scope="module")
def client():
    with (
        patch.object(cluster, "FAN_IN", 3),  # so that a few partitions make a tree of sums
        cluster.local_cluster(2) as workers,
        Client(workers) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 5)) * [1, 10, 0.1, 1, 1e3] + [0, 50, 0, 0, 1.7e9]
    codes = np.digitize(X[:, 0] + X[:, 2] * 5 + random.logistic(size=len(X)), [-1, 1])
    codes[:300] = 0  # a partition of one class
    return X, codes, random.uniform(0, 2, len(X))


def split(*arrays):
    return [da.from_array(array, (CHUNKS, *array.shape[1:])) for array in arrays]


def partitioned(table):
    return dd.from_delayed(
        [
            dask.delayed(table[run])
            for run in (slice(1200), slice(0), slice(1200, 5000), slice(5000, None))
        ]
    )


def assert_same_fit(found, expected):
    np.testing.assert_array_equal(found.classes_, expected.classes_)
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(found.intercept_, expected.intercept_, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"C": np.inf}, [False, True, True]),
        ({"C": 0.1, "class_weight": "balanced"}, ["low", "mid", "high"]),
        ({"C": 0.01, "l1_ratio": 1}, [0, 0, 1]),
    ],
)
def test_arrays(client, rows, options, labels):
    X, y, weights = rows[0], np.array(labels)[rows[1]], rows[2]
    found = LogisticRegression(**options).fit(*split(X, y, weights))
    assert_same_fit(found, LogisticRegression(**options).fit(X, y, weights))


def test_any_chunking(client, rows):
    X, y, offset = rows[0], rows[1] > 0, rows[2]
    found = LogisticRegression().fit(
        da.from_array(X, (1000, 2)), da.from_array(y, 700), offset=offset
    )
    assert_same_fit(found, LogisticRegression().fit(X, y, offset=offset))


def test_sparse_chunks(client):
    X = sparse.random(900, 40, density=0.1, format="csr", rng=0)
    y = X[:, :5].sum(axis=1).A1 > 0.2
    chunks = da.from_array(X, (300, -1), asarray=False)
    assert_same_fit(LogisticRegression().fit(chunks, y), LogisticRegression().fit(X, y))


def test_cross_validation(client, rows):
    X, y = rows[0], rows[1] > 0
    found = LogisticRegressionCV(Cs=[0.001, 1], cv=2)
    with pytest.warns(UserWarning, match="edge of its grid"):
        expected = LogisticRegressionCV(Cs=[0.001, 1], cv=2).fit(X, y)
        found.fit(da.from_array(X, (1500, -1)), y)
    assert_same_fit(found, expected)
    np.testing.assert_allclose(found.scores_, expected.scores_, rtol=1e-6)


def test_predictions_are_lazy(client, rows, table):
    X, y = rows[0], rows[1]
    fit = LogisticRegression().fit(X, y)
    methods = "predict", "predict_proba", "predict_log_proba", "decision_function"
    expected = [getattr(fit, method)(X) for method in methods]
    found = [getattr(fit, method)(*split(X)) for method in methods]
    assert [each.shape for each in found] == [each.shape for each in expected]
    fit.fit(X, y > 0)  # must not reach back into them
    for computed, wanted in zip(dask.compute(*found), expected, strict=True):
        np.testing.assert_allclose(computed, wanted, atol=1e-9)

    model = berkson.fit("ill ~ age + site", table)
    lazy = model.predict(partitioned(table), interval=0.95, reasons=True)
    assert isinstance(lazy, dd.DataFrame)
    expected = model.predict(table, interval=0.95, reasons=True)
    pd.testing.assert_frame_equal(lazy.compute(), expected, check_dtype=False)


def test_estimators_take_frames(client, table):
    complete, names = table.fillna({"age": 50}), ["age", "dose", "smoker"]
    frame = partitioned(complete)
    found = LogisticRegression().fit(frame[names], frame["ill"])
    expected = LogisticRegression().fit(complete[names], complete["ill"])
    assert_same_fit(found, expected)
    assert found.feature_names_in_.tolist() == names
    assert (found.predict(frame[names]).compute() == expected.predict(complete[names])).all()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("ill ~ rcs(age, 3) + site * smoker", {"cluster": "ward", "missing": "impute"}),
        ("grade ~ age + site", {"cov": "HC2", "counts": "copies"}),
        ("ill ~ age + dose + site", {"penalty": berkson.Penalty(strength=0.01)}),
    ],
)
def test_frames(client, table, assert_same, formula, options):
    found = berkson.fit(formula, partitioned(table), **options)
    assert_same(found, berkson.fit(formula, table, **options))


def test_separation_and_evaluation(client, table, assert_same):
    table = table.assign(leak=(table.ill == "yes") & (table.ward == 3))
    with pytest.warns(SeparationWarning):
        found = berkson.fit("ill ~ age + leak", partitioned(table), method="ml")
        assert_same(found, berkson.fit("ill ~ age + leak", table, method="ml"))
    model = berkson.fit("ill ~ age", table)
    assert str(berkson.evaluate(model, partitioned(table))) == str(berkson.evaluate(model, table))


def test_bad_input_names_its_partition(client, rows, table):
    X, y = rows[0].copy(), rows[1]
    with pytest.raises(InputError, match="one class"):
        LogisticRegression().fit(*split(X, 0 * y))
    with pytest.raises(InputError, match="inconsistent numbers"):
        LogisticRegression().fit(*split(X), y[1:])
    X[310, 3] = np.nan
    with pytest.raises(InputError, match=r"partition 2: .*X contains NaN in column 3, row 10"):
        LogisticRegression().fit(*split(X, y))
    with pytest.raises(InputError, match="needs its rows in memory"):
        berkson.GradientDescentClassifier().fit(*split(X, y))
    with pytest.raises(InputError, match="cannot stream"):
        berkson.validate(berkson.fit("ill ~ age", table), partitioned(table))


def test_only_sums_leave_the_workers(client, monkeypatch):
    random, gathered, gather = da.random.default_rng(0), [], cluster._gather
    X = random.normal(size=(400_000, 4), chunks=(40_000, 4))
    y = X[:, 0] + random.logistic(size=len(X), chunks=40_000) > 0

    def measured(client, futures):
        gathered.append(gather(client, futures))
        return gathered[-1]

    monkeypatch.setattr(cluster, "_gather", measured)
    fit = LogisticRegression().fit(X, y)
    assert fit.coef_[0] == pytest.approx([1, 0, 0, 0], abs=0.02)
    assert cluster._Held(gathered).__sizeof__() < len(X) / 10  # bytes


def test_the_command_line_joins_a_cluster(client, folder):
    command = ["fit", str(folder), "--target", "ill", "--exclude", "grade,wins", "--json"]
    here = CliRunner().invoke(app, command)
    there = CliRunner().invoke(app, [*command, "--scheduler", client.scheduler.address])
    assert there.exit_code == 0, there.output
    assert json.loads(there.stdout)["loglik"] == pytest.approx(json.loads(here.stdout)["loglik"])


def test_a_worker_killed_mid_fit(client, table, assert_same, monkeypatch):
    rounds, gather, victims, killed_in_round = [], cluster._gather, [], 9  # among the Newton steps

    def deadly(client, futures):
        rounds.append(len(futures))
        if len(rounds) == killed_in_round:
            holder = max(client.has_what().items(), key=lambda worker: len(worker[1]))[0]
            victims.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(victims[0], signal.SIGKILL)
        return gather(client, futures)

    monkeypatch.setattr(cluster, "_gather", deadly)
    found = berkson.fit("ill ~ age + site", partitioned(table), cov="HC0")
    assert len(rounds) > killed_in_round + 2
    assert victims[0] not in client.run(os.getpid).values()
    assert_same(found, berkson.fit("ill ~ age + site", table, cov="HC0"))


def test_a_vast_code_is_named_with_three_classes(client):
    X, y = np.random.default_rng(0).normal(size=(300, 2)), np.arange(300) % 3
    X[150, 1] = 1e20
    with pytest.raises(InputError, match=r"1e\+20 in column 1, row 50"):
        LogisticRegression().fit(da.from_array(X, (100, 2)), da.from_array(y, 100))
