"""LLVM IR for each elementwise operation, with exactly the evaluator's semantics."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from math import inf, isnan
from typing import Any

import numpy as np

from tracejit.codegen.llvm import Type, Value
from tracejit.codegen.math import conversion, exponential, integer, libm, logarithm, power, trigonometry
from tracejit.codegen.math.real import Real

Emitter = Callable[..., Value]
_real = cache(Real)


def emit(opcode: str, operands: Sequence[Value], attrs: Mapping[str, Any], fma: bool) -> Value:
    """Applies an operation to each lane. `fma` says whether the target has fused multiply-add."""
    type = operands[-1].type
    if opcode in _ANY_TYPE:
        return _ANY_TYPE[opcode](*operands, **attrs)
    if type.kind != "f":
        return _INTEGER[opcode](*operands, **attrs)
    if type.bits == 16:
        result = emit(opcode, [conversion.widen_half(operand) for operand in operands], attrs, fma)
        return result.convert(type) if result.type.kind == "f" else result
    if opcode == "libm" and attrs["c_function"] == "pow":
        return power.c_power(_real(type.bits, fma), *operands)
    if opcode in _MATH:
        return _MATH[opcode](_real(type.bits, fma), *operands)
    return _FLOAT[opcode](*operands, **attrs)


def _type_like(a: Value, dtype: Any) -> Type:
    return Type.of(np.dtype(dtype), a.type.lanes)


def _extremum(direction: str, a: Value, b: Value) -> Value:
    """NaN wins; of two zeros, the second does. A strict comparison and its select are one instruction."""
    if b.number is not None and not isnan(b.number):
        return b.compare(direction if b.number else f"{direction[0]}E", a).select(b, a)
    ordered = a.compare(direction, b).select(a, b)
    return ordered if a.number is not None and not isnan(a.number) else a.ne(a).select(a, ordered)


def _sign(a: Value) -> Value:
    return (a > 0).select(1, (a < 0).select(-1, a))


def _intrinsic(name: str) -> Emitter:
    return lambda a: a.intrinsic(name)


_ANY_TYPE: dict[str, Emitter] = {
    "select": Value.select,
    "convert": lambda a, dtype: conversion.convert(a, _type_like(a, dtype)),
    "bitcast-convert": lambda a, dtype: a.bitcast(_type_like(a, dtype)),
}
_ARITHMETIC: dict[str, Emitter] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "sign": _sign,
    "compare": lambda a, b, direction: a.compare(direction, b),
}
_INTEGER: dict[str, Emitter] = {
    **_ARITHMETIC,
    "divide": integer.divide,
    "remainder": integer.remainder,
    "power": integer.power,
    "maximum": lambda a, b: (a > b).select(a, b),
    "minimum": lambda a, b: (a < b).select(a, b),
    "abs": integer.absolute,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift-left": partial(integer.shift, "shl"),
    "shift-right-arithmetic": partial(integer.shift, "ashr"),
    "shift-right-logical": partial(integer.shift, "lshr"),
    "popcnt": _intrinsic("ctpop"),
}
_FLOAT: dict[str, Emitter] = {
    **_ARITHMETIC,
    "divide": operator.truediv,
    "maximum": partial(_extremum, "GT"),
    "minimum": partial(_extremum, "LT"),
    "abs": _intrinsic("fabs"),
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "round-nearest-even": _intrinsic("rint"),
    "sqrt": _intrinsic("sqrt"),
    "is-finite": lambda a: a.intrinsic("fabs") < inf,
    "libm": lambda *operands, c_function: libm.call(c_function, *operands),
}
_MATH: dict[str, Emitter] = {
    "multiply-add": Real.mul_add,  # only complex products use it
    "remainder": libm.fmod,
    "power": power.power,
    "cbrt": power.cbrt,
    "exponential": exponential.exp,
    "exponential-minus-one": exponential.expm1,
    "tanh": exponential.tanh,
    "log": logarithm.log,
    "log-plus-one": logarithm.log1p,
    "sine": trigonometry.sin,
    "cosine": trigonometry.cos,
    "tan": trigonometry.tan,
    "atan2": trigonometry.atan2,
}
