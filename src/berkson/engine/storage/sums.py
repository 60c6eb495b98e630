"""Things other than arrays that chunks can add up."""

from typing import Any, Self

import numpy as np

from berkson.engine.arrays import Array


class Several(list[Any]):
    """Sums that travel together: += adds them one by one."""

    def __iadd__(self, other: Any) -> Self:  # type: ignore[misc]
        for position, part in enumerate(other):
            self[position] += part
        return self


class ByKey:
    """Sums for each distinct key. With `most`, only that many of the smallest keys are kept."""

    def __init__(self, keys: Array, values: Array, most: int | None = None) -> None:
        self._pieces, self._most = [(keys, values)], most
        self._merge()

    def __iadd__(self, other: "ByKey") -> Self:
        self._pieces += other._pieces
        # Merging only when the backlog has caught up with the merged part keeps the time linear.
        if sum(len(keys) for keys, _ in self._pieces) > 2 * len(self._pieces[0][0]):
            self._merge()
        return self

    def result(self) -> tuple[Array, Array]:
        """The keys in ascending order, and their sums."""
        if len(self._pieces) > 1:
            self._merge()
        return self._pieces[0]

    def _merge(self) -> None:
        keys, values = (np.concatenate(parts) for parts in zip(*self._pieces, strict=True))
        if values.ndim == 1 and (keys[1:] > keys[:-1]).all():  # already merged
            distinct, sums = keys, values.astype(np.float64)
        else:
            distinct, member = np.unique(keys, return_inverse=True)
            sums = _sums_by(member, values, len(distinct))
        self._pieces = [(distinct[: self._most], sums[: self._most])]


def _sums_by(member: Array, values: Array, n_groups: int) -> Array:
    if values.ndim == 1:
        return np.bincount(member, values, n_groups).astype(np.float64, copy=False)
    from scipy.sparse import csc_array

    entries = np.ones(len(member)), member, np.arange(len(member) + 1)
    return np.asarray(csc_array(entries, shape=(n_groups, len(member))) @ values)
