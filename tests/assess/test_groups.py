"""Evaluation, validation, plots and reports of conditional, fixed-effect and mixed models."""

import html
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import berkson
from berkson import plot
from berkson.assess.group_refitting import GroupRefitter
from berkson.plot.style import offscreen_axes
from berkson.tables.sample import training_sample


def clinics(n_groups=40, size=12, sd=1.5, seed=0):
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(n_groups), size)
    x, item = random.normal(size=len(g)), np.arange(len(g)) % 6
    latent = x + sd * random.normal(size=n_groups)[g] + (item - 2.5) / 3
    y = latent + random.logistic(size=len(g)) > 0
    return pd.DataFrame({"y": y.astype(int), "x": x, "g": [f"secret{k}" for k in g], "item": item})


DATA = clinics()
MIXED, FIXED, MATCHED = "y ~ x + (1 | g)", "y ~ x | g", "y ~ x + strata(g)"


@pytest.mark.parametrize(
    ("formula", "groups"), [(MIXED, None), (MIXED, "average"), (MIXED, "typical"), (FIXED, None)]
)
def test_evaluate_judges_what_predict_gives(formula, groups):
    model, new = berkson.fit(formula, DATA, link="probit"), clinics(50, seed=1)
    risks = model.predict(new, groups=groups).dropna()
    result = berkson.evaluate(model, new, groups=groups)
    y = new.y[risks.index]
    assert result.estimates["auc"].value == pytest.approx(roc_auc_score(y, risks))
    assert result.estimates["log_loss"].value == pytest.approx(log_loss(y, risks))
    assert ("new group" in str(result)) == (formula == MIXED and groups is None)
    assert any("unseen group" in notice for notice in result.notices) == (formula == FIXED)


def test_average_risks_need_no_group_column():
    model, bare = berkson.fit(MIXED, DATA), clinics(seed=1).drop(columns="g")
    with pytest.raises(berkson.InputError, match="groups='average'"):
        berkson.evaluate(model, bare)
    found = berkson.evaluate(model, bare, groups="average").estimates["log_loss"].value
    assert found == pytest.approx(log_loss(bare.y, model.predict(bare, groups="average")))


def test_a_conditional_model_is_judged_within_sets():
    model, new = berkson.fit(MATCHED, DATA), clinics(30, 5, seed=2)
    new["score"] = model.coef["x"] * new.x
    losses, pairs, tops = [], [], []
    for _, rows in new.groupby("g"):
        score, y = rows.score.to_numpy(), rows.y.to_numpy() == 1
        if 0 < y.sum() < len(y):
            every = [np.exp(sum(each)) for each in combinations(score, y.sum())]
            losses.append(np.log(sum(every)) - score[y].sum())
            pairs += list((score[y, None] > score[~y]).ravel())
            tops.append(y[score.argmax()])
    table = berkson.evaluate(model, new).table
    line = berkson.fit("y ~ score + strata(g)", new, cluster="g", cov="cluster")
    expected = [np.mean(pairs), np.mean(tops), np.mean(losses), line.coef["score"]]
    assert table.estimate.tolist() == pytest.approx(expected)
    assert table.se["log_loss"] == pytest.approx(np.std(losses, ddof=1) / len(losses) ** 0.5)
    assert table.se["calibration_slope"] == pytest.approx(line.se["score"])


def test_counted_sets_are_so_many_sets():
    pairs = pd.DataFrame({"y": [1, 0] * 2, "x": [1, 0, 0, 1], "g": [0, 0, 1, 1]})
    pairs["n"] = [54, 54, 24, 24]
    full = pairs.loc[pairs.index.repeat(pairs.n)]
    full = full.assign(g=full.g * 100 + full.groupby(level=0).cumcount())
    short, long = berkson.fit(MATCHED, pairs, counts="n"), berkson.fit(MATCHED, full)
    found, expected = berkson.evaluate(short, pairs).table, berkson.evaluate(long, full).table
    assert found.estimate.tolist() == pytest.approx(expected.estimate)
    assert found.se.tolist() == pytest.approx(expected.se)
    ends = [
        berkson.validate(*each, 60).table.iloc[0, 2:] for each in ((short, pairs), (long, full))
    ]
    assert ends[0].tolist() == pytest.approx(ends[1].tolist(), abs=0.02)


