"""The objective, and the derivatives of its smooth part, as sums over a dataset's chunks."""

from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

import numpy as np
from scipy.linalg.blas import daxpy, saxpy

from berkson.engine.arrays import Array, namespace
from berkson.engine.dataset import Chunk, Dataset, part
from berkson.engine.draw import draw
from berkson.engine.families import Family
from berkson.engine.families.softmax import SoftmaxCurvature
from berkson.engine.matrix.block import ArrayBlock, Block, pairs, total
from berkson.engine.penalty import PenaltyArrays
from berkson.errors import InputError

_CERTAIN = 750.0  # log-odds beyond which the smaller probability is 0 in float64
_MANY_SLOPES = 2000


class NotFinite(InputError):
    """The objective is NaN or infinite. Callers that know the columns' names can say where."""


@dataclass(slots=True)
class Point:
    """Coefficients (never changed in place), with the objective and its gradient there."""

    coef: Array
    loss: float
    value: float
    gradient: Array
    movement: float  # bounds the change in any log odds since the point before


def inner(first: Array, second: Array) -> float:
    """The dot product of two arrays of coefficients, which solvers keep in column-major order."""
    return float(first.ravel("F").dot(second.ravel("F")))


def add_scaled(target: Array, factor: float, other: Array) -> None:
    """target += factor * other, in one sweep. `target` is column-major."""
    axpy = daxpy if target.dtype == np.float64 else saxpy
    axpy(other.ravel("F"), target.reshape(-1, order="F", copy=False), a=factor)


