"""Calls to the C library: for Python's own math, and for the few inputs that inline code does not cover."""

from functools import partial

from tracejit.codegen.llvm import Value, Variable
from tracejit.codegen.math.real import Real, magnitude


def call(name: str, *operands: Value) -> Value:
    """The C function `name`, of each lane."""
    result = operands[0]
    for lane in range(result.type.lanes):
        result = result.insert(lane, result.function.dialect.libm(name, *(x.lane(lane) for x in operands)))
    return result


def patch(result: Value, wanted: Value, name: str, *operands: Value) -> Value:
    """`result`, with the lanes that are `wanted` computed by the C function `name` instead."""
    function, patched = result.function, Variable(result)
    callee = f"lanewise_{name}_{result.type.suffix}"
    with function.if_(wanted.any(), rare=True):
        patched.set(function.outlined(callee, partial(_patch_lanes, name), result, wanted, *operands))
    return patched.get()


def _patch_lanes(name: str, result: Value, wanted: Value, *operands: Value) -> Value:
    function, patched, flags = result.function, Variable(result), wanted.convert(result.type.with_kind("u"))
    with function.for_(0, result.type.lanes, empty=False) as lane, function.if_(flags.lane(lane).ne(0)):
        patched.set(patched.get().insert(lane, call(name, *(operand.lane(lane) for operand in operands))))
    return patched.get()


def fmod(real: Real, x: Value, y: Value) -> Value:
    """The exact remainder of a division. Only a quotient too long for the format needs the call."""
    if not real.fma:
        return x % y
    a, b = magnitude(x), magnitude(y)
    # A rounded quotient is right or one too large, and either way the difference is representable.
    quotient = (a / b).intrinsic("floor")
    rest = real.residual(-quotient, b, a)
    rest = (a < b).select(a, (rest < 0).select(rest + b, rest))
    # Division by zero gives NaN by itself.
    too_long = (b > 0).select(quotient, 0) >= 2.0**real.fraction_bits
    return patch(rest.intrinsic("copysign", x), too_long, "fmod", x, y)
