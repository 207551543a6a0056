"""Computes both sides of a branch and selects, where they are a few operations on single elements."""

from collections.abc import Sequence

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Kind, Module
from tracejit.ops.control import inlined
from tracejit.passes.bodies import bodies_of, passed_operands
from tracejit.passes.patterns import spread
from tracejit.passes.reopening import rewrite_control

# The most that both sides may cost together: about half of a mispredicted jump.
MAX_COST = 12


def run(module: Module) -> Module:
    return rewrite_control(module, _selected)


def _selected(node: Instruction, _: Computation) -> Sequence[Instruction] | None:
    if node.op is not ops.conditional:
        return None
    # Complex numbers may have been expanded already, and the back end cannot select them.
    if any(shape.size != 1 or shape.dtype.kind == "c" for shape in node.shape.arrays):
        return None
    sides = [body.entry for body in bodies_of(node).values()]
    work = [each for side in sides for each in side.instructions if each.operands and each is not side.root]
    if any(each.op.kind not in (Kind.ELEMENTWISE, Kind.MOVEMENT) or each.shape.size != 1 for each in work):
        return None
    if sum(each.op.cost for each in work) > MAX_COST:
        return None
    then, otherwise = (inlined(side, passed_operands(node)) for side in sides)
    return [ops.select(spread(node.operands[0], a.dims), a, b) for a, b in zip(then, otherwise)]
