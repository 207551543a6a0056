"""Calls to the C library: for Python's own math, and for the few inputs that inline code does not cover."""

from tracejit.codegen.llvm import Function, Value, Variable
from tracejit.ops.libm_functions import symbol

# LLVM must not put its own formulas in place of a call, such as x * x for pow(x, 2), but may move or drop it.
_ATTRIBUTES = "nobuiltin nounwind willreturn memory(none)"


def call(name: str, *operands: Value) -> Value:
    """The C function `name`, of each lane."""
    function, result = operands[0].function, operands[0]
    element = result.type.with_lanes(1)
    callee = symbol(name, element.bits)
    function.module.declare(callee, element, [element] * len(operands), _ATTRIBUTES)
    for lane in range(result.type.lanes):
        result = result.insert(
            lane, function.call(element, callee, *(x.lane(lane) for x in operands), pure=True)
        )
    return result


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
    patched, flags = Variable(result), wanted.convert(result.type.with_kind("u"))
    with function.for_(0, result.type.lanes, empty=False) as lane, function.if_(flags.lane(lane).ne(0)):
        patched.set(patched.get().insert(lane, call(name, *(operand.lane(lane) for operand in operands))))
    function.return_(patched.get())
