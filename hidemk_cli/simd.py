"""A 64-lane float32 value for numba kernels.

LLVM splits it over whatever vector registers the CPU has. A kernel written on it keeps a whole tile of samples in
registers, which the loop vectoriser does not manage for short loops with several reductions.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 64
PARTIAL = 16  # lanes left in a running dot product

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_FUSABLE = ("contract", "nnan", "ninf", "nsz")


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_lanes = _Lanes()


def _widen(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _lanes:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS([0] * LANES))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    """Of `width` elements of the C-contiguous array in the first argument, from the flat index in the second."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    element = context.get_data_type(signature.args[0].dtype)
    return builder.bitcast(builder.gep(data, [arguments[1]]), ir.VectorType(element, width).as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


@intrinsic
def splat(typer: Any, value: Any) -> Any:
    return _lanes(value), lambda context, builder, _, arguments: _widen(context, builder, arguments[0], value)


@intrinsic
def load(typer: Any, array: Any, start: Any) -> Any:
    """64 int8 or float32 elements, from a flat index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(_address(context, builder, signature, arguments, LANES), align=1)
        return values if array.dtype == types.float32 else builder.sitofp(values, _FLOATS)

    return (
        (_lanes(array, types.intp), emit)
        if array.layout == "C" and array.dtype in (types.int8, types.float32)
        else None
    )


@intrinsic
def store(typer: Any, array: Any, start: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, LANES), align=1)

    return (
        (types.void(array, types.intp, _lanes), emit) if array.layout == "C" and array.dtype == types.float32 else None
    )


@intrinsic
def add_dot(typer: Any, sums: Any, start: Any, left: Any, right: Any) -> Any:
    """Adds left * right, folded to PARTIAL lanes, to a float32 array from a flat index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, PARTIAL)
        factors = [_widen(context, builder, *pair) for pair in zip(arguments[2:], (left, right))]
        total = builder.load(address, align=1)
        for first in range(0, LANES, PARTIAL):
            part = ir.VectorType(ir.IntType(32), PARTIAL)(list(range(first, first + PARTIAL)))
            product = builder.fmul(*(builder.shuffle_vector(f, f, part) for f in factors), flags=_FUSABLE)
            total = builder.fadd(total, product, flags=_FUSABLE)
        builder.store(total, address, align=1)

    return types.void(sums, types.intp, left, right), emit


def _elementwise(build: Callable[[Any, Any, Any], Any]) -> Any:
    """A function of two values, each lanes or a scalar."""

    def typed(typer: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return build(builder, *(_widen(context, builder, *pair) for pair in zip(arguments, (left, right))))

        return _lanes(left, right), emit

    return intrinsic(typed)


def _define(symbols: tuple[Any, ...], instruction: str) -> None:
    function = _elementwise(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=_FUSABLE))
    for symbol in symbols:
        overload(symbol)(
            lambda left, right: (lambda left, right: function(left, right)) if _lanes in (left, right) else None
        )


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")

maximum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
exceeds = _elementwise(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), _FLOATS([1.0] * LANES), _FLOATS(None))
)


@intrinsic
def exp_of_negative(typer: Any, values: Any) -> Any:
    """exp(min(x, 0)), to a relative 3e-6. It stops at 2^-60, so that no product of two is subnormal, which is slow."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        def constant(value: float) -> Any:
            return _widen(context, builder, ir.DoubleType()(value), types.float64)

        power = builder.fmul(arguments[0], constant(1 / math.log(2)))
        for comparison, bound in ((">", constant(-60.0)), ("<", constant(0.0))):
            power = builder.select(builder.fcmp_ordered(comparison, power, bound), power, bound)
        whole = _call(builder, f"llvm.rint.v{LANES}f32", _FLOATS, power)
        fraction = builder.fsub(power, whole)
        series = constant(math.log(2) ** 5 / math.factorial(5))
        for order in range(4, -1, -1):
            term = constant(math.log(2) ** order / math.factorial(order))
            series = builder.fadd(builder.fmul(series, fraction, flags=_FUSABLE), term, flags=_FUSABLE)
        exponent = builder.shl(builder.fptosi(whole, _INTEGERS), _INTEGERS([23] * LANES))
        return builder.bitcast(builder.add(builder.bitcast(series, _INTEGERS), exponent), _FLOATS)

    return _lanes(_lanes), emit


@intrinsic
def add_where(typer: Any, sums: Any, word: Any, values: Any) -> Any:
    """sums + values in the lanes whose bit of the word is set, and sums in the others."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        mask = builder.bitcast(arguments[1], ir.VectorType(ir.IntType(1), LANES))
        return builder.select(mask, builder.fadd(arguments[0], arguments[2]), arguments[0])

    return _lanes(_lanes, types.uint64, _lanes), emit


@intrinsic
def store_calls(typer: Any, calls: Any, start: Any, low: Any, high: Any) -> Any:
    """Writes 64 int8 values, whose low and high bits are those of two words."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        bits, values = ir.VectorType(ir.IntType(1), LANES), ir.VectorType(ir.IntType(8), LANES)
        ones, twos = (
            builder.select(builder.bitcast(word, bits), values([count] * LANES), values(None))
            for count, word in enumerate(arguments[2:], 1)
        )
        builder.store(builder.or_(ones, twos), _address(context, builder, signature, arguments, LANES), align=1)

    return types.void(calls, types.intp, types.uint64, types.uint64), emit


@intrinsic
def bits_above(typer: Any, left: Any, right: Any) -> Any:
    """A word with a bit for each lane in which the first is the greater."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(LANES))

    return types.uint64(_lanes, _lanes), emit


@intrinsic
def uniform(typer: Any, tickets: Any, start: Any, key: Any) -> Any:
    """Random numbers inside (0, 1), as a keyed hash of 64 uint32 from a flat index.

    It is three rounds of multiplying and folding, with half of the key before the first and half before the second.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def constant(value: int) -> Any:
            return _INTEGERS([value] * LANES)

        halves = builder.bitcast(arguments[2], ir.VectorType(ir.IntType(32), 2))
        low, high = (builder.shuffle_vector(halves, halves, constant(half)) for half in (0, 1))
        number = builder.add(builder.load(_address(context, builder, signature, arguments, LANES), align=1), low)
        for factor, shift, salt in (
            (0xED5AD4BB, 16, high),
            (0xAC4C1B51, 15, constant(0)),
            (0x31848BAB, 14, constant(0)),
        ):
            number = builder.mul(number, constant(factor))
            number = builder.xor(builder.xor(number, builder.lshr(number, constant(shift))), salt)
        odd = builder.or_(builder.lshr(number, constant(8)), constant(1))
        return builder.fmul(builder.sitofp(odd, _FLOATS), _FLOATS([2.0**-24] * LANES))

    return _lanes(tickets, types.intp, types.uint64), emit


@intrinsic
def lane_sum(typer: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        folded, width = arguments[0], LANES
        while width := width // 2:
            halves = (ir.VectorType(ir.IntType(32), width)(list(range(at, at + width))) for at in (0, width))
            folded = builder.fadd(*(builder.shuffle_vector(folded, folded, half) for half in halves))
        return builder.extract_element(folded, ir.IntType(32)(0))

    return types.float32(_lanes), emit


@intrinsic
def count_bits(typer: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, arguments: builder.ctpop(arguments[0])


def padded(count: int) -> int:
    """`count` rounded up to whole tiles."""
    return -(-count // LANES) * LANES
