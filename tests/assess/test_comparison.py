import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from r_cases import read_data
from sklearn.metrics import brier_score_loss, roc_auc_score

import berkson
from berkson import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
OLD, NEW = "diabetes ~ age + mass", "diabetes ~ age + mass + glucose + triceps"


@pytest.fixture(scope="module")
def pima():
    frame = read_data("pima")
    frame = frame.assign(w=1 + frame["age"] % 3, unit=np.arange(len(frame)) % 25)
    train, test = frame.iloc[:400], frame.iloc[400:]
    return {"old": berkson.fit(OLD, train), "new": berkson.fit(NEW, train)}, train, test


def test_the_paired_test_and_the_calibration_index_match_r(pima):
    """pROC::roc.test and rms::val.prob, on the rows that both models score."""
    models, _, test = pima
    result = berkson.evaluate(models, test)
    auc = result.tables["comparison"].to_frame().loc["auc"]
    expected = [0.101088038686, 2.60584299626e-05, 0.0539754162089, 0.148200661163]
    np.testing.assert_allclose(auc[["difference", "p", "lower", "upper"]], expected, rtol=1e-7)
    indices = [each.estimates["ici"].value for each in result.evaluations.values()]
    assert indices == pytest.approx([0.0745890189, 0.0574012517], abs=5e-5)
    assert "257 of 368 rows" in result.blocks[0]
    assert "not scored by another model (106)" in result.notices[0]
    assert result.to_dict()["metrics"]["new"]["auc"] == pytest.approx(0.876546721661)


@pytest.mark.parametrize("seed", range(3))
def test_tied_risks_give_delongs_error_by_brute_force(seed):
    rng = np.random.default_rng(seed)
    y = rng.random(80) < 0.4
    risks = {name: np.clip(rng.normal(0.4 + 0.2 * y, 0.3), 0, 1).round(1) for name in "ab"}
    wins = [(np.sign(p[y][:, None] - p[~y]) + 1) / 2 for p in risks.values()]
    gain = wins[1] - wins[0]
    variance = sum(m.var(ddof=1) / len(m) for m in (gain.mean(axis=0), gain.mean(axis=1)))
    auc = berkson.evaluate_risks(y, risks).table.loc["auc"]
    np.testing.assert_allclose(auc[["difference", "se"]], [gain.mean(), variance**0.5])


def test_weights_and_clusters_of_one_model_serve_for_all(pima):
    models, train, test = pima
    both = models | {"new": berkson.fit(NEW, train, weights="w", cluster="unit")}
    result = berkson.evaluate(both, test).table
    rows = test.dropna(subset=["mass", "glucose", "triceps"])
    y, risks = rows["diabetes"] == "pos", {name: m.predict(rows) for name, m in both.items()}
    old, new = (roc_auc_score(y, p, sample_weight=rows["w"]) for p in risks.values())
    assert result.loc["auc", "difference"] == pytest.approx(new - old)
    gain = (y - risks["new"]) ** 2 - (y - risks["old"]) ** 2
    shares = rows["w"] / rows["w"].sum()
    totals = (shares * (gain - shares @ gain)).groupby(rows["unit"]).sum()
    assert result.loc["brier", "se"] == pytest.approx(np.sqrt(totals @ totals * 25 / 24))
    given = berkson.evaluate_risks(y, risks, weights=rows["w"], cluster=rows["unit"])
    pd.testing.assert_frame_equal(given.table, result)


def test_a_model_does_not_differ_from_itself(pima):
    models, train, _ = pima
    result = berkson.evaluate({"a": models["old"], "b": models["old"]}, train)
    assert (result.table["p"] == 1).all()
    assert "no model was fitted to" in result.notices[0]


def test_models_that_cannot_be_paired_are_refused(pima):
    models, train, test = pima
    reversed_event = berkson.fit(NEW, train, positive="neg")
    with pytest.raises(InputError, match="same outcome"):
        berkson.evaluate(models | {"new": reversed_event}, test)
    weighted = {w: berkson.fit(OLD, train, weights=w) for w in ("w", "age")}
    with pytest.raises(InputError, match="different weights"):
        berkson.evaluate(weighted, test)
    with pytest.raises(InputError, match="two or more"):
        berkson.evaluate({"old": models["old"]}, test)


