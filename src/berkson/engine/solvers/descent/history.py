"""The cost and coefficients of a descent, epoch by epoch, in bounded memory."""

import numpy as np

from berkson.engine.arrays import Array

MOST_RECORDS = 4096
MOST_NUMBERS = 2**21  # 16 MB of coefficients
FEWEST_RECORDS = 8


class History:
    """Every epoch while they fit, then ever fewer of the later ones; always the first and last.

    Epoch 0 is the start. An epoch is kept if its number has few enough significant bits, which
    spaces the records evenly on a logarithmic axis, where a descent's progress is easiest to see.
    """

    def __init__(self) -> None:
        self._epochs: list[int] = []
        self._costs: list[float] = []
        self._coefs: list[Array] = []
        self._bits = 62

    def __len__(self) -> int:
        return len(self._epochs)

    def __repr__(self) -> str:
        return f"<History: epoch, cost, coef and intercept at {len(self)} points>"

    @property
    def epoch(self) -> Array:
        return np.array(self._epochs)

    @property
    def cost(self) -> Array:
        """The mean log loss plus the penalty."""
        return np.array(self._costs)

    @property
    def coef(self) -> Array:
        """(records, K, columns), in the columns' own units; K is 1 for two classes."""
        return np.array([coef[:, 1:] for coef in self._coefs])

    @property
    def intercept(self) -> Array:
        """(records, K)."""
        return np.array([coef[:, 0] for coef in self._coefs])

    def extend(self, costs: Array, coefs: Array) -> None:
        """Record the next epochs; `coefs` is (epochs, K, 1 + columns)."""
        first = self._epochs[-1] + 1 if self._epochs else 0
        if first and not self._is_kept(first - 1):
            del self._epochs[-1], self._costs[-1], self._coefs[-1]
        epochs = np.arange(first, first + len(costs))
        for position in [*np.flatnonzero(self._is_kept(epochs[:-1])), -1]:
            self._epochs.append(int(epochs[position]))
            self._costs.append(float(costs[position]))
            self._coefs.append(coefs[position].copy())
        room = min(MOST_RECORDS, max(FEWEST_RECORDS, MOST_NUMBERS // coefs[0].size))
        while len(self) > room:
            self._thin()

    def _is_kept(self, epochs: Array | int) -> Array:
        spacing = 1 << np.maximum(np.frexp(epochs)[1] - self._bits, 0).astype(np.int64)
        kept: Array = epochs % spacing == 0
        return kept

    def _thin(self) -> None:
        self._bits = min(self._bits, self._epochs[-1].bit_length()) - 1
        if self._bits > 0:
            kept = [*np.flatnonzero(self._is_kept(self.epoch[:-1])), -1]
        else:  # even the powers of two are too many: drop the earliest
            self._bits, kept = 1, [0, *range(2, len(self))]
        self._epochs = [self._epochs[position] for position in kept]
        self._costs = [self._costs[position] for position in kept]
        self._coefs = [self._coefs[position] for position in kept]
