"""Tells each body which parameter's memory each of its results ends in: the one that it updates.

for i: b[1:] = f(a); a, b = b, a    gets    aliases = (b, a), so a trip exchanges two pointers
"""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import reduce
from operator import or_

from tracejit import ops
from tracejit.analysis.conditions import requirements
from tracejit.hlo import Computation, Instruction, Module
from tracejit.ops.building.updates import is_of_all
from tracejit.ops.primitives.loops import is_loop
from tracejit.passes.inspection.access import origin
from tracejit.passes.rewriting.bodies import (
    bodies_of,
    branch_aliases,
    has_control_flow,
    is_control,
    updated_parameters,
)
from tracejit.passes.rewriting.patterns import uniform_value
from tracejit.passes.rewriting.reopening import forwarded
from tracejit.passes.rewriting.rewrite import rewrite_module, substitute, with_entry

# Smaller arrays are quicker to copy than to reach through a pointer that changes.
MIN_EXCHANGED_BYTES = 512


def run(module: Module) -> Module:
    module = rewrite_module(module, forwarded)
    module = with_entry(module, _with_aliases(module.entry, []))
    return rewrite_module(module, _unwrapped)


def _unwrapped(node: Instruction) -> Instruction | None:
    """An update of a whole argument has said whose memory it takes. Now it can fuse like any other value."""
    return node.operands[1] if is_of_all(node) and node.shape.size > 1 else None


def _with_aliases(computation: Computation, expected: Sequence[tuple[int, bool]]) -> Computation:
    """`expected` gives the values that some results have for as long as the enclosing loop goes on."""
    if not has_control_flow(computation):
        return computation
    needed = {each for number, value in expected for each in requirements(computation.results[number], value)}
    survivors, replacements = _survivors(computation), {}
    for node in filter(is_control, computation.instructions):
        used = [(origin(x)[1], value) for x, value in needed if origin(x)[0] is node]
        own = [(0, False)] if is_loop(node) else used  # a loop goes on while its stop flag is false
        attrs = {**node.attrs, **{name: _with_aliases(b.entry, own) for name, b in bodies_of(node).items()}}
        if is_loop(node):
            aliases = _loop_aliases(attrs["body"])
        else:
            usual = _usual_side(node, needed, own)
            aliases = branch_aliases(dataclasses.replace(node, attrs=attrs), usual, survivors[node])
        replacements[node] = dataclasses.replace(node, attrs={**attrs, "aliases": tuple(aliases)})
    return substitute(computation, replacements)


def _usual_side(
    node: Instruction, needed: Collection[tuple[Instruction, bool]], own: Sequence[tuple[int, bool]]
) -> bool | None:
    """The side that goes on with the loop, if the other one ends it, as `break` does."""
    for taken, side in zip((True, False), bodies_of(node).values()):
        ruled_out = any((x, not value) in needed for x, value in requirements(node.operands[0], taken))
        if ruled_out or any(uniform_value(side.entry.results[n]) is (not value) for n, value in own):
            return not taken
    return None


def _survivors(computation: Computation) -> dict[Instruction, set[Instruction]]:
    """For each branch, the operands that are still read after it."""
    branches = [node for node in computation.instructions if node.op is ops.conditional]
    bits = {node: 1 << number for number, node in enumerate(branches)}
    after: dict[Instruction, int] = {}
    read_after: dict[Instruction, int] = defaultdict(int)
    for node in computation.instructions:
        earlier = -1 if node is computation.root else reduce(or_, (after[x] for x in node.operands), 0)
        after[node] = earlier | bits.get(node, 0)
        for operand in node.operands:
            read_after[operand] |= earlier
    return {node: {x for x in node.operands if read_after[x] & bits[node]} for node in branches}


def _loop_aliases(body: Computation) -> list[int]:
    """A permutation of the state that keeps shapes. The stop flag takes no parameter's memory."""
    starts = updated_parameters(body)
    taken = {number: number for number, start in enumerate(starts) if start == number}
    for number, start in enumerate(starts):
        exchanged = start is not None and body.results[number].shape.nbytes >= MIN_EXCHANGED_BYTES
        if start is not None and exchanged and number not in taken and start not in taken.values():
            taken[number] = start
    for number in range(len(starts)):
        if number not in taken:
            # Follow the exchanges back to the parameter that they left free.
            free, owners = number, {start: result for result, start in taken.items()}
            while free in owners:
                free = owners[free]
            taken[number] = free
    return [-1, *(taken[number] for number in range(1, len(starts)))]
