"""Small Firth fits skip the plain maximum, and must still see what it would have shown."""

import numpy as np
import pytest
from optimality import simulate
from scipy.special import expit

from berkson.engine.dataset import make_dataset
from berkson.inference.hypotheses import highest_peak
from berkson.inference.maximum import find_maximum


@pytest.mark.parametrize("seed", range(10))
def test_the_modified_score_equations_hold(seed):
    rng = np.random.default_rng(seed)
    X, y = simulate(40 + 30 * seed, 2 + seed % 4, seed=seed)
    X = X * 10.0 ** rng.integers(-2, 3, X.shape[1]) + 3
    weights = rng.poisson(2, len(y)) * 1.0 if seed % 2 else np.ones(len(y))
    y = np.where(rng.random(len(y)) < 0.2 * (seed % 3), 0.25, y)
    maximum = find_maximum(make_dataset(X, y, weights=weights if seed % 2 else None), "firth")
    design = np.column_stack([np.ones(len(y)), X])
    risk = expit(design @ maximum.estimates[0])
    whitened, factor = np.linalg.qr(design * np.sqrt(weights * risk * (1 - risk))[:, None])
    score = design.T @ (weights * (y - risk) + (whitened**2).sum(axis=1) * (0.5 - risk))
    assert np.abs(np.linalg.solve(factor.T, score)).max() < 1e-7
    loglik = weights @ (y * np.log(risk) + (1 - y) * np.log1p(-risk))
    penalty = np.log(np.abs(factor.diagonal())).sum()
    assert maximum.penalised_loglik == pytest.approx(loglik + penalty, rel=1e-10)
    assert weights @ expit(design @ maximum.scoring_coef[0]) == pytest.approx(weights @ y)


@pytest.mark.parametrize("rows", [1, 3, 60])
def test_separation_is_still_reported(rows):
    X, y = simulate(200, 3)
    X[:, 0] = 0.0
    X[np.flatnonzero(y)[:rows], 0] = 1.0
    assert find_maximum(make_dataset(X, y), "firth").separation.n_rows == rows


@pytest.mark.parametrize("copies", [0.0, 2.0])
def test_a_constant_or_repeated_column_is_still_aliased(copies):
    X, y = simulate(200, 3)
    X[:, 2] = 1 + copies * X[:, 0]
    estimates = find_maximum(make_dataset(X, y), "firth").estimates[0]
    assert np.isnan(estimates).tolist() == [False, False, False, True]


@pytest.mark.parametrize("seed", range(40))
def test_a_far_out_cell_may_move_the_estimate_to_its_own_narrow_peak(seed):
    X, y = simulate(30, 3, seed=seed, signal=2)
    X[3, 0] = 10.0 ** (8 + seed % 3)
    first = find_maximum(make_dataset(X, y), "firth")
    highest, table = highest_peak(first)
    assert highest.penalised_loglik >= first.penalised_loglik
    assert np.isfinite(highest.estimates).all()
    assert not np.any((table[0] > highest.estimates) | (table[1] < highest.estimates))
