"""Rubin's rules: one covariance from fits to several imputed tables, and its degrees of freedom.

A pooled root is [within | between], with the factor 1 + 1/m in the second part.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from berkson.engine.arrays import Array
from berkson.inference.variance.protocol import Freedom, Jacobian


@dataclass(frozen=True)
class Pooling:
    imputations: int
    n_within: int  # the root's first columns, which are of the mean covariance within a table
    complete_df: float  # had nothing been missing


@dataclass(frozen=True, eq=False)
class Rubin:
    """The `Freedom` of a pooled covariance."""

    root: Array
    pooling: Pooling
    complete: Freedom | None = None  # of one table, if that differs between contrasts

    def of(self, jacobian: Array | Jacobian) -> Array:
        """Barnard and Rubin's (1999), which never exceed the complete data's."""
        return self._df(np.nan_to_num(self._between_share(jacobian)), jacobian)

    def of_tables(self, values: Array, jacobians: Array) -> tuple[Array, Array]:
        """The errors and df of `values` (m, count), whose `jacobians` are (m, count, parameters).

        Each table's delta method takes the mean of the covariances within the tables.
        """
        within = np.square(jacobians @ self.root[:, : self.pooling.n_within]).sum(axis=2)
        between = (1 + 1 / len(values)) * values.var(axis=0, ddof=1)
        total = within.mean(axis=0) + between
        with np.errstate(invalid="ignore"):
            return np.sqrt(total), self._df(np.nan_to_num(between / total), jacobians.mean(axis=0))

    def missing_information(self, jacobian: Array | Jacobian, has_units: bool = False) -> Array:
        """Rubin's gamma, as in mice. Few clusters or survey units cost information even with no
        gaps, so with those it is relative to the complete data's, after Barnard and Rubin.
        """
        share = self._between_share(jacobian)
        kept = (1 - share) * (1 - 2 / (self.of(jacobian) + 3))
        if has_units or self.complete is not None:
            kept /= 1 - 2 / (self._df(np.zeros_like(share), jacobian) + 3)
        return np.asarray(1 - kept)

    def within(self, rows: slice) -> "Rubin":
        return Rubin(self.root[rows], self.pooling, self.complete and self.complete.within(rows))

    def d1(self, value: Array, jacobian: Array | Jacobian) -> float:
        """Li, Raghunathan and Rubin's (1991) D1, times its degrees of freedom."""
        return self._whitened(value[:, None], jacobian) / (1 + self._rise(jacobian))

    def joint(self, jacobian: Array | Jacobian) -> tuple[float, float]:
        """Reiter's (2007) degrees of freedom for D1."""
        scale, df = (1.0, np.inf) if self.complete is None else self.complete.joint(jacobian)
        adjusted = float(_adjusted(np.minimum(df, self.pooling.complete_df)))
        k, r = len(jacobian @ self.root), self._rise(jacobian)
        t = k * (self.pooling.imputations - 1)
        a = r * t / max(t - 2, 1)
        c1, c2 = adjusted - 2 * (1 + a), adjusted - 4 * (1 + a)
        if t <= 4 or c2 <= 0:  # where that approximation has no value
            return scale, float(_barnard_rubin(r / (1 + r), t * (1 + 1 / k) / 2, adjusted))
        ratio = c1 / c2
        terms = ratio / (1 + a) ** 2 + (8 * ratio + 4) / ((1 + a) * c2)
        terms += 4 / (c1 * c2) + (16 * ratio + 8) / c2**2
        return scale, 4 + 1 / (1 / c2 + a**2 * terms / (t - 4))

    def _between_share(self, jacobian: Array | Jacobian) -> Array:
        """The share of each row's variance that is owed to the gaps: Rubin's lambda."""
        squares = np.square(jacobian @ self.root)
        with np.errstate(invalid="ignore"):
            return np.asarray(squares[:, self.pooling.n_within :].sum(axis=1) / squares.sum(axis=1))

    def _rise(self, jacobian: Array | Jacobian) -> float:
        """The mean relative increase in variance."""
        between = jacobian @ self.root[:, self.pooling.n_within :]
        return self._whitened(between, jacobian) / len(between)

    def _whitened(self, columns: Array, jacobian: Array | Jacobian) -> float:
        """The sum of their squared lengths, as the covariance within tables measures them."""
        within = jacobian @ self.root[:, : self.pooling.n_within]
        sizes = np.linalg.norm(within, axis=1, keepdims=True)
        return float(np.square(np.linalg.lstsq(within / sizes, columns / sizes)[0]).sum())

    def _df(self, share: Array, jacobian: Array | Jacobian) -> Array:
        own = np.inf if self.complete is None else self.complete.of(jacobian)
        adjusted = _adjusted(np.minimum(own, self.pooling.complete_df))
        return _barnard_rubin(share, self.pooling.imputations - 1, adjusted)


def _adjusted(df: Array) -> Array:
    return np.asarray(df * (df + 1) / (df + 3))


def _barnard_rubin(share: Array | float, between_df: float, adjusted_df: Array | float) -> Array:
    observed = (1 - share) * adjusted_df
    return np.asarray(observed / (1 + observed * share**2 / between_df))


def pooled_root(values: Array, roots: Sequence[Array], complete_df: float) -> tuple[Array, Pooling]:
    """From `values` (m, count), and a root (count, r) of the covariance in each table."""
    m = len(values)
    within = _narrowed(np.hstack(roots) / np.sqrt(m))
    between = _narrowed((values - values.mean(axis=0)).T * np.sqrt((1 + 1 / m) / (m - 1)))
    root = np.ascontiguousarray(np.hstack([within, between]))  # as a saved one is, digit for digit
    return root, Pooling(m, within.shape[1], complete_df)


def _narrowed(root: Array) -> Array:
    """A root of the same covariance with no more columns than rows."""
    is_known = np.isfinite(root).all(axis=1, keepdims=True)  # one NaN would spread to every row
    triangle = np.asarray(np.linalg.qr(np.where(is_known, root, 0.0).T, mode="r"))
    return np.where(is_known, triangle.T, np.nan)
