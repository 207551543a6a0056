"""Exchanges with other ranks and with queues, and calls of the user's machine code."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.hlo import Instruction, Op
from tracejit.ops.building import result_forms
from tracejit.ops.host import c_calls, communication
from tracejit.ops.host.journal import Journal, Perform
from tracejit.ops.primitives import python_calls
from tracejit.reasons import Reason
from tracejit.rules import Abstract, Array, Number, Scalar
from tracejit.rules.core.arguments import as_array
from tracejit.rules.host import routine_calls
from tracejit.tracing.control.regions import any_of
from tracejit.tracing.effects.chains import Effects
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.models.model_table import family, model
from tracejit.tracing.python.kinds import definite


def _array(tracer: Interpreter, value: Any) -> Array:
    """The value as an array in C order."""
    return Array.holding(tracer.apply(lambda x: as_array(x).read(), value))


def _parts(tracer: Interpreter, value: Any) -> list[Array]:
    return [_array(tracer, part) for part in result_forms.parts(definite(value))]


def _forms(arrays: Sequence[Array]) -> list[result_forms.Form]:
    return [(array.dtype, array.shape) for array in arrays]


def _result_form(like: Sequence[Array]) -> routine_calls.Form:
    return routine_calls.Form([np.empty(array.shape, array.dtype) for array in like])


def _shaped_like(like: Any, arrays: Sequence[Array]) -> Any:
    values = tuple(array if array.ndim else Scalar(array.read()) for array in arrays)
    return values if type(like) is tuple else values[0]


def _name(tracer: Interpreter, value: Any, what: str) -> str:
    """The script's name for an object. Each call looks it up again, so its address is not compiled in."""
    place = tracer.outside.place(value)
    if place is None or isinstance(value, Abstract) or id(value) in tracer.outside.mirrors:
        raise Unsupported(
            Reason.EFFECT, f"{what} that does not come from outside the function cannot be compiled"
        )
    return place.name


def _has_failed(tracer: Interpreter, since: Instruction | None = None) -> Number:
    """Whether any check so far has failed, or any that came after the flag `since`."""
    start = next((at + 1 for at in reversed(range(len(tracer.failures))) if tracer.failures[at] is since), 0)
    return Number(any_of(tracer.failures[start:]) or ops.literal(False))


def _journalled(tracer: Interpreter, perform: Perform, *target: str) -> tuple[str, Number]:
    """The action that records an exchange, and whether the run has failed since the last exchange."""
    effects, constant = tracer.part(Effects), tracer.outside.script.constant
    effects.journal = effects.journal or effects.per_call(f"{constant(Journal)}()")
    bound = ", ".join([f"{effects.journal}.record", constant(perform), *target])
    # The journal remembers the failures that came before the last exchange.
    return f"{constant(functools.partial)}({bound})", _has_failed(tracer, effects.exchanges.token.value)


def _exchange(
    tracer: Interpreter, op: Op, perform: Perform, target: str, request: Any, like: Sequence[Array] = ()
) -> Any:
    effects, (action, has_failed) = tracer.part(Effects), _journalled(tracer, perform, target)
    arguments = effects.arguments([has_failed, request], {})
    results = effects.emit(effects.exchanges, op, action, arguments, _result_form(like))
    tracer.fail_if(effects.exchanges.token.value, Reason.ROUTINE_FAILED)
    return results


@family(ops.replica_id, ops.replica_count)
def _about_world(tracer: Interpreter, function: Any, /) -> int:
    return tracer.native(function)


@model(ops.all_reduce)
def _all_reduce(tracer: Interpreter, /, operand: Any, to_apply: Any = np.add) -> Any:
    effects, array = tracer.part(Effects), _array(tracer, operand)
    combiner = tracer.consult(communication.combiner, to_apply, array.dtype)
    action, has_failed = _journalled(tracer, communication.reductions)
    operands, attrs = (
        [has_failed.read(), array.read()],
        {"action": effects.action(action), "combiner": combiner},
    )
    (total,) = effects.append(effects.exchanges, python_calls.all_reduce, operands, **attrs)
    tracer.fail_if(effects.exchanges.token.value, Reason.ROUTINE_FAILED)
    return _shaped_like(array, [Array.holding(total)])


@model(ops.send)
def _send(tracer: Interpreter, /, operand: Any, destination: Any) -> None:
    _exchange(tracer, python_calls.send, communication.sends, "None", (_array(tracer, operand), destination))


@model(ops.recv)
def _recv(tracer: Interpreter, /, like: Any, source: Any) -> Any:
    arrays = [_array(tracer, like)]
    target = tracer.outside.script.constant(_forms(arrays))
    received = _exchange(tracer, python_calls.recv, communication.receipts, target, source, arrays)
    return _shaped_like(None, received)


@model(ops.infeed)
def _infeed(tracer: Interpreter, /, queue: Any, like: Any) -> Any:
    arrays = _parts(tracer, like)
    target = f"({_name(tracer, queue, 'a queue')}, {tracer.outside.script.constant(_forms(arrays))})"
    received = _exchange(tracer, python_calls.infeed, communication.gets, target, None, arrays)
    return _shaped_like(like, received)


@model(ops.outfeed)
def _outfeed(tracer: Interpreter, /, queue: Any, operand: Any) -> None:
    arrays = _parts(tracer, operand)
    item = tuple(arrays) if type(operand) is tuple else arrays[0]
    _exchange(tracer, python_calls.outfeed, communication.puts, _name(tracer, queue, "a queue"), item)


@model(ops.c_call)
def _c_call(tracer: Interpreter, /, function: Any, *operands: Any, like: Any) -> Any:
    effects, constant, is_tuple = tracer.part(Effects), tracer.outside.script.constant, type(like) is tuple
    name, results = _name(tracer, function, "a C function"), _parts(tracer, like)
    given = ", ".join([constant(c_calls.run), name, constant(_forms(results)), str(is_tuple)])
    arguments = effects.arguments([_has_failed(tracer), *(_array(tracer, x) for x in operands)], {}, True)
    action, address = f"{constant(functools.partial)}({given})", f"{constant(c_calls.address_of)}({name})"
    op = python_calls.c_call_of_tuple if is_tuple else python_calls.c_call
    made = effects.emit(effects.c_calls, op, action, arguments, _result_form(results), address)
    return _shaped_like(like, made)
