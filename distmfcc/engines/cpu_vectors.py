"""A vector of float32 for Numba, with a frame in each lane.

The compiler will not vectorise a butterfly by itself, since its many arrays might overlap. No
arithmetic crosses lanes, so a frame's bits do not depend on its place. Nothing here checks bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_MANTISSA_BITS, _ROOT_OF_A_HALF = 23, 0x3F3504F3
# Three rounds of these, on pairs of rows 1, 2 and 4 apart, transpose eight rows.
_EXCHANGES = {
    1: ([0, 8, 2, 10, 4, 12, 6, 14], [1, 9, 3, 11, 5, 13, 7, 15]),
    2: ([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
    4: ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
}


class _VectorType(types.Type):  # type: ignore[misc]
    pass


vector = _VectorType("vector")


@register_model(_VectorType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, of: Any) -> None:
        super().__init__(manager, of, _VECTOR)


def _place(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    first = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(first, [at]), _VECTOR.as_pointer())


def _shuffled(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INDEX, LANES), lanes))


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A number goes to every lane."""
    if kind == vector:
        return value
    number = context.cast(builder, value, kind, types.float32)
    one = builder.insert_element(ir.Constant(_VECTOR, None), number, _INDEX(0))
    return _shuffled(builder, one, one, [0] * LANES)


@intrinsic  # type: ignore[untyped-decorator]
def load(typing: Any, array: Any, at: Any) -> Any:
    """From so many values after the array's first."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_place(context, builder, array, *arguments), align=4)

    return vector(array, types.intp), code


@intrinsic  # type: ignore[untyped-decorator]
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = _spread(context, builder, value, arguments[2])
        builder.store(values, _place(context, builder, array, *arguments[:2]), align=4)

    return types.void(array, types.intp, value), code


@intrinsic  # type: ignore[untyped-decorator]
def spread(typing: Any, number: Any) -> Any:
    return vector(number), lambda context, builder, _, of: _spread(context, builder, number, *of)


@intrinsic  # type: ignore[untyped-decorator]
def root(typing: Any, value: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.sqrt.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return vector(vector), code


@intrinsic  # type: ignore[untyped-decorator]
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane. A NaN is less than nothing."""
    kinds = a, b, then, otherwise

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [_spread(context, builder, *each) for each in zip(kinds, arguments, strict=True)]
        return builder.select(builder.fcmp_ordered("<", *values[:2]), *values[2:])

    return vector(*kinds), code


@intrinsic  # type: ignore[untyped-decorator]
def split(typing: Any, value: Any) -> Any:
    """A normal, positive number's mantissa, within a factor of root 2 of 1, and its exponent."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = ir.VectorType(_INDEX, LANES)
        bits, places = builder.bitcast(arguments[0], words), words([_MANTISSA_BITS] * LANES)
        exponent = builder.ashr(builder.sub(bits, words([_ROOT_OF_A_HALF] * LANES)), places)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, places)), _VECTOR)
        both = mantissa, builder.sitofp(exponent, _VECTOR)
        return context.make_tuple(builder, signature.return_type, both)

    return types.UniTuple(vector, 2)(vector), code


@intrinsic  # type: ignore[untyped-decorator]
def turn(typing: Any, target: Any, to: Any, source: Any, at: Any, step: Any) -> Any:
    """Lane i of the eight vectors from `to` on gets the eight values from `at + i * step` on."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, first_out, values, first, distance = arguments
        number = first.type
        starts = [builder.add(first, builder.mul(distance, number(i))) for i in range(LANES)]
        rows = [
            builder.load(_place(context, builder, source, values, at), align=4) for at in starts
        ]
        for apart, masks in _EXCHANGES.items():
            rows = [
                _shuffled(builder, rows[i & ~apart], rows[i | apart], masks[bool(i & apart)])
                for i in range(LANES)
            ]
        for i, row in enumerate(rows):
            place = builder.add(first_out, number(i * LANES))
            builder.store(row, _place(context, builder, target, out, place), align=4)

    return types.void(target, types.intp, source, types.intp, types.intp), code


def _define(operation: Any, instruction: str) -> None:
    """For a vector on the left, and a vector or a number on the right."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        right = _spread(context, builder, signature.args[1], arguments[1])
        return getattr(builder, instruction)(arguments[0], right, flags=["contract"])

    type_callable(operation)(lambda _: lambda a, b: vector if a == vector else None)
    for right in (_VectorType, types.Number):
        lower_builtin(operation, _VectorType, right)(code)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
