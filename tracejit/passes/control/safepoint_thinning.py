"""Keeps safepoints out of the way of the loops that do the work, by strip mining.

    for i in range(n): safepoint(x); x = f(x)    becomes    for s in range(n / K):
                                                                safepoint(x); for k in range(K): x = f(x)

That is for a loop over arrays, whose inner loop can then be blocked. One that is short as a whole loses its
safepoint.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Kind, Module, computations
from tracejit.ops.building.terms import Term
from tracejit.ops.durations import LONG, duration, trip_duration
from tracejit.ops.primitives.control import copies, elements, inlined
from tracejit.ops.primitives.loops import for_, has_exit, is_loop
from tracejit.ops.primitives.safepoint import MAX_FLAGS, holds_safepoint, rereads, safepoint
from tracejit.passes.control import dead_carries, loop_blocking
from tracejit.passes.inspection.access import VIEWS, base_of
from tracejit.passes.inspection.hazards import makes_risky_call
from tracejit.passes.memory import private_copies
from tracejit.passes.rewriting.bodies import carried_slots, everywhere, is_control
from tracejit.passes.rewriting.reopening import OpenedLoop, reopened_loop, rewrite_control
from tracejit.passes.rewriting.rewrite import rewrite, rewrite_module, with_entry
from tracejit.passes.target import Target

# A shorter trip is scalar code, and blocks do not pay for fewer trips.
MIN_TRIP_DURATION, MIN_BLOCKED_TRIPS = 500, 4


def pruned(module: Module) -> Module:
    """Without the safepoints of loops that have turned out to be short."""
    return rewrite_control(module, _without_needless_safepoint)


def in_strips(module: Module, target: Target) -> Module:
    stripped = rewrite_control(module, lambda node, _: _in_strips(node, target))
    return module if stripped is module else dead_carries.run(stripped)


def with_single_reads(module: Module) -> Module:
    """Where others may write flags, two kernels must not each read one for themselves, and disagree."""
    if not any(map(rereads, computations(module.entry))):
        return module
    return everywhere(_with_single_reads)(module)


def _with_single_reads(module: Module) -> Module:
    once: dict[Instruction, Instruction] = {}

    def read(user: Instruction, slot: int, value: Instruction) -> Instruction:
        base = base_of(value)
        is_read = (base.operands[0] if base.op is ops.dynamic_slice else base).op is ops.parameter
        needs_memory = is_control(user) and slot > 0
        is_computed_with = user.op.kind in (Kind.ELEMENTWISE, Kind.REDUCTION) or is_control(user)
        if not is_read or value.shape.size > MAX_FLAGS or user.op in VIEWS:
            return value
        if value.op is ops.parameter and (needs_memory or not is_computed_with):
            return value
        return once.setdefault(value, ops.copy(value))

    def rule(node: Instruction) -> Instruction:
        return node.with_operands(read(node, slot, value) for slot, value in enumerate(node.operands))

    return with_entry(module, rewrite(module.entry, rule))


def removed(module: Module) -> Module:
    """The module as it would be without any. If it has some, their token is its last result."""
    if not any(map(holds_safepoint, module.entry.instructions)):
        return module
    entry = rewrite_module(module, _token).entry
    entry = Computation(entry.name, entry.parameters, ops.tuple_(*entry.results[:-1]))
    return dead_carries.run(with_entry(module, entry))


def _token(node: Instruction) -> Instruction | None:
    return node.operands[0] if node.op is safepoint else None


def _own_safepoint(node: Instruction) -> Instruction | None:
    body = node.attrs["body"].instructions if is_loop(node) else ()
    return next((each for each in body if each.op is safepoint), None)


def _bare(loop: Instruction) -> Instruction:
    """The loop without its safepoint."""
    return dataclasses.replace(loop, attrs={**loop.attrs, "body": rewrite(loop.attrs["body"], _token)})


def _without_needless_safepoint(loop: Instruction, _: Computation) -> Sequence[Instruction] | None:
    return reopened_loop(_bare(loop)) if _own_safepoint(loop) and duration([loop]) <= LONG else None


def _in_strips(loop: Instruction, target: Target) -> Sequence[Instruction] | None:
    if (point := _own_safepoint(loop)) is None or point.operands[0].op is not ops.parameter:
        return None
    bare, trip = _bare(loop), trip_duration(loop)
    if (
        not MIN_TRIP_DURATION <= trip <= LONG / 2
        or not loop_blocking.has_large_state(loop, target)
        or not _is_pure(bare)
    ):
        return None
    if _will_be_blocked(bare, target):
        trips = max(int(2 * LONG / trip_duration(loop, in_cache=True)), MIN_BLOCKED_TRIPS)
    else:
        trips = int(LONG / trip)
    return _strip_mined(loop, point, trips)


def _strip_mined(loop: Instruction, point: Instruction, length: int) -> list[Instruction]:
    """The loop's results, from an outer loop that has the safepoint and an inner one of `length` trips."""
    control, is_counted = Term(loop.operands[0]), loop.op is for_
    strips = (control > 0).select((control - 1) / length + 1, 0) if is_counted else control
    outer = OpenedLoop(loop)
    done, first = outer.carry(ops.literal(0, np.int64)), Term(outer.index) * length
    state = [first.value, *outer.state[1:]]
    state[point.operands[0].attrs["number"]] = copies(loop.attrs["body"], state)[point]
    count = (control - first).apply(ops.minimum, length) if is_counted else first.filled(length)
    inner = OpenedLoop(bare := _bare(loop).with_operands([control.value, *state[1:]]))
    stopped = inner.carry(ops.literal(False))
    trip = inlined(bare.attrs["body"], [(first + Term(inner.index)).value, *inner.state[1:]])
    ends = inner.finish(count.value, {**dict(zip(inner.state, trip)), stopped: trip[0]}, max_trips=length)
    following = {phi: ends.get(own, own) for phi, own in zip(outer.state, inner.state)}
    following[outer.index] = ends[stopped] if has_exit(loop) else ops.literal(False)
    following[done] = (first + Term(ends[inner.index])).value
    finals = outer.finish(strips.value, following)
    return [finals.get(value, value) for value in (done, *outer.state[1:])]


def _will_be_blocked(loop: Instruction, target: Target) -> bool:
    def carried(*state: Instruction) -> list[Instruction]:
        results = elements(loop.with_operands(state))
        return [results[slot] for slot in carried_slots(loop)]

    alone = private_copies.run(
        Module("loop", ops.computation("main", [x.shape for x in loop.operands], carried))
    )
    return loop_blocking.run(alone, target) is not alone


def _is_pure(loop: Instruction) -> bool:
    """Whether its duration can be trusted, as that of a library call or an inner long loop cannot."""
    body: Computation = loop.attrs["body"]
    return not holds_safepoint(loop) and not any(map(makes_risky_call, body.instructions))
