"""The records of `tracejit.ops` on traced values, and Python functions as their computations."""

import contextvars
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import CompileError, Unsupported
from tracejit.hlo import LOCATION, Computation, Instruction, Kind, Op, Scope, Shape, from_source
from tracejit.hlo.attributes import computation_attributes
from tracejit.ops.building import eager
from tracejit.ops.primitives.control import elements, enclosed, free_values
from tracejit.ops.primitives.leaves import placeholder
from tracejit.reasons import Reason
from tracejit.rules import CURRENT, Array, Scalar
from tracejit.rules.core.abstract_values import NUMBER_DTYPES
from tracejit.rules.core.arguments import as_array, is_python_number, type_of
from tracejit.rules.core.casts import converted
from tracejit.rules.core.partial_evaluation import static, steers, work_out
from tracejit.rules.core.registry import method
from tracejit.rules.float_errors.watching import unwatched
from tracejit.signals import relayed
from tracejit.tracing.control.heap_snapshots import HeapSnapshot, stored_items
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.python.kinds import Raised, describe
from tracejit.tracing.tracer import Tracer


@method("__call__", of=Op)
def _traced(op: Op, /, *operands: Any, **attrs: Any) -> Any:
    if op.kind is Kind.LEAF:
        raise Unsupported(Reason.NO_RULE, f"ops.{op.opcode} builds an instruction, and gives no array")
    numbers = [at for at, x in enumerate(operands) if is_python_number(x)]
    nodes = [
        ops.literal(0, NUMBER_DTYPES[type_of(x)]) if at in numbers else _instruction(x)
        for at, x in enumerate(operands)
    ]
    for at, dtype in eager.number_dtypes(op, nodes, numbers).items():
        nodes[at] = converted(operands[at], dtype)
    functions = computation_attributes(op)
    known = {name: value if name in functions else static(value) for name, value in attrs.items()}
    return _value(eager.build(op, nodes, known, partial(_computation, may_specialise=steers)))


def _instruction(value: Any) -> Instruction:
    return ops.tuple_(*map(_instruction, value)) if type(value) is tuple else as_array(value).read()


def _value(node: Instruction) -> Any:
    if node.shape.elements is None:
        return Array.holding(node) if node.dims else Scalar(node)
    return tuple(map(_value, node.operands if node.op is ops.tuple_ else elements(node)))


def _computation(
    function: Callable[..., Any], shapes: Sequence[Shape], may_specialise: Callable[[Instruction], bool]
) -> Computation:
    """Traces a pure function of these shapes. What it reads from around it becomes constants."""
    tracer = CURRENT.get()
    assert isinstance(tracer, Tracer)
    start, prints = tracer.checkpoint(), len(tracer.prints)
    reachable = [each.container for each in HeapSnapshot(tracer.outside, [function]).containers.values()]
    stored = stored_items(tracer.outside, reachable)
    with Scope() as body, from_source(LOCATION.get()), unwatched(), tracer.safepoints.left_out():
        inputs = [placeholder(shape=shape) for shape in shapes]
        root = _instruction(tracer.call(function, *map(_value, inputs)))
    if len(tracer.failures) > start.failures:
        raise Unsupported(Reason.NO_RULE, f"{describe(function)} may raise, so it cannot be a computation")
    has_stored = stored_items(tracer.outside, reachable).keys() != stored.keys()
    has_written = not all(body.contains(storage) for storage, _ in tracer.writes[start.writes :])
    if has_stored or has_written or len(tracer.prints) > prints:
        raise Unsupported(Reason.EFFECT, f"{describe(function)} has effects, so it cannot be a computation")
    constants = {}
    for free in free_values([root], inputs, body.contains):
        if (value := work_out(free, may_specialise)) is None:
            raise Unsupported(
                Reason.NO_RULE, f"{describe(function)} reads an array that is not among its arguments"
            )
        constants[free] = ops.literal(value)
    return enclosed(getattr(function, "__name__", "function"), inputs, root, constants)


@relayed
def _computation_outside_jit(function: Callable[..., Any], shapes: Sequence[Shape]) -> Computation:
    def trace() -> Computation:
        CURRENT.set(tracer := Tracer(Outside({})))
        with np.errstate(all="ignore"):
            return _computation(tracer.outside.known(function), shapes, lambda _: True)

    try:
        return contextvars.copy_context().run(trace)
    except Raised as stop:
        raise stop.error from None
    except Unsupported as stop:
        raise CompileError(str(stop)) from None


Op.apply = partial(eager.apply, trace=_computation_outside_jit)
