"""Machine instructions that numba has no name for.

``Lanes`` is eight float64 values handled at once. LLVM maps it to the vector registers the
processor has, so the code is portable. Positions are flat, into C-contiguous arrays, unchecked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
_DOUBLE = ir.DoubleType()
_INDEX = ir.IntType(32)
_VECTOR = ir.VectorType(_DOUBLE, LANES)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = Lanes()


def _instruction(result: Any, emit: Callable[..., Any]) -> Any:
    """Make ``emit(builder, *operands)`` callable from kernels. An array arrives as its address."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, operand).data
            if isinstance(kind, types.Array)
            else operand
            for kind, operand in zip(signature.args, operands, strict=True)
        ]
        value = emit(builder, *values)
        return context.get_dummy_value() if result is types.none else value

    by_arity: dict[int, Callable[..., Any]] = {
        1: lambda _, a: (result(a), generate),
        2: lambda _, a, b: (result(a, b), generate),
        3: lambda _, a, b, c: (result(a, b, c), generate),
    }
    return intrinsic(by_arity[emit.__code__.co_argcount - 1])


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _lanewise(builder: Any, name: str, *operands: Any) -> Any:
    return _call(builder, f"llvm.{name}.v{LANES}f64", _VECTOR, *operands)


def _address(builder: Any, data: Any, position: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(data, [position]), kind.as_pointer())


def _splat(builder: Any, value: Any) -> Any:
    single = builder.insert_element(_VECTOR(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INDEX, LANES)(None))


def _lesser(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _fold(builder: Any, vector: Any, combine: Callable[..., Any]) -> Any:
    values = [builder.extract_element(vector, _INDEX(lane)) for lane in range(LANES)]
    while half := len(values) // 2:
        values = [combine(builder, values[i], values[half + i]) for i in range(half)]
    return values[0]


def _all_above(builder: Any, left: Any, right: Any) -> Any:
    lanes = builder.bitcast(builder.fcmp_ordered(">", left, right), ir.IntType(LANES))
    return builder.icmp_unsigned("==", lanes, lanes.type(-1))


def _prefetch(builder: Any, data: Any, position: Any) -> Any:
    address = _address(builder, data, position, ir.IntType(8))
    read, keep, is_data = _INDEX(0), _INDEX(3), _INDEX(1)
    return _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, is_data)


splat = _instruction(_lanes, _splat)
splat_at = _instruction(_lanes, lambda b, data, at: _splat(b, b.load(b.gep(data, [at]))))
load = _instruction(_lanes, lambda b, data, at: b.load(_address(b, data, at, _VECTOR), align=8))
store = _instruction(
    types.none, lambda b, data, at, x: b.store(x, _address(b, data, at, _VECTOR), align=8)
)
multiply_add = _instruction(_lanes, lambda b, x, y, z: _lanewise(b, "fmuladd", x, y, z))
root = _instruction(_lanes, lambda b, x: _lanewise(b, "sqrt", x))
magnitude = _instruction(_lanes, lambda b, x: _lanewise(b, "fabs", x))
lesser = _instruction(_lanes, _lesser)
all_above = _instruction(types.boolean, _all_above)
least = _instruction(types.float64, lambda b, x: _fold(b, x, _lesser))
total = _instruction(types.float64, lambda b, x: _fold(b, x, ir.IRBuilder.fadd))
_add = _instruction(_lanes, lambda b, x, y: b.fadd(x, y))
_subtract = _instruction(_lanes, lambda b, x, y: b.fsub(x, y))

prefetch = _instruction(types.none, _prefetch)
load_word = _instruction(
    types.uint64, lambda b, data, at: b.load(_address(b, data, at, ir.IntType(64)), align=1)
)
# x * y + z with a single rounding.
fused = _instruction(types.float64, lambda b, x, y, z: _call(b, "llvm.fma.f64", _DOUBLE, x, y, z))
# Lets one sum be vectorised without freeing the compiler to reorder anything else.
add_unordered = _instruction(types.float64, lambda b, x, y: b.fadd(x, y, flags=("reassoc", "nsz")))


@overload(operator.add)
def _add_lanes(left: Any, right: Any) -> Any:
    def add(left: Any, right: Any) -> Any:
        return _add(left, right)

    return add if left == right == _lanes else None


@overload(operator.sub)
def _subtract_lanes(left: Any, right: Any) -> Any:
    def subtract(left: Any, right: Any) -> Any:
        return _subtract(left, right)

    return subtract if left == right == _lanes else None
