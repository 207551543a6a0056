"""Gives loops the form that passes know, inlines fusions and looks through tuples.

    while c(x): x = f(x)    becomes    repeat(c(x)): x = f(x); stop = not c(x)

So a module that is already fused can be compiled again.
"""

import dataclasses

from tracejit import ops
from tracejit.hlo import Instruction, Module
from tracejit.ops.primitives.control import inlined
from tracejit.ops.primitives.loops import LoopBuilder
from tracejit.passes.rewriting.rewrite import rewrite_module


def run(module: Module) -> Module:
    return rewrite_module(module, _flattened, revisit=True)


def forward_tuple_element(instruction: Instruction) -> Instruction | None:
    (x,) = instruction.operands
    return x.operands[instruction.attrs["index"]] if x.op is ops.tuple_ else None


def _rotated(loop: Instruction) -> Instruction:
    body, condition = loop.attrs["body"], loop.attrs["condition"]
    (starts,), new = inlined(condition, loop.operands), LoopBuilder()
    state = list(map(new.carry, loop.operands))
    following = inlined(body, state)
    stop = ops.not_(*inlined(condition, following))
    finals = new.finish(starts, {new.index: stop, **dict(zip(state, following))})
    return ops.tuple_(*(finals[phi] for phi in state))


def _flattened(instruction: Instruction) -> Instruction | None:
    if instruction.op is ops.get_tuple_element:
        return forward_tuple_element(instruction)
    if instruction.op is ops.while_:
        return _rotated(instruction)
    if "block_length" in instruction.attrs:
        return dataclasses.replace(instruction, attrs={"body": instruction.attrs["body"]})
    if instruction.op is ops.bitcast:
        return ops.reshape(*instruction.operands, **instruction.attrs)
    if instruction.op is ops.set_dimension_size:
        return instruction.operands[0]
    if instruction.op is not ops.fusion:
        return None
    results = inlined(instruction.attrs["calls"], instruction.operands)
    return ops.tuple_(*results) if instruction.attrs["calls"].root.op is ops.tuple_ else results[0]
