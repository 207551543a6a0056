"""Describes matrix products as cuBLAS takes them, and finds the factors and sums that it can do too."""

import math
from collections.abc import Collection
from typing import NamedTuple

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.passes.memory.buffer_assignment import BufferSlice, Thunk


class Matrices(NamedTuple):
    """A batch of matrices. Steps are in elements."""

    is_transposed: bool  # its columns are contiguous, and not its rows
    leading: int
    batch_step: int


class Factor(NamedTuple):
    """A constant, or else a number that is an argument of the call."""

    value: float = 1.0
    argument: int | None = None


class ScaledSum(NamedTuple):
    """`alpha * product + beta * addend`"""

    alpha: Factor
    beta: Factor | None
    addend: BufferSlice | None


def is_supported(product: Thunk) -> bool:
    return all(x.shape.size for x in product.operands) and product.results[0].shape.dtype.char in "fdFD"


def matrices(place: BufferSlice) -> Matrices | None:
    """None if cuBLAS cannot read it where it lies."""
    *batch, (rows, row_step), (columns, column_step) = (
        (size, stride // place.shape.dtype.itemsize) for size, stride in zip(place.shape.dims, place.strides)
    )
    batch = [(size, step) for size, step in batch if size > 1]
    batch_step = batch[-1][1] if batch else 0
    if batch_step < 0 or any(outer != size * step for (_, outer), (size, step) in zip(batch, batch[1:])):
        return None
    if (columns == 1 or column_step == 1) and (rows == 1 or row_step >= columns):
        return Matrices(False, row_step if rows > 1 else columns, batch_step)
    if (rows == 1 or row_step == 1) and (columns == 1 or column_step >= rows):
        return Matrices(True, column_step if columns > 1 else rows, batch_step)
    return None


def sizes(step: Thunk) -> tuple[int, int, int, int]:
    """The batch, and the rows, columns and depth of each product."""
    *batch, rows, columns = step.results[0].shape.dims
    return math.prod(batch), rows, columns, step.operands[0].shape.dims[-1]


def epilogue(product: Thunk, step: Thunk, numbers: Collection[int]) -> ScaledSum | None:
    """What the step does to the product, if cuBLAS can. `numbers` are the arguments that are no arrays."""
    if step.instruction.op is not ops.fusion or len(step.results) != 1:
        return None
    made, root = product.results[0], step.instruction.attrs["calls"].results[0]
    terms = [_term(node, step, numbers) for node in (root.operands if root.op is ops.add else [root])]
    known = sorted((term for term in terms if term), key=lambda term: term[1] != made)
    if len(known) < len(terms) or known[0][1] != made or made.shape.dtype.kind != "f":
        return None
    if len(known) == 1:
        return ScaledSum(known[0][0], None, None)
    beta, addend = known[1]
    is_alike = addend.allocation is not made.allocation and addend.strides == made.strides
    return ScaledSum(known[0][0], beta, addend) if is_alike else None


def _term(node: Instruction, step: Thunk, numbers: Collection[int]) -> tuple[Factor, BufferSlice] | None:
    if node.op is ops.parameter:
        return Factor(), step.operands[node.attrs["number"]]
    if node.op is not ops.multiply:
        return None
    for array, spread in (node.operands, node.operands[::-1]):
        if array.op is not ops.parameter or spread.op is not ops.broadcast or spread.operands[0].dims:
            continue
        scalar, place = spread.operands[0], step.operands[array.attrs["number"]]
        scalar = scalar.operands[0] if scalar.op is ops.convert else scalar
        if scalar.op is ops.constant and scalar.dtype.kind == "f":
            return Factor(scalar.attrs["literal"].item()), place
        if scalar.op is ops.parameter and scalar.dtype.kind == "f":
            slot = step.operands[scalar.attrs["number"]].allocation.slot
            return (Factor(argument=slot), place) if slot in numbers else None
    return None
