"""A row's classes as one vector register, for compiled loops.

The compiler vectorises only long loops, so one over a dozen classes runs a number at a time. A
`Lanes` value holds WIDTH neighbours in a row of a row-major matrix. Those past the row's end are
neither read nor written.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir  # Numba's own dependency
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 16

_INT = ir.IntType(32)
_operation: Callable[[Any], Callable[..., Any]] = intrinsic  # callers omit the first argument


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Register(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        number = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(number, WIDTH))  # type: ignore[no-untyped-call]


def _repeated(builder: Any, number: Any) -> Any:
    empty = ir.VectorType(number.type, WIDTH)(None)
    first = builder.insert_element(empty, number, _INT(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT, WIDTH)(None))


def _masked(operation: str, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    matrix = context.make_array(kind)(context, builder, args[0])
    row, start = (context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2))
    vector = context.get_value_type(Lanes(kind.dtype))
    address = cgutils.get_item_pointer(context, builder, kind, matrix, [row, start])
    left = builder.trunc(builder.sub(builder.extract_value(matrix.shape, 1), start), _INT)
    positions = ir.VectorType(_INT, WIDTH)(list(range(WIDTH)))
    inside = builder.icmp_signed("<", positions, _repeated(builder, left))
    place = [builder.bitcast(address, vector.as_pointer()), _INT(1), inside]
    operands = [*place, vector(None)] if operation == "load" else [args[3], *place]
    result = vector if operation == "load" else ir.VoidType()
    name = f"llvm.masked.{operation}.v{WIDTH}f{kind.dtype.bitwidth}.p0"
    shape = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), operands)


@_operation
def load(_: Any, matrix: Any, row: Any, start: Any) -> Any:
    """matrix[row, start : start + WIDTH]"""
    return Lanes(matrix.dtype)(matrix, row, start), lambda *call: _masked("load", *call)


@_operation
def store(_: Any, matrix: Any, row: Any, start: Any, lanes: Any) -> Any:
    """matrix[row, start : start + WIDTH] = lanes"""

    def write(context: Any, *call: Any) -> Any:
        _masked("store", context, *call)
        return context.get_dummy_value()

    return types.none(matrix, row, start, Lanes(matrix.dtype)), write


@_operation
def plus_scaled(_: Any, total: Any, factor: Any, lanes: Any) -> Any:
    """total + factor * lanes, where `factor` is a number or lanes"""

    def combine(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scale = args[1]
        if not isinstance(factor, Lanes):
            scale = _repeated(builder, context.cast(builder, scale, factor, total.dtype))
        product = builder.fmul(scale, args[2], flags=["contract"])
        return builder.fadd(args[0], product, flags=["contract"])

    return total(total, factor, total), combine


@_operation
def times(_: Any, first: Any, second: Any) -> Any:
    return first(first, first), lambda context, builder, signature, args: builder.fmul(*args)


@_operation
def added_up(_: Any, lanes: Any) -> Any:
    def add(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = [builder.extract_element(args[0], _INT(lane)) for lane in range(WIDTH)]
        return reduce(partial(builder.fadd, flags=["reassoc", "nsz"]), numbers)

    return lanes.dtype(lanes), add


@_operation
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Hint that `array.flat[position]` will be read soon."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, _INT(0), _INT(3), _INT(1)])  # read, keep, data

    return types.void(array, types.intp), generate
