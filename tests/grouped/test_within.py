"""Conditional and fixed-effect fits against R (make.R), closed forms and brute force."""

import json
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special, stats

from berkson.engine.dataset import make_dataset
from berkson.engine.families.binary import binary_family
from berkson.engine.families.links import LINKS
from berkson.errors import InputError
from berkson.inference.grouped.absorbed import fit_absorbed
from berkson.inference.grouped.conditional import fit_conditional
from berkson.inference.grouped.factors import Projection
from berkson.inference.grouped.within import LeftOut
from berkson.inference.variance import VARIANCES
from berkson.inference.variance.protocol import Units
from berkson.model.grouped.conditional import shares_of_sets

HERE = Path(__file__).parent
R = json.loads((HERE / "expected.json").read_text())
BIRTHS = pd.read_csv(HERE.parent / "reference/data/birthwt.csv")
ROW, LOW = np.arange(1, len(BIRTHS) + 1), BIRTHS["low"].to_numpy(float)
COLUMNS = BIRTHS[["age", "lwt", "smoke"]].to_numpy(float)


def conditional(X, y, sets, start=None, held=None, **by_row):
    return fit_conditional(make_dataset(X, y, **by_row), sets, start, held)


def absorbed(X, y, *factors, start=None, held=None, link="logit", **by_row):
    data = make_dataset(X, y, binary_family(LINKS[link]), **by_row)
    return fit_absorbed(data, factors, start, held)


both = pytest.mark.parametrize("fit_by", [conditional, absorbed])


def errors(fit, name="model", counts=None, clusters=None):
    root = fit.covariance(VARIANCES[name], Units(len(fit.used), counts, clusters)).root
    return np.linalg.norm(root[1:], axis=1)


def simulated(n_rows, levels, seed=0, width=3):
    random = np.random.default_rng(seed)
    X, factors = (
        random.normal(size=(n_rows, width)),
        [random.integers(0, k, n_rows) for k in levels],
    )
    scores = X.sum(axis=1) / 2 + sum(random.normal(size=f.max() + 1)[f] / 2 for f in factors)
    return X, 1.0 * (random.random(n_rows) < special.expit(scores)), factors


def dummies(factors):
    return np.hstack([np.eye(f.max() + 1)[f] for f in factors])


def scored(fit, X, factors, null=False):
    coef, effects = (fit.null_coef, fit.null_effects) if null else (fit.finite_part[0], fit.effects)
    return X @ coef[1:] + sum(each[f] for each, f in zip(effects, factors, strict=True))


def discordant_pairs():
    exposed = np.repeat([[1, 0], [0, 1], [1, 1]], [18, 8, 5], axis=0).reshape(-1, 1)
    return 1.0 * exposed, np.tile([1.0, 0.0], 31), np.arange(62) // 2


@pytest.mark.parametrize("name", ["sites", "ages", "matched"])
def test_conditional_fits_equal_clogit(name):
    options = ()
    if name == "sites":
        fit = conditional(COLUMNS, LOW, ROW % 27)
    elif name == "ages":
        offset = BIRTHS["ptl"].to_numpy(float)
        fit = conditional(COLUMNS[:, 1:], LOW, BIRTHS["age"].to_numpy(), offset=offset)
    else:
        sets = (BIRTHS.groupby("low").cumcount().to_numpy() + 1) % int(LOW.sum())
        fit = conditional(COLUMNS, LOW, sets, weights=1.0 + sets % 4)
        options = "cluster", None, sets // 3
    assert_allclose(fit.estimates[0, 1:], R[name]["coef"], rtol=1e-7)
    assert_allclose(errors(fit, *options) * (0.95**0.5 if options else 1), R[name]["se"], 1e-6)
    # Breslow's weighted likelihood has a constant more.
    gain = R[name]["loglik"] - R[name]["null"]
    assert fit.loglik - fit.null_loglik == pytest.approx(gain, abs=1e-9)
    assert options or fit.loglik == pytest.approx(R[name]["loglik"], abs=1e-9)


