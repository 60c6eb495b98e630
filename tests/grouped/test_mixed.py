"""Mixed models against their definitions: integrals, dense algebra, invariances and coverage."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.special import expit, logsumexp, ndtr

from berkson.engine.dataset import make_dataset
from berkson.engine.families.binary import binary_family
from berkson.engine.families.links import LINKS
from berkson.errors import ConvergenceError, InputError
from berkson.inference.grouped import elimination, mixed_structure
from berkson.inference.grouped.elimination import Elimination, Partition, Pattern
from berkson.inference.grouped.mixed import fit_mixed
from berkson.inference.grouped.mixed_records import RandomTerm, SeparatedError, average_risk
from berkson.inference.maximum import find_maximum


def simulated(seed, groups=40, size=8, sd=1.0, slope_sd=0.0):
    rng = np.random.default_rng(seed)
    codes = rng.permutation(np.arange(groups * size) // size)
    X = rng.normal(size=(len(codes), 2))
    level, slope = rng.normal(size=(2, groups))[:, codes]
    scores = X @ [0.8, -0.4] - 0.3 + sd * level + slope_sd * slope * X[:, 0]
    return X, (rng.random(len(codes)) < expit(scores)).astype(float), codes


def term(codes, *slopes, **options):
    columns = np.column_stack([np.ones(len(codes)), *slopes]) if slopes else None
    return RandomTerm(codes, codes.max() + 1, columns, **options)


def errors(fit):
    return np.linalg.norm(fit.covariance_root, axis=1)


def integral(parameters, X, y, codes, link="logit"):
    """The log-likelihood, summed over a fine grid of each group's effect."""
    grid = np.linspace(-8, 8, 1601)
    scores = parameters[0] + X @ parameters[1:-1] + parameters[-1] * grid[:, None]
    by_group = LINKS[link].tail(scores, 2 * y - 1).loss @ np.eye(codes.max() + 1)[codes]
    return logsumexp(-by_group.T - grid**2 / 2 + np.log(0.01 / np.sqrt(2 * np.pi)), axis=1).sum()


@pytest.mark.parametrize(
    ("link", "groups", "size", "sd"),
    [("logit", 80, 2, 3.0), ("probit", 30, 4, 1.5), ("cloglog", 30, 4, 1.5)],
)
def test_quadrature_finds_the_integrals_maximum_and_joint_information(link, groups, size, sd):
    X, y, codes = simulated(1, groups, size, sd)
    fit = fit_mixed(make_dataset(X, y, binary_family(LINKS[link])), [term(codes)])
    top, steps = np.append(fit.coef, fit.terms[0].sd), 1e-3 * np.eye(4)

    def slope(at):
        rise = [
            integral(at + s, X, y, codes, link) - integral(at - s, X, y, codes, link) for s in steps
        ]
        return np.array(rise) / 2e-3

    covariance = np.linalg.inv([(slope(top - s) - slope(top + s)) / 2e-3 for s in steps])
    assert fit.settled and fit.points > 1
    assert fit.loglik == pytest.approx(integral(top, X, y, codes, link), abs=1e-4)
    assert np.abs(covariance @ slope(top)).max() < 2e-4
    assert_allclose(errors(fit), np.sqrt(covariance.diagonal()[:3]), rtol=1e-3)
    assert_allclose(fit.terms[0].variance_se, 2 * top[3] * np.sqrt(covariance[3, 3]), rtol=1e-3)


def test_large_groups_do_not_underflow():
    X, y, codes = simulated(2, groups=3, size=2000)
    fit = fit_mixed(make_dataset(X, y), [term(codes)])
    top = np.append(fit.coef, fit.terms[0].sd)
    assert fit.loglik == pytest.approx(integral(top, X, y, codes), abs=1e-6)


