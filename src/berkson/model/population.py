"""What a model keeps of its training population: each variable's share in a few bins."""

from collections.abc import Callable
from typing import Any

from berkson.tables.record import Record


class Bins(Record, frozen=True):
    """A number's bins end at `edges`; a factor's are its commonest `levels`.

    `shares` has one for each of those, then for the other values, for unseen levels or unusable
    cells, and for gaps.
    """

    shares: tuple[float, ...]
    edges: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()


class Population(Record, frozen=True):
    n_rows: int  # that the shares rest on
    scores: tuple[Bins, ...]  # of the linear predictor, or each class's probability
    predictors: dict[str, Bins]


class LazyPopulation:
    """Worked out on first use, so that a fit does not wait. The rows are then let go."""

    def __init__(self, population: Population | Callable[[], Population]) -> None:
        self._population = population

    def get(self) -> Population:
        population = self._population
        self._population = population = population() if callable(population) else population
        return population

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LazyPopulation) and self.get() == other.get()

    def __reduce__(self) -> Any:
        return LazyPopulation, (self.get(),)  # a pickle holds no rows
