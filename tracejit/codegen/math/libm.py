"""Calls to the C library, for the few inputs that inline code does not cover."""

from tracejit.codegen.llvm import Function, Value, Variable


def patch(result: Value, wanted: Value, name: str, *operands: Value) -> Value:
    """`result`, with the lanes that are `wanted` computed by the C function `name` instead."""
    function, patched = result.function, Variable(result)
    arguments = (result, wanted, *operands)
    callee = f"lanewise.{name}.{result.type.suffix}"
    if callee not in function.module.functions:
        types = [argument.type for argument in arguments]
        _define(function.module.function(callee, result.type, types), name)
    with function.if_(wanted.any(), rare=True):
        patched.set(function.call(result.type, callee, *arguments))
    return patched.get()


def _define(function: Function, name: str) -> None:
    result, wanted, *operands = function.parameters
    patched, element = Variable(result), result.type.with_lanes(1)
    symbol = f"{name}f" if element.bits == 32 else name
    flags = wanted.convert(result.type.with_kind("u"))
    with function.for_(0, result.type.lanes, empty=False) as lane, function.if_(flags.lane(lane).ne(0)):
        exact = function.call(element, symbol, *(operand.lane(lane) for operand in operands))
        patched.set(patched.get().insert(lane, exact))
    function.return_(patched.get())
