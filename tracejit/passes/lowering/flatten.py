"""Inlines fusions and looks through tuples, so that a module that is already fused can be compiled again."""

from tracejit import ops
from tracejit.hlo import Instruction, Module
from tracejit.ops.primitives.control import inlined
from tracejit.passes.rewriting.rewrite import rewrite_module


def run(module: Module) -> Module:
    return rewrite_module(module, _flattened, revisit=True)


def forward_tuple_element(instruction: Instruction) -> Instruction | None:
    (x,) = instruction.operands
    return x.operands[instruction.attrs["index"]] if x.op is ops.tuple_ else None


def _flattened(instruction: Instruction) -> Instruction | None:
    if instruction.op is ops.get_tuple_element:
        return forward_tuple_element(instruction)
    if "block_length" in instruction.attrs:
        attrs = {name: value for name, value in instruction.attrs.items() if name != "block_length"}
        return ops.while_(*instruction.operands, **attrs)
    if instruction.op is ops.bitcast:
        return ops.reshape(*instruction.operands, **instruction.attrs)
    if instruction.op is ops.set_dimension_size:
        return instruction.operands[0]
    if instruction.op is not ops.fusion:
        return None
    results = inlined(instruction.attrs["calls"], instruction.operands)
    return ops.tuple_(*results) if instruction.attrs["calls"].root.op is ops.tuple_ else results[0]
