"""Rows of Dask collections stay with their outcomes, with a client and without."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

from berkson import InputError, LogisticRegression, LogisticRegressionCV, logistic_path

COLUMNS = ["x", "z"]
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(size=(1200, 3)), columns=["x", "z", "shift"]).assign(
    y=lambda t: (RANDOM.logistic(size=1200) < 2 * t.x - t.z + t["shift"]).astype(int),
    w=RANDOM.uniform(0, 3, 1200),
    key=np.arange(1200) * 7 % 300,
)


@pytest.fixture(scope="module", params=["no client", "client"], autouse=True)
def scheduler(request):
    if request.param == "no client":
        yield
        return
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as workers, Client(workers):
        yield


def parts(table=TABLE, count=4):
    return dd.from_pandas(table, npartitions=count, sort=False)


def merged():
    return parts().merge(parts(pd.DataFrame({"key": np.arange(300)}), 3), on="key")


def assert_paired(frame, table):
    found, expected = (
        LogisticRegression().fit(t[COLUMNS], t.y, t.w, offset=t["shift"]) for t in (frame, table)
    )
    assert_allclose(found.coef_, expected.coef_, rtol=1e-4)
    scores = [found.score(t[COLUMNS], t.y, t.w, offset=t["shift"]) for t in (frame, table)]
    assert scores[0] == pytest.approx(scores[1])
    lazy = found.decision_function(frame[COLUMNS], offset=frame["shift"])
    wanted = found.decision_function(table[COLUMNS], offset=table["shift"])
    assert_allclose(np.sort(lazy.compute()), np.sort(wanted), atol=1e-12)


@pytest.mark.parametrize(
    "make",
    [
        merged,
        lambda: parts().set_index("key"),
        lambda: parts().shuffle("key").reset_index(drop=True),
        lambda: parts().drop_duplicates(),
        lambda: parts().map_partitions(lambda part: part.sample(frac=1).reset_index(drop=True)),
        lambda: parts().sort_values("key"),
        lambda: merged().query("key >= 0").repartition(npartitions=2),
    ],
)
def test_reordered_frames(make):
    assert_paired(make(), TABLE)


def test_parquet_files(tmp_path):
    parts(TABLE.assign(note="unused"), 6).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    assert_paired(frame[frame.key > 99], TABLE[TABLE.key > 99])
    expected = LogisticRegression().fit(TABLE[COLUMNS], TABLE.y)
    for y in (frame.y, TABLE.y, parts(count=5).y, frame.y.values):
        found = LogisticRegression().fit(frame[COLUMNS], y)
        assert_allclose(found.coef_, expected.coef_, rtol=1e-4)
    assert_allclose(found.predict(frame[COLUMNS]).compute(), found.predict(TABLE[COLUMNS]))


@pytest.mark.filterwarnings("ignore:.*edge of its grid")
def test_groups_and_weights_in_cross_validation():
    found, expected = (
        LogisticRegressionCV(Cs=[1.0], cv=GroupKFold(2)).fit(t[COLUMNS], t.y, t.w, groups=t.key)
        for t in (merged(), TABLE)
    )
    assert_allclose(found.scores_, expected.scores_, rtol=1e-4)
    frame, risks = merged(), found.predict_proba(TABLE[COLUMNS])[:, 1]
    auc = found.set_params(scoring="roc_auc").score(frame[COLUMNS], frame.y, frame.w)
    assert auc == pytest.approx(roc_auc_score(TABLE.y, risks, sample_weight=TABLE.w))


def test_an_order_that_cannot_be_known_is_refused():
    frame = merged()
    for X, y in (
        (frame[COLUMNS], TABLE.y.to_numpy()),
        (frame[COLUMNS], parts().y),
        (TABLE[COLUMNS], frame.y),
        (frame[COLUMNS].values, frame.y.values),
    ):
        with pytest.raises(InputError, match="same Dask shuffle"):
            LogisticRegression().fit(X, y)
    for y in (TABLE.y[::-1], parts(TABLE[::-1]).y):
        with pytest.raises(InputError, match="another order"):
            LogisticRegression().fit(parts()[COLUMNS], y)
        model = LogisticRegression().fit(TABLE[COLUMNS], TABLE.y)
        with pytest.raises(InputError, match="index of offset differs"):
            model.predict(parts()[COLUMNS], offset=y).compute()


@pytest.mark.parametrize("n_partitions", [1, 2])
def test_a_merge_without_a_shuffle_has_no_fixed_order_either(n_partitions):
    keys = parts(pd.DataFrame({"key": np.arange(300)}), n_partitions)
    frame = keys.merge(parts(), on="key", broadcast=True)
    assert_paired(frame, TABLE)
    with pytest.raises(InputError, match="same Dask shuffle"):
        LogisticRegression().fit(frame[COLUMNS], frame.y.compute().to_numpy())


def test_a_persisted_frame_has_one_order():
    frame = parts().shuffle("key").persist()
    found = LogisticRegression().fit(frame[COLUMNS].values, frame.y.compute())
    expected = LogisticRegression().fit(TABLE[COLUMNS], TABLE.y)
    assert_allclose(found.coef_, expected.coef_, rtol=1e-4)


def test_bad_input_is_named():
    frame = parts(TABLE.assign(id=np.arange(1200), day=pd.Timestamp("2020-01-01")))
    for fit in (LogisticRegression().fit, LogisticRegressionCV().fit, logistic_path):
        with pytest.raises(InputError, match="identifier"):
            fit(frame[COLUMNS], frame.id)
    with pytest.raises(InputError, match="Column 'day'"):
        LogisticRegression().fit(frame[["x", "day"]], frame.y)
    X = np.ma.masked_greater(TABLE[COLUMNS].to_numpy(), 3)
    with pytest.raises(InputError, match="contains NaN"):
        LogisticRegression().fit(da.from_array(X, (400, 2), asarray=False), TABLE.y)
    with pytest.raises(InputError, match=r"partition 3: .*no label in row 299"):
        LogisticRegression().fit(frame[COLUMNS], np.ma.array(TABLE.y, mask=TABLE.index == 1199))
    with pytest.raises(InputError, match="fitted with an offset"):
        LogisticRegression().fit(frame[COLUMNS], frame.y, offset=1).predict(frame[COLUMNS])
