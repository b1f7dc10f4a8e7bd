"""Sixteen 32-bit floats as one value in a compiled loop, which LLVM keeps in vector registers.

They take + - * and /, with each other or with a number on the right. No index is checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from ledgerformer.compiled import inner

LANES = 16
_numba: Any = extending  # it has no annotations
_FLOATS, _INTEGERS = (ir.VectorType(own, LANES) for own in (ir.FloatType(), ir.IntType(32)))


class Lanes(types.Type):
    pass


_LANES = Lanes("lanes")
_numba.register_model(Lanes)(lambda manager, kind: _numba.models.PrimitiveModel(manager, kind, _FLOATS))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of `array[row, column]`, which are the first three arguments."""
    kind, *kinds = signature.args[:3]
    array = context.make_array(kind)(context, builder, arguments[0])
    index = [context.cast(builder, *own, types.intp) for own in zip(arguments[1:3], kinds, strict=True)]
    return cgutils.get_item_pointer(context, builder, kind, array, index)  # type: ignore[no-untyped-call]


def _in_all(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _operation(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code for a call whose arguments are lanes, or numbers that stand for them."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_in_all(context, builder, *own) for own in pairs))

    return code


def _unary(emit: Callable[..., Any]) -> Any:
    return _numba.intrinsic(lambda _, a: (_LANES(a), _operation(emit)))


def _binary(emit: Callable[..., Any]) -> Any:
    return _numba.intrinsic(lambda _, a, b: (_LANES(a, b), _operation(emit)))


def _arithmetic(name: str, instruction: str) -> None:
    code = _operation(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for function in (getattr(operator, name), getattr(operator, f"i{name}")):
        _numba.type_callable(function)(lambda _: lambda a, b: _LANES if a == _LANES else None)
        for right in (Lanes, types.Number):
            _numba.lower_builtin(function, Lanes, right)(code)


for _pair in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _arithmetic(*_pair)


def _load(context: Any, builder: Any, *call: Any) -> Any:
    return builder.load(builder.bitcast(_address(context, builder, *call), _FLOATS.as_pointer()), align=4)


def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    address = builder.bitcast(_address(context, builder, signature, arguments), _FLOATS.as_pointer())
    builder.store(_in_all(context, builder, arguments[3], signature.args[3]), address, align=4)


def _spread(context: Any, builder: Any, *call: Any) -> Any:
    return _in_all(context, builder, builder.load(_address(context, builder, *call)), types.float32)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


def _across(builder: Any, x: Any, join: Callable[..., Any]) -> Any:
    for step in (8, 4, 2, 1):
        x = join(builder, x, builder.shuffle_vector(x, x, _INTEGERS([at ^ step for at in range(LANES)])))
    return x


def _root(builder: Any, x: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.sqrt.v16f32"), [x])  # type: ignore[no-untyped-call]


def _as_exponent(builder: Any, x: Any) -> Any:
    return builder.bitcast(builder.shl(builder.bitcast(x, _INTEGERS), _INTEGERS([23] * LANES)), _FLOATS)


# From `array[row, column]` on or, for `spread`, that one in every lane.
load: Any = _numba.intrinsic(lambda _, array, row, column: (_LANES(array, row, column), _load))
spread: Any = _numba.intrinsic(lambda _, array, row, column: (_LANES(array, row, column), _spread))
store: Any = _numba.intrinsic(lambda _, array, row, column, x: (types.void(array, row, column, x), _store))

filled, root, _exponent = _unary(lambda _, x: x), _unary(_root), _unary(_as_exponent)
larger = _binary(_larger)
# The second where the first is above zero, and zero elsewhere.
gated = _binary(lambda b, gate, x: b.select(b.fcmp_ordered(">", gate, _FLOATS(None)), x, _FLOATS(None)))
# These put their result in every lane.
total = _unary(lambda builder, x: _across(builder, x, ir.IRBuilder.fadd))
most = _unary(lambda builder, x: _across(builder, x, _larger))


@inner
def exp(x: Any) -> Any:
    """To within 3e-7 of itself, for x under 88. It is exactly zero from -88 down."""
    x, magic = larger(x, -88.0), 1.5 * 2**23 + 127  # adding it leaves a rounded exponent in the low bits
    shifted = x * 1.442695041 + magic
    whole = shifted - magic
    r = x - whole * 0.693359375 + whole * 2.12194440e-4
    series = (((r * (1 / 720) + 1 / 120) * r + 1 / 24) * r + 1 / 6) * r + 0.5
    return ((series * r + 1.0) * r + 1.0) * _exponent(shifted)
