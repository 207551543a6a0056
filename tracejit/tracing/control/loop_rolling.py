"""Rolls a Python loop into an HLO `while`, by tracing its body until the state at its head is a fixed point.

    total = np.float64(0)      round 1 starts from total = 0, and ends with total = 0 + x[i]
    for i in range(len(x)):    they differ, so `total` is loop-carried, and becomes a placeholder p
        total += x[i]          round 2 starts from p, and ends with p + x[i]: nothing new has changed

The result is a do-while, since the tracer has already branched on whether there is a first trip:

    i, p = 0, 0;  do { p = p + x[i];  i = i + 1 } while (i < len(x))
"""

from collections.abc import Hashable, Iterable
from functools import partial
from math import inf
from typing import Any

from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.hlo import Instruction, Scope, post_order
from tracejit.ops.durations import LONG, duration
from tracejit.ops.primitives.control import build_while, placeholder
from tracejit.ops.primitives.safepoint import reads_flags
from tracejit.reasons import Reason
from tracejit.rules import Array, Number
from tracejit.rules.core.arguments import dtype_of, is_scalar
from tracejit.tracing.control.branching import Order, identity, only_at, run_to, zeros_like
from tracejit.tracing.control.counted_iterators import Counter
from tracejit.tracing.control.heap_snapshots import HeapSnapshot
from tracejit.tracing.control.loop_heads import HeadJoin
from tracejit.tracing.control.merge import Join
from tracejit.tracing.control.regions import Changes, Outcome, Region, any_of, without
from tracejit.tracing.effects.error_state import ErrorState
from tracejit.tracing.python.frame import Frame
from tracejit.tracing.python.frame_state import Paths
from tracejit.tracing.python.kinds import Mixed
from tracejit.tracing.safepoints.placement import Safepoints

# A loop with no more than this many array operations in all is unrolled, so that its trips fuse.
MAX_SHORT_OPERATIONS = 200
MAX_ROUNDS = 8
# A loop with more trips than this counts on something else to end it.
MAX_REACHABLE_TRIPS = 1 << 32


class UnsettledError(Unsupported):
    """The state after a trip is not of the same kind as the one before."""

    def __init__(self, rotates: bool = False) -> None:
        super().__init__(Reason.VARYING_TYPE, "the types or the aliasing of a loop's variables keep changing")
        self.rotates = rotates  # arrays trade places, so they may be back after a few trips


class ShortError(Exception):
    """The loop is better unrolled."""