@pytest.mark.parametrize("link", LINKS)
def test_absorbed_fits_equal_glm_with_dummies_and_fixest(link):
    factors, offset, expected = [ROW % 5, ROW % 27, ROW % 4], COLUMNS[:, 1] / 200, R[link]
    fit = absorbed(COLUMNS, LOW, *factors, link=link, weights=1.0 + ROW % 27 % 3, offset=offset)
    assert_allclose(fit.estimates[0, 1:], expected["coef"], rtol=1e-6)
    assert_allclose(fit.estimates[0, 1:], expected["fixest_coef"], rtol=1e-5)
    assert_allclose([fit.loglik, fit.null_loglik], [expected["loglik"], expected["null"]], 1e-10)
    assert_allclose((scored(fit, COLUMNS, factors) + offset)[:10], expected["scores"], atol=1e-6)
    assert fit.n_parameters == expected["rank"]
    for name in ["model", "HC0", "HC1", "cluster"]:
        clustered = errors(fit, name, clusters=ROW % 27 // 3)
        assert_allclose(clustered, expected[name], rtol=1e-6)
    assert_allclose(clustered, expected["fixest_cluster"], rtol=1e-5)


def test_trials():
    table = pd.read_csv(HERE.parent / "reference/data/esoph.csv")
    age, alcohol, tobacco = (pd.factorize(table[c], sort=True)[0] for c in table.columns[:3])
    trials = table["ntotal"].to_numpy(float)
    y = table["ncases"].to_numpy() / trials
    fit = absorbed(np.eye(4)[tobacco, 1:], y, age, alcohol, weights=trials)
    assert_allclose(fit.estimates[0, 1:], R["trials"]["coef"], rtol=1e-7)
    assert_allclose(errors(fit), R["trials"]["se"], rtol=1e-6)


def test_pairs_have_closed_forms_and_fixed_effects_double_them():
    fit, doubled = conditional(*discordant_pairs()), absorbed(*discordant_pairs())
    assert fit.estimates[0, 1] == pytest.approx(np.log(18 / 8), abs=1e-10)
    assert errors(fit) == pytest.approx(np.sqrt(1 / 18 + 1 / 8))
    assert doubled.estimates[0, 1] == pytest.approx(2 * np.log(18 / 8), abs=1e-10)
    assert doubled.typical_size == 2


@pytest.mark.parametrize("spread", [0.1, 5.0, 60.0])
def test_the_conditional_likelihood_equals_enumeration(spread):
    X, y, (sets,) = simulated(120, [16])
    offset = np.random.default_rng(1).normal(size=120) * spread
    fit = conditional(X, y, sets, offset=offset)
    scores, loglik, gradients, shares = X @ fit.estimates[0, 1:] + offset, 0, [], []
    for rows in (np.flatnonzero(sets == k) for k in range(16)):
        subsets = np.array(list(combinations(rows, int(y[rows].sum()))), int)
        logs, totals = scores[subsets].sum(axis=1), X[subsets].sum(axis=1) - y[rows] @ X[rows]
        loglik += y[rows] @ scores[rows] - special.logsumexp(logs)
        gradients.append(mean := special.softmax(logs) @ totals)
        shares.append((totals - mean).T * special.softmax(logs) @ (totals - mean))
    assert fit.loglik == pytest.approx(loglik, rel=1e-12)
    assert_allclose(np.sum(gradients, axis=0), 0, atol=1e-9)
    roots = fit.scores.information_roots()
    assert_allclose(
        roots.swapaxes(1, 2) @ roots, np.array(shares)[sets[fit.scores.unit_rows]], atol=1e-9
    )
    halfway = np.linalg.solve(np.sum(shares, axis=0), np.transpose(gradients))
    assert_allclose(errors(fit, "HC0"), np.linalg.norm(halfway, axis=1), rtol=1e-6)


@pytest.mark.parametrize("cells", [(700, 300, 300, 700), (9, 991, 2, 2998), (990, 10, 900, 100)])
def test_one_large_set_follows_the_noncentral_hypergeometric_law(cells):
    x, y = np.repeat([1.0, 1, 0, 0], cells), np.repeat([1.0, 0, 1, 0], cells)
    fit = conditional(x[:, None], y, np.zeros(len(x), int))
    law = stats.nchypergeom_fisher(len(x), int(x.sum()), int(y.sum()), np.exp(fit.estimates[0, 1]))
    assert law.mean() == pytest.approx(cells[0], rel=1e-8)
    assert fit.loglik == pytest.approx(
        law.logpmf(cells[0])
        - np.log(special.comb(int(x.sum()), cells[0], exact=True) / 2**400)
        - np.log(special.comb(len(x) - int(x.sum()), cells[2], exact=True) / 2**400)
        - 800 * np.log(2)
    )
    assert errors(fit) == pytest.approx(law.var() ** -0.5, rel=1e-5)


@both
def test_groups_that_never_vary_are_counted_and_change_nothing(fit_by):
    X, y, sets = discordant_pairs()
    more = (
        np.r_[X, np.ones((6, 1))],
        np.r_[y, 0, 0, 0, 1, 1, 1],
        np.r_[sets, 40, 40, 41, 50, 50, 50],
    )
    fit = fit_by(*more)
    assert fit.left_out == (LeftOut(0, "no events", 2, 3), LeftOut(0, "only events", 1, 3))
    assert_allclose(
        errors(fit, "cluster", None, more[2]), errors(fit_by(X, y, sets), "cluster", None, sets)
    )
    with pytest.raises(InputError, match="No group has both"):
        fit_by(X, y, np.arange(62))


def test_removal_repeats_across_factors():
    X, y, (a, b) = simulated(200, [4, 3])
    more = np.r_[X, X[:3]], np.r_[y, 1, 0, 0], np.r_[a, 4, 4, 0], np.r_[b, 0, 3, 3]
    fit = absorbed(*more)
    assert fit.left_out == (LeftOut(0, "only events", 1, 1), LeftOut(1, "no events", 1, 2))
    assert_allclose(fit.estimates, absorbed(X, y, a, b).estimates)
    assert (fit.effects[0][4], fit.effects[1][3]) == (np.inf, -np.inf)


@both
def test_columns_constant_within_groups_are_named_and_their_interactions_kept(fit_by):
    X, y, (sets,) = simulated(400, [40])
    matching = 1e6 * np.sqrt(sets + 0.1)
    kept = np.c_[X, matching * X[:, 0]]
    fit = fit_by(np.c_[matching, kept, X[:, 1] - 3 * X[:, 2] + sets], y, sets)
    assert fit.aliased == {1: "groups", 6: "columns"}
    assert_allclose(fit.estimates[0, 2:6], fit_by(kept, y, sets).estimates[0, 1:])
    assert_allclose(fit.relations[1], [0, 0, 0, -1, 3, 0, 1], atol=1e-9)


@pytest.mark.parametrize("levels", [(30, 8), (30, 8, 5), (400, 350), (400, 350, 7)])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_a_column_that_the_factors_explain_is_aliased_at_any_scale(levels, scale):
    X, y, factors = simulated(4000, levels)
    X = np.c_[X, scale * (np.sin(factors[0]) + np.sqrt(factors[1]))]
    fit = absorbed(X, y, *factors)
    assert fit.aliased == {4: "groups"}
    rows = fit.used & ~fit.separated
    X, y, factors = X[rows], y[rows], [f[rows] for f in factors]
    design, chances = np.c_[X[:, :3], dummies(factors)], special.expit(scored(fit, X, factors))
    assert_allclose(design.T @ (y - chances), 0, atol=1e-7)
    information = design.T * (chances * (1 - chances)) @ design
    assert fit.n_parameters == np.linalg.matrix_rank(information, hermitian=True, rtol=1e-10)
    inverse = np.linalg.pinv(information, 1e-10, hermitian=True)
    assert_allclose(errors(fit)[:3], np.sqrt(inverse.diagonal()[:3]), rtol=1e-6)
    assert np.abs(scored(fit, X, factors, null=True)).max() < 1e-6
    assert np.abs(scored(fit, X * 2, factors, null=True)).max() > 1e-3


def test_levels_that_no_row_links_have_no_determined_score():
    X, y, (a, b) = simulated(600, [10, 3])
    fit = absorbed(X, y, a, b + 3 * (a >= 5), a // 2)
    assert (fit.n_absorbed, fit.n_absorbed_is_exact) == (14, True)
    linked, apart = scored(fit, X[:2], [[0, 0], [1, 4], [0, 0]], null=True)
    assert abs(linked) < 1e-6 < abs(apart)


@both
def test_raw_columns_need_no_tuning(fit_by):
    X, y, (sets,) = simulated(2000, [100])
    mixing = np.array([[1e-8, 0, 0], [0, 1e4, 1e4], [0, 0, 0.1]])
    fit, plain = (
        fit_by(X @ mixing + [0, 1.7e9, 0] + np.outer(sets, [0, 1e6, 0]), y, sets),
        fit_by(X, y, sets),
    )
    assert_allclose(mixing @ fit.estimates[0, 1:], plain.estimates[0, 1:], rtol=1e-5)
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-4)


@both
@pytest.mark.parametrize("far", [1e4, 9999999999.0])
def test_a_row_far_out_on_its_own_side_changes_nothing(fit_by, far):
    X, y, (sets,) = simulated(600, [40])
    fit = fit_by(np.r_[[[far, 0, 0]], X], np.r_[1, y], np.r_[0, sets])
    assert fit.separation is None
    assert_allclose(fit.estimates, fit_by(X, y, sets).estimates, rtol=1e-6)
    assert_allclose(errors(fit), errors(fit_by(X, y, sets)), rtol=1e-6)


@both
def test_counts_equal_copies_and_weights_must_not_vary_in_a_set(fit_by):
    X, y, (sets,) = simulated(300, [30])
    counts, twice = 1.0 + sets % 2, sets % 2 == 1
    fit = fit_by(X, y, sets, weights=counts)
    apart = 30 * (fit_by is conditional)
    copied = fit_by(np.r_[X, X[twice]], np.r_[y, y[twice]], np.r_[sets, sets[twice] + apart])
    assert fit.loglik == pytest.approx(copied.loglik)
    assert_allclose(errors(fit, "HC1", counts), errors(copied, "HC1"), rtol=1e-6)
    roots = np.vstack(fit.scores.information_roots()) @ fit.bread
    assert_allclose(roots.T @ roots, np.eye(3), atol=1e-7)


@both
def test_held_slopes_and_warm_starts(fit_by):
    X, y, (sets,) = simulated(600, [40])
    X += 2000
    fit = fit_by(X, y, sets)
    assert fit_by(X, y, sets, start=fit).iterations <= 1 < fit.iterations
    held, moved = (
        fit_by(X, y, sets, start=fit, held={2: 0.3}),
        fit_by(X[:, ::2], y, sets, offset=0.3 * X[:, 1]),
    )
    assert_allclose(held.estimates[0, 1:], np.insert(moved.estimates[0, 1:], 1, 0.3))
    assert_allclose(held.effects, moved.effects)
    assert_allclose([held.loglik, held.null_loglik], [moved.loglik, fit.null_loglik])
    bare = fit_by(X, y, sets, held=dict.fromkeys([1, 2, 3], 0.0))
    means = (np.bincount(sets, y) / np.bincount(sets))[sets]
    alone = fit.null_loglik if fit_by is conditional else stats.bernoulli.logpmf(y, means).sum()
    assert bare.loglik == pytest.approx(alone)


def separation_by_linear_programs(X, y, factors):
    walls = np.c_[X, dummies(factors)] * (2 * y - 1)[:, None]
    n, k = walls.shape
    limits = [(None, None)] * k + [(0, 1)] * n
    widest = optimize.linprog(
        np.r_[np.zeros(k), -np.ones(n)], np.c_[-walls, np.eye(n)], np.zeros(n), bounds=limits
    )
    signs = []
    for unit in np.eye(k)[: X.shape[1]]:
        down, up = (
            optimize.linprog(s * unit, -walls, np.zeros(n), bounds=(-1, 1)).fun < -1e-7
            for s in (1, -1)
        )
        signs.append(np.nan if up and down else int(up) - int(down))
    return widest.x[k:] > 0.5, signs


@pytest.mark.parametrize("seed", range(40))
def test_separation_equals_linear_programming(seed):
    levels = [[5], [5], [5, 3], [4, 4, 3]][seed % 4]
    X, y, factors = simulated(10 + 8 * len(levels), levels, seed)
    X = np.c_[X[:, 0], np.round(X[:, 1]), X[:, 2] > 1]
    link = list(LINKS)[seed % 3]
    fit = absorbed(X, y, *factors, link=link) if seed % 4 else conditional(X, y, *factors)
    kept = [j for j in range(3) if j + 1 not in fit.aliased]
    used = [f[fit.used] for f in factors]
    rows, signs = separation_by_linear_programs(X[fit.used][:, kept], y[fit.used], used)
    assert np.array_equal(fit.separated[fit.used], rows)
    if rows.any():
        assert_allclose(fit.separation.signs[0, 1:][kept], signs)
        assert fit.separation.complete == rows.all()


@both
def test_the_limit_under_separation_is_the_fit_to_the_other_rows(fit_by):
    X, y, (sets,) = simulated(900, [30])
    rare = (y == 0) & (np.arange(900) < 12)
    fit, rest = fit_by(np.c_[X, rare], y, sets), fit_by(X[~rare], y[~rare], sets[~rare])
    assert_allclose(fit.estimates[0], [*rest.estimates[0], -np.inf])
    assert_allclose(errors(fit)[:3], errors(rest))
    assert (fit.loglik, fit.separation.n_rows) == (pytest.approx(rest.loglik), rare.sum())


@both
def test_complete_separation_in_large_groups(fit_by):
    X, _, (sets,) = simulated(6000, [3], width=2)
    fit = fit_by(X, 1.0 * (X[:, 0] - X[:, 1] > sets / 2), sets)
    assert fit.separation.complete and fit.loglik == 0
    assert list(fit.estimates[0, 1:]) == [np.inf, -np.inf]


def test_shares_add_up_within_sets():
    shares = shares_of_sets(np.array([1000, -5, 1000 + np.log(3)]), np.array([4, 0, 4]))
    assert_allclose(shares, [0.25, 1, 0.75])


def test_fits_do_not_load_numba():
    script = """
import sys, numpy as np
from berkson.engine.dataset import make_dataset
from berkson.inference.grouped import absorbed, conditional
row = np.arange(99)
data = make_dataset(np.sin(row)[:, None], 1.0 * (row % 4 == 0))
absorbed.fit_absorbed(data, [row % 3, row % 5]), conditional.fit_conditional(data, row % 5)
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_slope_that_only_rows_separated_by_the_factors_tell_of_is_undetermined():
    X, y, (a, b) = simulated(400, [60, 20])
    # Two blocks of levels, linked only by events in one direction.
    a, b = np.r_[a, 0, 1], np.r_[b + 20 * (a >= 30), 20, 21]
    fit = absorbed(np.block([[X, 0 * X[:, :1]], [X[:2], np.eye(2, 1)]]), np.r_[y, 1, 1], a, b)
    assert fit.separated[-2:].all() and not fit.aliased
    assert list(np.isfinite(fit.estimates[0, 1:])) == [True, True, True, False]


@both
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_are_refused(fit_by, value):
    X, y, (sets,) = simulated(100, [4])
    X[7, 1] = value
    with pytest.raises(InputError, match="missing, infinite"):
        fit_by(X, y, sets)


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_few_eliminations_reach_the_optimum_of_large_crossed_factors(link, monkeypatch):
    X, y, factors = simulated(40_000, [800, 350])
    made, make = [], Projection.__init__
    monkeypatch.setattr(Projection, "__init__", lambda *given: made.append(make(*given)))
    fit = absorbed(X, y, *factors, link=link)
    assert len(made) <= 4 < fit.iterations
    design = sparse.hstack([X, *(sparse.eye_array(f.max() + 1).tocsr()[f] for f in factors)])
    scores = scored(fit, X, factors)
    chances = special.expit(scores) if link == "logit" else -np.expm1(-np.exp(scores))
    density = chances * (1 - chances) if link == "logit" else np.exp(scores - np.exp(scores))
    ratios = density / (chances * (1 - chances))
    assert_allclose(design.T @ ((y - chances) * ratios), 0, atol=1e-5)
    information = (design.T @ design.multiply((density * ratios)[:, None])).toarray()[:-1, :-1]
    assert_allclose(errors(fit), np.linalg.inv(information).diagonal()[:3] ** 0.5, rtol=1e-7)


@pytest.mark.parametrize("separates_the_sample", [False, True])
def test_many_sets_start_from_a_sample_and_end_at_the_same_fit(separates_the_sample, monkeypatch):
    X, y, (sets,) = simulated(20_000, [4000], width=12)
    if separates_the_sample:
        X[:, 0] = np.where(np.isin(sets, [400, 401, 402]), -y, y)
    expected = conditional(X, y, sets)
    monkeypatch.setattr("berkson.inference.grouped.conditional._BATCH", 2000)
    fit = conditional(X, y, sets)
    assert fit.separation is None
    assert_allclose(fit.estimates, expected.estimates, rtol=1e-7)
    assert_allclose(errors(fit), errors(expected), rtol=1e-7)
    assert separates_the_sample or fit.iterations < expected.iterations