class Objective:
    """Loss plus penalty. Coefficients marked `fixed` keep their values."""

    def __init__(self, data: Dataset, l2: Array, fixed: Array | None = None) -> None:
        self.data, self.l2, self.fixed = data, l2, fixed
        self.terms: PenaltyArrays | None = (
            None  # an L1 part counts in the value, but not the gradient
        )
        self.shape = data.n_scores, data.n_columns
        # Adding one vector to every class's coefficients changes no probability. Unless the caller
        # fixed a baseline, the copy whose coefficients sum to zero has the least ridge penalty.
        self.sums_to_zero = data.n_scores > 1 and (fixed is None or bool((fixed == fixed[0]).all()))
        self.passes = 0
        self.tempered_at: Array | None = None
        self._cast_l2: tuple[Array | None, Array] = None, l2
        self._even: tuple[Array | None, float] = None, 0.0
        per_row = data.cost.sweep * (1 + (data.n_scores - 1) / 8) + data.cost.loss * data.n_scores
        self.pass_cost = data.n_rows * per_row + data.cost.call

    def penalise(self, terms: PenaltyArrays) -> None:
        self.terms, self.l2, self.sums_to_zero = terms, terms.l2, False

    def with_ridge(self, l2: Array, point: Point) -> Point:
        """Change the ridge, and restate `point` under it without a pass."""
        pull, self.l2 = (l2 - self.l2) * point.coef, l2
        value = point.loss + 0.5 * inner(l2 * point.coef, point.coef)
        if self.fixed is not None:
            pull[self.fixed] = 0.0
        return replace(point, value=value, gradient=point.gradient + pull)

    def project(self, direction: Array) -> Array:
        """Remove, in place, the parts of `direction` along which coefficients may not move."""
        if self.sums_to_zero:
            mean = np.full(len(direction), 1 / len(direction), direction.dtype) @ direction
            direction -= self._for_each_class(mean)
        if self.fixed is not None:
            direction[self.fixed] = 0.0
        return direction

    def evaluate(self, coef: Array, previous: Point | None = None) -> Point:
        self.passes += 1
        sums = self.data.map_sum(_evaluate, coef, None if previous is None else previous.coef)
        if ridge := self._even_ridge():
            pull, slopes = np.asfortranarray(sums.gradient), coef[:, 1:]
            value = sums.loss + 0.5 * ridge * inner(slopes, slopes)
            add_scaled(pull[:, 1:], ridge, slopes)
        else:
            pull = self.l2 * coef
            value = sums.loss + 0.5 * inner(pull, coef)
            pull += sums.gradient
        if self.terms is not None:
            value += float(np.abs(coef).dot(self.terms.l1).sum())
        if self.fixed is not None:
            pull[self.fixed] = 0.0
        return Point(coef, sums.loss, value, pull, sums.movement)

    def first_point(self, coef: Array) -> Point:
        """`evaluate` at coefficients so modest that only bad input can make the result infinite."""
        point = self.evaluate(coef)
        if not np.isfinite(point.value + inner(point.gradient, point.gradient)):
            raise NotFinite(
                "X holds a missing, infinite or overflowing value. Mend or drop its row."
            )
        return point

    def temper(self, coef: Array) -> None:
        """Hessians at `coef` will have the family's tempered curvature."""
        if self.data.in_memory:
            self.data.map(_temper, coef)
            self.tempered_at = coef

    def duality_gap(self, point: Point) -> float:
        """A bound on the ridge objective's gap; infinite unless the intercept is at its best."""
        if np.abs(point.gradient[:, 0]).max() > 1e-13 * self.data.total_weight:
            return np.inf
        return 0.5 * float(np.sum(point.gradient[:, 1:] ** 2 / self.l2[1:]))

    def class_hessian(
        self, coef: Array, k: int, share: float = 1.0, float32: bool = False
    ) -> Array:
        """The loss's Hessian within class `k`, estimated from about `share` of the rows."""
        return self.data.map_sum(_class_hessian, coef, k, share, float32, None)

    def loss_hessian(
        self, coef: Array, share: float = 1.0, float32: bool = False, columns: Array | None = None
    ) -> Array:
        """The loss's Hessian, class by class, for some `columns` (ascending, from 0) or all."""
        self.passes += share >= 1
        if self.data.n_scores == 1:
            return self.data.map_sum(_class_hessian, coef, 0, share, float32, columns)
        return self.data.map_sum(_multinomial_hessian, coef, share, float32, columns)

    def hessian_times(self, coef: Array, direction: Array) -> Array:
        self.passes += 1
        product = self.data.map_sum(_hessian_times, coef, direction)
        product = np.asfortranarray(product, direction.dtype)
        if ridge := self._even_ridge():
            add_scaled(product[:, 1:], ridge, direction[:, 1:])
        else:
            add_scaled(product, 1.0, self._l2_as(direction.dtype) * direction)
        if self.fixed is not None:
            product[self.fixed] = 0.0
        return product

    def _even_ridge(self) -> float:
        """Its one value for all of many slopes, which spares an array in each pass; or else 0."""
        if self._even[0] is not self.l2:
            is_even = len(self.l2) > _MANY_SLOPES and not (self.l2[0] or np.ptp(self.l2[1:]))
            self._even = self.l2, float(self.l2[1]) if is_even else 0.0
        return self._even[1]

    def _l2_as(self, dtype: Any) -> Array:
        if self._cast_l2[0] is not self.l2 or self._cast_l2[1].dtype != dtype:
            self._cast_l2 = self.l2, self._for_each_class(self.l2.astype(dtype))
        return self._cast_l2[1]

    def _for_each_class(self, by_column: Array) -> Array:
        """Broadcasting down short columns would be several times slower."""
        return np.repeat(by_column, self.shape[0]).reshape(self.shape, order="F")

    def hessian_margins(self, coef: Array) -> tuple[Array, Array]:
        """The intercept's row and the diagonal of each class's loss Hessian, each (K, columns)."""
        self.passes += 1
        both = self.data.map_sum(_hessian_margins, coef)
        return both.sums, both.squares


@dataclass(slots=True)
class _Sums:
    loss: float
    gradient: Array
    movement: float

    def __iadd__(self, other: "_Sums") -> "_Sums":
        self.loss += other.loss
        self.gradient += other.gradient
        self.movement = max(self.movement, other.movement)
        return self


def _evaluate(chunk: Chunk, coef: Array, previous: Array | None) -> _Sums:
    before = None if previous is None else chunk.recall(previous)[0]
    family, chunk.memory = chunk.family, None  # frees the curvature first
    fused = family.is_logit and chunk.block.binary_pass(coef, chunk.y, chunk.weights, chunk.offset)
    if not fused:
        return _tiled_pass(chunk, coef, before)
    scores, loss, gradient = fused
    chunk.memory = coef, scores, None
    return _Sums(loss, gradient, _movement(family, scores, before, chunk.weights))


def _tiled_pass(chunk: Chunk, coef: Array, before: Array | None) -> _Sums:
    """The new scores replace those `before`, since with many classes they can be larger than X."""
    family, (y, weights, offset) = chunk.family, chunk.placed()
    kept: Any = before

    def sums_of(rows: slice, tile: Block) -> _Sums:
        nonlocal kept
        scores, own_weights = tile.times(coef), part(weights, rows)
        if offset is not None:
            scores += offset[rows]
        loss, residuals = family.value_and_residuals(scores, y[rows], own_weights)
        old = None if before is None else before[:, rows]
        movement = _movement(family, scores, old, own_weights)
        if scores.shape[1] == y.shape[0]:
            kept = scores
        else:
            if kept is None:
                xp, shape = namespace(scores), (len(coef), y.shape[0])
                kept = xp.empty(shape, dtype=scores.dtype, device=scores.device)
            kept[:, rows] = scores
        return _Sums(loss, tile.transposed_times(residuals), movement)

    sums: _Sums = total(starmap(sums_of, chunk.block.tiles(len(coef))))
    chunk.memory = coef, kept, None
    return sums


