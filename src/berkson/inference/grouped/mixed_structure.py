"""Random terms as the likelihood wants them: ordered for elimination, whitened, and in chunks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.grouped.elimination import Loading, Partition, Pattern
from berkson.inference.grouped.mixed_records import RandomTerm

MOST_CROSSED = 8_000  # effects in the dense factor, which then takes 0.5 GB and seconds a step
_CHUNK_ROWS = 32_000


@dataclass(frozen=True, eq=False)
class WhitenedTerm:
    factor: Partition
    labels: Array  # the caller's code for each of the factor's groups
    columns: list[Loading]  # whitened, or only scaled if their effects are uncorrelated
    transform: Array  # (k, k): from effects of those columns to effects of the caller's
    entries: list[tuple[int, int]]  # the free ones of the covariance's lower triangular root


class Structure:
    """The random `effects` of the rows that are `used`, whose outcomes are `y`."""

    def __init__(self, effects: Sequence[RandomTerm], used: Array | slice, y: Array) -> None:
        factors: list[Partition] = []
        self.terms: list[WhitenedTerm] = []
        for effect in effects:
            name, codes = repr(effect.name), np.asarray(effect.codes, np.intp)[used]
            factor = Partition.of(codes)
            alike = (f for f in factors if f.count == factor.count and f.is_nested_in(factor))
            if (factor := next(alike, factor)) not in factors:
                _check_groups(factor, y, name)
                factors.append(factor)
            columns, transform = _whitened(effect, used, name)
            pairs = ((i, j) for j in range(len(columns)) for i in range(j, len(columns)))
            entries = [(i, j) for i, j in pairs if effect.correlated or i == j]
            self.terms.append(
                WhitenedTerm(factor, codes[factor.members], columns, transform, entries)
            )

        factors.sort(key=lambda factor: -factor.count)
        self.parents = {
            child: [other for other in factors[i + 1 :] if child.is_nested_in(other)]
            for i, child in enumerate(factors)
        }
        chains: dict[Partition, list[Partition]] = {}  # from each, the one with the most effects
        for child in reversed(factors):
            above = (chains[parent] for parent in self.parents[child])
            chains[child] = [child, *max(above, key=self._n_effects, default=[])]
        self._chain = max(chains.values(), key=self._n_effects)
        self._crossed = [factor for factor in factors if factor not in self._chain]
        if (size := self._n_effects(self._crossed)) > MOST_CROSSED:
            raise InputError(
                f"The random terms have {size:,} effects that are crossed with the largest factor, "
                f"and at most {MOST_CROSSED:,} can be factored. Pool the rarer groups, drop a "
                "random slope, or absorb the factors as fixed effects."
            )
        ordered = [t for f in self._chain + self._crossed for t in self.terms if t.factor is f]
        self._owners = [term for term in ordered for _ in term.columns]
        self.first = {term: self._owners.index(term) for term in self.terms}  # of its effects
        self.columns = [column for term in ordered for column in term.columns]
        self.entries = [
            (self.first[t] + i, self.first[t] + j) for t in self.terms for i, j in t.entries
        ]

    def chunks(self) -> list[Array]:
        """The rows in the chain's order, cut wherever no group is split."""
        finest, coarsest = self._chain[0], self._chain[-1]
        rank = np.argsort(np.lexsort([factor.codes[finest.members] for factor in self._chain]))
        narrow = rank.astype(np.min_scalar_type(finest.count))  # 16 bits get a radix sort
        order = np.argsort(narrow.take(finest.codes), kind="stable")
        count = 1 if self._crossed else 2 * round(len(order) / (2 * _CHUNK_ROWS)) or 1
        ends = np.cumsum(coarsest.sizes)
        cuts = ends[np.searchsorted(ends, np.linspace(0, len(order), count + 1)[1:])]
        return [order[start:stop] for start, stop in pairwise([0, *np.unique(cuts)])]

    def pattern(self, rows: Array) -> Pattern:
        """Of a chunk. The chain's groups are numbered as they come, so that their sums are runs."""
        local = {factor: Partition(factor.codes[rows]) for factor in self._crossed}
        for factor in self._chain:
            codes = factor.codes[rows]
            local[factor] = Partition(np.append(0, np.cumsum(codes[1:] != codes[:-1])))
        depth = sum(term.factor in self._chain for term in self._owners)
        return Pattern([local[term.factor] for term in self._owners], depth)

    def _n_effects(self, factors: list[Partition]) -> int:
        return sum(t.factor.count * len(t.columns) for t in self.terms if t.factor in factors)


def _check_groups(factor: Partition, y: Array, name: str) -> None:
    if factor.count < 2:
        raise InputError(f"There is one group in {name}, so it has no variance. Drop the term.")
    if np.array_equal(y, factor.spread(np.round(y[factor.members]))):
        raise InputError(
            f"No group in {name} has two different outcomes, so the data put no limit on the "
            "variance between its groups. Drop the term, and fit one row for each group."
        )


def _whitened(effect: RandomTerm, used: Array | slice, name: str) -> tuple[list[Loading], Array]:
    if effect.columns is None:
        return [1.0], np.ones((1, 1))
    columns = np.asarray(effect.columns, np.float64)[used]
    if not np.isfinite(columns).all():
        raise InputError(f"A random slope in {name} has a missing or infinite value. Drop its row.")
    triangle = np.linalg.qr(columns, mode="r") / np.sqrt(len(columns))
    sizes = np.linalg.norm(triangle, axis=0)
    if len(triangle) < len(sizes) or not np.all(np.abs(triangle.diagonal()) > 1e-10 * sizes):
        raise InputError(
            f"A random slope in {name} is always 0, or is determined by the term's other "
            "columns, so its variance cannot be estimated. Drop that slope."
        )
    transform = np.linalg.inv(triangle) if effect.correlated else np.diag(1 / sizes)
    whitened = transform.T @ columns.T
    return [float(row[0]) if np.ptp(row) < 1e-14 else row for row in whitened], transform
