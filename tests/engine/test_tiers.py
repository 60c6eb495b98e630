"""When a process moves from NumPy to compiled loops, and that the answers stay the same."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optimality import simulate
from routes import near_copies

import berkson
from berkson import GradientDescentClassifier, LogisticRegression
from berkson.engine import kernel_cache, tiers
from berkson.engine.dataset import make_dataset
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solvers.active_set import Quadratic
from berkson.engine.solvers.choice import solve
from berkson.engine.threads import parallel_map

SECOND = 1e9


@pytest.fixture
def fresh(monkeypatch):
    """Makes a module's record in a process that has done nothing yet."""
    monkeypatch.setattr(tiers, "_process", tiers.Ledger())

    def kernels(cached):
        monkeypatch.setattr(kernel_cache, "holds", lambda name: cached)
        return tiers.Kernels("arrays", 2 * SECOND)

    return kernels


def calls_before_moving(kernels, saving):
    return next(i for i in range(10_000) if kernels.worth(saving))


@pytest.mark.parametrize(("cached", "calls"), [(True, 47), (False, 244)])
def test_small_savings_add_up_to_the_price(fresh, cached, calls):
    assert calls_before_moving(fresh(cached), 0.01 * SECOND) == calls


def test_numba_is_paid_for_once(fresh):
    assert fresh(cached=True).repay(SECOND)
    assert calls_before_moving(fresh(cached=True), 0.01 * SECOND) == 2


def test_work_that_is_only_expected_is_not_counted_twice(fresh):
    kernels = fresh(cached=False)
    assert not any(kernels.repay(2 * SECOND) for _ in range(3))
    assert kernels.repay(3 * SECOND) and kernels.repay()


@pytest.mark.parametrize(("saving", "moves"), [(0.005, False), (0.2, True)])
def test_a_third_large_fit_moves_over(fresh, saving, moves):
    kernels = fresh(cached=False)
    for _ in range(2):
        tiers.begin_fit()
        assert not kernels.worth(saving * SECOND)
    tiers.begin_fit()
    assert not kernels.worth(saving * SECOND / 100)  # a small fit is no repeat
    assert bool(kernels.worth(saving * SECOND / 5)) == moves


def test_a_formula_fit_counts_as_one_that_may_be_repeated(monkeypatch):
    monkeypatch.setattr(tiers, "_process", tiers.Ledger())
    tiers.SPARSE.forgo(5)
    berkson.fit("y ~ x", {"y": [0, 1, 0, 1], "x": [1, 2, 3, 4]})
    assert tiers._process.last[tiers.SPARSE] == 5


def test_each_thread_moves_over_at_the_same_point_of_its_task(fresh):
    kernels = fresh(cached=True)
    with tiers.side_by_side(lambda _: calls_before_moving(kernels, 0.01 * SECOND), 4) as task:
        assert parallel_map(task, range(4)) == [11] * 4
    assert kernels.repay()


