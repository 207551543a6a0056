"""Structural equality: the same operations on the same values."""

from collections.abc import Hashable

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.ops.primitives.leaves import placeholder

# How many pairs of instructions are compared before two values count as different.
MAX_COMPARED = 200


def identity(value: Instruction | None) -> Hashable:
    """A key that is equal for the same instruction, and for equal scalar constants."""
    return value.key() if value is not None and value.op is ops.constant and not value.dims else value


def same_value(a: Instruction, b: Instruction, limit: float = MAX_COMPARED) -> bool:
    """Whether both are plainly computed in the same way, as are the two masks in `x[x > 0] = y[x > 0]`."""
    pending, seen = [(a, b)], set()
    while pending:
        pair = left, right = pending.pop()
        if left is right or pair in seen:
            continue
        seen.add(pair)
        if (
            left.op is not right.op
            or left.op in (ops.parameter, placeholder)
            or left.op.has_effect
            or len(seen) > limit
        ):
            return False
        if len(left.operands) != len(right.operands) or left.key() != right.key():
            return False
        pending += zip(left.operands, right.operands)
    return True
