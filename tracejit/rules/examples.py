"""Real arrays to try a routine on, so as to learn the form of its result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit import ops
from tracejit.hlo import Instruction, Shape
from tracejit.hlo.module import post_order
from tracejit.ops.evaluator import evaluate_instruction
from tracejit.rules.trace import CURRENT


def candidates(operands: Sequence[Instruction]) -> Iterator[list[NDArray[Any]]]:
    """The values in the call that is being traced, where they can be had, and then made-up ones."""
    actual = [_actual(operand) for operand in operands]
    if all(value is not None for value in actual):
        yield actual
    for make in (_ascending, _positive_definite):
        made = [make(operand.shape) for operand in operands]
        # Settings, such as a percentile or a few indices, have to stay in range.
        yield [m if a is None or (a.size > 1 and a.dtype.kind in "fc") else a for a, m in zip(actual, made)]


def _actual(root: Instruction) -> Any:
    order, values = post_order([root]), {}
    if any(node.op is ops.while_ for node in order):
        return None  # the evaluator could take hours
    for node in order:
        if node.op is ops.parameter:
            if (value := CURRENT.get().example(node)) is None:
                return None
            values[node] = np.asarray(value, node.dtype)
    reads = Counter(operand for node in order for operand in node.operands)
    for node in order:
        if node not in values:
            values[node] = evaluate_instruction(node, [values[operand] for operand in node.operands])
        for operand in node.operands:
            reads[operand] -= 1
            if not reads[operand]:
                del values[operand]
    return values[root]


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
