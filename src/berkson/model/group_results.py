"""What a conditional, fixed-effect or mixed model keeps of its groups."""

from dataclasses import dataclass, replace
from typing import Self

from berkson.engine.arrays import Array
from berkson.inference.grouped.mixed_records import TermFit
from berkson.tables.groups import GroupNames


@dataclass(frozen=True, eq=False)
class GroupEffects:
    names: GroupNames
    values: Array  # (groups, k); if absorbed, infinite where left out and NaN where not fitted
    errors: Array | None = None  # (groups, k), of random effects
    null_values: Array | None = None  # (groups, 1): see GroupResults.null_coef


@dataclass(frozen=True, eq=False)
class FactorResults:
    n_groups: int  # in the fit
    n_without_events: int = 0  # groups that were left out
    n_with_only_events: int = 0
    random: TermFit | None = None  # without its modes, which are in `effects`
    effects: GroupEffects | None = None  # None for sets, and if they were not saved


@dataclass(frozen=True, eq=False)
class GroupResults:
    factors: tuple[FactorResults, ...]  # one for each of the recipe's group terms
    points: int = 0  # of a mixed model's quadrature; 1 is Laplace's approximation
    ordinary_loglik: float | None = None  # with no random effect
    laplace_loglik: float | None = None  # the maximum with one point, if it is known
    # (1 + p,): with the effects' null values, a random direction that moves no fitted score.
    null_coef: Array | None = None

    def anonymous(self) -> Self:
        return replace(self, factors=tuple(replace(each, effects=None) for each in self.factors))
