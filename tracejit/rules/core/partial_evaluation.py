"""Values that are worked out while tracing, because they steer shapes or Python's control flow."""

from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.hlo import Instruction
from tracejit.ops.evaluator import fold_instruction
from tracejit.ops.primitives.leaves import placeholder
from tracejit.ops.primitives.loops import is_loop
from tracejit.reasons import Reason
from tracejit.rules.core.abstract_values import Array, Number, Scalar, Value, supported
from tracejit.rules.core.context import CURRENT, Abstract
from tracejit.rules.core.memory_order import stride_order
from tracejit.rules.float_errors.watching import on_constants
from tracejit.rules.host.sample_inputs import MAX_REMEMBERED, calls_library, is_reached

# The most elements that an integer array from outside may have and still be specialised on.
MAX_SPECIALISED = 16

_PLAIN = frozenset({NoneType, EllipsisType, bool, int, float, complex, str, bytes, range})
_CONSTANT = (np.dtype, np.ufunc, np.finfo, np.iinfo, np.number, np.bool_, type(np._NoValue), np._CopyMode)


def is_constant(obj: Any) -> bool:
    """Whether this is one of NumPy's objects that never change, so that its attributes need no guard."""
    kind = obj if isinstance(obj, type) else type(obj)
    return issubclass(kind, (*_CONSTANT, np.generic, np.ndarray) if kind is obj else _CONSTANT) and (
        kind.__module__.partition(".")[0] == "numpy"
    )


def steers(parameter: Instruction) -> bool:
    """Scalars and short integer arrays are settings. All other arrays are data."""
    return not parameter.dims or (parameter.dtype.kind in "iu" and parameter.shape.size <= MAX_SPECIALISED)


def work_out(root: Instruction, may_specialise: Callable[[Instruction], bool]) -> Any:
    """The instruction's value as an ndarray, or None if it needs a parameter that is not allowed."""
    trace = CURRENT.get()
    known, values = trace.known, {}
    order, seen, stack = [], set(), [(root, False)]
    while stack:
        instruction, expanded = stack.pop()
        if expanded:
            order.append(instruction)
        elif instruction in known:
            values[instruction] = known[instruction]
        elif instruction not in seen:
            if is_loop(instruction) or instruction.op is placeholder:
                return None  # a loop may take for ever, and its placeholders have no one value
            if instruction.op is ops.parameter and not may_specialise(instruction):
                return None
            seen.add(instruction)
            stack += [(instruction, True), *((operand, False) for operand in instruction.operands)]
    if calls_library(order) and not is_reached():
        return None
    for instruction in order:
        if instruction.op is ops.parameter:
            values[instruction] = np.array(trace.specialise(instruction), instruction.dtype)
        else:
            values[instruction] = fold_instruction(instruction, [values[o] for o in instruction.operands])
        if instruction.shape.size <= MAX_REMEMBERED:
            known[instruction] = values[instruction]
    return values[root]


def constant_value(instruction: Instruction) -> Any:
    """The value of an instruction that depends on no parameter, or else None."""
    if instruction.op is ops.constant:
        return instruction.attrs["literal"]
    return work_out(instruction, lambda parameter: False)


def concrete(abstract: Abstract) -> Any:
    """The real object. The program is specialised on the settings that it depends on."""
    if (real := CURRENT.get().settle(abstract)) is not None:
        return real
    value = work_out(abstract.read(), steers) if isinstance(abstract, Value) else None
    if value is None:
        raise Unsupported(
            Reason.VALUE_NEEDED,
            "a shape, a key or another Python value depends on the contents of an array",
        )
    if isinstance(abstract, Number):
        return value.item()
    return value[()] if isinstance(abstract, Scalar) else value.copy()


def static(obj: Any, real: Callable[[Abstract], Any] = concrete) -> Any:
    """An argument with real objects at its leaves, which NumPy can be given without running user code."""
    kind = type(obj)
    if kind in _PLAIN:
        return obj
    if isinstance(obj, Abstract):
        return real(obj)
    if isinstance(obj, tuple | list):
        items = [static(item, real) for item in obj]
        return items if isinstance(obj, list) else tuple(items)
    if kind is dict:
        return {key: static(item, real) for key, item in obj.items()}
    if kind is slice:
        return slice(*static((obj.start, obj.stop, obj.step), real))
    if is_constant(obj) or (kind is type and (obj in _PLAIN or obj is object)):
        return obj
    raise Unsupported(Reason.OBJECT_TYPE, f"it passes an object of type {kind.__name__} to NumPy")


def has_abstract(obj: Any) -> bool:
    if isinstance(obj, tuple | list):
        return any(map(has_abstract, obj))
    return has_abstract(list(obj.values())) if type(obj) is dict else isinstance(obj, Abstract)


def lifted(obj: Any) -> Any:
    """NumPy's result with abstract arrays in place of real ones."""
    if isinstance(obj, np.ndarray):
        return Array.holding(ops.literal(obj, supported(obj.dtype)), stride_order(obj.strides))
    return type(obj)(map(lifted, obj)) if type(obj) in (tuple, list) else obj


def fold(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a pure function now, on the real values of its arguments."""
    with on_constants():
        return lifted(function(*static(args), **static(kwargs)))
