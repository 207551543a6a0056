"""Inlines fusions and looks through tuples, so that a module that is already fused can be compiled again."""

import dataclasses

from tracejit import ops
from tracejit.hlo import Instruction, Module
from tracejit.passes.rewrite import rewrite_module


def run(module: Module) -> Module:
    return rewrite_module(module, _flattened, revisit=True)


def forward_tuple_element(instruction: Instruction) -> Instruction | None:
    (x,) = instruction.operands
    return x.operands[instruction.attrs["index"]] if x.op is ops.tuple_ else None


def _flattened(instruction: Instruction) -> Instruction | None:
    if instruction.op is ops.get_tuple_element:
        return forward_tuple_element(instruction)
    if instruction.op is not ops.fusion:
        return None
    body = instruction.attrs["calls"]
    values = dict(zip(body.parameters, instruction.operands))
    for inner in body.instructions:
        if inner not in values:
            values[inner] = dataclasses.replace(inner, operands=tuple(values[x] for x in inner.operands))
    return values[body.root]
