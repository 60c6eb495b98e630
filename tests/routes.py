"""A problem for each route through the solvers: its maker, l1, l2, and the method that it gets."""

import numpy as np
from optimality import simulate
from scipy import sparse


def rare_events():
    X, y = simulate(150_000, 8, signal=2)
    return X, y * (np.random.default_rng(1).random(len(y)) < 0.002)


def rare_levels_and_heavy_tails():
    X, y = simulate(60_000, 20)
    rng = np.random.default_rng(2)
    X[:, 0] = rng.standard_cauchy(len(y))
    X[:, 1:6] = rng.random((len(y), 5)) < 1e-4
    y[X[:, 1] == 1] = 1
    return X, y


def sorted_by_outcome():
    X, y = simulate(150_000, 30)
    order = np.argsort(y)
    return X[order], y[order]


def near_copies():
    """Sparse columns in pairs that differ in a few rows, as words and their bigrams do."""
    X, y = simulate(8000, 1500, density=0.004, signal=8)
    return sparse.hstack([X, X.multiply(np.arange(8000)[:, None] % 9 > 0)], format="csr"), y


ROUTES = {
    "small": (lambda: simulate(300, 10), 0, 1, "Newton"),
    "small multinomial": (lambda: simulate(300, 5, 4), 0, 0, "Newton"),
    "rare events": (rare_events, 0, 1, "Newton with L-BFGS updates"),
    "rare levels": (rare_levels_and_heavy_tails, 0, 0.01, "Newton with L-BFGS updates"),
    "sorted": (sorted_by_outcome, 0, 0, "Newton with L-BFGS updates"),
    "many classes": (lambda: simulate(3000, 60, 12), 0, 1, "Newton-CG with a block"),
    "wide": (lambda: simulate(60, 3000), 0, 1, "Newton from a smaller problem"),
    "sparse": (lambda: simulate(4000, 6000, 2, 0, 0.003, 5), 0, 0.1, "Newton-CG with a diagonal"),
    "sparse classes": (lambda: simulate(2000, 3000, 4, 0, 0.005), 0, 1, "Newton-CG with a diag"),
    "wide lasso": (lambda: simulate(60, 3000), 1, 0, "proximal Newton"),
    "tall lasso": (lambda: simulate(60_000, 30), 100, 0, "proximal Newton"),
    "multinomial lasso": (lambda: simulate(500, 20, 4), 2, 0, "proximal Newton"),
    "many classes, lasso": (lambda: simulate(600, 320, 10), 4, 0, "orthant-wise Newton-CG with"),
    "sparse lasso": (near_copies, 0.3, 0, "proximal Newton by"),
    "sparse elastic net": (
        lambda: simulate(2000, 3000, 3, 0, 0.005),
        0.3,
        0.3,
        "proximal Newton by",
    ),
    "dense elastic net": (lambda: simulate(150, 4000), 0.005, 1, "orthant-wise Newton-CG"),
}