class PythonLoop:
    """The loop at whose head a frame stands, and what its trips so far have shown."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.tracer, self.head = frame, frame.tracer, frame.position
        self.is_for = frame.steps[self.head].action == "take"
        self.trips = 0  # those that have been traced one by one
        self.old: HeapSnapshot | None = None  # from before the first attempt to roll it
        self.has_grown = False  # whether it appends to a list, on a tape

    @property
    def counter(self) -> Counter | None:
        return top if self.is_for and type(top := self.frame.stack[-1]) is Counter else None

    def trip(self) -> Paths:
        """Traces the body once."""
        order = Order(self.frame, self.head, self.frame.flow.loops[self.head])
        return run_to(self.frame, order, inf, first_trip=True)


class Roller:
    """One attempt to roll a loop, with `period` trips in each of its rounds.

    If it `mixes`, a variable may change its type from trip to trip, and an array its length.
    """

    def __init__(self, loop: PythonLoop, region: Region, period: int, mixes: bool) -> None:
        self.loop, self.region, self.period, self.mixes = loop, region, period, mixes
        self.frame, self.tracer, self.head = loop.frame, loop.tracer, loop.head
        self.safepoints = self.tracer.part(Safepoints)
        self.initial: dict[
            Instruction, Instruction
        ] = {}  # each loop-carried value's first, by its placeholder
        self.most_trips: int | None = None
        self.counter = loop.counter
        self.first_watch = self.first_exit = 0  # the counts before the latest round
        if counter := self.counter:
            assert isinstance(counter.position, int)
            if not counter.sequence.is_endless:
                self.most_trips = -((counter.position - counter.sequence.most) // period)
            position = self._placeholder(ops.literal(counter.position, "int64"))
            self.frame.stack[-1] = counter._replace(position=Number(position))

    def _placeholder(self, initial: Instruction) -> Instruction:
        value = placeholder(initial.shape)
        self.initial[value] = initial
        return value

    def roll(self) -> Paths:
        """The ways out of the rolled loop."""
        region, tracer, state = self.region, self.tracer, Changes(self.frame.here(), [], {})
        old = self.loop.old = self.loop.old or region.start
        for round_number in range(MAX_ROUNDS):
            tracer.rollback(region.checkpoint)  # only the last round counts
            region.apply(state)
            before = region.outcome(state.paths, region.so_far())
            self.first_watch, self.first_exit = len(tracer.outside.watches), len(tracer.skipped_exits)
            after = region.run(partial(self._trips, state.paths))._replace(made=region)
            region.rewind()
            if self.head not in after.paths or (not round_number and self._is_short(after)):
                raise ShortError
            again = after._replace(paths={self.head: after.paths[self.head]})
            join = HeadJoin(region, before, again, old, self.mixes, self.most_trips)
            self._require_settled(join, before, after, round_number)
            if (following := self._following(join)) is not None:
                return self._build(following, before, self._failing(after, join.overflows))
            state = join.changes(self._widened(join))
        raise UnsettledError

    def _failing(self, after: Outcome, overflows: list[Instruction]) -> Outcome:
        """The trip fails too if an array outgrows its padding, and another trip is to follow."""
        if (overflow := any_of(overflows)) is None:
            return after
        overflow = ops.and_(overflow, after.paths[self.head].when or ops.literal(True))
        return after._replace(failure=ops.or_(after.failure, overflow) if after.failure else overflow)

    def _trips(self, paths: Paths) -> Paths:
        for _ in range(self.period):
            paths = only_at(self.frame, paths, self.head, self.loop.trip) if self.head in paths else paths
        return paths

    def _is_short(self, after: Outcome) -> bool:
        tracer, start = self.tracer, self.region.checkpoint
        operations = tracer.operations - start.operations
        if self.most_trips is None:
            return not self.loop.trips and not operations
        # Checks for floating-point errors would keep every trip's arrays alive.
        if tracer.rolled > start.rolled or self.loop.has_grown or tracer.part(ErrorState).is_watching:
            return False
        is_known = isinstance(after.paths[self.head].stack[-1].sequence.count, int)
        has_one_exit = len(after.paths) <= 2
        return is_known and has_one_exit and self.most_trips * max(operations, 1) <= MAX_SHORT_OPERATIONS

    def _require_settled(self, join: Join, before: Outcome, after: Outcome, round_number: int) -> None:
        """A borrowed array must be gone, unchanged, after a trip. The first trip must keep all types."""
        for copy in filter(self.region.contains, before.heap.storages):
            is_written = copy in after.written or copy.lender in after.written
            if copy.lender and (is_written or copy in after.heap.storages):
                raise UnsettledError
        # A Python number that turns into a NumPy scalar of the same dtype needs no code of its own.
        new = [b for a, b in join.lost if not _same_dtype(a, b)]
        if new and not round_number and not self.mixes:
            raise UnsettledError(any(type(x) is Array and not self.region.contains(x.storage) for x in new))

    def _following(self, join: Join) -> dict[Instruction, Instruction] | None:
        """Each placeholder's value in the next trip, or None if the state has to be more general."""
        following: dict[Instruction, Instruction] = {}
        for a, b in join.pairs:
            if a and b and a in self.initial:
                a = following.setdefault(a, b)
            if b and identity(a) != identity(b):
                return None
        return None if join.widened else following

    def _widened(self, join: Join) -> list[Instruction]:
        """The phis of the loop's head: a placeholder for each value that the trip has changed."""
        made: dict[Hashable, Instruction] = {}
        for a, b in join.pairs:
            if (key := (identity(a), identity(b))) in made:
                continue
            if a is not None and (b is None or key[0] == key[1]):
                made[key] = a
            else:
                assert b is not None
                made[key] = self._placeholder(zeros_like(b) if a is None else self.initial.get(a, a))
        return [made[identity(a), identity(b)] for a, b in join.pairs]

    def _build(self, following: dict[Instruction, Instruction], before: Outcome, after: Outcome) -> Paths:
        """Builds the `while`, from the next value of each placeholder, and leaves the state after it."""
        region, tracer = self.region, self.tracer
        exits = after._replace(paths=without(after.paths, self.head))
        # With no way out, it leaves the state of a trip, so that arguments are still updated in place.
        is_endless = not exits.paths and not tracer.is_conditional
        join = Join(region, after if is_endless else exits, None)
        going_on = after.paths[self.head].when or ops.literal(True)
        may_start = ops.literal(True)
        if (self.most_trips or inf) > MAX_REACHABLE_TRIPS and (earlier := any_of(tracer.failures)):
            may_start = ops.not_(earlier)  # what a failed run computes could keep a loop going for ever
        if after.failure is not None:
            failed = self._placeholder(ops.literal(False))
            following[failed] = ops.or_(failed, after.failure)
            going_on = ops.and_(going_on, ops.not_(after.failure))
        running = self._placeholder(may_start)
        following[running] = going_on
        # What the ways out need from the last trip is carried too.
        holders = {value: holder for holder, value in following.items()}
        values = [value for value, _ in join.pairs if value is not None]
        for value in values:
            if value not in holders and self._varies(value, region):
                holders[value] = holder = self._placeholder(zeros_like(value))
                following[holder] = value
        is_long = self.safepoints.are_wanted and self._is_long(following)
        token = self._add_safepoint(following, before, going_on, not exits.paths) if is_long else None
        if not exits.paths and not (token if is_endless else after.failure):
            raise Unsupported(Reason.UNSTOPPABLE_LOOP, "a loop that never ends cannot be compiled")
        reached, body = {*following, *post_order(following.values())}, region.so_far()
        used = [node for node in self.initial if node in reached]
        limit = self.most_trips if self.most_trips is not None and self.most_trips < 1 << 62 else None
        initial, nexts = [self.initial[node] for node in used], [following.get(node, node) for node in used]
        results = dict(zip(used, build_while(initial, used, running, nexts, region.contains, limit)))
        changes = join.changes([results[holders[a]] if a in holders else a for a in values])
        region.apply(changes)
        self._require_nothing_left_inside(changes.paths, body)
        if after.failure is not None:
            tracer.fail_with(results[failed])
        if is_long:  # even without a safepoint, it has to come before the later ones
            chain = self.safepoints.chain.token
            chain.replace(ops.or_(chain.value, results[token or running]))
        tracer.rolled += 1
        tracer.has_uncounted_loop |= not self._is_counted
        self.safepoints.has_endless_loop = is_endless
        return {} if is_endless else changes.paths

    def _inside(self, roots: Iterable[Instruction]) -> list[Instruction]:
        return list(filter(self.region.contains, post_order(roots)))

    def _is_long(self, following: dict[Instruction, Instruction]) -> bool:
        return (self.most_trips or inf) * (duration(self._inside(following.values())) + 1) > LONG

    def _add_safepoint(
        self,
        following: dict[Instruction, Instruction],
        head: Outcome,
        going_on: Instruction,
        is_endless: bool,
    ) -> Instruction | None:
        """Gives the placeholder for the safepoint's token, if the loop needs one."""
        outside, token = self.tracer.outside, self._placeholder(self.safepoints.chain.token.value)
        watches, skipped = outside.watches[self.first_watch :], self.tracer.skipped_exits[self.first_exit :]
        awaits_flag = bool(watches) if is_endless else bool(skipped) and any(x.is_flag for x in watches)
        self.region.restore(head)
        self.frame.enter(self.head, head.paths[self.head])
        try:
            arrays = outside.boundary.arrays
            # The trace knows what an array that it has filled holds, so a test of that leaves no mark.
            is_filled = not self._is_counted and any(x.is_replaced and _is_constant(x.value) for x in arrays)
            is_hopeless = is_filled and (is_endless or self._has_unreachable_count)
            if is_hopeless or any(skipped):  # its store would come late, and could undo another thread's
                raise Unsupported(
                    Reason.OWN_STOP_FLAG, "a long loop tests a stop flag which the call itself has set"
                )
            values = {storage.value for storage in arrays}
            rereads = is_filled or reads_flags(self._inside([going_on]), values, self.initial)
            safepoint = self.safepoints.at_head(token, awaits_flag, rereads)
        finally:
            self.region.rewind()
        if safepoint is None:
            return None
        following[token] = safepoint
        return token

    @property
    def _is_counted(self) -> bool:
        """Whether the loop ends after a count that nothing outside can change, and that it can reach."""
        may_end_early = self.counter is None or self.frame.flow.has_early_exit(self.head)
        return not may_end_early and not self._has_unreachable_count

    @property
    def _has_unreachable_count(self) -> bool:
        count = self.counter and self.counter.sequence.count
        return isinstance(count, int) and count > MAX_REACHABLE_TRIPS

    def _varies(self, value: Instruction, body: Scope) -> bool:
        """Whether a value may differ from trip to trip."""
        is_fixed = value.op is ops.constant or (value.op is ops.parameter and value not in self.initial)
        return body.contains(value) and not is_fixed

    def _require_nothing_left_inside(self, paths: Paths, body: Scope) -> None:
        """A closure or an iterator may hold values of the body, which no join can replace by results."""
        heap = self.region.outcome(paths, self.region).heap
        if any(self._varies(value, body) for value in (*heap.hidden, *(x.value for x in heap.storages))):
            detail = "a function or an iterator that is made in a loop and used after it cannot be compiled"
            raise Unsupported(Reason.CONDITIONAL_STEP, detail)


def _is_constant(value: Instruction) -> bool:
    return not any(node.op is ops.parameter for node in post_order([value]))


def _same_dtype(a: Any, b: Any) -> bool:
    options = b.options if type(b) is Mixed else [b]
    return is_scalar(a) and any(is_scalar(option) and dtype_of(option) == dtype_of(a) for option in options)
