"""Tests the indices of an innermost loop once, at its two ends, instead of on every trip: loop versioning.

    for i in range(n): check(i + k); ...    becomes    if k and n - 1 + k are in range: the loop, unchecked
                                                       else: the loop as it was

An index that moves evenly is in range throughout if it is in range at both ends.
"""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from tracejit import ops
from tracejit.analysis.induction import Induction, moved
from tracejit.analysis.ranges import fits
from tracejit.hlo import Computation, Instruction, Module, Scope
from tracejit.ops.building.terms import Term
from tracejit.ops.primitives.control import build_conditional, elements
from tracejit.ops.primitives.loops import for_, is_loop, max_trips
from tracejit.passes.rewriting.patterns import uniform_value
from tracejit.passes.rewriting.reopening import rewrite_control
from tracejit.passes.rewriting.rewrite import substitute

# A longer body gains too little to be worth compiling twice.
MAX_INSTRUCTIONS = 200


def run(module: Module) -> Module:
    return rewrite_control(module, _versioned)


def _versioned(loop: Instruction, _: Computation) -> Sequence[Instruction] | None:
    if loop.op is not for_ or len((body := loop.attrs["body"]).instructions) > MAX_INSTRUCTIONS:
        return None
    if any(map(is_loop, body.instructions)):
        return None
    induction, count = Induction.of(loop), Term(loop.operands[0])
    sizes: dict[Instruction, int] = {}
    outside: list[Term] = []
    for test in body.instructions:
        if not (tested := _tested(test)):
            continue
        index, size = tested
        index = index.operands[0] if _is_widened(index) else index
        first, slope = induction.line(index) or (index, 0)
        # In no more trips than `size`, such an index cannot get round to the same range again.
        if slope and fits([abs(slope) * size], index.dtype):
            ends = Term(first), moved(first, slope, (count - 1).value)
            outside += [end.to(np.int64).bits("u") >= size for end in ends]
            sizes[test] = size
    if not sizes:
        return None
    most = min(*sizes.values(), max_trips(loop))
    unchecked = {**loop.attrs, "body": _unchecked(body, list(sizes)), "max_trips": most}
    is_unsafe = functools.reduce(operator.or_, outside, count > most)
    with Scope() as scope:
        slow, fast = (elements(for_(*loop.operands, **attrs)) for attrs in (loop.attrs, unchecked))
    return build_conditional(is_unsafe.value, slow, fast, scope.contains)


def _is_widened(index: Instruction) -> bool:
    return index.op is ops.convert and index.operands[0].dtype.kind == "i"


def _tested(node: Instruction) -> tuple[Instruction, int] | None:
    """The index and the size in `unsigned(index) >= size`."""
    if node.op is not ops.compare or node.dims or node.attrs["direction"] != "GE":
        return None
    unsigned, size = node.operands[0], uniform_value(node.operands[1])
    is_test = unsigned.op is ops.bitcast_convert and unsigned.dtype == np.uint64 and size
    return (unsigned.operands[0], size) if is_test and unsigned.operands[0].dtype == np.int64 else None


def _unchecked(body: Computation, tests: Sequence[Instruction]) -> Computation:
    """An index is first wrapped, `select(test, i + size, i)`, and tested again. That test passes too."""
    passed = {test: _tested(test) for test in tests}
    for node in body.instructions:
        if (tested := _tested(node)) and tested[0].op is ops.select:
            wraps, _, plain = tested[0].operands
            if (earlier := passed.get(wraps)) and earlier[0] is plain and earlier[1] <= tested[1]:
                passed[node] = tested
    return substitute(body, {test: ops.literal(False) for test in passed})
