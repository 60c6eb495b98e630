"""Validation, evaluation and the report under other links, and for ordered outcomes."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from r_cases import read_data
from scipy.special import expit, logit, ndtr
from sklearn import metrics as sk

import berkson
from berkson import plot
from berkson.assess import streamed
from berkson.assess.ranking import concordance
from berkson.assess.refitting import Refitter
from berkson.assess.resampling import draw_bootstrap
from berkson.plot.style import offscreen_axes
from berkson.tables.sample import training_sample

pytestmark = pytest.mark.filterwarnings(
    "ignore::berkson.SeparationWarning", "error::RuntimeWarning"
)

BIRTHS = read_data("birthwt")
LINKS = {"logit": expit, "probit": ndtr, "cloglog": lambda z: -np.expm1(-np.exp(z))}


def graded(rows, classes=None, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, rows))
    y = x - 0.5 * z + random.logistic(size=rows)
    if classes:
        y = np.digitize(y, np.linspace(-1.5, 1.5, classes - 1))
    return pd.DataFrame({"x": x, "z": z, "y": y})


def refitter(model, frame):
    return Refitter(model, training_sample(model.recipe, frame))


def all_pairs(scores, y, mass):
    pairs = np.outer(mass, mass) * (y[:, None] > y)
    return np.sum(pairs * (1 + np.sign(scores[:, None] - scores)) / 2) / pairs.sum()


@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_another_link_is_measured_by_its_own_probabilities(link):
    model = berkson.fit("low ~ lwt + smoke + ht", BIRTHS, link=link)
    risks, y = model.predict(BIRTHS), BIRTHS["low"]
    table = berkson.validate(model, BIRTHS, 10).table["apparent"]
    assert table["log_loss"] == pytest.approx(-model.loglik / len(y))
    assert table["brier"] == pytest.approx(sk.brier_score_loss(y, risks))
    line = berkson.fit("y ~ s", pd.DataFrame({"y": y, "s": logit(risks)}))
    assert table["calibration_slope"] == pytest.approx(line.coef["s"])


@given(st.integers(0, 10**6), st.integers(2, 40))
@settings(derandomize=True, deadline=None, max_examples=25)
def test_concordance_counts_every_pair(seed, n_values):
    random = np.random.default_rng(seed)
    y, mass = random.permutation(40) % n_values / 3, random.random((2, 40))
    scores = random.normal(size=(2, 40)).round(1)
    expected = [all_pairs(s, y, m) for s, m in zip(scores, mass, strict=True)]
    np.testing.assert_allclose(concordance(scores, y, mass), expected)


def test_concordance_matches_r():
    # survival::concordance(lwt ~ age, MASS::birthwt): its value, and the root of its variance
    table = berkson.evaluate(berkson.fit("lwt ~ age", BIRTHS, ordered=True), BIRTHS).table
    np.testing.assert_allclose(
        table.loc["concordance", ["estimate", "se"]], [0.564737418574, 0.024895448145], rtol=1e-8
    )


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("classes", [2, 5])
def test_ordinal_metrics_follow_from_the_predictions(link, classes):
    model = berkson.fit("y ~ x + z", graded(200, classes), ordered=True, link=link)
    new = graded(150, classes, seed=1)
    chances, y = model.predict(new).to_numpy(), new["y"].to_numpy()
    found = {key: each.value for key, each in berkson.evaluate(model, new).estimates.items()}
    errors = chances.cumsum(axis=1)[:, :-1] - (y[:, None] <= np.arange(classes - 1))
    names = ("auc", "brier") if classes == 2 else ("concordance", "ranked_probability_score")
    assert found[names[0]] == pytest.approx(all_pairs(-chances[:, 0], y, np.ones(len(y))))
    assert found[names[1]] == pytest.approx(np.mean(errors**2))
    assert found["log_loss"] == pytest.approx(sk.log_loss(y, chances))
    if classes > 2:
        cut = pd.DataFrame({"y": y > 2, "s": logit(model.predict(new, above=2))})
        assert found["calibration_slope:2"] == pytest.approx(berkson.fit("y ~ s", cut).coef["s"])


def test_values_that_training_never_had_are_scored():
    model, new = berkson.fit("y ~ x + z", graded(300), ordered=True), graded(500, seed=1)
    new.loc[:3, "y"] = [-99, -98, 98, 99]
    result = berkson.evaluate(model, new)
    linear = new[["x", "z"]].to_numpy() @ model.coef[["x", "z"]].to_numpy()
    expected = all_pairs(linear, new["y"].to_numpy(), np.ones(500))
    assert result.estimates["concordance"].value == pytest.approx(expected)
    cuts = [float(name[2:]) for name in result.predictions.views.names]
    errors = [model.predict(new, above=cut) - (new["y"] > cut) for cut in cuts]
    assert len(cuts) == 9
    assert result.estimates["ranked_probability_score"].value == pytest.approx(
        np.mean(np.square(errors))
    )


def test_a_declared_class_that_training_lacked_is_scored_and_named():
    frame = graded(200, 4).replace({"y": dict(enumerate("dcba"))})
    model = berkson.fit("y ~ x", frame[frame["y"] != "c"], ordered=list("dcba"))
    result = berkson.evaluate(model, frame)
    assert result.predictions.cases.counts.sum() == 200
    assert any("training data lack" in notice for notice in result.notices)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("classes", [None, 2, 4])
def test_an_ordinal_refit_is_what_fit_gives_on_the_resampled_table(link, classes):
    frame = graded(120, classes).assign(shift=np.linspace(-1, 1, 120))
    options = {"ordered": True, "link": link, "offset": "shift"}
    procedure = refitter(berkson.fit("y ~ x + z", frame, **options), frame)
    counts = draw_bootstrap(procedure.cases, 1, np.random.default_rng(0))
    refit = berkson.fit("y ~ x + z", frame.loc[frame.index.repeat(counts[0])], **options)
    expected = [refit.predict(frame, above=float(name[2:])) for name in procedure.views.names]
    np.testing.assert_allclose(expit(procedure.refit(counts).scores[:, 0]), expected, atol=1e-6)


@pytest.mark.parametrize("rare", [-1, 1.5, 9])
def test_a_class_of_one_row_fails_no_resample(rare):
    frame = graded(150, 4).astype(float)
    frame.loc[0, "y"] = rare
    model = berkson.fit("y ~ x + z", frame, ordered=True)
    result = berkson.validate(model, frame, 20, method="cross-validation")
    assert result.failed == 0
    assert 0 < -result.table.loc["log_loss", "optimism"] < 0.1


def test_stratified_folds_do_not_flatter_the_concordance():
    frame = graded(60).assign(x=lambda rows: rows["x"] + rows["y"])
    table = berkson.validate(
        berkson.fit("y ~ x", frame, ordered=True), frame, method="cross-validation"
    ).table
    # With one predictor, every refit ranks the rows as the model does.
    assert table.loc["concordance", "optimism"] == pytest.approx(0, abs=0.015)


def test_a_separated_ordinal_resample_is_kept_and_counted():
    frame = graded(80, 3)
    frame["flag"] = frame.index.isin(frame.index[frame["y"] == 2][:4])
    result = berkson.validate(berkson.fit("y ~ x + flag", frame, ordered=True), frame, 10)
    assert result.failed == 0 and result.table.loc["log_loss", "corrected"] < 1.2
    assert any("weak ridge" in notice for notice in result.notices)


@pytest.mark.parametrize("formula", ["{} + lwt", "{} * lwt", "{} * C(smoke) + lwt"])
@pytest.mark.parametrize("outcome", ["low", "ftv"])
def test_what_a_resample_lacks_is_scored_alike_under_any_reference(formula, outcome):
    lacking = (BIRTHS["race"] == "black") & ((BIRTHS["smoke"] == 1) | ("smoke" not in formula))
    scores = []
    for reference in ("black", "other", "white"):
        text = f"{outcome} ~ " + formula.format(f"C(race, ref='{reference}')")
        procedure = refitter(berkson.fit(text, BIRTHS, ordered=outcome == "ftv"), BIRTHS)
        scores.append(procedure.refit((~lacking).to_numpy(float)[None]).scores)
    np.testing.assert_allclose(scores[1:], scores[:1] * 2, atol=1e-5)


@pytest.mark.parametrize(("classes", "fewest"), [(None, 10**6), (4, 10**6), (4, 10), (2, 10)])
def test_a_streamed_ordinal_evaluation_agrees(tmp_path, monkeypatch, classes, fewest):
    monkeypatch.setattr(streamed, "_FEWEST_SCORES", fewest)
    model = berkson.fit("y ~ x + z", graded(300, classes), ordered=True, link="cloglog")
    new = graded(20_000, classes, seed=1)
    new.to_parquet(tmp_path / "new.parquet")
    result = berkson.evaluate(model, tmp_path / "new.parquet", memory="200KB")
    assert any("pooled" in notice for notice in result.notices) == (fewest == 10)
    np.testing.assert_allclose(result.table, berkson.evaluate(model, new).table, atol=2e-5)


@pytest.mark.parametrize(
    ("link", "ordered", "name", "shown"),
    [
        ("probit", False, "Change", lambda b: b),
        ("cloglog", False, "Hazard ratio", np.exp),
        ("cloglog", True, "Hazard ratio", lambda b: np.exp(-b)),
        ("logit", True, "Odds ratio", np.exp),
    ],
)
def test_the_forest_names_its_scale(link, ordered, name, shown):
    model = berkson.fit(f"{'ftv' if ordered else 'low'} ~ ht", BIRTHS, link=link, ordered=ordered)
    ax = plot.forest(model, offscreen_axes())
    assert ax.get_xlabel().startswith(name)
    assert ax.lines[1].get_xdata() == pytest.approx([shown(model.coef["ht"])])


@pytest.mark.parametrize(("link", "classes"), [("probit", 2), ("cloglog", 4), ("logit", None)])
def test_the_equation_of_the_report_gives_the_predictions(tmp_path, link, classes):
    frame = graded(150, classes)
    model = berkson.fit("y ~ x", frame, link=link, ordered=classes != 2)
    berkson.report(model, frame, tmp_path / "r.html", resamples=10)
    page = html.unescape((tmp_path / "r.html").read_text(encoding="utf-8"))
    page = re.sub("</?code>", "", page)
    assert ("odds ratio" in page.lower()) == (link == "logit")
    start, sign, slope = re.search(r"score = (\S+)\s+([+-]) (\S+) \* x", page).groups()
    score = float(start) + float(sign + slope) * frame["x"]
    if classes == 2:
        assert "Φ(score)" in page
        np.testing.assert_allclose(ndtr(score), model.predict(frame))
        return
    thresholds = np.array(re.findall(r"threshold of \S+ = ([-\d.e]+)", page), dtype=float)
    below = LINKS[link](thresholds - score.to_numpy()[:, None])
    np.testing.assert_allclose(below, model.predict(frame).cumsum(axis=1).iloc[:, :-1], atol=1e-9)
    assert "ordered=True" in page
