"""Keeps safepoints out of the way of the loops that do the work.

    while c: safepoint(x); x = f(x)    becomes    while c: safepoint(x); (while c and k < K: x = f(x); k += 1)

That is for a loop over arrays, whose inner loop can then be blocked. One that is short as a whole loses its
safepoint.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Kind, Module
from tracejit.hlo.attributes import computations
from tracejit.hlo.module import next_serial
from tracejit.ops.durations import LONG, duration, trip_duration
from tracejit.ops.primitives.control import build_while, copies, elements, inlined, placeholder
from tracejit.ops.primitives.safepoint import MAX_FLAGS, holds_safepoint, safepoint
from tracejit.passes.control import dead_carries, loop_blocking
from tracejit.passes.inspection.access import VIEWS, base_of
from tracejit.passes.inspection.hazards import makes_risky_call
from tracejit.passes.memory import private_copies
from tracejit.passes.rewriting.bodies import everywhere, is_control, is_invariant
from tracejit.passes.rewriting.patterns import full_like
from tracejit.passes.rewriting.reopening import reopened_loop, rewrite_control
from tracejit.passes.rewriting.rewrite import rewrite, rewrite_module, with_entry

# A shorter trip is scalar code, and blocks do not pay for fewer trips.
MIN_TRIP_DURATION, MIN_BLOCKED_TRIPS = 500, 4


def pruned(module: Module) -> Module:
    return rewrite_control(module, _without_needless_safepoint)


def in_strips(module: Module) -> Module:
    return rewrite_control(module, _in_strips)


def with_single_reads(module: Module) -> Module:
    """Where others may write flags, two kernels must not each read one for themselves, and disagree."""
    nodes = (node for computation in computations(module.entry) for node in computation.instructions)
    if not any(node.op is safepoint and node.attrs["rereads"] for node in nodes):
        return module
    return everywhere(_with_single_reads)(module)


def _with_single_reads(module: Module) -> Module:
    once: dict[Instruction, Instruction] = {}

    def read(user: Instruction, slot: int, value: Instruction) -> Instruction:
        base = base_of(value)
        is_read = (base.operands[0] if base.op is ops.dynamic_slice else base).op is ops.parameter
        needs_memory = is_control(user) and (user.op is ops.while_ or slot > 0)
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
    body = node.attrs["body"].instructions if node.op is ops.while_ else ()
    return next((each for each in body if each.op is safepoint), None)


def _bare(loop: Instruction) -> Instruction:
    return dataclasses.replace(loop, attrs={**loop.attrs, "body": rewrite(loop.attrs["body"], _token)})


def _without_needless_safepoint(loop: Instruction, _: Computation) -> Sequence[Instruction] | None:
    return reopened_loop(_bare(loop)) if _own_safepoint(loop) and duration([loop]) <= LONG else None


def _in_strips(loop: Instruction, _: Computation) -> Sequence[Instruction] | None:
    if (point := _own_safepoint(loop)) is None or point.operands[0].op is not ops.parameter:
        return None
    bare, trip = _bare(loop), trip_duration(loop)
    carried = sum(x.shape.nbytes for slot, x in enumerate(loop.operands) if not is_invariant(loop, slot))
    if (
        not MIN_TRIP_DURATION <= trip <= LONG / 2
        or carried < loop_blocking.MIN_STATE_BYTES
        or not _is_pure(bare)
    ):
        return None
    if _will_be_blocked(bare):
        trips = max(int(2 * LONG / trip_duration(loop, in_cache=True)), MIN_BLOCKED_TRIPS)
    else:
        trips = int(LONG / trip)
    first = next_serial()
    moving = [slot for slot in range(len(loop.operands)) if not is_invariant(loop, slot)]
    holders = {slot: placeholder(loop.operands[slot].shape) for slot in moving}
    state = [holders.get(slot, operand) for slot, operand in enumerate(loop.operands)]
    (goes_on,) = inlined(loop.attrs["condition"], state)
    state[point.operands[0].attrs["number"]] = copies(loop.attrs["body"], state)[point]
    following = _strip(bare, state, trips)
    finals = build_while(
        [loop.operands[slot] for slot in moving],
        list(holders.values()),
        goes_on,
        [following[slot] for slot in moving],
        lambda node: node.serial > first,
    )
    results = dict(zip(moving, finals))
    return [results.get(slot, operand) for slot, operand in enumerate(loop.operands)]


def _will_be_blocked(loop: Instruction) -> bool:
    def carried(*state: Instruction) -> list[Instruction]:
        results = elements(loop.with_operands(state))
        return [result for slot, result in enumerate(results) if not is_invariant(loop, slot)]

    alone = private_copies.run(
        Module("loop", ops.computation("main", [x.shape for x in loop.operands], carried))
    )
    return loop_blocking.run(alone) is not alone


def _is_pure(loop: Instruction) -> bool:
    """The duration of a call is only a guess."""
    body: Computation = loop.attrs["body"]
    return not holds_safepoint(loop) and not any(map(makes_risky_call, body.instructions))


def _strip(loop: Instruction, initial: Sequence[Instruction], trips: int) -> list[Instruction]:
    """The state after at most so many trips."""
    zero, first = ops.literal(0, np.int64), next_serial()
    count = placeholder(zero.shape)
    holders = {n: placeholder(x.shape) for n, x in enumerate(initial) if not is_invariant(loop, n)}
    state = [holders.get(slot, value) for slot, value in enumerate(initial)]
    (goes_on,), following = inlined(loop.attrs["condition"], state), inlined(loop.attrs["body"], state)
    finals = build_while(
        [*(initial[slot] for slot in holders), zero],
        [*holders.values(), count],
        ops.and_(goes_on, ops.compare(count, full_like(count, trips), direction="LT")),
        [*(following[slot] for slot in holders), ops.add(count, full_like(count, 1))],
        lambda node: node.serial > first,
        trips,
    )
    results = dict(zip(holders, finals))
    return [results.get(slot, value) for slot, value in enumerate(initial)]
