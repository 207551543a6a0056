"""Computes small values that depend on no parameter, once, with the evaluator.

x * sqrt(4)    becomes    x * 2
"""

import dataclasses
from typing import Any

from numpy.typing import NDArray

from tracejit import ops
from tracejit.hlo import Instruction, Module
from tracejit.ops.building.scalar_computations import spread
from tracejit.ops.evaluator import fold_instruction
from tracejit.passes.rewriting.patterns import uniform_value
from tracejit.passes.rewriting.rewrite import rewrite_module

# The most elements that a folded value may have.
MAX_ELEMENTS = 256


def run(module: Module) -> Module:
    module = rewrite_module(module, _Folder().fold)
    if module.failure is not None and uniform_value(module.entry.results[module.failure]) is False:
        return dataclasses.replace(module, failure=None)
    return module


class _Folder:
    def __init__(self) -> None:
        # The instructions whose values can be had. A broadcast's or an iota's is None until it is needed.
        self.known: dict[Instruction, Any] = {}

    def fold(self, instruction: Instruction) -> Instruction | None:
        op, known = instruction.op, self.known
        for operand in instruction.operands:
            if operand not in known:
                return None
        if op is ops.constant:
            value = known[instruction] = instruction.attrs["literal"]
            return self.constant(value) if value.ndim and _is_uniform(value) else None
        if op.is_call or op is ops.safepoint or instruction.shape.elements is not None:
            return None
        if not 0 < instruction.shape.size <= MAX_ELEMENTS:
            return None
        if op is ops.broadcast or op is ops.iota:
            known[instruction] = None
            return None
        value = fold_instruction(instruction, [self.value(operand) for operand in instruction.operands])
        # Arithmetic on iotas stays visible, since it tells later passes how indices move.
        from_table = any(operand.op is ops.constant and operand.dims for operand in instruction.operands)
        if value.dtype.kind in "iu" and not from_table and not _is_uniform(value):
            known[instruction] = value
            return None
        return self.constant(value)

    def value(self, instruction: Instruction) -> Any:
        pending = [instruction]
        while self.known[pending[-1]] is None and pending[-1].operands:
            pending.append(pending[-1].operands[0])
        for each in reversed(pending):
            if self.known[each] is None:
                self.known[each] = fold_instruction(each, [self.known[x] for x in each.operands])
        return self.known[instruction]

    def constant(self, value: NDArray[Any]) -> Instruction:
        result = spread(ops.literal(value.flat[0]), value.shape) if _is_uniform(value) else ops.literal(value)
        self.known[result] = value
        return result


def _is_uniform(value: NDArray[Any]) -> bool:
    """Whether there are elements, and all have the same bits."""
    data = value.tobytes()
    return bool(data) and data.startswith(memoryview(data)[value.itemsize :])
