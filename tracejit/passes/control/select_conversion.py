"""Computes both sides of a branch and selects, where they are a few operations on single elements.

if c: x[i] = v + 1    becomes    x[i] = select(c, v + 1, x[i])
"""

from collections.abc import Sequence

import numpy as np

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Kind, Module, post_order
from tracejit.ops.building import updates
from tracejit.ops.building.scalar_computations import spread
from tracejit.ops.costs import cost_of
from tracejit.ops.primitives.control import inlined
from tracejit.passes.rewriting.bodies import bodies_of, is_in_place, passed_operands
from tracejit.passes.rewriting.patterns import full_like
from tracejit.passes.rewriting.reopening import rewrite_control

# The most that both sides may cost together: about half of a mispredicted jump.
MAX_COST = 12


def run(module: Module) -> Module:
    return rewrite_control(module, _selected)


def _selected(node: Instruction, _: Computation) -> Sequence[Instruction] | None:
    if node.op is not ops.conditional:
        return None
    sides = [body.entry for body in bodies_of(node).values()]
    stores = {x for side in sides for x in side.results if x.op is ops.dynamic_update_slice}
    work = [
        x
        for side in sides
        for x in side.instructions
        if x.operands and x is not side.root and x not in stores
    ]
    if any(each.op.kind not in (Kind.ELEMENTWISE, Kind.MOVEMENT) or each.shape.size != 1 for each in work):
        return None
    if any(map(is_in_place, work)):
        return None
    # A lone read at a moving index is often what the branch protects, and its check folds away inside it.
    reads = any(each.op is ops.dynamic_slice for each in work)
    if sum(cost_of(each) for each in work) > MAX_COST or len(stores) > 1 or (reads and not stores):
        return None
    pred = node.operands[0]
    then, otherwise = (
        inlined(side, _zeroed_indices(side, passed_operands(node), taken))
        for side, taken in zip(sides, (pred, ops.not_(pred)))
    )
    chosen = [_choice(node.operands[0], a, b) for a, b in zip(then, otherwise)]
    return None if None in chosen else list(filter(None, chosen))


def _zeroed_indices(
    side: Computation, operands: Sequence[Instruction], taken: Instruction
) -> list[Instruction]:
    """Where a side is not taken, its indices are worked out from 0, so that their wraps stay rare."""
    stores = (x for x in side.results if x.op is ops.dynamic_update_slice)
    sources = set(post_order(start for store in stores for start in store.operands[2:] if start.operands))
    return [
        ops.select(taken, x, full_like(x, 0))
        if parameter in sources and not x.dims and x.dtype.kind == "i"
        else x
        for parameter, x in zip(side.parameters, operands)
    ]


def _choice(pred: Instruction, a: Instruction, b: Instruction) -> Instruction | None:
    """A store on one side becomes a store of either the new element or the old one.

    Others may be writing to an argument, so there it becomes a scatter, which can skip the store.
    """
    # Complex numbers may have been expanded already, and the back end cannot select them.
    if a.dtype.kind == "c":
        return None
    if a.shape.size == 1 and not (is_in_place(a) or is_in_place(b)):
        return ops.select(spread(pred, a.dims), a, b)
    for stored, array, when in ((a, b, pred), (b, a, ops.not_(pred))):
        if (
            stored.op is ops.dynamic_update_slice
            and stored.operands[0] is array
            and stored.operands[1].shape.size == 1
        ):
            _, new, *starts = stored.operands
            if is_in_place(stored):
                return _skippable(stored, when) if starts else None
            old = ops.dynamic_slice(array, *starts, dynamic_slice_sizes=new.dims)
            return ops.dynamic_update_slice(array, ops.select(spread(when, new.dims), new, old), *starts)
    return None


def _skippable(store: Instruction, when: Instruction) -> Instruction:
    array, element, *starts = store.operands
    position = [ops.convert(start, dtype=np.dtype(np.int64)) for start in starts]
    return updates.of_elements(array, position, ops.reshape(element, sizes=()), when)
