"""Stops at the first check that fails, rather than carrying the flag to the end.

    failed = or(a, f(call(x)))    becomes    failed = or(check(a, turn=1), check(f(call(x)), turn=2))

The flag lists its causes in the program's order. Each check gets its `turn` in that order, as does each loop
and branch that holds checks, and scheduling keeps to it. Afterwards only a check can fail the program. The
flag is known to be false, so in a loop it and the clamps on checked indices cost nothing.
"""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from tracejit import ops
from tracejit.analysis.conditions import joined_flags
from tracejit.analysis.sites import mark, sites_of
from tracejit.hlo import Computation, Instruction, Module, post_order
from tracejit.ops.primitives.control import PRED
from tracejit.ops.primitives.loops import is_loop
from tracejit.passes.inspection.access import origin
from tracejit.passes.inspection.hazards import between_hazards, hazards_behind
from tracejit.passes.rewriting.bodies import bodies_of, is_control, passed_operands
from tracejit.passes.rewriting.patterns import uniform_value
from tracejit.passes.rewriting.rewrite import per_computation, with_entry


def run(module: Module) -> Module:
    if module.failure is None:
        return module
    entry = _grouped(module.entry, module.failure)
    return with_entry(module, _with_checks(entry, [module.failure], unchecked=set(entry.instructions)))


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
    """The values that make one of these results true if they are."""
    bits = 0
    for number in results:
        bits |= _causes(computation)[computation.results[number]]
    return {node for node, digit in zip(computation.instructions, reversed(f"{bits:b}")) if digit == "1"}


def _passed_on(node: Instruction, number: int) -> list[Instruction]:
    """The operands of a loop or a branch that make this result true if they are."""
    if not is_control(node):
        return []
    sides = [(body.entry.parameters, _implied_by(body.entry, [number])) for body in bodies_of(node).values()]
    return [
        operand
        for slot, operand in enumerate(passed_operands(node))
        if (slot == number or node.op is ops.conditional) and all(own[slot] in found for own, found in sides)
    ]


def _holds_checks(flag: Instruction) -> bool:
    """Whether this is the result of a loop or a branch that can stop as soon as it would set it."""
    node, number = origin(flag)
    return is_control(node) and (node.op is ops.conditional or bool(_passed_on(node, number)))


def _grouped(entry: Computation, failure: int) -> Computation:
    """Outside of loops, one check serves all the causes between two hazards."""
    leaves = list(dict.fromkeys(_in_order([entry.results[failure]])))
    flags: list[Instruction] = []
    for group in between_hazards(leaves, hazards_behind(entry)):
        for are_checked, run in itertools.groupby(group, _holds_checks):
            alike = list(run)
            flags += alike if are_checked else [_check(alike)]
    results = [*entry.results[:failure], _any(flags), *entry.results[failure + 1 :]]
    return Computation(entry.name, entry.parameters, ops.tuple_(*results))


def _in_order(flags: Sequence[Instruction]) -> Iterator[Instruction]:
    """The causes of these flags. Those that a loop or a branch hands on come before it."""
    for flag in joined_flags(flags):
        yield from _in_order(_passed_on(*origin(flag)))
        yield flag


def _any(flags: Sequence[Instruction]) -> Instruction:
    return functools.reduce(ops.or_, flags)


def _check(causes: Sequence[Instruction]) -> Instruction:
    """It has no sites, and so may be any check, if those of some cause are unknown."""
    sites = sites_of(*causes) if all(map(sites_of, causes)) else 0
    return dataclasses.replace(ops.check(_any(causes)), sites=sites)


def _with_checks(
    computation: Computation, flags: Collection[int], unchecked: set[Instruction]
) -> Computation:
    """Checks each cause of the results numbered `flags`, which make the module fail, bar the `unchecked`."""
    causes = _implied_by(computation, flags)
    inner_flags: dict[Instruction, set[int]] = defaultdict(set)
    for flag in filter(_holds_checks, causes):
        node, number = origin(flag)
        inner_flags[node].add(number)
        for body in bodies_of(node).values():
            for parameter, operand in zip(body.entry.parameters, passed_operands(node)):
                mark(parameter, sites_of(operand))
            mark(body.entry.results[number], flag.sites)
    new: dict[Instruction, Instruction] = {}
    turns = itertools.count(1)
    for node in post_order([*computation.parameters, *(computation.results[n] for n in sorted(flags))]):
        new[node] = node.with_operands(new[operand] for operand in node.operands)
        if node in inner_flags:
            inner, attrs = inner_flags[node], {**node.attrs, "turn": next(turns)}
            for name, body in bodies_of(node).items():
                # A carried flag never changes, since whatever would set it stops the program.
                carried = {body.entry.parameters[slot] for slot in inner if is_loop(node)}
                attrs[name] = _with_checks(body.entry, inner, carried)
            new[node] = dataclasses.replace(new[node], attrs=attrs)
        elif node.op is ops.check:
            new[node] = dataclasses.replace(new[node], attrs={"turn": next(turns)})
        elif node in causes and node not in unchecked and not _is_covered(node):
            new[node] = Instruction(ops.check, PRED, (new[node],), {"turn": next(turns)}, node.source)
            mark(new[node], sites_of(node))
    for node in computation.instructions:
        if node not in new:
            new[node] = node.with_operands(new[operand] for operand in node.operands)
    return Computation(computation.name, computation.parameters, new[computation.root])


def _is_covered(cause: Instruction) -> bool:
    """Whether other checks stop the program before this could be true."""
    return cause.op is ops.or_ or uniform_value(cause) is False or _holds_checks(cause)
