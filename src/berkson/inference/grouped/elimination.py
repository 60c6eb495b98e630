"""The sparse Cholesky factor of H = I + A'WA, where A has a column for each group's effects.

An effect is one number for each group of a factor. A row loads on one group of each effect, so an
effect's own block of H is diagonal. It stays so while the effects nested in it are eliminated.
A chain of nested effects therefore costs time in step with its non-zeros, and only the Schur
complement in the effects that are crossed with the chain is factored densely.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import combinations_with_replacement, pairwise

import numpy as np
from scipy.linalg import blas, lapack
from scipy.sparse import csr_array

from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky
from berkson.engine.threads import lent_to_blas

Loading = Array | float  # each row's multiplier of its group's effect
Entries = dict[tuple[int, int], Array]  # of a symmetric matrix, by pair of effects and then by cell

_TILE = 250_000  # numbers of a sparse matrix that are made dense at once
_PAIRS_AT_ONCE = 4_000_000
# Crossed effects. With fewer, BLAS's threads gain little, and spin if another process has a core.
_WORTH_THREADS = 2000
_PAIR_COST = 150  # in multiplications of a dense product


class Partition:
    """Sums over groups along the last axis, and the transpose of that. No group is empty."""

    def __init__(self, codes: Array) -> None:
        self.codes, self.sizes = codes, np.bincount(codes)
        self.count = len(self.sizes)
        in_order = bool((codes[1:] >= codes[:-1]).all())
        self._is_identity = in_order and self.count == len(codes)
        long_runs = in_order and len(codes) > 4 * self.count
        self._starts = np.cumsum(self.sizes) - self.sizes if long_runs else None

    @staticmethod
    def of(labels: Array) -> "Partition":
        """Numbers the distinct `labels`, which are integers from 0, in ascending order."""
        if labels.max() > 10 * len(labels):
            return Partition(np.unique(labels, return_inverse=True)[1])
        present = np.zeros(labels.max() + 1, bool)
        present[labels] = True
        return Partition((np.cumsum(present) - 1).take(labels))

    @cached_property
    def members(self) -> Array:
        """One row of each group."""
        members = np.empty(self.count, np.intp)
        members[self.codes] = np.arange(len(self.codes))
        return members

    def is_nested_in(self, other: "Partition") -> bool:
        return np.array_equal(self.spread(other.codes[self.members]), other.codes)

    def sum(self, values: Array, loading: Loading = 1.0) -> Array:
        if not isinstance(loading, float):
            values, loading = values * loading, 1.0
        if self._starts is not None:
            values = np.add.reduceat(values, self._starts, axis=-1)
        elif not self._is_identity:
            sums = [np.bincount(self.codes, row) for row in values.reshape(-1, len(self.codes))]
            values = np.reshape(sums, (*values.shape[:-1], self.count))
        return values * loading

    def spread(self, values: Array, loading: Loading = 1.0) -> Array:
        if not isinstance(loading, float):
            return np.asarray(self.spread(values) * loading)
        if loading != 1.0 or self._is_identity:
            values = values * loading
        if self._starts is not None:
            return values.repeat(self.sizes, axis=-1)
        return values if self._is_identity else values.take(self.codes, axis=-1, mode="clip")


class Pattern:
    """Where H has non-zeros. Each of the first `depth` effects is nested in the next.

    A cell of two effects is a pair of their groups that share a row. Effects of one factor should
    be given the same Partition, so that they share their cells.
    """

    def __init__(self, effects: Sequence[Partition], depth: int) -> None:
        self.effects, self.depth = effects, depth
        starts = np.cumsum([0, *(effect.count for effect in effects)]).tolist()
        self.spans = [slice(*ends) for ends in pairwise(starts)]
        self.size, self.n_nested = starts[-1], starts[depth]
        self.n_crossed = self.size - self.n_nested
        self._merges: dict[tuple[Partition, Partition], Partition] = {}
        self.cells: dict[tuple[int, int], Partition] = {}
        shared: dict[tuple[Partition, Partition], Partition] = {}
        for i, j in combinations_with_replacement(range(len(effects)), 2):
            first, second = pair = effects[i], effects[j]
            if j < depth or first is second:
                shared[pair] = first
            elif pair not in shared:
                shared[pair] = Partition.of(first.codes * second.count + second.codes)
            self.cells[i, j] = shared[pair]

        def places(effect: int, pair: tuple[int, int]) -> Array:
            first = starts[effect] - (self.n_nested if effect >= depth else 0)
            return np.asarray(first + effects[effect].codes[self.cells[pair].members])

        # The cells' rows and columns: in the chain's coupling to the rest, and within the rest.
        located = {p: (places(p[0], p), places(p[1], p)) for p in self.cells if p[1] >= depth}
        self.crossed = {pair: at for pair, at in located.items() if pair[0] >= depth}
        self.coupled = [pair for pair in located if pair[0] < depth]
        if self.coupled:
            rows, columns = np.hstack([located[pair] for pair in self.coupled])
            self.coupling = _Coupling(rows, columns, (self.n_nested, self.n_crossed))

    def merge(self, fine: tuple[int, int], coarse: tuple[int, int]) -> Partition:
        """Groups the cells of one pair of effects by the cells of another, which contain them."""
        key = self.cells[fine], self.cells[coarse]
        if key not in self._merges:
            self._merges[key] = Partition(key[1].codes[key[0].members])
        return self._merges[key]

    def times(self, loadings: Sequence[Loading], values: Array) -> Array:
        """A times the effects `values`, along the last axis."""
        total = self.effects[0].spread(values[..., self.spans[0]], loadings[0])
        for effect, span, loading in list(zip(self.effects, self.spans, loadings, strict=True))[1:]:
            total += effect.spread(values[..., span], loading)
        return total

    def transposed_times(self, loadings: Sequence[Loading], values: Array) -> Array:
        sums = [each.sum(values, by) for each, by in zip(self.effects, loadings, strict=True)]
        return np.concatenate(sums, axis=-1)

    def threads(self) -> AbstractContextManager[None]:
        return lent_to_blas() if self.n_crossed > _WORTH_THREADS else nullcontext()


class Elimination:
    """H = L D L' for the rows' `weights`."""

    def __init__(self, pattern: Pattern, loadings: Sequence[Loading], weights: Array) -> None:
        self.pattern, depth, count = pattern, pattern.depth, len(loadings)
        left = {
            (i, j): cells.sum(weights, loadings[i] * loadings[j])
            for (i, j), cells in pattern.cells.items()
        }
        for i in range(count):
            left[i, i] += 1.0
        self._multipliers: Entries = {}
        for i in range(depth):
            for j in range(i + 1, count):
                self._multipliers[i, j] = left[i, j] / self._on_cells(left[i, i], i, j)
            for j in range(i + 1, depth):
                for k in range(j, count):
                    update = self._on_cells(self._multipliers[i, j], i, k) * left[i, k]
                    left[j, k] -= pattern.merge((i, k), (j, k)).sum(update)
        self._pivots = np.concatenate([left[i, i] for i in range(depth)])
        self.log_determinant = float(np.log(self._pivots).sum())
        if pattern.n_crossed:
            self._coupling = pattern.coupling.matrix(
                [self._multipliers[p] for p in pattern.coupled]
            )
            with pattern.threads():
                schur = pattern.coupling.negated_gram(self._coupling, self._pivots)
                for pair, at in pattern.crossed.items():
                    schur[at] += left[pair]
                self._dense = Cholesky(schur)
            self.log_determinant += 2 * float(np.log(self._dense.factor.diagonal()).sum())

    def solve(self, values: Array) -> Array:
        """H^-1 times a vector, or times each row of a matrix."""
        pattern, solution = self.pattern, values.copy()
        parts = [solution[..., span] for span in pattern.spans]
        links = [
            (parts[i], parts[j], pattern.merge((i, i), (j, j)), multiplier)
            for (i, j), multiplier in self._multipliers.items()
            if j < pattern.depth
        ]
        for child, parent, family, multiplier in links:
            parent -= family.sum(child, multiplier)
        nested, crossed = solution[..., : pattern.n_nested], solution[..., pattern.n_nested :]
        if pattern.n_crossed:
            crossed[:] = self._dense.solve(crossed.T - self._transposed @ nested.T).T
        nested /= self._pivots
        if pattern.n_crossed:
            nested -= (self._coupling @ crossed.T).T
        for child, parent, family, multiplier in reversed(links):
            child -= family.spread(parent, multiplier)
        return solution

    def selected_inverse(self) -> Entries:
        """H^-1 on the cells, by Takahashi's recurrence."""
        pattern, multipliers = self.pattern, self._multipliers
        depth, count = pattern.depth, len(pattern.effects)
        inverse = {pair: np.zeros(pattern.cells[pair].count) for pair in multipliers}
        if pattern.n_crossed:
            with pattern.threads():
                dense = lapack.dpotri(self._dense.factor, lower=True)[0].T
                products = -pattern.coupling.sampled_product(self._coupling, dense)
            inverse |= {pair: dense[at] for pair, at in pattern.crossed.items()}
            ends = np.cumsum([pattern.cells[pair].count for pair in pattern.coupled])
            inverse |= zip(pattern.coupled, np.split(products, ends[:-1]), strict=True)
        for i in reversed(range(depth)):
            for j in range(i + 1, depth):
                for k in range(j, count):
                    later = pattern.merge((i, k), (j, k)).spread(inverse[j, k])
                    inverse[i, k] -= later * self._on_cells(multipliers[i, j], i, k)
                    if k > j:
                        inverse[i, j] -= pattern.merge((i, k), (i, i)).sum(later, multipliers[i, k])
            inverse[i, i] = 1 / self._pivots[pattern.spans[i]]
            for j in range(i + 1, count):
                inverse[i, i] -= pattern.merge((i, j), (i, i)).sum(inverse[i, j], multipliers[i, j])
        return inverse

    @cached_property
    def _transposed(self) -> csr_array:
        return self._coupling.T

    def _on_cells(self, values: Array, effect: int, other: int) -> Array:
        return self.pattern.merge((effect, other), (effect, effect)).spread(values)


