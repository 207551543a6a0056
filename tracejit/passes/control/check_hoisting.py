"""Tests the indices of an innermost loop once, at its two ends, instead of on every trip.

An index that moves evenly with the counter is in range throughout if it is in range at both ends. Then a
copy of the loop without those checks runs; otherwise the loop runs as it was.
"""

import functools
from collections.abc import Sequence

import numpy as np

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module
from tracejit.hlo.module import next_serial
from tracejit.ops.primitives.control import build_conditional, copies, elements
from tracejit.passes.rewriting.bodies import is_invariant
from tracejit.passes.rewriting.patterns import full_like, requirements, uniform_value
from tracejit.passes.rewriting.reopening import rewrite_control
from tracejit.passes.rewriting.rewrite import substitute

# A longer body gains too little to be worth compiling twice.
MAX_INSTRUCTIONS = 200
MAX_STEP = 1 << 16


def run(module: Module) -> Module:
    return rewrite_control(module, _versioned)


def _versioned(loop: Instruction, _: Computation) -> Sequence[Instruction] | None:
    if loop.op is not ops.while_ or len(loop.attrs["body"].instructions) > MAX_INSTRUCTIONS:
        return None
    body: Computation = loop.attrs["body"]
    if any(node.op is ops.while_ for node in body.instructions) or (counted := _counter(loop)) is None:
        return None
    slot, limit = counted
    steps = _steps(loop, slot)
    tests = [
        node for node in body.instructions if _tested_index(node) in steps and steps[_tested_index(node)]
    ]
    if not tests or steps.get(limit) != 0:
        return None
    start, stop = loop.operands[slot], copies(body, loop.operands)[limit]
    last = ops.maximum(ops.subtract(stop, full_like(stop, 1)), start)
    most = min(uniform_value(test.operands[1]) for test in tests)
    span = ops.bitcast_convert(ops.subtract(last, start), dtype=np.dtype(np.uint64))
    outside = [ops.compare(span, full_like(span, most), direction="GE")]
    for end in (start, last):
        values = copies(body, [*loop.operands[:slot], end, *loop.operands[slot + 1 :]])
        outside += [values[test] for test in tests]
    unchecked = {"body": _unchecked(body, tests), "max_trips": min(most, loop.attrs.get("max_trips", most))}
    first = next_serial()
    slow, fast = (elements(ops.while_(*loop.operands, **{**loop.attrs, **own})) for own in ({}, unchecked))
    return build_conditional(functools.reduce(ops.or_, outside), slow, fast, lambda node: node.serial > first)


def _counter(loop: Instruction) -> tuple[int, Instruction] | None:
    """The slot that counts up by one, and the value in the body that its next count has to stay below."""
    body, running = loop.attrs["body"], loop.attrs["condition"].root
    for test, holds in (
        requirements(body.results[running.attrs["number"]]) if running.op is ops.parameter else ()
    ):
        if holds and test.op is ops.compare and test.attrs["direction"] == "LT":
            following, limit = test.operands
            for slot, (parameter, result) in enumerate(zip(body.parameters, body.results)):
                counts = (
                    result.op is ops.add
                    and result.operands[0] is parameter
                    and uniform_value(result.operands[1]) == 1
                )
                if counts and result is following and result.dtype == np.int64:
                    return slot, limit
    return None


def _steps(loop: Instruction, counter: int) -> dict[Instruction | None, int]:
    """How much each int64 that moves evenly changes in one trip."""
    body: Computation = loop.attrs["body"]
    steps: dict[Instruction | None, int] = {
        x: 0 for slot, x in enumerate(body.parameters) if is_invariant(loop, slot)
    }
    steps[body.parameters[counter]] = 1
    for node in body.instructions:
        if node.dims or node.dtype != np.int64 or not all(x in steps for x in node.operands):
            continue
        own = [steps[x] for x in node.operands]
        if node.op is ops.constant:
            steps[node] = 0
        elif node.op in (ops.add, ops.subtract, ops.negate):
            steps[node] = own[0] + own[1] if node.op is ops.add else sum(own[:-1]) - own[-1]
        elif (
            node.op is ops.multiply
            and (factor := uniform_value(node.operands[1])) is not None
            and abs(own[0] * factor) <= MAX_STEP
        ):
            steps[node] = own[0] * factor
    return steps


def _tested_index(node: Instruction) -> Instruction | None:
    """The index in `unsigned(index) >= size`."""
    if (
        node.op is not ops.compare
        or node.dims
        or node.attrs["direction"] != "GE"
        or node.operands[0].dtype != np.uint64
    ):
        return None
    unsigned, size = node.operands
    is_test = unsigned.op is ops.bitcast_convert and 0 < (uniform_value(size) or 0) < 1 << 40
    return unsigned.operands[0] if is_test else None


def _unchecked(body: Computation, tests: Sequence[Instruction]) -> Computation:
    """The test of an index that has been wrapped is then the same as the one before the wrap."""
    passed = set(tests)
    for node in body.instructions:
        index = _tested_index(node)
        wrap = index.operands[0] if index is not None and index.op is ops.select else None
        if (
            index is not None
            and wrap in passed
            and wrap is not None
            and _tested_index(wrap) is index.operands[2]
        ):
            passed.update(
                [node] if uniform_value(node.operands[1]) >= uniform_value(wrap.operands[1]) else []
            )
    return substitute(body, {test: ops.literal(False) for test in passed})
