"""Pieces of data that stay where they are, while functions go to them."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from berkson.engine.threads import thread_budget

Item = TypeVar("Item", covariant=True)
Result = TypeVar("Result")


class Shards(ABC, Generic[Item]):
    """A sequence of items. Each is a view of some stored parts, worked out anew in every pass."""

    def __init__(self, parts: Iterable[tuple[Any, ...]]) -> None:
        self._parts = list(parts)  # for each item, handles that only the subclass understands
        self._view: Callable[..., Any] = _itself

    def __len__(self) -> int:
        return len(self._parts)

    @property
    def round_cost(self) -> float:
        """Rough nanoseconds for a pass that does nothing."""
        return 0.0

    def __getstate__(self) -> None:
        """A function sent to a worker may mention its dataset, but must not take the rows along."""

    @abstractmethod
    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        """`function(item, *args)` for each item, in order."""

    @abstractmethod
    def map_sum(self, function: Callable[..., Result], *args: Any) -> Result:
        """The sum of `function(item, *args)`, added in the same order on every run."""

    @abstractmethod
    def kept(self) -> "Shards[Item]":
        """The same items, worked out once and stored."""

    def _hold(self, values: Sequence[Any]) -> Sequence[Any]:
        """Handles for some values of the caller's."""
        return values

    def apply(self, function: Callable[..., Result], *args: Any) -> "Shards[Result]":
        """`function(item, *args)` in place of each item. Nothing runs yet."""
        return self._with(self._parts, partial(_applied, self._view, function, args))

    def paired(self, function: Callable[..., Result], values: Sequence[Any]) -> "Shards[Result]":
        """`function(item, value)` in place of each item, with a value for each."""
        parts = [(*own, value) for own, value in zip(self._parts, self._hold(values), strict=True)]
        return self._with(parts, partial(_paired, self._view, function))

    def joined(self, function: Callable[..., Result], size: int) -> "Shards[Result]":
        """`function(items)` in place of each run of `size` items."""
        parts = [sum(self._parts[at : at + size], ()) for at in range(0, len(self), size)]
        return self._with(parts, partial(_joined, self._view, len(self._parts[0]), function))

    def subset(self, positions: Iterable[int]) -> "Shards[Item]":
        return self._with([self._parts[position] for position in positions], self._view)

    def _with(self, parts: list[tuple[Any, ...]], view: Callable[..., Any]) -> "Shards[Any]":
        other = object.__new__(type(self))
        vars(other).update(vars(self), _parts=parts, _view=view)
        return other

    def _job(self, function: Callable[..., Result], *args: Any) -> Callable[..., Result]:
        """From an item's loaded parts to `function(item, *args)`."""
        return partial(_on_one_thread, partial(_applied, self._view, function, args))


class Whole(Shards[Item]):
    """Data that are in memory, as one piece. What is applied to it is worked out at once."""

    def __init__(self, item: Item) -> None:
        super().__init__([()])
        self.item = item

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return [function(self.item, *args)]

    def map_sum(self, function: Callable[..., Result], *args: Any) -> Result:
        return function(self.item, *args)

    def apply(self, function: Callable[..., Result], *args: Any) -> Shards[Result]:
        return Whole(function(self.item, *args))

    def kept(self) -> Shards[Item]:
        return self

    def paired(self, function: Callable[..., Result], values: Sequence[Any]) -> Shards[Result]:
        return self.apply(function, *values)


def dismantle(item: object) -> tuple[bytes, list[memoryview]]:
    """An item's pickle, and apart from it the bytes of its arrays, which are not copied."""
    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(item, 5, buffer_callback=buffers.append)
    return outline, [buffer.raw() for buffer in buffers]


def _itself(item: Any) -> Any:
    return item


def _applied(view: Callable[..., Any], function: Any, args: tuple[Any, ...], *parts: Any) -> Any:
    return function(view(*parts), *args)


def _paired(view: Callable[..., Any], function: Any, *parts: Any) -> Any:
    return function(view(*parts[:-1]), parts[-1])


def _joined(view: Callable[..., Any], n_parts: int, function: Any, *parts: Any) -> Any:
    return function([view(*parts[at : at + n_parts]) for at in range(0, len(parts), n_parts)])


def _on_one_thread(job: Callable[..., Result], *parts: Any) -> Result:
    # As in the solvers, overflow and NaN are judged by the sums and not where they arise.
    with thread_budget(1), np.errstate(all="ignore"):
        return job(*parts)