class _Coupling:
    """Products of a sparse B with a fixed pattern. Symmetric matrices use their upper triangle.

    They run over the pairs of non-zeros within each row or, if B is full enough, over dense tiles.
    """

    def __init__(self, rows: Array, columns: Array, shape: tuple[int, int]) -> None:
        self._shape, width = shape, shape[1]
        self._order = np.argsort(rows * width + columns, kind="stable")
        self._rows, self._columns = rows[self._order], columns[self._order].astype(np.int32)
        lengths = np.bincount(rows)
        self._starts = np.append(0, np.cumsum(lengths)).astype(np.int32)
        pairs = np.cumsum(lengths * (lengths + 1) // 2)
        self._by_pairs = _PAIR_COST * pairs[-1] < shape[0] * width**2
        if self._by_pairs:
            cuts = np.searchsorted(pairs, np.arange(0, pairs[-1], _PAIRS_AT_ONCE))
        else:
            cuts = np.arange(0, shape[0], max(_TILE // width, 256))
        self._runs = [slice(*ends) for ends in pairwise(np.unique(self._starts[[*cuts, -1]]))]
        self._kept = list(self._pairs()) if self._by_pairs and len(self._runs) <= 3 else None

    def matrix(self, values: Sequence[Array]) -> csr_array:
        data = np.concatenate(values).take(self._order)
        return csr_array((data, self._columns, self._starts), self._shape)

    def negated_gram(self, matrix: csr_array, weights: Array) -> Array:
        """-B' diag(weights) B"""
        width = self._shape[1]
        values, gram = matrix.data * np.sqrt(weights).take(self._rows), np.zeros((width, width))
        if not self._by_pairs:
            for _, _, tile in self._tiles(values):
                blas.dsyrk(-1.0, tile.T, 1.0, gram.T, lower=True, overwrite_c=True)
            return gram
        for run, partners, places, starts in self._kept or self._pairs():
            own = values[run]
            outer = csr_array((own.take(partners), places, starts), (len(own), width**2))
            share = (-own @ outer).reshape(width, width)
            gram = gram + share if run.start else share
        return gram

    def sampled_product(self, matrix: csr_array, symmetric: Array) -> Array:
        """B @ symmetric at the non-zeros of B, in the order in which those were given."""
        product = np.empty(matrix.nnz)
        if not self._by_pairs:
            for run, places, tile in self._tiles(matrix.data):
                whole = blas.dsymm(1.0, symmetric.T, tile.T, lower=True)
                product[self._order[run]] = whole.T.take(places)
            return product
        for run, partners, places, starts in self._kept or self._pairs():
            own, entries = matrix.data[run], symmetric.take(places)
            upper = csr_array((entries, partners, starts), (len(own), len(own)))
            product[self._order[run]] = upper @ own + own @ upper - entries[starts[:-1]] * own
        return product

    def _tiles(self, values: Array) -> Iterator[tuple[slice, Array, Array]]:
        for run in self._runs:
            rows = self._rows[run] - self._rows[run.start]
            tile = np.zeros((rows[-1] + 1, self._shape[1]))
            places = rows * self._shape[1] + self._columns[run]
            tile.ravel()[places] = values[run]
            yield run, places, tile

    def _pairs(self) -> Iterator[tuple[slice, Array, Array, Array]]:
        """Each non-zero with itself and the later ones of its row, and their places in B'B."""
        for run in self._runs:
            own, columns = np.arange(run.stop - run.start), self._columns[run].astype(np.intp)
            counts = self._starts[self._rows[run] + 1] - run.start - own
            starts = np.append(0, np.cumsum(counts))
            partners = np.arange(starts[-1]) - (starts[:-1] - own).repeat(counts)
            places = (columns * self._shape[1]).repeat(counts) + columns.take(partners)
            yield run, partners, places, starts