def test_a_group_drawn_twice_is_two_groups():
    model = berkson.fit(MIXED, DATA, quadrature=15)
    refitter = GroupRefitter(model, training_sample(model.recipe, DATA), 0)
    copies = DATA.index // 12 % 3
    drawn = pd.concat([DATA[copies > k].assign(g=DATA.g + "+" * k) for k in range(2)])
    expected = berkson.fit(MIXED, drawn, quadrature=15).predict(DATA, groups="average")
    scores = refitter.refit(np.array([copies], dtype=float)).scores
    assert expit(scores[0, 0]) == pytest.approx(expected, abs=1e-5)


def test_validation_tells_new_groups_from_known_ones():
    both = clinics(60, 24)
    train, later = both[both.index % 24 < 12], both[both.index % 24 >= 12]
    model, others = berkson.fit(MIXED, train), clinics(600, seed=3)
    truth = {
        None: roc_auc_score(others.y, model.predict(others, groups="average")),
        "known": roc_auc_score(later.y, model.predict(later)),
    }
    assert truth["known"] > truth[None] + 0.08
    for groups, auc in truth.items():
        result = berkson.validate(model, train, 20, groups=groups)
        assert result.estimates["auc"].value == pytest.approx(auc, abs=0.04)
        assert ("new groups of g" if groups is None else "known groups of g") in result.target


@pytest.mark.parametrize("options", [{"formula": MIXED}, {"formula": "y ~ x", "cluster": "g"}])
def test_folds_of_few_groups_do_not_flatter_the_ranking(options):
    data = clinics(10, 100, sd=3.0)
    model = berkson.fit(data=data, **options)
    auc = berkson.validate(model, data, 30, method="cross-validation").table.loc["auc"]
    within = np.mean([roc_auc_score(d.y, d.x) for _, d in data.groupby("g") if d.y.nunique() > 1])
    assert within > auc.apparent + 0.08
    assert auc.corrected == pytest.approx(auc.apparent, abs=0.025)


def test_either_of_crossed_factors_can_be_new():
    model = berkson.fit("y ~ x + (1 | item) + (1 | g)", DATA)
    by_group, by_item = (berkson.validate(model, DATA, 6, groups=name) for name in (None, "item"))
    assert by_group.target == "in new groups of g and known groups of item"
    assert by_item.target == "in new groups of item and known groups of g"
    assert by_item.estimates["auc"].value > by_group.estimates["auc"].value


def test_questions_with_no_meaning_are_refused():
    fixed, matched = berkson.fit(FIXED, DATA), berkson.fit(MATCHED, DATA)
    for call, words in [
        (lambda: berkson.validate(fixed, DATA, groups="new"), "cannot score a new group"),
        (lambda: berkson.validate(fixed, DATA, site="g"), "no risk for a group that is new"),
        (lambda: berkson.validate(fixed, DATA, method="bootstrap"), "known groups"),
        (lambda: berkson.evaluate(matched, DATA, threshold=0.2), "no risks"),
        (lambda: plot.roc(berkson.evaluate(matched, DATA)), "no risks"),
        (lambda: plot.partial_effect(fixed, "x"), "apart from a group"),
        (lambda: plot.caterpillar(matched), "no effects for its sets"),
    ]:
        with pytest.raises(berkson.InputError, match=words):
            call()


