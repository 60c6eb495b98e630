"""The normal distribution's tails as a compiled loop: the arithmetic is `normal_tail`'s."""

import numpy as np

from berkson.engine import vector_maths
from berkson.engine.arrays import Array
from berkson.engine.compiled import inlined, kernel
from berkson.engine.families.links import normal_tail

_normal_tail = inlined(normal_tail)


def normal_tails(margins: Array) -> tuple[Array, Array]:
    losses, hazards = np.empty(margins.shape), np.empty(margins.shape)
    _fill(np.ravel(margins).astype(np.float64, copy=False), losses.ravel(), hazards.ravel())
    return losses, hazards


@kernel
def _fill(margins: Array, losses: Array, hazards: Array) -> None:
    for i in range(len(margins)):
        losses[i], hazards[i] = _normal_tail(margins[i], vector_maths)
