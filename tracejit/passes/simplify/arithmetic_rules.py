"""Identities of elementwise operations.

Few hold for floats: `x + 0.0` changes -0.0, `x * 0` keeps NaN, and `x * -1` keeps a NaN's sign.
"""

import math
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.analysis.ranges import limits
from tracejit.hlo import Instruction
from tracejit.ops.building.terms import Term
from tracejit.passes.rewriting.patterns import full_like, uniform_value
from tracejit.passes.simplify.rule_table import simplifies

_COMMUTATIVE = (ops.add, ops.multiply, ops.maximum, ops.minimum, ops.and_, ops.or_, ops.xor)
_SHIFTS = (ops.shift_left, ops.shift_right_arithmetic, ops.shift_right_logical)


def _all_ones(dtype: np.dtype[Any]) -> float:
    return -1 if dtype.kind == "i" else limits(dtype)[1]


def _is_identity(instruction: Instruction, operand: Instruction) -> bool:
    op, dtype, value = instruction.op, instruction.dtype, uniform_value(operand)
    if value is None or dtype.kind == "c":
        return False
    if op in (ops.multiply, ops.divide, ops.power):
        return value == 1
    if op in (ops.maximum, ops.minimum):
        least, greatest = (-math.inf, math.inf) if dtype.kind == "f" else limits(dtype)
        return value == (least if op is ops.maximum else greatest)
    if op is ops.and_:
        return value == _all_ones(dtype)
    # Of the float zeros, only x + -0.0 and x - 0.0 keep every x.
    return value == 0 and (dtype.kind != "f" or (math.copysign(1, value) < 0) == (op is ops.add))


@simplifies(*_COMMUTATIVE, ops.subtract, ops.divide, ops.power, *_SHIFTS)
def drop_identity(instruction: Instruction) -> Instruction | None:
    """`1 * x`, `x << 0` and the like."""
    left, right = instruction.operands
    if instruction.op in _COMMUTATIVE and _is_identity(instruction, left):
        return right
    return left if _is_identity(instruction, right) else None


@simplifies(ops.multiply, ops.and_, ops.or_)
def absorb_into_constant(instruction: Instruction) -> Instruction | None:
    """Integer `x * 0`, `x & 0` and `x | ~0`."""
    if instruction.dtype.kind not in "biu":
        return None
    absorbing = _all_ones(instruction.dtype) if instruction.op is ops.or_ else 0
    return next((operand for operand in instruction.operands if uniform_value(operand) == absorbing), None)


@simplifies(ops.maximum, ops.minimum, ops.and_, ops.or_)
def drop_repeated_operand(instruction: Instruction) -> Instruction | None:
    left, right = instruction.operands
    return left if left is right else None


@simplifies(ops.subtract, ops.xor, ops.compare)
def cancel_equal_integers(instruction: Instruction) -> Instruction | None:
    left, right = instruction.operands
    if left is not right or left.dtype.kind not in "biu":
        return None
    return full_like(instruction, instruction.attrs.get("direction") in ("EQ", "LE", "GE"))


@simplifies(ops.negate, ops.not_)
def cancel_involution(instruction: Instruction) -> Instruction | None:
    (x,) = instruction.operands
    return x.operands[0] if x.op is instruction.op else None


@simplifies(ops.real, ops.imag)
def take_part(instruction: Instruction) -> Instruction | None:
    (z,) = instruction.operands
    return z.operands[0 if instruction.op is ops.real else 1] if z.op is ops.complex_ else None


@simplifies(ops.complex_)
def rejoin_parts(instruction: Instruction) -> Instruction | None:
    real, imag = instruction.operands
    whole = (real.op, imag.op) == (ops.real, ops.imag) and real.operands == imag.operands
    return real.operands[0] if whole else None


@simplifies(ops.absolute)
def ignore_sign(instruction: Instruction) -> Instruction | None:
    (x,) = instruction.operands
    return ops.absolute(x.operands[0]) if x.op in (ops.negate, ops.absolute) else None


@simplifies(ops.divide)
def multiply_by_exact_reciprocal(instruction: Instruction) -> Instruction | None:
    x, divisor = instruction.operands
    value = uniform_value(divisor)
    if not isinstance(value, float):
        return None
    fraction, exponent = math.frexp(value)
    if abs(fraction) != 0.5 or abs(exponent - 1) > -np.finfo(x.dtype).minexp:
        return None
    return ops.multiply(x, full_like(x, 1 / value))


@simplifies(ops.divide, ops.remainder)
def shift_for_power_of_two(instruction: Instruction) -> Instruction | None:
    """LLVM would do this too, but fusion and scheduling have to see how little it costs."""
    x, divisor = instruction.operands
    value = uniform_value(divisor)
    if not isinstance(value, int) or value <= 0 or value.bit_count() != 1:
        return None
    dividend, count, mask = Term(x), value.bit_length() - 1, value - 1
    if x.dtype.kind == "u":
        return (dividend >> count if instruction.op is ops.divide else dividend & mask).value
    # Negative numbers are raised first, so that the shift rounds towards zero.
    bias = (dividend >> (8 * x.dtype.itemsize - 1)) & mask
    raised = dividend + bias
    return (raised >> count if instruction.op is ops.divide else (raised & mask) - bias).value


@simplifies(ops.power)
def multiply_out_integer_power(instruction: Instruction) -> Instruction | None:
    x, exponent = instruction.operands
    value = uniform_value(exponent)
    if not isinstance(value, int) or value < 0:
        return None
    result = full_like(x, 1)
    for bit in f"{value:b}":
        result = ops.multiply(result, result)
        if bit == "1":
            result = ops.multiply(result, x)
    return result


@simplifies(ops.select)
def decide_select(instruction: Instruction) -> Instruction | None:
    condition, on_true, on_false = instruction.operands
    known = uniform_value(condition)
    if known is not None or on_true is on_false:
        return on_true if known else on_false
    if uniform_value(on_true) is True and uniform_value(on_false) is False:
        return condition
    return ops.select(condition.operands[0], on_false, on_true) if condition.op is ops.not_ else None


@simplifies(ops.convert, ops.bitcast_convert)
def drop_conversion_to_same_type(instruction: Instruction) -> Instruction | None:
    (x,) = instruction.operands
    return x if x.dtype == instruction.dtype else None


def _holds_exactly(wide: np.dtype[Any], narrow: np.dtype[Any]) -> bool:
    # NumPy calls int64 to float64 safe.
    return bool(np.can_cast(narrow, wide)) and not (narrow.kind in "iu" and narrow.itemsize == 8)


@simplifies(ops.convert, ops.bitcast_convert)
def merge_conversions(instruction: Instruction) -> Instruction | None:
    (inner,) = instruction.operands
    if inner.op is not instruction.op:
        return None
    (x,) = inner.operands
    first, middle, last = x.dtype, inner.dtype, instruction.dtype
    if instruction.op is ops.bitcast_convert:
        exact = True
    elif first.kind in "iu" and middle.kind in "fc" and last.kind in "iu":
        # A float saturates where an integer would wrap.
        exact = _holds_exactly(middle, first) and _holds_exactly(last, first)
    else:
        truncates = {first.kind, middle.kind, last.kind} <= {"i", "u"} and last.itemsize <= middle.itemsize
        exact = truncates or _holds_exactly(middle, first)
    return instruction.op(x, dtype=last) if exact else None