def test_the_caterpillar_orders_the_effects():
    model = berkson.fit(MIXED, DATA)
    ax, effects = plot.caterpillar(model, ax=offscreen_axes()), model.group_effects()
    effects = effects.sort_values("effect")
    assert ax.lines[0].get_xdata() == pytest.approx(effects.effect)
    assert [label.get_text() for label in ax.get_yticklabels()] == effects.index.tolist()
    assert [bar[0, 0] for bar in ax.collections[0].get_segments()] == effects.lower.tolist()


@pytest.mark.parametrize("formula", ["y ~ x + (1 + x | g)", "y ~ x | g + item", MATCHED])
def test_the_reports_equation_gives_the_predictions(formula, tmp_path):
    model = berkson.fit(formula, DATA)
    berkson.report(model, DATA, tmp_path / "r.html", resamples=4)
    page = html.unescape((tmp_path / "r.html").read_text())
    assert "secret" not in page and ("SD of effect(g)" in page) == ("(1" in formula)
    assert ("with no events" in page) == model.is_within_groups
    equation = " ".join(re.sub("<.*?>", " ", page.split("score = ")[1].split("</div>")[0]).split())
    values = {"x": DATA.x}
    for term in model.group_terms if formula != MATCHED else ():
        for name, own in model.group_effects(term.name).groupby("term"):
            symbol = f"effect({term.name})" if name == "Intercept" else f"slope({term.name}, x)"
            values[key := f"v{len(values)}"] = DATA[term.name].map(own.effect)
            equation = equation.replace(symbol, key)
    score, risks = pd.DataFrame(values).eval(equation), model.predict(DATA).dropna()
    odds = np.exp(score)
    found = odds / odds.groupby(DATA.g).transform("sum") if formula == MATCHED else expit(score)
    assert found[risks.index].tolist() == pytest.approx(risks.tolist())


@pytest.mark.parametrize("formula", [FIXED, MATCHED])
def test_weights_that_are_all_alike_change_no_figure(formula):
    data = DATA.assign(w=3.0)
    plain, weighted = (berkson.fit(formula, data, weights=w) for w in (None, "w"))
    found, expected = (berkson.validate(m, data, 6, folds=3, repeats=1) for m in (weighted, plain))
    assert found.table.apparent.tolist() == pytest.approx(expected.table.apparent, abs=1e-6)
    assert found.failed == 0 and found.table.corrected.notna().all()


def test_completely_separated_sets_get_no_shares():
    data = DATA.assign(x=DATA.y + DATA.x / 100)
    with pytest.warns(berkson.SeparationWarning):
        model = berkson.fit(MATCHED, data)
    assert model.predict(data, reasons=True).reason.str.contains("not estimable").all()
    with pytest.raises(berkson.InputError, match="separated"):
        berkson.validate(model, data)


def test_one_set_gives_no_interval():
    one = DATA.assign(g=1)
    table = berkson.evaluate(berkson.fit(MATCHED, one), one).table
    assert table.estimate.notna().all() and table.se.isna().all()


def test_a_bootstrap_that_often_fails_gives_way_to_folds():
    data = clinics(60, 4, sd=0.0)
    data["rare"] = data.index.isin([*data.index[data.y == 1][::30], data.index[data.y == 0][5]])
    result = berkson.validate(berkson.fit("y ~ x + rare + strata(g)", data), data, 30)
    assert result.method == "cross-validation" and "could not be fitted" in result.explanation


def test_sites_that_are_the_groups_have_apparent_figures_of_the_averaged_risk():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=400), "clinic": np.arange(400) % 8})
    frame["y"] = frame["x"] + frame["clinic"] / 2 - 2 + random.logistic(size=400) > 0
    model = berkson.fit("y ~ x + (1 | clinic)", frame)
    apparent = berkson.validate(model, frame, 3, site="clinic").table["apparent"]
    averaged = berkson.evaluate(model, frame, groups="average").table["estimate"]
    np.testing.assert_allclose(apparent[["auc", "brier"]], averaged[["auc", "brier"]], rtol=1e-6)
