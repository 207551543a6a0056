"""Runs HLO on NumPy, one instruction at a time: the reference for passes and compiled code."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tracejit.hlo import Computation, Instruction, Kind, Op
from tracejit.hlo.attributes import computation_attributes
from tracejit.hlo.shape import is_bfloat16

_ON_BITS = ("parameter", "constant", "select", "bitcast", "bitcast-convert")
_FOLDING = ContextVar("tracejit_folding", default=False)


def only_moves_bits(op: Op) -> bool:
    return op.kind in (Kind.MOVEMENT, Kind.STRUCTURE) or op.is_call or op.opcode in _ON_BITS


def _has_own_rounding(instruction: Instruction) -> bool:
    """Whether compiled code has a formula of its own for this, whose last bits may not be NumPy's."""
    if instruction.dtype.kind == "c":
        return instruction.op.opcode in ("exponential", "sqrt")
    return instruction.dtype.kind == "f" and instruction.op.ulp > 0


def _through_float32(instruction: Instruction, operands: Sequence[Any]) -> Any:
    """Arithmetic on bfloat16 is that of float32, rounded."""
    wide = [x.astype(np.float32) if is_bfloat16(x.dtype) else x for x in operands]
    value = instruction.op.evaluate(*wide, **instruction.attrs)
    shapes = instruction.shape.elements
    return value if shapes is None else tuple(np.asarray(x, s.dtype) for x, s in zip(value, shapes))


def evaluate_instruction(instruction: Instruction, operands: Sequence[Any]) -> Any:
    """An array, or a tuple for a tuple shape. It may share memory with the operands."""
    op, is_narrow = instruction.op, any(is_bfloat16(x.dtype) for x in instruction.operands)
    with np.errstate(all="ignore"):
        if _FOLDING.get() and _has_own_rounding(instruction):
            value = Op.run_compiled(instruction, operands)
        elif is_narrow and not only_moves_bits(op) and not computation_attributes(op):
            value = _through_float32(instruction, operands)
        else:
            value = op.evaluate(*operands, **instruction.attrs)
    return value if instruction.shape.elements is not None else np.asarray(value, instruction.dtype)


def fold_instruction(instruction: Instruction, operands: Sequence[Any]) -> Any:
    """Like `evaluate_instruction`, with the bits that compiled code gives for the same values as data."""
    token = _FOLDING.set(True)
    try:
        return evaluate_instruction(instruction, operands)
    finally:
        _FOLDING.reset(token)


def evaluate(computation: Computation, *arguments: Any) -> Any:
    """The computation's value for these arrays."""
    values = {
        parameter: argument if parameter.shape.elements is not None else np.asarray(argument, parameter.dtype)
        for parameter, argument in zip(computation.parameters, arguments, strict=True)
    }
    for instruction in computation.instructions:
        if instruction not in values:
            values[instruction] = evaluate_instruction(instruction, [values[o] for o in instruction.operands])
    return values[computation.root]
