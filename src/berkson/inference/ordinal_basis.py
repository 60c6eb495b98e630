"""Parameters for an ordinal model, in which the slopes are uncorrelated with the thresholds.

Each whitened slope takes the best thresholds along with it, so that a row's gradient in it is the
efficient score. The slopes' covariance is then right however few of the thresholds' own directions
are kept, and no matrix need grow with the square of the classes.
"""

from functools import cached_property

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.families.cumulative import OPEN, limits
from berkson.engine.thresholds import ThresholdHessian, threshold_totals, threshold_weights
from berkson.inference.basis import Basis, Rows
from berkson.inference.records import MOST_JOINT_THRESHOLDS


class OrdinalBasis(Basis):
    """Near the `centred` coefficients, where `hessian` was taken. `gram` whitens the slopes."""

    def __init__(
        self, data: Dataset, columns: Array, centred: Array, hessian: ThresholdHessian, gram: Array
    ) -> None:
        self._slopes = columns & (np.arange(len(columns)) > 0)
        super().__init__(data, self._slopes, 0, gram)
        self.columns, self.free_scores, self._dense = columns, np.arange(2), True
        self.hessian, self._count = hessian, data.family.n_thresholds
        self.is_complete = self._count <= MOST_JOINT_THRESHOLDS
        if self.is_complete:
            self._own = np.eye(self._count)
        else:  # a shift and a stretch, which suffice to reach the fitted thresholds
            both = np.column_stack([np.ones(self._count), self._unexplained(centred)])
            self._own = np.linalg.qr(both)[0]
        # (thresholds, size): how the parameters move the thresholds
        self._motion = np.hstack([hessian.response @ self.transform, self._own])
        self.size = self._motion.shape[1]

    @cached_property
    def estimated(self) -> Array:
        return np.append(self._slopes, np.ones(self._count, bool))[None]

    @cached_property
    def scales(self) -> Array:
        return np.append(super().scales, np.linalg.norm(self._motion, axis=1))

    def information(self) -> Array:
        """(size, size), from the Hessian."""
        information, width = np.zeros((self.size, self.size)), self.width
        information[:width, :width] = self.transform.T @ self.hessian.schur @ self.transform
        information[width:, width:] = self.hessian.form(self._own)
        return information

    def with_threshold_errors(self, root: Array, is_model_based: bool) -> Array:
        """Mend the thresholds' rows of a covariance `root`, when the basis is not complete.

        Each then has its own variance, and its covariance with the slopes, but not with the
        other thresholds. A sandwich leaves them NaN.
        """
        if not is_model_based:
            root[-self._count :] = np.nan
            return root
        alone = np.append(np.zeros(self.data.n_columns), self.hessian.inverse_diagonal())
        return np.column_stack([root[:, : self.width], np.sqrt(alone)])

    def scores(self, rows: Rows, theta: Array) -> Array:
        own = limits(theta @ self._motion.T, rows.chunk.y, 0.0)
        result: Array = own - rows.times(theta[:, : self.width])
        return result

    def with_offset(self, rows: Rows, scores: Array) -> Array:
        scores += limits(np.zeros((1, self._count)), rows.chunk.y, OPEN)
        return scores if rows.chunk.offset is None else scores - rows.chunk.offset

    def gather(self, rows: Rows, values: Array) -> Array:
        totals = [threshold_totals(rows.chunk.y, self._count, v) for v in values.swapaxes(0, 1)]
        sums: Array = np.array(totals) @ self._motion
        sums[:, : self.width] -= rows.transposed_times(values.sum(axis=0))
        return sums

    def row_gradients(self, rows: Rows, residuals: Array) -> Array:
        weights = threshold_weights(rows.chunk.y, self._count, residuals)
        gradients: Array = weights.T @ self._motion
        gradients[:, : self.width] -= (rows.whitened * residuals.sum(axis=0)).T
        return gradients

    def outer_sums(self, rows: Rows, matrices: Array) -> Array:
        y, width, motion = rows.chunk.y, self.width, self._motion
        steps, sums = np.diff(motion, axis=0), np.empty((matrices.shape[2], self.size, self.size))
        for total, matrix in zip(sums, matrices.transpose(2, 0, 1, 3), strict=True):
            own = matrix.sum(axis=1)  # as in an Interval, but of either sign
            total[:] = motion.T * threshold_totals(y, self._count, own) @ motion
            total -= steps.T * np.bincount(y, matrix[0, 1], self._count + 1)[1:-1] @ steps
            cross = motion.T @ (threshold_weights(y, self._count, own) @ rows.whitened.T)
            total[:, :width] -= cross
            total[:width] -= cross.T
            total[:width, :width] += rows.grams(own.sum(axis=0)[None])[0]
        return sums

    def to_centred(self, theta: Array) -> Array:
        slopes = theta[:, : self.width] @ self.transform.T
        return np.hstack([slopes, theta @ self._motion.T])[:, None]

    def from_centred(self, coef: Array) -> Array:
        slopes = coef[0, : self.data.n_columns][self._slopes]
        whitened = np.linalg.solve(self.transform[self._slopes], slopes)
        return np.append(whitened, self._unexplained(coef) @ self._own)

    def fitted_to(self, information: Array) -> Basis:
        return self

    def _unexplained(self, coef: Array) -> Array:
        slopes, thresholds = np.split(coef[0], [self.data.n_columns])
        result: Array = thresholds - self.hessian.response @ slopes
        return result
