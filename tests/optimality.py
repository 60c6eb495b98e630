"""The objective and its optimality conditions in plain NumPy, independent of the engine."""

import numpy as np
from scipy import sparse
from scipy.special import expit, log_softmax, logsumexp, softmax


def dense(X):
    return np.asarray(X.toarray() if hasattr(X, "toarray") else X, dtype=float)


def simulate(rows, columns, classes=2, seed=0, density=1.0, signal=1.0):
    """Correlated columns, and outcomes drawn from a logistic model."""
    rng = np.random.default_rng(seed)
    if density < 1:
        X = sparse.random_array((rows, columns), density=density, format="csr", rng=rng)
    else:
        X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    slopes = rng.normal(size=(columns, classes)) * signal / np.sqrt(max(1, columns * density))
    y = np.argmax(X @ slopes + rng.gumbel(size=(rows, classes)), axis=1)
    y[:classes] = np.arange(classes)
    return X, y


def loss_and_gradient(coef, X, y, weights=None, offset=0.0):
    """`coef` is (K, 1 + columns), the intercept first."""
    scores = X @ coef[:, 1:].T + coef[:, 0] + np.reshape(offset, (-1, 1))
    weights = np.ones(len(y)) if weights is None else weights
    if len(coef) == 1:
        losses = logsumexp([0 * scores[:, 0], scores[:, 0]], axis=0) - y * scores[:, 0]
        residuals = expit(scores) - np.reshape(y, (-1, 1))
    else:
        losses = -log_softmax(scores, axis=1)[np.arange(len(y)), y]
        residuals = softmax(scores, axis=1) - np.eye(len(coef))[y]
    residuals *= weights[:, None]
    return weights @ losses, np.column_stack([residuals.sum(axis=0), (X.T @ residuals).T])


def objective(coef, X, y, l1=0.0, l2=0.0, weights=None, offset=0.0):
    slopes = coef[:, 1:]
    penalty = np.sum(l1 * np.abs(slopes) + l2 / 2 * slopes**2)
    return loss_and_gradient(coef, X, y, weights, offset)[0] + penalty


def violation(coef, X, y, l1=0.0, l2=0.0, weights=None, offset=0.0, bounds=None, intercept=True):
    """The steepest feasible descent along any one coefficient, in rough standard errors."""
    gradient = loss_and_gradient(coef, X, y, weights, offset)[1]
    slopes, smooth = coef[:, 1:], gradient[:, 1:] + l2 * coef[:, 1:]
    lower, upper = (-np.inf, np.inf) if bounds is None else bounds
    assert np.all((slopes >= lower) & (slopes <= upper))
    up = np.where(slopes < upper, -smooth - l1 * np.where(slopes < 0, -1, 1), 0)
    down = np.where(slopes > lower, smooth - l1 * np.where(slopes > 0, -1, 1), 0)
    weights = np.ones(len(y)) if weights is None else weights
    scale = np.sqrt(weights @ (X * X.astype(float)) / 4 + l2 + 1e-300)
    worst = np.max(np.maximum(up, down) / scale, initial=0)
    return max(worst, intercept * np.abs(gradient[:, 0]).max() / np.sqrt(weights.sum() / 4))


def coefficients(estimator):
    return np.column_stack([estimator.intercept_, estimator.coef_])
