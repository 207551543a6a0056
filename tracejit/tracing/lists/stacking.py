"""Pure functions of a list that has grown in a rolled loop: `np.array`, `np.stack`, `np.mean`, `max`..."""

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tracejit.errors import Unsupported
from tracejit.ops.host.call_spec import PaddedResult
from tracejit.ops.host.local_warnings import swallowed
from tracejit.ops.primitives.python_calls import of_list
from tracejit.reasons import Reason
from tracejit.rules import Array, Number
from tracejit.rules.bounded.bounded_array import owning
from tracejit.rules.bounded.extents import Prefix
from tracejit.rules.core.context import narrowed
from tracejit.rules.core.registry import Overriding
from tracejit.rules.core.traced_terms import Term, fail_if
from tracejit.rules.float_errors.watching import error_policy
from tracejit.rules.host.routine_calls import Arguments, Form, target_of
from tracejit.rules.scalars.python_arithmetic import as_term
from tracejit.tracing.effects.chains import Effects, shaped
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.lists import length_bounds
from tracejit.tracing.lists.tapes import Recording, Tail, Tape, example
from tracejit.tracing.python.kinds import describe, map_leaves

# A stack of unknown length is padded for the most that it can have, if that takes no more than this.
MAX_PADDED_BYTES = 1 << 22
# A loop with more trips than this probably counts on a failure to end it.
MAX_RESERVED = 1 << 20

_CONVERSIONS = (np.array, np.asarray, np.asanyarray)
_STACKS = (*_CONVERSIONS, np.stack, np.vstack, np.hstack, np.concatenate, np.column_stack)


def refusal(action: str) -> Unsupported:
    """The error for a use of a growing list that cannot be compiled."""
    return Unsupported(Reason.GROWING_LIST, f"{action} cannot be compiled")


class LateArray(Overriding):
    """A stack with no useful bound on its length. It is made after the run, so it can only be handed out."""

    python_type = np.ndarray

    def __init__(self, tail: Tail, *call: Any) -> None:
        self.tail, self.call = tail, call

    def attribute(self, name: str) -> NoReturn:
        raise refusal("computing with a stack of a list whose length has no small bound")

    def take_over(self, callee: Any, ordinary: Any, args: Any, kwargs: Any) -> NoReturn:
        self.attribute("")


def stacked(recording: Recording, length: int, function: Any, head: Any, args: Any, kwargs: Any) -> Any:
    """Make a `LateArray` for real, after the run."""
    result = recording.applied(function, head, length, *args, **kwargs)
    return result if result.base is None else result.copy("K")


def recording_of(tracer: Interpreter, tape: Tape, originals: str = "{}") -> str:
    """The script's expression for a tape's `Recording`."""
    constant = tracer.outside.script.constant
    forms, columns = constant(tuple(tape.forms)), ", ".join(tape.columns.values())
    return f"{constant(Recording)}({forms}, [{columns}], {originals})"


def known_length(tail: Tail) -> int | Number:
    """The tail's length, as an int if its bounds leave it only one value."""
    if isinstance(tail.length, int):
        return tail.length
    least, most = length_bounds.bounds(tail.length.value)
    tail.tape.reserved = least if least <= MAX_RESERVED else 0
    if least != most:
        return Number(narrowed(tail.length.value, 0, most))
    fail_if(Term(tail.length.value).ne(most), Reason.LENGTH_CHANGED)
    return most


def applied(tracer: Interpreter, function: Any, items: list[Any], /, *args: Any, **kwargs: Any) -> Any:
    """Trace a function of a growing list. NotImplemented if it is not known to be pure."""
    if not target_of(function) and not any(function is known for known in (*_CONVERSIONS, sum, min, max)):
        return NotImplemented
    *head, tail = tracer.outside.open(items)
    for _ in tracer.leaves(head):
        pass  # opens the lists
    args, kwargs = tracer.plain(args), tracer.plain(kwargs)
    effects, length = tracer.part(Effects), known_length(tail)
    arguments = effects.arguments([head, Number(as_term(length, int).value), *args], kwargs)
    # Two trials, on lists that differ by one item, show how the result's shape follows the length.
    few = len(tail.tape.forms) + 1
    first, second = (_tried(function, tail.tape, arguments, count) for count in (few, few + 1))
    form, size, tracer.operations = Form(first), None, tracer.operations + 1
    if function in (min, max) and (tail.tape.has_containers or _holds_array(first)):
        raise refusal(f"{describe(function)} of arrays that a rolled loop appends")
    if [x.shape for x in form.leaves] != [x.shape for x in Form(second).leaves]:
        unfit = refusal(f"{describe(function)} of a list that grows in a rolled loop")
        if type(first) is not np.ndarray or not (isinstance(length, int) or function in _STACKS):
            raise unfit
        steps = [b - a for a, b in zip(first.shape, second.shape)]
        most = length if isinstance(length, int) else length_bounds.bounds(tail.length.value)[1]
        dims = [max(n + (step and step * (most - few)), 0) for n, step in zip(first.shape, steps)]
        if not isinstance(length, int):
            is_plain = function in _CONVERSIONS and first.ndim == 1 and first.dtype == float
            is_late = any(steps[1:]) or math.prod(dims) * first.itemsize > MAX_PADDED_BYTES
            if not head and not (is_plain or (is_late and function in _CONVERSIONS)):
                fail_if(Term(length.value) < 1, Reason.EMPTY_ARRAY)  # an empty list has no shape or dtype
            if is_late:
                copies = map_leaves(lambda x: x.copy("K") if type(x) is Array else x, head)
                return LateArray(tail, function, copies, args, kwargs)
            size = Prefix(int(dims[0]), ((Term(length.value) - few) * steps[0] + len(first)).value)
        if not first.flags.c_contiguous:
            raise unfit
        form = shaped(first.dtype, list(map(int, dims)))
        form.result = form.result if size is None else PaddedResult()
    constant = tracer.outside.script.constant
    call = constant(Recording.applied if size is None else functools.partial(_applied_like, first[:0]))
    action = f"{constant(functools.partial)}({call}, {recording_of(tracer, tail.tape)}, {constant(function)})"
    if function not in (*_STACKS, min, max):
        arguments.spec = arguments.spec._replace(errors=error_policy())
    result = effects.emit(effects.lists, of_list, action, arguments, form)
    tracer.fail_if(effects.lists.token.value, Reason.ROUTINE_FAILED)
    return result if size is None else owning(result, [size, *result.shape[1:]])


def _holds_array(value: Any) -> bool:
    return any(map(_holds_array, value)) if isinstance(value, tuple | list) else type(value) is np.ndarray


def _applied_like(empty: Any, recording: Recording, /, *args: Any, **kwargs: Any) -> Any:
    result = recording.applied(*args, **kwargs)
    if (result.dtype, result.shape[1:]) != (empty.dtype, empty.shape[1:]):
        raise TypeError("the list lacks the items that decided its dtype")
    return result


def _tried(function: Callable[..., Any], tape: Tape, arguments: Arguments, length: int) -> Any:
    """The result for made-up items."""
    call = functools.partial(example(tape, length).applied, function)
    values = [np.ones(x.dims, x.dtype) for x in arguments.operands[:-1]]
    try:
        with swallowed():
            return arguments.bind(call)(*values, np.array(length))
    except Exception as error:
        raise Unsupported(
            Reason.RAISES, f"{describe(function)} of this list raised {type(error).__name__}"
        ) from None
