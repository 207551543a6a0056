"""Writes induction variables in terms of the index, and turns a `repeat` that counts into a `for`.

    repeat: f(i); i += 2; stop = i >= n    becomes    for index in range(count): f(start + 2 * index)

The loop may count up or down, and have other ways out. A counter that may wrap round leaves it uncounted.
"""

from tracejit import ops
from tracejit.analysis.conditions import Fact
from tracejit.analysis.induction import Induction
from tracejit.analysis.ranges import Ranges, bottom_up
from tracejit.hlo import Computation, Instruction, Module
from tracejit.ops.building.terms import Term
from tracejit.ops.primitives.control import inlined
from tracejit.ops.primitives.loops import is_loop, repeat
from tracejit.ops.primitives.safepoint import rereads
from tracejit.passes.control.range_folding import rewrite_with_ranges
from tracejit.passes.rewriting.reopening import OpenedLoop

_LOGIC = (ops.and_, ops.or_, ops.not_, ops.select)


def run(module: Module) -> Module:
    return rewrite_with_ranges(module, _counted)


def _counted(loop: Instruction, ranges: Ranges) -> Instruction | None:
    if not is_loop(loop) or rereads(body := loop.attrs["body"]):  # another thread may change its limit
        return None
    induction, (stop, *following), control = Induction.of(loop), body.results, Term(loop.operands[0])
    # A `for` gains from a second count only if its test can go.
    counts = (x for x in induction.counts(ranges) if loop.op is repeat or _given(stop, x.fact) is not stop)
    if count := next(counts, None):
        trips, stop = Term(count.trips), _given(stop, count.fact)
        control = control.select(trips, 0) if loop.op is repeat else control.apply(ops.minimum, trips)
    elif loop.op is repeat or not induction.steps:
        return None
    opened = OpenedLoop(loop)
    state = [
        induction.at(phi, opened.index, count, ranges) if phi in induction.steps else value
        for phi, value in zip(body.parameters, opened.state)
    ]
    trip = inlined(Computation(body.name, body.parameters, ops.tuple_(stop, *following)), state)
    return ops.tuple_(*opened.close(trip, control.value))


def _given(flag: Instruction, fact: Fact) -> Instruction:
    """The flag, with the fact's value wherever its logic reads that test."""
    return bottom_up(
        flag,
        {fact[0]: ops.literal(fact[1])},
        lambda node: node.operands if node.op in _LOGIC else (),
        lambda node, operands: node.with_operands(operands or node.operands),
    )
