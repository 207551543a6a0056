"""Computes before a loop what would be the same on each trip: loop-invariant code motion.

    for i: x = x + sqrt(y)    becomes    r = sqrt(y); for i: x = x + r

Loops, branches, checks and host calls stay, since the loop may never run. So does a library call that a
check may protect, and an array that is larger than what it is made from, or as quick to make again
as to read.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracejit import ops
from tracejit.analysis.conditions import requirements
from tracejit.hlo import Computation, Instruction, Kind, Module, post_order
from tracejit.ops.costs import cost_of
from tracejit.ops.primitives.loops import is_loop
from tracejit.ops.primitives.safepoint import MAX_FLAGS, rereads
from tracejit.passes.inspection.access import VIEWS, origin
from tracejit.passes.inspection.hazards import is_risky_call
from tracejit.passes.rewriting.bodies import is_control, is_invariant
from tracejit.passes.rewriting.reopening import reopened_loop, rewrite_control

# An array whose elements cost less than this stays in the loop, unless it is smaller than its sources.
MIN_HOISTED_COST = 4


class _Making(NamedTuple):
    """What it takes to make a value inside the loop."""

    sources: frozenset[Instruction]  # the arrays in memory that it reads
    cost: int = 0  # of one element


def run(module: Module) -> Module:
    return rewrite_control(module, _without_invariants)


def _without_invariants(loop: Instruction, _: Computation) -> Sequence[Instruction] | None:
    if not is_loop(loop):
        return None
    body: Computation = loop.attrs["body"]
    steady = [parameter for slot, parameter in enumerate(body.parameters) if is_invariant(loop, slot)]
    invariant, hoisted = {node: _Making(frozenset([node])) for node in steady}, set()
    flags = _flag_reads(loop)
    for node in body.instructions:
        if (
            node in flags
            or not _can_move(node)
            or node is body.root
            or not all(x in invariant for x in node.operands)
        ):
            continue
        if is_risky_call(node) and any(origin(cause)[0] is not node for cause in _causes_of_failure(body)):
            continue
        parts = [invariant[operand] for operand in node.operands]
        making = _Making(
            frozenset().union(*(part.sources for part in parts)),
            sum(part.cost for part in parts) + cost_of(node),
        )
        if origin(node)[0] in hoisted or _pays(node, making):
            hoisted.add(node)
        stored = node in hoisted or (node.op is ops.constant and node.dims)
        invariant[node] = _Making(frozenset([node])) if stored else making
    return reopened_loop(loop, hoisted=hoisted) if hoisted else None


def _flag_reads(loop: Instruction) -> set[Instruction]:
    """The small reads that decide whether the loop goes on, where another thread may write to the array."""
    body: Computation = loop.attrs["body"]
    if not rereads(body):
        return set()
    return {
        node
        for node in post_order(body.results[:1])
        if node.operands
        and all(x.size <= MAX_FLAGS for x in node.shape.arrays)
        and (node.op.kind is Kind.MOVEMENT or all(x.shape.nbytes <= 8 * MAX_FLAGS for x in node.operands))
    }


def _can_move(node: Instruction) -> bool:
    return not (
        node.op in (ops.parameter, ops.check, ops.safepoint) or is_control(node) or node.op.calls_python
    )


def _causes_of_failure(body: Computation) -> Iterator[Instruction]:
    """What sets a carried flag that then stays set."""
    for flag, following in zip(body.parameters, body.results):
        causes = [test for test, holds in requirements(following, False) if not holds]
        if flag in causes:
            yield from (cause for cause in causes if cause is not flag and cause.op is not ops.or_)


def _pays(node: Instruction, making: _Making) -> bool:
    if not node.operands or node.op is ops.get_tuple_element:
        return False
    if all(shape.size == 1 for shape in node.shape.arrays):
        return node.op not in VIEWS or bool(making.sources)
    read = sum(source.shape.nbytes for source in making.sources)
    if node.op in VIEWS or node.shape.nbytes > read:
        return False
    if node.op.kind is Kind.MOVEMENT:
        return making.cost >= MIN_HOISTED_COST
    return node.op.kind is not Kind.ELEMENTWISE or making.cost >= MIN_HOISTED_COST or node.shape.nbytes < read
