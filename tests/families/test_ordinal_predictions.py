"""What ordinal models predict, against clm and against closed forms."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from r_cases import read_data
from scipy import stats

import berkson
from berkson import InputError

EXPECTED = json.loads(Path(__file__).with_name("expected.json").read_text())["ordinal"]
BIRTHS = read_data("birthwt").assign(visits=lambda d: d.ftv.clip(upper=3))
CDF = {"logit": stats.logistic.cdf, "probit": stats.norm.cdf, "cloglog": stats.gumbel_l.cdf}
links = pytest.mark.parametrize("link", CDF)


def continuous(n):
    random = np.random.default_rng(0)
    x = random.normal(size=n)
    return pd.DataFrame({"x": x, "y": x + random.logistic(size=n)})


@links
def test_classes_and_their_intervals_are_clms(link):
    model = berkson.fit("visits ~ age + lwt + race + smoke", BIRTHS, ordered=True, link=link)
    found, risks = model.predict(BIRTHS[:3], interval=0.95), EXPECTED[link]["risks"]
    assert_allclose(found, np.hstack([risks["fit"], risks["lwr"], risks["upr"]]), rtol=1e-6)
    assert list(found.columns[3:6]) == [3, "lower:0", "lower:1"]


@links
@pytest.mark.parametrize("outcome", ["visits", "bwt"])
def test_tails_means_and_quantiles_follow_from_the_coefficients(link, outcome):
    data = BIRTHS.assign(known=BIRTHS.lwt / 50)
    model = berkson.fit(f"{outcome} ~ age", data, ordered=True, link=link, offset="known")
    linear = (data.age * model.coef["age"] + data.known).to_numpy()[:, None]
    below, values = CDF[link](model.coef.to_numpy()[1:] - linear), np.array(model.classes)
    table = np.diff(below, prepend=0, append=1)
    assert_allclose(model.predict(data), table, atol=1e-12)
    assert_allclose(model.predict(data, statistic="mean"), table @ values, rtol=1e-11)
    assert_allclose(model.predict(data, above=values[1] + 0.5), 1 - below[:, 1], atol=1e-12)
    for statistic, share in [("median", 0.5), (0.01, 0.01), (0.999, 0.999)]:
        assert_allclose(model.predict(data, statistic=statistic), values[(below < share).sum(1)])


def test_two_ordered_classes_predict_as_the_binary_model():
    ordinal, binary = (berkson.fit("low ~ age + race", BIRTHS, ordered=o) for o in (True, False))
    expected = binary.predict(BIRTHS, 0.9)
    assert_allclose(ordinal.predict(BIRTHS, 0.9, above=0), expected, rtol=1e-7)
    assert_allclose(ordinal.predict(BIRTHS, 0.9)[[1, "lower:1", "upper:1"]], expected, rtol=1e-7)


def test_a_tails_interval_survives_many_thresholds(monkeypatch):
    data = continuous(150)
    lean = berkson.fit("y ~ x", data, ordered=True).predict(data[:5], 0.95, above=0.3)
    for module in ("inference.ordinal_basis", "model.fitted"):
        monkeypatch.setattr(f"berkson.{module}.MOST_JOINT_THRESHOLDS", 200)
    full = berkson.fit("y ~ x", data, ordered=True).predict(data[:5], 0.95, above=0.3)
    assert_allclose(lean, full, rtol=1e-7)


def test_thousands_of_classes_build_no_table_unasked():
    data = continuous(6000)
    model = berkson.fit("y ~ x", data, ordered=True)
    for rows, interval in [(data, None), (data[:2], 0.95)]:
        with pytest.raises(InputError, match=r"6,000 classes.*above="):
            model.predict(rows, interval)
    assert_allclose(model.predict(data[:2]).sum(axis=1), 1)
    for statistic in ("mean", "median"):
        assert (model.predict(data, statistic=statistic) - data.x).abs().mean() < 0.08
    assert len(str(model.summary()).splitlines()) < 60
    assert model.cov.shape == (1, 1)
    assert "at most 30 classes" in model.proportional_odds_test(data).reason["x"]


def test_an_empty_class_keeps_a_column_of_zeros():
    data = BIRTHS.assign(grade=BIRTHS.visits.map({0: "none", 1: "one", 2: "many", 3: "many"}))
    model = berkson.fit("grade ~ age", data, ordered=["none", "one", "few", "many"])
    assert list(model.coef.index) == ["age", "none|one", "one|many"]
    assert "'few'" in " ".join(model.notices)
    new = pd.DataFrame({"age": [20, None]})
    table = model.predict(new, reasons=True)
    assert list(table) == ["none", "one", "few", "many", "reason"]
    assert table.few[0] == 0
    assert table.iloc[1, :4].isna().all()
    assert_allclose(model.predict(new, above="few"), table.many)
    assert model.predict(new, statistic=0.99).tolist() == ["many", np.nan]


def test_rows_that_the_data_do_not_determine_get_no_score():
    data = BIRTHS.assign(twice=2 * BIRTHS.age + 1)
    model = berkson.fit("visits ~ age + twice", data, ordered=True)
    found = model.predict(pd.DataFrame({"age": [20, 20], "twice": [41, 30]}), 0.95, reasons=True)
    plain = berkson.fit("visits ~ age", data, ordered=True).predict(data[data.age == 20], 0.95)
    assert_allclose(found.iloc[0, :-1].astype(float), plain.iloc[0], rtol=1e-7)
    assert "not estimable" in found.reason[1]
    assert found.iloc[1, :-1].isna().all()


@links
def test_separated_rows_get_the_limit(link):
    data = BIRTHS.assign(top=(BIRTHS.visits == 3) & (BIRTHS.age > 25))
    with pytest.warns(berkson.SeparationWarning, match="penalty='ridge'"):
        model = berkson.fit("visits ~ lwt + top", data, ordered=True, link=link)
    rest = berkson.fit("visits ~ lwt", data[~data.top], ordered=True, link=link)
    assert (model.predict(data[data.top]) == [0, 0, 0, 1]).all(axis=None)
    assert (model.predict(data[data.top], statistic="mean") == 3).all()
    assert_allclose(model.predict(data[~data.top], 0.95), rest.predict(data[~data.top], 0.95), 1e-5)
    assert "Firth" not in str(model.summary(data))


def test_an_unseen_level_is_an_average_one_under_a_penalty():
    data = BIRTHS.assign(site=np.resize(list("abc"), len(BIRTHS)))
    penalty = berkson.Penalty(0, strength=0.01)
    model = berkson.fit("visits ~ age + site", data, ordered=True, penalty=penalty)
    new = pd.DataFrame({"age": 20, "site": list("abcz")})
    scores = stats.logistic.ppf(model.predict(new, above=1))
    assert scores[3] == pytest.approx(scores[:3].mean())


def test_dask_frames_are_scored_alike():
    frames = pytest.importorskip("dask.dataframe")
    model = berkson.fit("visits ~ age", BIRTHS, ordered=True)
    for options in ({}, {"above": 1, "interval": 0.9}, {"statistic": "median"}):
        found = model.predict(frames.from_pandas(BIRTHS, 3), **options).compute()
        assert_allclose(found, model.predict(BIRTHS, **options))


@pytest.mark.parametrize(
    "options",
    [{"above": 3}, {"above": "x"}, {"statistic": 50}, {"statistic": "mean", "interval": 0.9}],
)
def test_questions_with_no_answer_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        berkson.fit("visits ~ age", BIRTHS, ordered=True).predict(BIRTHS, **options)


def test_the_command_line_fits_saves_and_scores(tmp_path):
    def run(line):
        command = [sys.executable, "-m", "berkson", *line.split()]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    BIRTHS.to_csv(tmp_path / "d.csv", index=False)
    model = berkson.fit("visits ~ age", BIRTHS, ordered=True, link="probit")
    line = "fit d.csv -f visits~age --order 0,1,2,3,4 --link probit --proportional-odds-test"
    shown = json.loads(run(f"{line} --json -o m.json"))
    assert (shown["order"], shown["link"], shown["ratio"]) == ([0, 1, 2, 3, 4], "probit", None)
    assert shown["proportional_odds_test"][0]["df"] == 2
    table = pd.read_csv(io.StringIO(run("predict m.json d.csv")))
    assert_allclose(table.iloc[:, :5], model.predict(BIRTHS).assign(empty=0))
    table = pd.read_csv(io.StringIO(run("predict m.json d.csv --above 1 --interval")))
    assert_allclose(table.iloc[:, :3], model.predict(BIRTHS, 0.95, above=1))
    table = pd.read_csv(io.StringIO(run("predict m.json d.csv --statistic 0.8")))
    assert_allclose(table["quantile"], model.predict(BIRTHS, statistic=0.8))
