"""Calls to the C library: for Python's own math, and for the few inputs that inline code does not cover."""

from functools import partial

from tracejit.codegen.llvm import Value, Variable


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