def test_shuffled_risks_get_their_models_evaluation(pima):
    models, _, test = pima
    risks = models["new"].predict(test)
    result = berkson.evaluate_risks(test["diabetes"], risks.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(result.table, berkson.evaluate(models["new"], test).table)
    backwards = berkson.evaluate_risks(test[["diabetes"]], risks.to_frame()[::-1])
    pd.testing.assert_frame_equal(backwards.table, result.table)
    events = (test["diabetes"] == "pos")[risks.notna()].sum()
    assert result.estimates["observed_expected"].value == pytest.approx(events / risks.sum())
    assert "111 of 368" in result.notices[0]
    other = berkson.evaluate_risks(test["diabetes"], 1 - risks, positive="neg")
    assert other.estimates["auc"] == pytest.approx(result.estimates["auc"])
    assert any("positive" in n for n in berkson.evaluate_risks(test["diabetes"], 1 - risks).notices)


def test_certain_risks_count_wherever_they_can():
    rng = np.random.default_rng(1)
    risks = rng.integers(0, 11, 300) / 10
    y = rng.random(300) < risks
    inner = (risks > 0) & (risks < 1)
    result = berkson.evaluate_risks(y, risks, threshold=np.arange(1, 10) / 10)
    assert result.estimates["auc"].value == pytest.approx(roc_auc_score(y, risks))
    assert result.estimates["log_loss"].value == pytest.approx(
        -np.log(np.where(y, risks, 1 - risks)).mean()
    )
    for row in result.tables["thresholds"].records():
        assert row["flagged"] == pytest.approx(np.mean(risks >= row["threshold"]))
    y[risks.argmin()] = True
    wrong = berkson.evaluate_risks(y, risks).estimates
    assert wrong["log_loss"].value == np.inf
    assert wrong["brier"].value == pytest.approx(brier_score_loss(y, risks))
    slope = berkson.evaluate_risks(y[inner], risks[inner]).estimates["calibration_slope"]
    assert wrong["calibration_slope"] == pytest.approx(slope)


@pytest.mark.parametrize("risks", [[0.5] * 4, [0, 1, 0, 1], [0] * 4, [1, 0, 1, 0]])
def test_constant_risks_and_hard_classes_have_an_auc(risks):
    y = [0, 1, 0, 1]
    assert berkson.evaluate_risks(y, risks).estimates["auc"].value == roc_auc_score(y, risks)


@pytest.mark.parametrize(
    ("outcomes", "risks", "message"),
    [
        ([0, 1, 1], [0.1, 20, 0.3], "20.0 in row 1"),
        ([0, 1, 1], [0.1, "high", 0.3], "high in row 1"),
        ([0, 1, 1], [0.1, 0.3], "3 outcomes, but risks has 2"),
        ([0, 1, 1], np.full((3, 2), 0.5), r"\[:, 1\]"),
        (["a", "b", "c"] * 9, [0.1, 0.2, 0.3] * 9, "3 classes"),
        (pd.Series([0, 1, 1], [4, 5, 6]), pd.Series([0.1, 0.2, 0.3]), "cannot be matched"),
    ],
)
def test_bad_vectors_are_refused(outcomes, risks, message):
    with pytest.raises(InputError, match=message):
        berkson.evaluate_risks(outcomes, risks)


@pytest.mark.parametrize("plot", ["roc", "calibration", "decision_curve", "precision_recall"])
def test_each_model_has_its_own_curve(pima, plot):
    models, _, test = pima
    ax = matplotlib.figure.Figure().add_subplot()
    getattr(berkson.plot, plot)(berkson.evaluate(models, test, threshold=0.3), ax)
    old, new = (next(line for line in ax.lines if name in line.get_label()) for name in models)
    assert not np.array_equal(old.get_ydata(), new.get_ydata())
