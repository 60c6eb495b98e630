"""The active-set method, compiled."""

from berkson.engine.arrays import Array
from berkson.engine.compiled import inlined, kernel
from berkson.engine.solvers import pivoting, pivoting_loops

_minimise = inlined(pivoting.minimise)


@kernel
def minimise(
    model: tuple[Array, Array, Array, Array, Array],
    gradient: Array,
    coef: Array,
    factor: Array,
    order: Array,
    count: int,
    noise: float,
    scratch: Array,
) -> tuple[int, float, float, int]:
    return _minimise(pivoting_loops, model, gradient, coef, factor, order, count, noise, scratch)
