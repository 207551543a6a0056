"""Runs HLO on NumPy, one instruction at a time: the reference for passes and compiled code."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.hlo import Computation, Instruction


def evaluate_instruction(instruction: Instruction, operands: Sequence[Any]) -> Any:
    """An array, or a tuple for a tuple shape. It may share memory with the operands."""
    with np.errstate(all="ignore"):
        value = instruction.op.evaluate(*operands, **instruction.attrs)
    return value if instruction.shape.elements is not None else np.asarray(value, instruction.dtype)


def evaluate(computation: Computation, *arguments: Any) -> Any:
    values = {
        parameter: argument if parameter.shape.elements is not None else np.asarray(argument, parameter.dtype)
        for parameter, argument in zip(computation.parameters, arguments, strict=True)
    }
    for instruction in computation.instructions:
        if instruction not in values:
            values[instruction] = evaluate_instruction(instruction, [values[o] for o in instruction.operands])
    return values[computation.root]