def _movement(family: Family, scores: Array, before: Array | None, weights: Array | None) -> float:
    if before is None:
        return 0.0
    scores, before = family.link.stretch(scores), family.link.stretch(before)
    movement = _largest(scores - before, weights)
    if movement > 0.1 and _largest(before, None) > _CERTAIN:
        change = _capped(family.relative(scores)) - _capped(family.relative(before))
        return _largest(change, weights)
    return movement


def _largest(scores: Array, weights: Array | None) -> float:
    """In size, among the rows that have any weight."""
    xp = namespace(scores)
    used = scores if weights is None else xp.where(weights > 0, scores, 0.0)
    if xp is np and used.size < 5000:  # a reduction's overhead exceeds its work
        sizes = np.abs(used)
        return float(sizes.item(sizes.argmax()))
    return float(max(used.max(), -used.min()) if xp is np else xp.max(abs(used)))


def _capped(relative: Array) -> Array:
    """Scores that grow only as a logarithm once their rows are certain.

    Rounding moves a score of 1e20 by thousands, to no effect. Separation moves it in proportion.
    """
    xp = namespace(relative)
    beyond = xp.log(xp.clip(abs(relative) / _CERTAIN, 1.0, None))
    capped: Array = xp.clip(relative, -_CERTAIN, _CERTAIN) * (1.0 + beyond)
    return capped


def _temper(chunk: Chunk, coef: Array) -> None:
    scores = chunk.recall(coef)[0]
    if isinstance(scores, np.ndarray):
        chunk.memory = coef, scores, chunk.family.tempered_curvature(scores, chunk.y, chunk.weights)


def sampled_gram(block: Block, weights: Array, share: float, float32: bool) -> Array:
    """A `share` above 1 leaves out only rows of next to no weight."""
    if share == 1:
        return block.gram(weights, None, float32)
    rows, sampling_weights = draw(weights, float(namespace(weights).mean(weights)) / share)
    return block.gram(sampling_weights, rows, float32)


def _class_hessian(
    chunk: Chunk, coef: Array, k: int, share: float, float32: bool, columns: Array | None
) -> Array:
    block = chunk.block if columns is None else chunk.block.columns(columns)
    curvature = chunk.curvature(coef, keep=len(coef) > 1)
    return sampled_gram(block, curvature.of_class(k), share, float32)


def _multinomial_hessian(
    chunk: Chunk, coef: Array, share: float, float32: bool, columns: Array | None
) -> Array:
    # Each pair of classes adds a positive semi-definite term, so sampled sums stay so too.
    block = chunk.block if columns is None else chunk.block.columns(columns)
    curvature = chunk.curvature(coef)
    assert isinstance(curvature, SoftmaxCurvature)
    classes, (first, second) = np.arange(len(coef)), pairs(len(coef))
    singly, at_once = block.cost.of_grams(block.n_rows, len(first), share)
    if at_once < singly and isinstance(block, ArrayBlock):
        grams = block.grams(curvature.between(first, second))
    else:
        weights = map(curvature.between, first, second)
        grams = np.array([sampled_gram(block, each, share, float32) for each in weights])
    hessian = np.zeros((len(coef), block.n_columns) * 2)
    hessian[first, :, second] = hessian[second, :, first] = -grams
    hessian[classes, :, classes] = -hessian.sum(axis=2)
    return hessian.reshape(len(coef) * block.n_columns, -1)


def _hessian_times(chunk: Chunk, coef: Array, direction: Array) -> Array:
    curvature = chunk.curvature(coef, keep=True)
    return chunk.block.hessian_times(curvature, direction)


@dataclass(slots=True)
class _Margins:
    sums: Array
    squares: Array

    def __iadd__(self, other: "_Margins") -> "_Margins":
        self.sums += other.sums
        self.squares += other.squares
        return self


def _hessian_margins(chunk: Chunk, coef: Array) -> _Margins:
    return _Margins(*chunk.block.margins(chunk.curvature(coef, keep=True).diagonal))