def test_the_cache_is_found_without_numba(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert not kernel_cache.holds("compiled_loss")
    code = (
        "import numpy as np, berkson.engine.compiled_loss as loops\n"
        "loops.value_and_residuals(np.ones((1, 2)), np.ones(2), None)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert kernel_cache.holds("compiled_loss")
    assert not kernel_cache.holds("matrix.sparse_kernels")


def test_a_short_script_never_loads_numba():
    code = """
import sys, numpy as np, scipy.sparse as sp, berkson
random = np.random.default_rng(0)
small, long = random.normal(size=(1000, 18)), random.standard_normal((120_000, 40), "f4")
text = sp.random_array((5000, 20_000), density=0.0007, format="csr", rng=random)
for X, l1_ratio in (small, 1), (text, 0), (long, 0), (text, 1):
    y = X @ random.normal(size=X.shape[1]) + random.logistic(size=X.shape[0]) > 0
    berkson.LogisticRegression(l1_ratio=l1_ratio).fit(X, y).predict(X)
berkson.logistic_path(small, small[:, 0] + small[:, 1] ** 2 > 1)
table = {"y": y, "x": random.normal(size=5000), "g": random.integers(0, 60, 5000).astype(str)}
berkson.fit("y ~ x + C(g)", __import__("pandas").DataFrame(table)).summary()
sys.exit("numba" in sys.modules)
"""
    environment = os.environ | {tiers.SETTING: "auto", "NUMBA_CACHE_DIR": os.devnull}
    subprocess.run([sys.executable, "-c", code], check=True, env=environment)


@pytest.mark.parametrize("seed", range(12))
def test_the_active_set_meets_the_optimality_conditions(tier, seed):
    random = np.random.default_rng(seed)
    size = int(random.integers(1, 130))
    A = random.normal(size=(int(random.integers(5, 200)), size))
    A[:, -1] = A[:, 0]
    hessian, at_zero = A.T @ A, A.T @ random.normal(size=len(A))
    lower = np.where(random.random(size) < 0.3, -0.05 * (seed % 2), -np.inf)
    upper = np.where(random.random(size) < 0.3, 0.05, np.inf)
    model, coef, l2 = Quadratic(hessian, lower, upper), np.zeros(size), np.full(size, seed % 3 / 2)
    for strength in (3.0, 0.3, 6.0):
        gradient = at_zero + hessian @ coef + l2 * coef
        model.penalise(np.full(size, strength), l2).minimise(gradient, coef, 1.0)
        assert_allclose(gradient, at_zero + hessian @ coef + l2 * coef, atol=1e-8)
        moved = coef - gradient
        shrunk = np.sign(moved) * np.maximum(np.abs(moved) - strength, 0)
        assert_allclose(np.clip(shrunk, lower, upper), coef, atol=1e-7)


PROBLEMS = {
    "dense": lambda: simulate(500, 30),
    "sparse": lambda: simulate(3000, 2500, density=0.004, signal=8),
    "near copies": near_copies,
}


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_both_routes_reach_the_same_optimum(problem, l1_ratio, monkeypatch):
    (X, y), values = PROBLEMS[problem](), []
    for fixed in (False, True):
        monkeypatch.setattr(tiers, "_process", tiers.Ledger(fixed))
        fit = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
        scores, slopes = fit.decision_function(X), fit.coef_[0]
        penalty = l1_ratio * np.abs(slopes).sum() + (1 - l1_ratio) / 2 * slopes @ slopes
        values.append(np.sum(np.logaddexp(0, scores) - y * scores) + penalty)
    assert values[0] == pytest.approx(values[1], rel=2e-9)


def test_a_fit_can_move_over_in_the_middle(monkeypatch):
    data, penalty = make_dataset(*PROBLEMS["sparse"]()), SlopePenalty(0.05)
    best = solve(data, penalty)
    monkeypatch.setattr(tiers, "_process", tiers.Ledger())
    monkeypatch.setattr(tiers, "_STARTING_NUMBA", 0)
    monkeypatch.setattr(tiers, "_LOADING", 1e7)
    monkeypatch.setattr(tiers.COORDINATES, "_compile_time", 0)
    found = solve(data, penalty)
    assert tiers._process.forgone[tiers.COORDINATES] and "coordinate" in found.method
    assert found.objective == pytest.approx(best.objective, rel=2e-9)


def test_gradient_descent_can_move_over_in_the_middle(monkeypatch):
    X, y = simulate(200, 3)
    descent = GradientDescentClassifier(learning_rate=0.1, max_iter=60, tol=0)
    compiled = descent.fit(X, y).coef_
    monkeypatch.setattr(tiers, "_process", tiers.Ledger())
    monkeypatch.setattr(tiers, "_STARTING_NUMBA", 0)
    monkeypatch.setattr(tiers, "_LOADING", 2e6)
    monkeypatch.setattr(tiers.DESCENT, "_compile_time", 0)
    assert_allclose(descent.fit(X, y).coef_, compiled, rtol=1e-12)
    assert tiers._process.forgone[tiers.DESCENT] and tiers.DESCENT.repay()
