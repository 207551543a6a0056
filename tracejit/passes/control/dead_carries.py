"""Drops the carried values, operands and results of loops and branches that nothing needs.

    for i: x, y = f(x), g(x, y); return x    becomes    for i: x = f(x); return x

A value that only feeds itself is dead too, however many nested bodies it passes through.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import or_

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module
from tracejit.ops.primitives.loops import is_loop
from tracejit.passes.inspection.access import origin
from tracejit.passes.rewriting.bodies import bodies_of, is_control
from tracejit.passes.rewriting.reopening import reopened_conditional, reopened_loop, rewrite_control, zeros
from tracejit.passes.rewriting.rewrite import per_computation


def run(module: Module) -> Module:
    return rewrite_control(module, _pruned, inwards=True)


def _pruned(node: Instruction, computation: Computation) -> Sequence[Instruction] | None:
    wanted, shapes = _wanted_results(computation).get(node, 0), node.shape.arrays
    needed = _needed_operands(node, wanted)
    dead = {slot: zeros(x.shape) for slot, x in enumerate(node.operands) if not needed >> slot & 1}
    if is_loop(node):
        return reopened_loop(node, fixed=dead) if dead else None
    kept = _members(wanted)
    if not dead and len(kept) == len(shapes):
        return None
    unread = {slot - 1: value for slot, value in dead.items()}
    results = reopened_conditional(node, kept, fixed=(unread, unread))
    return [results.get(number) or zeros(shape) for number, shape in enumerate(shapes)]


# Sets of operands, parameters and results are the bits of an integer.
_CONTROL = 1  # slot 0: a branch's pred, or a loop's count and stop flag


def _members(bits: int) -> list[int]:
    return [number for number, digit in enumerate(reversed(f"{bits:b}")) if digit == "1"]


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


@per_computation
def _wanted_results(computation: Computation) -> Mapping[Instruction, int]:
    """For each loop and branch, the results that are live."""
    wanted: dict[Instruction, int] = defaultdict(int)
    live = {computation.root}
    for node in reversed(computation.instructions):
        if is_control(node):
            wanted[node] |= (1 << len(node.shape.arrays)) - 1 if node in live else 0
            if wanted[node]:
                live.update(node.operands[slot] for slot in _members(_needed_operands(node, wanted[node])))
        elif node in live and is_control(source := origin(node)[0]):
            wanted[source] |= 1 << origin(node)[1]
        elif node in live:
            live.update(node.operands)
    return wanted


def _needed_operands(node: Instruction, results: int) -> int:
    if node.op is ops.conditional:
        sides = [_parameters_read(body.entry) for body in bodies_of(node).values()]
        return _union(side[number] for side in sides for number in _members(results)) << 1 | _CONTROL
    reads = _parameters_read(node.attrs["body"])
    needed = new = results | _CONTROL
    while new := _union(reads[slot] for slot in _members(new)) & ~needed:
        needed |= new
    return needed


@per_computation
def _parameters_read(computation: Computation) -> Sequence[int]:
    """For each result, the parameters that it depends on."""
    reads = {parameter: 1 << number for number, parameter in enumerate(computation.parameters)}
    for node in computation.instructions:
        (source, number), operands = origin(node), node.operands
        if source is not node and is_control(source):
            operands = tuple(source.operands[s] for s in _members(_needed_operands(source, 1 << number)))
        reads.setdefault(node, _union(reads[operand] for operand in operands))
    return [reads[result] for result in computation.results]
