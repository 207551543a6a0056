"""Removes work on arrays with no elements.

    concatenate(x, empty)    becomes    concatenate(x)

Afterwards an empty value is a parameter or a broadcast of a scalar constant, and no concatenation,
pad, update, scatter, reduction or product has one as an operand.
"""

from tracejit import ops
from tracejit.hlo import Instruction, Module
from tracejit.ops.building.scalar_computations import spread
from tracejit.ops.primitives.structure import together
from tracejit.passes.rewriting.patterns import full_like, uniform_value
from tracejit.passes.rewriting.rewrite import rewrite_module


def run(module: Module) -> Module:
    return rewrite_module(module, _without_empty_arrays)


def _without_empty_arrays(instruction: Instruction) -> Instruction | None:
    op, operands = instruction.op, instruction.operands
    if 0 in instruction.shape.dims:
        return full_like(instruction, 0) if uniform_value(instruction) is None else None
    filled = [operand for operand in operands if 0 not in operand.shape.dims]
    if len(filled) == len(operands):
        return None
    if op is ops.concatenate:
        return ops.concatenate(*filled, **instruction.attrs)
    if op is ops.pad:
        return spread(operands[1], instruction.dims)
    if op is ops.dynamic_update_slice or (op is ops.scatter and 0 in operands[2].dims):
        return operands[0]
    if op is ops.dot:
        return full_like(instruction, 0)
    if op is ops.reduce:
        return together([spread(initial, x.dims) for initial, x in zip(filled, instruction.shape.arrays)])
    return None
