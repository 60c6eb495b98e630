"""Every family's likelihood and sandwich from their definitions, in NumPy and SciPy alone.

Derivatives are central differences, so this is for a few hundred rows and a dozen parameters.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import optimize, special

LINKS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda score: -np.expm1(-np.exp(score)),
}
NODES, MASSES = np.polynomial.hermite_e.hermegauss(80)
MASSES = MASSES / MASSES.sum()


def derivative(function, at, step=1e-4):
    """With the parameters on a new last axis."""
    moves = step * np.eye(len(at))
    return np.stack([function(at + move) - function(at - move) for move in moves], -1) / (2 * step)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The parameters are the coefficients, then any thresholds, then any random intercepts' SD."""

    X: np.ndarray
    tallies: np.ndarray  # rows x classes
    weights: np.ndarray
    offset: np.ndarray
    link: str = "logit"
    ordered: bool = False
    firth: bool = False
    sets: np.ndarray | None = None  # codes of equal runs of rows, to condition on
    groups: np.ndarray | None = None  # codes, to integrate over
    symmetric: bool = False  # whether the first class has coefficients too
    ridge: np.ndarray | float = 0.0  # on each parameter, against the mean loss
    upper: np.ndarray | float = np.inf

    @property
    def is_multinomial(self):
        return self.tallies.shape[1] > 2 and not self.ordered

    @property
    def start(self):
        width, n_classes = self.X.shape[1], self.tallies.shape[1]
        slopes = np.zeros(width * (n_classes - 1 + self.symmetric if self.is_multinomial else 1))
        return np.r_[slopes, np.arange(n_classes - 1)[: 9 * self.ordered], [1.0][: self.is_mixed]]

    @property
    def is_mixed(self):
        return self.groups is not None

    def scores(self, theta):
        return self.X @ theta[: self.X.shape[1]] + self.offset

    def probabilities(self, theta, effects=0.0):
        """Rows x classes, after any axes that `effects` adds."""
        width, F = self.X.shape[1], LINKS[self.link]
        if self.is_multinomial:
            scores = self.X @ theta.reshape(-1, width).T
            return special.softmax(np.pad(scores, [(0, 0), (1 - self.symmetric, 0)]), axis=1)
        scores = (self.scores(theta) + effects)[..., None]
        if self.ordered:
            return np.diff(F(theta[width:][:2] - scores), prepend=0, append=1)
        return np.concatenate([1 - F(scores), F(scores)], -1)

    def average_probabilities(self, theta):
        return np.tensordot(MASSES, self.probabilities(theta, theta[-1] * NODES[:, None]), 1)

    def terms(self, theta):
        """The weighted log-likelihood of each row, set or group."""
        if self.sets is not None:
            shape = (len(np.unique(self.sets)), -1)
            scores, y = self.scores(theta).reshape(shape), self.tallies[:, 1].reshape(shape)
            subsets = self._subsets
            rivals = np.exp(scores @ subsets.T) * (y.sum(1)[:, None] == subsets.sum(1))
            own = (scores * y).sum(1) - np.log(rivals.sum(1))
            return own * self.weights.reshape(shape)[:, 0]
        effects = theta[-1] * NODES[:, None] if self.is_mixed else 0.0
        logs = np.log(np.maximum(self.probabilities(theta, effects), 1e-300))
        rows = self.weights * (self.tallies * logs).sum(-1)
        if not self.is_mixed:
            return rows
        return np.log(MASSES @ np.exp(rows @ (self.groups[:, None] == np.unique(self.groups))))

    @cached_property
    def _subsets(self):
        size = len(self.sets) // len(np.unique(self.sets))
        picks = (pick for k in range(size + 1) for pick in combinations(range(size), k))
        return np.array([np.isin(range(size), pick) for pick in picks], dtype=float)

    def informations(self, theta):
        """Each term's: expected for binary and multinomial rows, and otherwise observed."""
        if self.ordered or self.is_mixed or self.sets is not None:
            return -derivative(lambda at: derivative(self.terms, at), theta)
        slopes = derivative(self.probabilities, theta)
        sizes = (self.weights * self.tallies.sum(1))[:, None] / self.probabilities(theta)
        return np.einsum("ik,ika,ikb->iab", sizes, slopes, slopes)

    def loss(self, theta):
        loglik = self.terms(theta).sum()
        if self.firth:
            loglik += np.linalg.slogdet(self.informations(theta).sum(0))[1] / 2
        return np.sum(self.ridge * theta**2) / 2 - loglik / (self.weights @ self.tallies.sum(1))

    @cached_property
    def estimates(self):
        start = self.start
        found = optimize.minimize(
            self.loss,
            np.minimum(start, self.upper),
            method="SLSQP",
            jac=lambda at: derivative(self.loss, at),
            bounds=optimize.Bounds(-np.inf, self.upper),
            options={"ftol": 1e-15, "maxiter": 300},
        )
        return np.r_[found.x[:-1], abs(found.x[-1])] if self.is_mixed else found.x

    @cached_property
    def bread(self):
        return np.linalg.inv(self.informations(self.estimates).sum(0))

    def unit_scores(self, units=None, power=0.0):
        """Sums by unit, times (I - the unit's share of the information) ** -power."""
        scores = derivative(self.terms, self.estimates)
        units = np.arange(len(scores)) if units is None else units[:: len(units) // len(scores)]
        members = np.unique(units)[:, None] == units
        root = np.linalg.cholesky(self.bread)
        shares = root.T @ np.tensordot(members, self.informations(self.estimates), 1) @ root
        values, vectors = np.linalg.eigh(shares)
        scales = np.maximum(1 - values, 1e-6) ** -power
        whitened = np.einsum("gab,gb,gcb,gc->ga", vectors, scales, vectors, members @ scores @ root)
        return whitened @ np.linalg.inv(root)

    def sandwich(self, scores):
        return self.bread @ scores.T @ scores @ self.bread

    def absorbing(self, n_effects):
        """Of the other coefficients, with the last columns projected out of theirs."""
        own, effects = slice(-n_effects), slice(-n_effects, None)
        information = self.informations(self.estimates).sum(0)
        means = np.linalg.solve(information[effects, effects], information[effects, own])
        X = self.X[:, own] - self.X[:, effects] @ means
        return replace(self, X=X, offset=self.scores(self.estimates) - X @ self.estimates[own])

    def reweighted(self, factors):
        return replace(self, weights=self.weights * factors)
