"""Validation against the truth, over time and across sites, and the advice that it gives."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import metrics as sk
from typer.testing import CliRunner

import berkson
from benchmarks.optimism import Scenario, simulate, true_metrics
from berkson.cli.app import app

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def cohort(rows=2000, slope=1.0, shift=0.0, noise=0, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 1 + noise))).add_prefix("x")
    frame["y"] = random.logistic(size=rows) < slope * frame["x0"] + shift
    return frame


def notices(result):
    return " ".join(result.notices)


def test_the_simulation_knows_the_truth():
    frame = cohort(200_000, 1.5, -1.0, noise=1)
    frame["s"] = -0.7 + 1.8 * frame["x0"] + 0.9 * frame["x1"]
    y, risks = frame["y"], expit(frame["s"])
    measured = [sk.roc_auc_score(y, risks), sk.brier_score_loss(y, risks), sk.log_loss(y, risks)]
    measured.insert(0, berkson.fit("y ~ s", frame).coef["s"])
    truth = true_metrics(np.array([-0.7, 1.8, 0.9]), -1.0, 1.5)
    np.testing.assert_allclose(truth, measured, atol=0.006)


def test_three_events_a_parameter_give_an_unbiased_slope_and_auc():
    bias = simulate(Scenario(200, 8, 0.12, 1.0), 150, ("auto",)).mean()["auto"]
    assert abs(bias["calibration_slope"]) < 0.04
    assert abs(bias["auc"]) < 0.015


def test_a_weak_signal_takes_the_ranking_and_the_slope_from_the_folds():
    frame = cohort(400, 0.3, noise=4)
    model = berkson.fit("y ~ .", frame)
    auto, folds, bootstrap = (
        berkson.validate(model, frame, 100, method=method).table["corrected"]
        for method in ("auto", "cross-validation", "bootstrap")
    )
    for key, source in (("auc", folds), ("calibration_slope", folds), ("log_loss", bootstrap)):
        assert auto[key] == source[key]


@pytest.mark.parametrize("as_time", [lambda days: days.day_of_year, lambda days: days, str])
def test_each_period_is_predicted_from_the_rows_before_it(as_time):
    frame, days = cohort(400), pd.date_range("2024-01-01", periods=200).repeat(2)
    frame["day"] = days.strftime("%Y-%m-%d") if as_time is str else as_time(days)
    shuffled = frame.sample(frac=1, random_state=0)
    result = berkson.validate(berkson.fit("y ~ x0", shuffled), shuffled, 5, time="day", folds=2)
    parts = [berkson.fit("y ~ x0", frame[:n]).predict(frame[n : n + 100]) for n in (200, 300)]
    expected = sk.log_loss(frame["y"][200:], pd.concat(parts))
    assert result.estimates["log_loss"].value == pytest.approx(expected, rel=1e-5)
    assert result.method == "time"
    assert result.tables["periods"].to_frame()["n"].tolist() == [100, 100]


@pytest.mark.parametrize("cluster", [None, "site"])
def test_each_site_is_predicted_from_the_others(cluster):
    frame = cohort(300).assign(site=np.arange(300) % 3)
    model = berkson.fit("y ~ x0", frame, cluster=cluster)
    table = berkson.validate(model, frame, 5, site="site").tables["sites"].to_frame()
    for site, own in frame.groupby("site"):
        risks = berkson.fit("y ~ x0", frame.drop(own.index)).predict(own)
        line = berkson.fit("y ~ s", own.assign(s=logit(risks)))
        row = table.iloc[site]
        assert row["predicted"] == pytest.approx(risks.mean(), rel=1e-5)
        assert row["calibration_slope"] == pytest.approx(line.coef["s"], rel=1e-4)
        assert row["auc_lower"] < sk.roc_auc_score(own["y"], risks) < row["auc_upper"]


def test_drift_is_not_called_overfitting():
    slopes = np.repeat([2.0, 0.8], 2000)
    frame = cohort(4000, slopes).assign(day=range(4000))
    later = berkson.evaluate(berkson.fit("y ~ x0", frame[:2000]), frame[2000:])
    forward = berkson.validate(berkson.fit("y ~ x0", frame), frame, 5, time="day")
    assert "after drift" in notices(later) and "changes over time" in notices(forward)
    assert "overfitting" not in (notices(later) + notices(forward)).lower()


def test_overfitting_is_still_called_so():
    frame = cohort(150, noise=15).assign(site=np.arange(150) % 5)
    model = berkson.fit("y ~ . - site", frame)
    later = berkson.evaluate(model, cohort(500, noise=15, seed=1))
    assert "overfitting" in notices(later).lower()
    assert "mark of overfitting" in notices(berkson.validate(model, frame, 50))


def test_differing_sites_are_not_called_overfitting():
    sites = np.arange(4000) % 4
    frame = cohort(4000, 1.0, np.array([-2.5, -0.5, 0.5, 1.5])[sites]).assign(site=sites)
    apart = berkson.validate(berkson.fit("y ~ x0", frame), frame, 5, site="site")
    clustered = berkson.validate(berkson.fit("y ~ x0", frame, cluster="site"), frame, 5)
    assert "For site = 0" in notices(apart) and "some clusters" in notices(clustered)
    assert "overfitting" not in (notices(apart) + notices(clustered)).lower()
    assert np.ptp(apart.estimates["calibration_in_the_large"]) > 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "day", "site": "day"}, "not both"),
        ({"time": "month"}, "place in time"),
        ({"time": "gap"}, "missing"),
        ({"site": "gap"}, "missing"),
        ({"time": "same"}, "one time"),
        ({"site": "same"}, "from 2 to"),
        ({"site": "month", "folds": 3}, "folds"),
        ({"time": "day", "method": "bootstrap"}, "leave out method"),
        ({"time": ["day"]}, "name of a column"),
    ],
)
def test_unusable_times_and_sites_are_refused(options, message):
    frame = cohort(40).assign(day=range(40), month=["May", "June"] * 20, same=1)
    frame["gap"] = frame["day"].where(frame["day"] != 7) % 3
    with pytest.raises(berkson.InputError, match=message):
        berkson.validate(berkson.fit("y ~ x0", frame), frame, 5, **options)


def test_the_command_validates_by_site_and_keeps_it_out_of_the_model(tmp_path):
    data, page = tmp_path / "data.csv", tmp_path / "page.html"
    cohort(300).assign(ward=["east", "west", "north"] * 100).to_csv(data, index=False)
    words = f"fit {data} -t y --site ward --report {page} --resamples 5".split()
    assert CliRunner().invoke(app, words).exit_code == 0
    text = page.read_text(encoding="utf-8")
    assert "ward: north" in text and "At a new site" in text and "ward[T." not in text


def test_a_subgroup_has_a_held_out_slope_only_where_the_risks_rank_it():
    random = np.random.default_rng(0)
    group, x = random.integers(2, size=2000), random.normal(size=2000)
    y = random.logistic(size=2000) < -1 + 1.5 * group * x
    data = {"y": y, "group": np.array(["flat", "steep"])[group], "x": x}
    model = berkson.fit("y ~ group * x", data)
    table = berkson.validate(model, data, by="group", resamples=20).tables["subgroups"]
    flat, steep = table.to_frame()["calibration_slope"]
    assert np.isnan(flat)
    assert abs(steep - 1) < 0.1


def test_every_site_has_a_row_of_its_own():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=750), "site": np.arange(750) % 25})
    frame["y"] = frame["x"] + random.logistic(size=750) > 0
    sites = berkson.validate(berkson.fit("y ~ x", frame), frame, 5, site="site").tables["sites"]
    assert len(sites.rows) == 25 and "others" not in str(sites)
