"""Bounds how often a loop runs, where its condition compares a counter with a limit.

The comparison may be in the condition, or in the body, which hands it on as a carried pred[]. Starts and
limits may depend on the counters of enclosing loops.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module, Op
from tracejit.passes.inspection.access import integer_limits
from tracejit.passes.rewriting.bodies import (
    bodies_of,
    has_control_flow,
    is_control,
    is_invariant,
    passed_operands,
)
from tracejit.passes.rewriting.patterns import requirements, uniform_value
from tracejit.passes.rewriting.rewrite import rewrite, with_entry

Bounds = tuple[int, int]  # the least and the greatest value
Known = Mapping[Instruction, Bounds | None]

# For a comparison that holds while its left side is small (1) or large (-1): that sign, and if it is strict.
_ORDERS = {"LT": (1, True), "LE": (1, False), "GT": (-1, True), "GE": (-1, False)}
_MONOTONIC: dict[Op, Callable[[Sequence[int]], int]] = {ops.add: sum, ops.minimum: min, ops.maximum: max}
_COUNTLESS = 1 << 62


class _Counter(NamedTuple):
    start: Bounds
    step: int


def run(module: Module) -> Module:
    return with_entry(module, _counted(module.entry, []))


def _counted(computation: Computation, parameters: Sequence[Bounds | None]) -> Computation:
    if not has_control_flow(computation):
        return computation
    known: dict[Instruction, Bounds | None] = defaultdict(
        lambda: None, zip(computation.parameters, parameters)
    )

    def rule(node: Instruction) -> Instruction | None:
        known[node] = _bounds(node, known)
        if not is_control(node):
            return None
        attrs, passed = dict(node.attrs), [known[operand] for operand in passed_operands(node)]
        if node.op is ops.while_:
            trips, passed = _analysed(node, passed)
            attrs |= {} if trips is None else {"max_trips": trips}
        attrs |= {name: _counted(body.entry, passed) for name, body in bodies_of(node).items()}
        return None if attrs == node.attrs else dataclasses.replace(node, attrs=attrs)

    return rewrite(computation, rule)


def _bounds(node: Instruction, known: Known) -> Bounds | None:
    """What is known of a scalar that is a pred or an integer."""
    if node.dims or node.dtype.kind not in "biu":
        return None
    if (value := uniform_value(node)) is not None:
        return int(value), int(value)
    if node.op not in (*_MONOTONIC, ops.subtract, ops.convert) or any(
        x.dtype.kind not in "iu" for x in node.operands
    ):
        return None
    operands = [known.get(x) or _limits(x) for x in node.operands]
    if node.op is ops.subtract:
        operands[1] = -operands[1][1], -operands[1][0]
    low, high = map(_MONOTONIC.get(node.op, sum), zip(*operands))
    return (low, high) if node.dtype.kind != "b" and _fits(node, low, high) else None


def _limits(node: Instruction) -> Bounds:
    return (0, (1 << 8 * node.dtype.itemsize) - 1) if node.dtype.kind == "u" else integer_limits(node)


def _fits(node: Instruction, *values: int) -> bool:
    low, high = _limits(node)
    return all(low <= value <= high for value in values)


def _analysed(loop: Instruction, initial: Sequence[Bounds | None]) -> tuple[int | None, list[Bounds | None]]:
    """The most trips, and what each carried value can be at the start of one."""
    body, condition = loop.attrs["body"], loop.attrs["condition"]
    counters = {}
    for slot, (parameter, result, start) in enumerate(zip(body.parameters, body.results, initial)):
        base, step = _offset(result)
        if base is parameter and step and start is not None:
            counters[slot] = _Counter(start, step)
    steady = [bounds if is_invariant(loop, slot) else None for slot, bounds in enumerate(initial)]
    counts = [loop.attrs.get("max_trips"), *_passes(condition, condition.root, steady, counters)]
    for test, wanted in requirements(condition.root):
        if test.op is ops.parameter:
            slot = test.attrs["number"]
            counts += [0] if initial[slot] == (not wanted, not wanted) else []
            counts += [count + 1 for count in _passes(body, body.results[slot], steady, counters, wanted)]
    trips = min((count for count in counts if count is not None and count < _COUNTLESS), default=None)
    for slot, ((low, high), step) in counters.items() if trips else ():
        travel = step * ((trips or 0) - 1)
        reached = low + min(travel, 0), high + max(travel, 0)
        steady[slot] = reached if _fits(loop.operands[slot], *reached) else None
    return trips, steady


def _offset(node: Instruction) -> tuple[Instruction, int]:
    """A value as another plus a constant."""
    if node.op in (ops.add, ops.subtract) and node.dtype.kind in "iu" and not node.dims:
        left, right = node.operands
        if (value := uniform_value(right)) is not None:
            return left, value if node.op is ops.add else -value
        if (value := uniform_value(left)) is not None and node.op is ops.add:
            return right, value
    return node, 0


def _passes(
    computation: Computation,
    root: Instruction,
    steady: Sequence[Bounds | None],
    counters: Mapping[int, _Counter],
    wanted: bool = True,
) -> Iterator[int]:
    """Bounds on how many times in a row `root` can be as wanted, from the first trip on."""
    known = dict(zip(computation.parameters, steady))
    for node in computation.instructions:
        known.setdefault(node, _bounds(node, known))
    for test, holds in requirements(root, wanted):
        if known[test] == (not holds, not holds):
            yield 0
        if test.op is not ops.compare or test.attrs["direction"] not in _ORDERS:
            continue
        sign, strict = _ORDERS[test.attrs["direction"]]
        sign, strict = (sign, strict) if holds else (-sign, not strict)
        for (moving, fixed), towards in ((test.operands, sign), (test.operands[::-1], -sign)):
            (base, offset), limit = _offset(moving), known[fixed]
            counter = counters.get(base.attrs["number"]) if base.op is ops.parameter else None
            if counter is not None and limit is not None and counter.step * towards > 0:
                first = [start + offset for start in counter.start]
                last = limit[towards > 0] - towards * strict  # the furthest value that passes
                if _fits(moving, *first, last + counter.step):
                    yield max((last - first[towards < 0]) // counter.step + 1, 0)
