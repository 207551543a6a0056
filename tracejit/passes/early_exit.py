"""Stops at the first check that fails inside a loop, rather than carrying the flag to the end.

The flag is then known to be false, so it and the clamps on checked indices cost nothing.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Mapping

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module
from tracejit.ops.control import PRED
from tracejit.passes.access import origin
from tracejit.passes.bodies import bodies_of, has_control_flow, is_control, passed_operands
from tracejit.passes.rewrite import per_computation, with_entry


def run(module: Module) -> Module:
    if module.failure is None or not has_control_flow(module.entry):
        return module
    entry = _with_checks(module.entry, [module.failure], unchecked=set(module.entry.instructions))
    return with_entry(module, entry)


@per_computation
def _causes(computation: Computation) -> Mapping[Instruction, int]:
    """For each pred, the values that make it true if any of them is: a bit for each instruction."""
    causes: dict[Instruction, int] = defaultdict(int)
    for position, node in enumerate(computation.instructions):
        if node.shape != PRED:
            continue
        causes[node] = 1 << position
        if node.op is ops.select:
            causes[node] |= causes[node.operands[1]] & causes[node.operands[2]]
        for operand in node.operands if node.op is ops.or_ else _passed_on(*origin(node)):
            causes[node] |= causes[operand]
    return causes


def _implied_by(computation: Computation, results: Collection[int]) -> set[Instruction]:
    bits = 0
    for number in results:
        bits |= _causes(computation)[computation.results[number]]
    return {node for node, digit in zip(computation.instructions, reversed(f"{bits:b}")) if digit == "1"}


def _passed_on(node: Instruction, number: int) -> list[Instruction]:
    """The operands of a loop or a branch that make this result true if they are."""
    sides = [(body.entry.parameters, _implied_by(body.entry, [number])) for body in bodies_of(node).values()]
    return [
        operand
        for slot, operand in enumerate(passed_operands(node) if sides else ())
        if (slot == number or node.op is ops.conditional) and all(own[slot] in found for own, found in sides)
    ]


def _with_checks(
    computation: Computation, flags: Collection[int], unchecked: set[Instruction]
) -> Computation:
    """`flags` are the results that make the module fail."""
    causes = _implied_by(computation, flags)
    inner_flags: dict[Instruction, set[int]] = defaultdict(set)
    for node, number in map(origin, causes):
        if is_control(node) and (node.op is ops.conditional or _passed_on(node, number)):
            inner_flags[node].add(number)
    new: dict[Instruction, Instruction] = {}
    for node in computation.instructions:
        new[node] = node.with_operands(new[operand] for operand in node.operands)
        source, number = origin(node)
        if node in inner_flags:
            inner, attrs = inner_flags[node], dict(node.attrs)
            for name, body in bodies_of(node).items():
                # A carried flag never changes, since whatever would set it stops the program.
                carried = {body.entry.parameters[slot] for slot in inner if node.op is ops.while_}
                attrs[name] = _with_checks(body.entry, inner, carried)
            new[node] = dataclasses.replace(new[node], attrs=attrs)
        elif (
            node in causes
            and node not in unchecked
            and node.op not in (ops.constant, ops.check, ops.or_)
            and number not in inner_flags.get(source, ())
        ):
            new[node] = Instruction(ops.check, node.shape, (new[node],), {}, node.source)
    return Computation(computation.name, computation.parameters, new[computation.root])
