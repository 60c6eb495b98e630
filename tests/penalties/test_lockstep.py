"""Folds fitted all at once must each be at the optimum of their own rows."""

import numpy as np
import pytest
from optimality import objective, simulate, violation
from scipy import sparse

from berkson.engine.dataset import make_dataset
from berkson.engine.families import family_for
from berkson.engine.folds import deal_folds
from berkson.engine.penalty import SlopePenalty
from berkson.engine.recipe import PenaltyRecipe
from berkson.engine.solvers import lockstep
from berkson.engine.solvers.choice import solve
from berkson.engine.tuning import LogLoss, PenaltySearch

TROUBLES = {
    "none": lambda X, y: X,
    "units": lambda X, y: X * np.geomspace(1e-4, 1e4, X.shape[1]),
    "level in one row": lambda X, y: np.column_stack([X, np.arange(len(X)) == 7]),
    "repeated column": lambda X, y: np.column_stack([X, X[:, 0]]),
    "separated": lambda X, y: np.column_stack([X, y]),
    "heavy tails": lambda X, y: X**7,
    "sparse": lambda X, y: sparse.csr_array(X * (np.abs(X) > 2)),
}


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("n_rows", [100, 12_000])
@pytest.mark.parametrize("l1, l2", [(0, 1), (1, 0), (1, 1)])
def test_each_fold_is_at_its_own_optimum(l1, l2, n_rows, trouble):
    X, y = simulate(n_rows, 12)
    X, random = TROUBLES[trouble](X, y), np.random.default_rng(0)
    offset = random.normal(size=n_rows)
    data = make_dataset(X, y, family_for(2), random.integers(0, 4, n_rows).astype(float), offset)
    assert lockstep.suits(data)
    weights = np.array(
        [fold.training_weights(data) for fold in deal_folds(data, 3, 0, counted=True)]
    )
    units, strengths = (
        [SlopePenalty(l1, l2) * k for k in (1.0, 2.0, 3.0)],
        np.geomspace(1e4, 1e-4, 5),
    )
    path = lockstep.Lockstep(data, weights, units, 1e-9, 100).path(strengths)
    for strength, fits in zip(strengths, path, strict=True):
        assert np.all(fits.converged)
        for coef, own, unit in zip(data.to_original(fits.coef), weights, units, strict=True):
            problem = X, y, unit.l1 * strength, unit.l2 * strength, own, offset
            assert violation(coef[None], *problem) < 1e-6
            alone = solve(data.reweighted(own), unit * strength, tol=1e-14)
            assert objective(coef[None], *problem) <= objective(alone.coef, *problem) * (1 + 1e-9)


@pytest.mark.parametrize("n_rows", [300, 12_000])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_cross_validation_takes_a_few_shared_steps_for_each_strength(l1_ratio, n_rows, monkeypatch):
    for owner, name in ((PenaltySearch, "_fit_apart"), (lockstep.Lockstep, "_one_by_one")):
        monkeypatch.setattr(owner, name, lambda *_: pytest.fail("The folds were fitted apart."))
    data = make_dataset(*simulate(n_rows, 12))
    recipes, folds = [PenaltyRecipe(l1_ratio)], deal_folds(data, 5, 0)
    trials = PenaltySearch(data, recipes, folds, np.ones(5), LogLoss(data, None)).sweep()
    assert trials.converged.all()
    assert 1 <= trials.iterations.mean() <= 4


@pytest.mark.parametrize("unit", [SlopePenalty(l2=1.0), SlopePenalty(l1=1.0)])
def test_a_held_out_outlier_does_not_spoil_its_fold(unit):
    X, y = simulate(300, 4)
    X[:, 0] += 1e6
    X[0, 0] = 1e10  # drags the shift that the folds share
    weights = 1.0 - (np.arange(300) % 2 == np.arange(2)[:, None])
    data = make_dataset(X, y)
    (fits,) = lockstep.Lockstep(data, weights, [unit, unit], 1e-9, 30).path(np.ones(1))
    alone = solve(make_dataset(X[1::2], y[1::2]), unit)
    assert data.to_original(fits.coef)[0, 1:] == pytest.approx(alone.coef[0, 1:], rel=1e-6)
