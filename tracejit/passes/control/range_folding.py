"""Uses the ranges of integers in loops and branches to decide comparisons, and to bound trip counts.

    for i in range(min(n, 8)): f(i >= 10)    becomes    for i in range(min(n, 8)), max_trips=8: f(false)

A body learns the ranges of its operands, of its index, and what the branch that leads to it has compared.
"""

import dataclasses
from collections.abc import Callable, Sequence

from tracejit import ops
from tracejit.analysis.ranges import Interval, Ranges
from tracejit.hlo import Computation, Instruction, Module, computations
from tracejit.ops.primitives.control import assume
from tracejit.ops.primitives.loops import ENDLESS, is_loop, max_trips, repeat
from tracejit.passes.rewriting.bodies import bodies_of, has_control_flow, is_control, is_invariant
from tracejit.passes.rewriting.patterns import full_like, uniform_value
from tracejit.passes.rewriting.reopening import forwarded
from tracejit.passes.rewriting.rewrite import rewrite, rewrite_module, with_entry

RangeRule = Callable[[Instruction, Ranges], Instruction | None]


def run(module: Module) -> Module:
    """In straight code the tracer has made all use of its assumptions."""
    return (
        rewrite_with_ranges(module, _folded)
        if has_control_flow(module.entry)
        else without_assumptions(module)
    )


def without_assumptions(module: Module) -> Module:
    if not any(node.op is assume for each in computations(module.entry) for node in each.instructions):
        return module
    return rewrite_module(module, lambda node: node.operands[0] if node.op is assume else None)


def _folded(node: Instruction, ranges: Ranges) -> Instruction | None:
    if is_loop(node):
        trips = _most_trips(node, ranges)
        is_closer = trips < min(max_trips(node), ENDLESS)
        return dataclasses.replace(node, attrs={**node.attrs, "max_trips": trips}) if is_closer else None
    if node.op not in (ops.compare, ops.minimum, ops.maximum, assume) or not _is_integer(node.operands[0]):
        return None
    if node.op is ops.compare:
        low, high = ranges.of(node)
        return full_like(node, low) if low == high else None
    if node.op is assume:
        return node.operands[0] if ranges.of(node) == ranges.of(node.operands[0]) else None
    lesser, greater = sorted(node.operands, key=ranges.of)
    if ranges.of(lesser)[1] > ranges.of(greater)[0]:
        return None
    return lesser if node.op is ops.minimum else greater


def _is_integer(node: Instruction) -> bool:
    return not node.dims and node.dtype.kind in "biu"


def _most_trips(loop: Instruction, ranges: Ranges) -> int:
    control = max(ranges.of(loop.operands[0])[1], 0)
    most = min(ENDLESS if loop.op is repeat and control else control, max_trips(loop))
    return int(min(most, 1) if uniform_value(loop.attrs["body"].results[0]) else most)


def rewrite_with_ranges(module: Module, rule: RangeRule) -> Module:
    """Applies `rule` from the outside inwards, with the ranges that hold where each instruction is."""
    return (
        with_entry(module, _rewritten(module.entry, [], rule)) if has_control_flow(module.entry) else module
    )


def _rewritten(
    computation: Computation, parameters: Sequence[Interval | None], rule: RangeRule
) -> Computation:
    ranges, done = Ranges(), set[Instruction]()
    ranges.known |= {x: bounds for x, bounds in zip(computation.parameters, parameters) if bounds}

    def visit(node: Instruction) -> Instruction | None:
        if node in done:
            return None
        if (new := forwarded(node) or rule(node, ranges)) or not is_control(node):
            return new
        sides = zip(bodies_of(node).items(), _parameter_ranges(node, ranges))
        attrs = {**node.attrs, **{name: _rewritten(body.entry, own, rule) for (name, body), own in sides}}
        done.add(new := node if attrs == node.attrs else dataclasses.replace(node, attrs=attrs))
        return new

    return rewrite(computation, visit, revisit=True)


def _parameter_ranges(node: Instruction, ranges: Ranges) -> list[list[Interval | None]]:
    """For each body of a loop or a branch."""
    control, *operands = node.operands
    passed = [ranges.of(x) if _is_integer(x) else None for x in operands]
    if is_loop(node):
        steady = (bounds if is_invariant(node, slot) else None for slot, bounds in enumerate(passed, 1))
        return [[(0, max(_most_trips(node, ranges) - 1, 0)), *steady]]
    sides = ranges.given(control, True), ranges.given(control, False)
    return [list(map(closer.get, operands, passed)) for closer in sides]
