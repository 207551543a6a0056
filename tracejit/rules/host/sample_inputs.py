"""Real arrays to try a routine on, so as to learn the form of its result.

No routine gets the call's own values unless the plain function is known to get that far with them: a
library may hang or crash on what an earlier check, or the other side of a branch, was to keep from it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit import ops
from tracejit.analysis.conditions import joined_flags
from tracejit.hlo import Instruction, Shape, callees, post_order
from tracejit.ops.evaluator import evaluate_instruction
from tracejit.ops.primitives.custom_calls import routine_name
from tracejit.ops.primitives.leaves import placeholder
from tracejit.ops.primitives.loops import is_loop
from tracejit.rules.core.context import CURRENT

# The most elements that a value worked out while tracing may have and still be remembered.
MAX_REMEMBERED = 4096


class _UnknownError(Exception):
    """A value cannot be had."""


class _StoppedError(Exception):
    """The plain function does not get as far as the trace has."""


def is_reached() -> bool | None:
    """Whether the call that is being traced gets here. None if that cannot be told."""
    trace = CURRENT.get()
    checks = joined_flags(trace.obstacles())
    try:
        _evaluated([], checks, trace.sampled)
    except _UnknownError:
        harmless = (check for check in checks if not calls_library(post_order([check])))
        return False if any(map(_actual, harmless)) else None
    except _StoppedError:
        return False
    return True


def candidates(operands: Sequence[Instruction]) -> Iterator[list[NDArray[Any]]]:
    """Arguments for a routine: those of the call that is being traced if they may be used, then others."""
    actual = [_setting(x, from_numbers=False) for x in operands]
    if any(value is None for value in actual) and (reached := is_reached()) is not False:
        actual = [_actual(x) if reached else _setting(x, from_numbers=True) for x in operands]
    if all(value is not None for value in actual):
        yield actual
    for make in (_ascending, _positive_definite):
        made = [make(operand.shape) for operand in operands]
        # Settings, such as a percentile or a few indices, have to stay in range.
        yield [m if a is None or (a.size > 1 and a.dtype.kind in "fc") else a for a, m in zip(actual, made)]


def likely(value: Instruction) -> NDArray[Any]:
    """A value to specialise on. No routine is given it."""
    reached = is_reached()
    may_be_had = reached or (reached is None and not calls_library(post_order([value])))
    actual = _actual(value) if may_be_had else None
    return _ascending(value.shape) if actual is None else actual


def calls_library(nodes: Sequence[Instruction]) -> bool:
    """Whether evaluating these runs code that is not sure to take any values in its stride."""
    return any(
        is_loop(node)
        or (node.op.is_call and not _is_numpy_ufunc(node))
        or any(calls_library(x.instructions) for x in callees(node))
        for node in nodes
    )


def _is_numpy_ufunc(call: Instruction) -> bool:
    ufunc = vars(np).get(routine_name(call).removeprefix("numpy."))
    return isinstance(ufunc, np.ufunc)


def _setting(operand: Instruction, from_numbers: bool) -> Any:
    """Its value, if that is finite and is made of constants, or also of the call's lone numbers."""
    nodes = post_order([operand])
    if calls_library(nodes) or any(x.op is ops.parameter and (x.dims or not from_numbers) for x in nodes):
        return None
    value = _actual(operand)
    return value if value is not None and np.isfinite(value).all() else None


def _actual(root: Instruction) -> Any:
    """The value in the call that is being traced, or None if that cannot be had."""
    try:
        return _evaluated([root], [], CURRENT.get().sampled)[0]
    except _UnknownError:
        return None


def _evaluated(
    roots: Sequence[Instruction], checks: Sequence[Instruction], known: dict[Instruction, Any]
) -> list[Any]:
    """The roots' values. The checks come first, and nothing is evaluated after one that is true."""
    order = _missing([*checks, *roots], known)
    reads = Counter([*(operand for node in order for operand in node.operands), *checks, *roots])
    values, steps = dict(known), iter(order)
    for position, wanted in enumerate((*checks, *roots)):
        while wanted not in values:
            node = next(steps)
            values[node] = _value(node, [values[operand] for operand in node.operands], checks)
            if node.shape.elements is None and node.shape.size <= MAX_REMEMBERED:
                known[node] = values[node]
            for operand in node.operands:
                reads[operand] -= 1
                if not reads[operand]:
                    del values[operand]
        if position < len(checks) and values[wanted]:
            raise _StoppedError
    return [values[root] for root in roots]


def _missing(roots: Sequence[Instruction], known: dict[Instruction, Any]) -> list[Instruction]:
    """What has to be evaluated for each root in turn, operands first."""
    order, seen, stack = [], set(), [(root, False) for root in reversed(roots)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            stack += [(node, True), *((operand, False) for operand in reversed(node.operands))]
    return order


def _value(node: Instruction, operands: Sequence[Any], checks: Sequence[Instruction]) -> Any:
    if is_loop(node) or node.op is placeholder or node.op.has_effect:
        raise _UnknownError  # a loop could take hours, a phi has no one value, and an effect must not repeat
    if node.op is ops.parameter:
        if (example := CURRENT.get().example(node)) is None:
            raise _UnknownError
        return np.asarray(example, node.dtype)
    if node.op is not ops.conditional:
        return evaluate_instruction(node, operands)
    branch = node.attrs["true_computation" if operands[0] else "false_computation"]
    flags = [branch.results[check.attrs["index"]] for check in checks if check.operands == (node,)]
    return tuple(_evaluated(branch.results, joined_flags(flags), dict(zip(branch.parameters, operands[1:]))))


def _ascending(shape: Shape) -> NDArray[Any]:
    """Distinct floats between 0 and 1, or zeros, which are valid indices."""
    if shape.dtype.kind not in "fc":
        return np.zeros(shape.dims, shape.dtype)
    return (np.arange(1, shape.size + 1) / (shape.size + 1)).astype(shape.dtype).reshape(shape.dims)


def _positive_definite(shape: Shape) -> NDArray[Any]:
    if shape.rank < 2:
        return np.ones(shape.dims, shape.dtype)
    *_, rows, columns = shape.dims
    matrix = np.eye(rows, columns) + 1 / (1 + rows * columns)
    return np.broadcast_to(matrix.astype(shape.dtype), shape.dims)
