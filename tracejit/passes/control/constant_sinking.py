"""Moves constants, iotas and views into the bodies that read them, where they fuse and take no memory.

w = broadcast(row); for i: x = x * w    becomes    for i: x = x * broadcast(row)
"""

from collections.abc import Mapping, Sequence

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Kind, Module, post_order
from tracejit.ops.costs import cost_of
from tracejit.ops.primitives.loops import is_loop
from tracejit.ops.primitives.safepoint import holds_safepoint
from tracejit.passes.inspection.access import VIEWS, base_of, view_strides
from tracejit.passes.rewriting.bodies import bodies_of, is_invariant, passed_operands
from tracejit.passes.rewriting.reopening import overwriters, reopened, rewrite_control, users
from tracejit.passes.rewriting.rewrite import per_computation

# The most that one element of a pattern such as `np.eye` may cost, to be computed again on each trip.
MAX_PATTERN_COST = 4


def run(module: Module) -> Module:
    return rewrite_control(module, _with_constants, inwards=True)


def _with_constants(node: Instruction, computation: Computation) -> Sequence[Instruction] | None:
    sunk: set[Instruction] = set()
    for slot, value in enumerate(passed_operands(node)):
        if is_loop(node) and not is_invariant(node, slot):
            continue
        while _is_worth_viewing(value, node, computation):
            sunk.add(value)
            value = value.operands[0]
        if value in _patterns(computation) and (
            value.op is ops.constant or not _is_read_by_safepoint(node, slot)
        ):
            sunk.update(post_order([value]))
    return reopened(node, sunk) if sunk else None


def _is_read_by_safepoint(node: Instruction, slot: int) -> bool:
    bodies = (body.entry for body in bodies_of(node).values())
    return any(
        holds_safepoint(user) for body in bodies for user in users(body).get(body.parameters[slot], ())
    )


def _is_worth_viewing(view: Instruction, user: Instruction, computation: Computation) -> bool:
    """A view of an array that is about to be overwritten is cheaper to copy than that array is."""
    if view.op not in VIEWS or view.shape.size == 1:
        return False
    base = base_of(view)
    if view.op is ops.broadcast or base.shape.size == 1:
        return True
    rivals = [x for x in overwriters(computation).get(base, ()) if x is not user or is_loop(x)]
    return not rivals and view_strides(view, base.shape.strides) is not None


@per_computation
def _patterns(computation: Computation) -> Mapping[Instruction, int]:
    """Constants, and cheap functions of positions alone, with the cost of one element."""
    costs: dict[Instruction, int] = {}
    for node in computation.instructions:
        made = node.op in VIEWS or node.op.kind is Kind.ELEMENTWISE
        if node.op in (ops.constant, ops.iota):
            costs[node] = 0
        elif made and all(x in costs and (x.op is not ops.constant or not x.dims) for x in node.operands):
            cost = cost_of(node) + sum(costs[operand] for operand in node.operands)
            if cost <= MAX_PATTERN_COST and node.shape.size > 1:
                costs[node] = cost
    return costs
