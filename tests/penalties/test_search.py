"""The strengths that tuning tries: far enough for faint signals, and few on large data."""

import numpy as np
import pandas as pd
import pytest
from optimality import simulate
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import log_loss

import berkson
from berkson.engine.curve import Tuning, next_step
from berkson.engine.dataset import make_dataset
from berkson.engine.folds import deal_folds, folds_worth_fitting
from berkson.engine.grid import tuning_range
from berkson.engine.recipe import PenaltyRecipe
from berkson.engine.tuning import LogLoss, PenaltySearch


def visits(n_rows, seconds, effect=1.5, noise=1):
    """Start and end times over years. Only the duration, of about `seconds`, matters."""
    random = np.random.default_rng(1)
    start, length = random.uniform(1.5e9, 1.7e9, n_rows), random.normal(size=n_rows)
    risk = expit(effect * length)
    table = pd.DataFrame(random.normal(size=(n_rows, noise))).add_prefix("x")
    table = table.assign(start=start, end=start + seconds * (5 + length))
    return table, (random.random(n_rows) < risk).astype(int), risk


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize(
    "n_rows, seconds, noise", [(600, 1, 1), (600, 600, 1), (600, 1e5, 1), (4000, 600, 30)]
)
def test_a_signal_in_the_difference_of_two_times_is_found(penalty, n_rows, seconds, noise):
    table, y, risk = visits(n_rows, seconds, noise=noise)
    model = berkson.fit("y ~ .", table.assign(y=y), penalty=penalty)
    assert min(model.penalty.tuning.mean) < log_loss(y, risk) + 0.02
    assert model.coef["end"] * seconds == pytest.approx(1.5, rel=0.25)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("standardize", [False, True])
def test_the_estimator_finds_it_too(l1_ratio, standardize):
    table, y, risk = visits(600, 600)
    table = table[["start", "end"]]
    search = berkson.LogisticRegressionCV(l1_ratios=[l1_ratio], standardize=standardize, cv=3)
    assert log_loss(y, search.fit(table, y).predict_proba(table)) < log_loss(y, risk) + 0.01


@pytest.mark.parametrize("n_words", [0, 1000])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_only_a_difference_that_predicts_lengthens_the_grid(l1_ratio, n_words):
    def decades(effect):
        table, y, _ = visits(2000, 600, effect)
        words = sparse.random_array((2000, n_words), density=0.01, rng=0)
        X = sparse.hstack([table.to_numpy(), words], "csr") if n_words else table.to_numpy()
        span = tuning_range(make_dataset(X, y), PenaltyRecipe(l1_ratio, standardize=True))
        return -np.log10(span.bottom)

    assert decades(1.5) > decades(0.0) + 2


@pytest.mark.parametrize("rule", ["min", "1se"])
@pytest.mark.parametrize("first", [0, 9, 30])
def test_bisection_ends_where_the_whole_curve_would(first, rule):
    def curve(steps, lowest):
        mean = tuple(1 + 0.01 * abs(step - lowest) for step in steps)
        return Tuning(tuple(steps), mean, (0.055,) * len(steps), 10, rule)

    for lowest in range(31):
        steps, step = [], first
        while step is not None:
            steps = sorted([*steps, step])
            step = next_step(steps, curve(steps, lowest), 0, 30, 30)
        assert steps[curve(steps, lowest).chosen] == curve(range(31), lowest).chosen
        assert len(set(steps)) == len(steps) <= 15


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("units", [1.0, 1e-4])
def test_the_walk_does_as_well_as_the_whole_grid_in_half_the_fits(l1_ratio, units):
    X, y = simulate(1000, 30)
    noise = np.random.default_rng(0).normal(size=(1000, 20))
    data = make_dataset(np.hstack([X * units, noise]), y)
    folds, judge = deal_folds(data, 3, 0), LogLoss(data, None)
    plan = PenaltySearch(data, [PenaltyRecipe(l1_ratio)], folds, np.ones(3), judge)
    walked, whole = (plan.best_curve(trials)[1] for trials in (plan.walk(), plan.sweep()))
    assert min(walked.mean) == pytest.approx(min(whole.mean), rel=3e-5)
    assert len(walked.mean) <= len(whole.mean) / 2


def test_an_elastic_net_reaches_a_column_in_tiny_units():
    X, y = simulate(500, 2)
    X = np.column_stack([X[:, 0], 1e-7 * (X[:, 1] + 2 * y)])
    search = berkson.LogisticRegressionCV(l1_ratios=[0.5], cv=3).fit(X, y)
    free = berkson.LogisticRegression(C=np.inf).fit(X, y)
    assert search.coef_[0, 1] == pytest.approx(free.coef_[0, 1], rel=0.2)


def test_the_estimator_walks_only_by_log_loss():
    X, y = simulate(4000, 30)
    walked, whole = (
        berkson.LogisticRegressionCV(scoring=scoring, cv=3).fit(X, y)
        for scoring in (None, "neg_brier_score")
    )
    assert set(walked.Cs_) < set(whole.Cs_)
    given = berkson.LogisticRegressionCV(Cs=walked.Cs_, cv=3).fit(X, y)
    np.testing.assert_allclose(walked.scores_, given.scores_, rtol=1e-6)
    np.testing.assert_allclose(walked.coefs_paths_, given.coefs_paths_, atol=1e-4)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_a_streamed_file_is_tuned_as_its_frame_is(penalty, tmp_path):
    X, y = simulate(60_000, 4)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, site=[f"s{i % 40}" for i in range(len(y))])
    table.to_parquet(path := tmp_path / "rows.parquet")
    held = berkson.fit("y ~ .", table, penalty=penalty).penalty
    streamed = berkson.fit("y ~ .", path, penalty=penalty, memory="1MB").penalty
    assert streamed.tuning.strengths == pytest.approx(held.tuning.strengths)
    assert streamed.tuning.mean == pytest.approx(held.tuning.mean)
    assert streamed.strength == pytest.approx(held.strength)


def test_only_many_events_in_many_groups_spare_folds():
    def folds(every, weights=None, groups=None):
        y = (np.arange(60_000) % every == 0).astype(int)
        data = make_dataset(np.ones((60_000, 1)), y, weights=weights)
        return folds_worth_fitting(data, 10, groups, counted=False)

    assert (folds(2), folds(6), folds(20)) == (2, 4, 10)
    assert folds(2, groups=np.arange(60_000) // 100) == 10
    assert folds(20, weights=np.full(60_000, 1000.0)) == 10


def test_large_tables_fit_two_folds_unless_told_otherwise(tmp_path):
    X, y = simulate(60_000, 2)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    brief, full = (
        berkson.fit("y ~ .", table, penalty=berkson.Penalty(0, folds=folds)) for folds in (None, 10)
    )
    assert (brief.penalty.tuning.n_folds, full.penalty.tuning.n_folds) == (2, 10)
    assert "on 2 held-out folds" in brief.penalty.describe()
    np.testing.assert_allclose(brief.coef, full.coef, atol=0.01)
    brief.save(tmp_path / "model.json")
    assert berkson.load(tmp_path / "model.json").penalty == brief.penalty