@pytest.mark.parametrize("pair_cost", [0, 1e9])
@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_elimination_matches_dense_algebra(monkeypatch, depth, pair_cost):
    monkeypatch.setattr(elimination, "_PAIR_COST", pair_cost)
    monkeypatch.setattr(elimination, "_PAIRS_AT_ONCE", 2000)
    monkeypatch.setattr(elimination, "_TILE", 1)
    rng = np.random.default_rng(depth)
    codes = rng.integers(300, size=900)
    fine, crossed = Partition.of(codes), Partition.of(rng.integers(9, size=900))
    effects = [fine, fine, Partition.of(codes // 5), Partition.of(codes // 50), crossed, crossed]
    loadings = [0.7, rng.normal(size=900), rng.normal(size=900), 1.3, 1.0, rng.normal(size=900)]
    pattern, weights = Pattern(effects, depth), rng.random(900)
    transposed = pattern.times(loadings, np.eye(pattern.size))
    matrix = np.eye(pattern.size) + transposed * weights @ transposed.T
    factor, inverse = Elimination(pattern, loadings, weights), np.linalg.inv(matrix)
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert_allclose(factor.solve(np.eye(pattern.size)), inverse, atol=1e-12)
    for (i, j), entries in factor.selected_inverse().items():
        block = inverse[pattern.spans[i], pattern.spans[j]][effects[i].codes, effects[j].codes]
        assert_allclose(pattern.cells[i, j].spread(entries), block, atol=1e-12)


@pytest.mark.parametrize("points", ["auto", 1, 7])
def test_a_variance_of_zero_is_the_ordinary_fit(points):
    X, y, _ = simulated(3, groups=1, size=30)
    data = make_dataset(np.tile(X, (10, 1)), np.tile(y, 10))
    fit = fit_mixed(data, [term(np.arange(300) // 30)], points)
    ordinary, (found,) = find_maximum(data, "ml"), fit.terms
    assert found.singular and found.sd == 0 and not found.modes.any()
    assert fit.loglik == pytest.approx(ordinary.loglik, abs=1e-9)
    assert_allclose(fit.coef, ordinary.estimates[0], atol=1e-7)
    design = np.column_stack([np.ones(30), X])
    information = 10 * design.T * LINKS["logit"].density(design @ fit.coef)[0] @ design
    assert_allclose(errors(fit) ** 2, np.linalg.inv(information).diagonal(), rtol=1e-4)
    assert found.sd_interval()[0, 0] == 0 and 0.1 < found.sd_interval()[0, 1] < 1


def test_a_perfect_correlation_is_a_result():
    fits = []
    for seed in range(12):
        X, y, codes = simulated(seed)
        data = make_dataset(X, y)
        fits.append(fit := fit_mixed(data, [term(codes, X[:, 0])]))
        simpler = fit_mixed(data, [term(codes, X[:, 0], correlated=False)])
        assert fit.loglik > simpler.loglik - 1e-8
        assert simpler.loglik > fit_mixed(data, [term(codes)], 1).loglik - 1e-8
    singular = [fit.terms[0] for fit in fits if fit.terms[0].singular]
    assert len(singular) > 3
    for found in singular:
        assert abs(found.correlation[0, 1]) == 1
        assert np.isnan(found.correlation_interval()[0, 1]).all()
        assert (found.sd_interval()[:, 1] > found.sd).all()


def test_units_and_origins_change_nothing():
    X, y, codes = simulated(4, size=20, slope_sd=0.8)
    plain = fit_mixed(make_dataset(X, y), [term(codes, X[:, 0])])
    raw = X * [1e3, 1e-6] + [1e7, 0]
    fit = fit_mixed(make_dataset(raw, y), [term(codes, raw[:, 0])])
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-8)
    assert_allclose((fit.coef / errors(fit))[1:], (plain.coef / errors(plain))[1:], rtol=1e-6)
    assert_allclose(1e3 * fit.terms[0].sd_interval()[1], plain.terms[0].sd_interval()[1], rtol=1e-5)


@pytest.mark.parametrize("nested", [False, True])
def test_chunks_change_nothing(monkeypatch, nested):
    X, y, codes = simulated(5, groups=60)
    effects = [term(codes), term(codes % 12)][: 1 + nested]
    whole = fit_mixed(make_dataset(X, y), effects)
    monkeypatch.setattr(mixed_structure, "_CHUNK_ROWS", 100)
    cut = fit_mixed(make_dataset(X, y), effects)
    assert cut.loglik == pytest.approx(whole.loglik, abs=1e-8)
    assert_allclose(cut.terms[-1].modes, whole.terms[-1].modes, atol=1e-6)
    assert_allclose(errors(cut), errors(whole), rtol=1e-5)


def test_counts_are_repeated_rows_and_an_empty_group_has_the_prior():
    X, y, codes = simulated(6)
    counts = np.arange(len(y)) % 3 * (codes != 7)
    fit = fit_mixed(make_dataset(X, y, weights=counts.astype(float)), [term(codes)])
    rows = np.repeat(np.arange(len(y)), counts)
    repeated, (found,) = fit_mixed(make_dataset(X[rows], y[rows]), [term(codes[rows])]), fit.terms
    assert fit.loglik == pytest.approx(repeated.loglik, abs=1e-8)
    assert (found.n_groups, found.modes[7], found.mode_errors[7]) == (39, 0, found.sd)


def test_aliased_and_separated_columns_are_marked():
    X, y, codes = simulated(7)
    rare = (y == 1) & (np.arange(len(y)) < 12)
    fit = fit_mixed(make_dataset(np.column_stack([X, X.sum(axis=1), rare]), y), [term(codes)])
    rest = fit_mixed(make_dataset(X[~rare], y[~rare]), [term(codes[~rare])])
    assert_allclose(fit.coef, [*rest.coef, np.nan, np.inf], atol=1e-6)
    assert_allclose(errors(fit)[:3], errors(rest), rtol=2e-4)
    assert fit.aliased.tolist() == [False, False, False, True, False]
    assert fit.separation.n_rows == rare.sum() and np.isfinite(fit.scoring_coef).all()


def test_held_coefficients_and_warm_starts():
    X, y, codes = simulated(8)
    data, effects = make_dataset(X + 3, y), [term(codes)]
    full = fit_mixed(data, effects, 1)
    again = fit_mixed(data, effects, 1, start=full)
    assert again.iterations <= 1 and again.loglik == pytest.approx(full.loglik, abs=1e-9)
    without = fit_mixed(data, effects, 1, start=full, held={2: 0.0})
    smaller = fit_mixed(make_dataset(X[:, :1] + 3, y), effects, 1)
    assert_allclose(without.coef, [*smaller.coef, 0], atol=1e-6)
    assert without.n_parameters == 3 and not without.aliased.any()
    for chosen in ([0], [1], [0, 1, 2]):
        fit = fit_mixed(data, effects, 1, held={i: full.coef[i] for i in chosen})
        assert_allclose(fit.coef, full.coef, atol=1e-6)
        assert fit.loglik == pytest.approx(full.loglik, abs=1e-9)


def test_intervals_cover():
    hits = []
    for seed in range(150):
        X, y, codes = simulated(seed, groups=30, size=10, sd=0.7)
        fit = fit_mixed(make_dataset(X, y), [term(codes)])
        lower, upper = fit.terms[0].sd_interval()[0]
        hits.append(
            [*(abs(fit.coef - [-0.3, 0.8, -0.4]) < 1.96 * errors(fit)), lower < 0.7 < upper]
        )
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.045)  # 2.5 errors of the simulation


def test_refusals_name_their_cause():
    X, y, codes = simulated(9)
    data, rows = make_dataset(X, y), np.arange(len(y))
    for effects, points, words in [
        ([term(0 * codes, name="ward")], 1, "one group in 'ward'"),
        ([term(rows)], 1, "two different outcomes"),
        ([term(codes, 2.0 + 0 * rows)], 1, "Drop that slope"),
        ([term(codes, X[:, 0])], 5, "single random effect"),
        ([term(codes)], 2.5, "whole number"),
    ]:
        with pytest.raises(InputError, match=words):
            fit_mixed(data, effects, points)
    with pytest.raises(SeparatedError):
        fit_mixed(make_dataset(X, 1.0 * (X[:, 0] > 0)), [term(codes)])
    X, y, codes = simulated(9, groups=9000, size=3)
    with pytest.raises(InputError, match=r"9,000 effects .* at most 8,000"):
        fit_mixed(make_dataset(X, y), [term(codes), term(np.arange(len(y)) // 3)])


def test_separation_within_groups_has_no_maximum():
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=(300, 1)), np.arange(300) // 15
    y = 1.0 * (x[:, 0] > rng.normal(size=20)[codes])
    with pytest.raises(ConvergenceError, match="keeps growing"):
        fit_mixed(make_dataset(x, y), [term(codes)])


def test_laplaces_spurious_maximum_in_pairs_is_refused():
    rng, codes = np.random.default_rng(0), np.arange(300) // 2
    X = rng.normal(size=(300, 1))
    y = rng.random(300) < expit(X[:, 0] - 6 + 5 * rng.normal(size=150)[codes])
    data, effects = make_dataset(X, y), [term(codes), term(np.arange(300) % 7)]
    assert fit_mixed(data, effects, 1).terms[0].sd > 20
    with pytest.raises(ConvergenceError, match="Laplace"):
        fit_mixed(data, effects)


@pytest.mark.parametrize("name", LINKS)
@pytest.mark.parametrize("sd", [0.0, 0.4, 1.0, 9.0])
def test_average_risk_is_the_integral(name, sd):
    link, scores = LINKS[name], np.array([-7.0, -1.0, 2.0])
    risk, slope, by_variance = average_risk(link, scores, sd**2)

    def weighted(z, score):
        return link.probability(np.array([score + sd * z]))[0] * np.exp(-z * z / 2)

    sums = [quad(weighted, -14, 14, (score,), epsabs=0, limit=200)[0] for score in scores]
    assert_allclose(risk, np.array(sums) / np.sqrt(2 * np.pi), rtol=1e-8)
    above, below = (average_risk(link, scores + side, sd**2)[0] for side in (1e-5, -1e-5))
    assert_allclose(slope, (above - below) / 2e-5, atol=1e-9)
    wider = average_risk(link, scores, sd**2 + 1e-6)[0]
    assert_allclose(by_variance, (wider - risk) / 1e-6, atol=1e-6)
    if name == "probit":
        assert_allclose(risk, ndtr(scores / np.hypot(1, sd)), rtol=1e-9)


def test_a_small_fit_does_not_load_numba():
    script = """
import sys, numpy as np
from berkson.engine.dataset import make_dataset
from berkson.inference.grouped.mixed import RandomTerm, fit_mixed
rng = np.random.default_rng(0)
data = make_dataset(rng.normal(size=(5000, 4)), rng.integers(2, size=5000))
fit_mixed(data, [RandomTerm(rng.integers(n, size=5000), n) for n in (200, 20)])
assert "numba" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
