"""Rolls a Python loop into an HLO loop, by tracing its body until the state at its head is a fixed point.

    total = np.float64(0)      round 1 starts from total = 0, and ends with total = 0 + x[i]
    for i in range(len(x)):    they differ, so `total` is loop-carried, and becomes a placeholder p
        total += x[i]          round 2 starts from p, and ends with p + x[i]: nothing new has changed

A `for` over a range or an array becomes a `for`, and any other loop a `repeat`, which tests at its end. The
tracer has already branched on whether there is a first trip.

    for(len(x), 0), body = (i, p) -> (false, p + x[i])
"""

from collections.abc import Hashable, Iterable
from functools import partial
from math import inf
from typing import Any

from tracejit import ops
from tracejit.analysis.equality import identity
from tracejit.analysis.induction import Induction
from tracejit.analysis.sites import mark
from tracejit.errors import Unsupported
from tracejit.hlo import Instruction, Scope, post_order
from tracejit.ops.building.terms import Term
from tracejit.ops.durations import LONG, duration
from tracejit.ops.primitives.leaves import placeholder
from tracejit.ops.primitives.loops import ENDLESS, LoopBuilder
from tracejit.ops.primitives.safepoint import reads_flags
from tracejit.reasons import Reason
from tracejit.rules import Array, Number
from tracejit.rules.core.arguments import dtype_of, is_scalar
from tracejit.tracing.control.branching import Order, only_at, run_to, zeros_like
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

# A loop with no more than this many trips, or array operations in all, is unrolled so that its trips fuse.
MAX_SHORT_TRIPS, MAX_SHORT_OPERATIONS = 4, 200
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
        self.builder = LoopBuilder()
        self.initial = self.builder.initial
        self.first_watch = self.first_exit = 0  # the counts before the latest round
        self.most_trips: int | None = None
        self.counter = loop.counter
        self.position: Instruction | None = None  # the counter's, made from the loop's index
        if counter := self.counter:
            assert isinstance(counter.position, int)
            if not counter.sequence.is_endless:
                self.most_trips = -((counter.position - counter.sequence.most) // period)
            self.tracer.ranges.known[self.builder.index] = 0, max((self.most_trips or ENDLESS) - 1, 0)
            position = Term(self.builder.index) if period == 1 else Term(self.builder.index) * period
            self.position = (position + counter.position if counter.position else position).value
            self.frame.stack[-1] = counter._replace(position=Number(self.position))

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
            if (following := self._following(join)) is None:
                state = join.changes(self._widened(join))
            elif self.counter or self.most_trips or not self._finds_count(following, after):
                return self._build(following, before, self._failing(after, join.overflows))
        raise UnsettledError

    def _failing(self, after: Outcome, overflows: list[Instruction]) -> Outcome:
        """The trip fails too if an array outgrows its padding, and another trip is to follow."""
        if (overflow := any_of(overflows)) is None:
            return after
        overflow = ops.and_(overflow, after.paths[self.head].when or ops.literal(True))
        mark(overflow, self.tracer.site(Reason.LENGTH_CHANGED))
        return after._replace(failure=ops.or_(after.failure, overflow) if after.failure else overflow)

    def _trips(self, paths: Paths) -> Paths:
        for _ in range(self.period):
            paths = only_at(self.frame, paths, self.head, self.loop.trip) if self.head in paths else paths
        return paths

    def _finds_count(self, following: dict[Instruction, Instruction], after: Outcome) -> bool:
        """Bounds the trips and the counters of a `while`, so that one more round can trace it as a `for`."""
        ranges, index = self.tracer.ranges, self.builder.index
        stop = ops.not_(after.paths[self.head].when or ops.literal(True))
        induction = Induction(index, self.initial, {**following, index: stop}, self.region.contains)
        if not (count := next(iter(induction.counts(ranges)), None)):
            return False
        least, most = ranges.of(count.trips)
        is_known = least == most and count.is_only_test
        if is_known and (most <= MAX_SHORT_TRIPS or self._has_few_operations(most)):
            raise ShortError
        self.most_trips = min(most, ENDLESS)
        ranges.known[index] = 0, self.most_trips - 1
        ranges.known |= {phi: ranges.of(induction.at(phi, index, count, ranges)) for phi in induction.steps}
        return True

    def _is_short(self, after: Outcome) -> bool:
        if self.most_trips is None:
            return not self.loop.trips and self.tracer.operations == self.region.checkpoint.operations
        is_known = isinstance(after.paths[self.head].stack[-1].sequence.count, int)
        has_one_exit = len(after.paths) <= 2
        return is_known and has_one_exit and self._has_few_operations(self.most_trips)

    def _has_few_operations(self, trips: int) -> bool:
        tracer, start = self.tracer, self.region.checkpoint
        # Checks for floating-point errors would keep every trip's arrays alive.
        if tracer.rolled > start.rolled or self.loop.has_grown or tracer.part(ErrorState).is_watching:
            return False
        return trips * max(tracer.operations - start.operations, 1) <= MAX_SHORT_OPERATIONS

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
            if b and identity(a) != identity(b) and not (a and a is self.position):
                return None
        return None if join.widened else following

    def _widened(self, join: Join) -> list[Instruction]:
        """The phis of the loop's head: a placeholder for each value that the trip has changed."""
        made: dict[Hashable, Instruction] = {}
        for a, b in join.pairs:
            if (key := (identity(a), identity(b))) in made:
                continue
            if a is not None and (b is None or key[0] == key[1] or a is self.position):
                made[key] = a
            else:
                assert b is not None
                made[key] = self.builder.carry(zeros_like(b) if a is None else self.initial.get(a, a))
        return [made[identity(a), identity(b)] for a, b in join.pairs]

    def _build(self, following: dict[Instruction, Instruction], before: Outcome, after: Outcome) -> Paths:
        """Builds the loop, from the next value of each placeholder, and leaves the state after it."""
        region, tracer = self.region, self.tracer
        exits = after._replace(paths=without(after.paths, self.head))
        # With no way out, it leaves the state of a trip, so that arguments are still updated in place.
        is_endless = not exits.paths and not tracer.is_conditional
        join = Join(region, after if is_endless else exits, None)
        going_on, control = after.paths[self.head].when or ops.literal(True), self._control()
        # If running out of items is the only way out, the count says all.
        stops = [] if control.dtype != bool and len(exits.paths) == 1 else [ops.not_(going_on)]
        if after.failure is not None:
            failed = self.builder.carry(ops.literal(False))
            following[failed] = ops.or_(failed, after.failure)
            going_on = ops.and_(going_on, ops.not_(after.failure))
            stops.append(after.failure)
        # What the ways out need from the last trip is carried too.
        holders = {value: holder for holder, value in following.items()}
        values = [value for value, _ in join.pairs if value is not None]
        for value in values:
            if value not in holders and self._varies(value, region):
                holders[value] = holder = self.builder.carry(zeros_like(value))
                following[holder] = value
        following[self.builder.index] = any_of(stops) or ops.literal(False)
        is_long = self.safepoints.are_wanted and self._is_long(following)
        token = self._add_safepoint(following, before, going_on, not exits.paths) if is_long else None
        if not exits.paths and not (token if is_endless else after.failure):
            raise Unsupported(Reason.UNSTOPPABLE_LOOP, "a loop that never ends cannot be compiled")
        body, limit = region.so_far(), self.most_trips if (self.most_trips or inf) < ENDLESS else None
        steady = {phi: phi for phi in post_order(following.values()) if phi in self.initial}
        results = self.builder.finish(control, steady | following, region.contains, max_trips=limit)
        changes = join.changes([results[holders[a]] if a in holders else a for a in values])
        region.apply(changes)
        self._require_nothing_left_inside(changes.paths, body)
        if after.failure is not None:
            tracer.fail_with(results[failed])
        if is_long:  # even without a safepoint, it has to come before the later ones
            chain = self.safepoints.chain.token
            ended = results[token] if token else (Term(results[self.builder.index]) < 0).value
            chain.replace(ops.or_(chain.value, ended))
        tracer.rolled += 1
        tracer.has_uncounted_loop |= not self._is_counted
        self.safepoints.has_endless_loop = is_endless
        return {} if is_endless else changes.paths

    def _control(self) -> Instruction:
        """The count of a `for`, or the flag of a `repeat`."""
        control = ops.literal(True)
        if self.counter and self.most_trips is not None:
            count, first = self.counter.sequence.count, self.counter.position
            control = ops.literal(self.most_trips, "int64")
            if isinstance(count, Number):
                is_plain = not first and self.period == 1
                control = (
                    count.value if is_plain else ((Term(count.value) - first - 1) / self.period + 1).value
                )
        if (self.most_trips or inf) > MAX_REACHABLE_TRIPS and (failed := any_of(self.tracer.failures)):
            return ops.select(failed, zeros_like(control), control)  # a failed run's junk could never end
        return control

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
        outside, token = self.tracer.outside, self.builder.carry(self.safepoints.chain.token.value)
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
            rereads = is_filled or reads_flags(
                self._inside([going_on]), values, [self.builder.index, *self.initial]
            )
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
        return body.contains(value) and value.op not in (ops.constant, ops.parameter)

    def _require_nothing_left_inside(self, paths: Paths, body: Scope) -> None:
        """A closure or an iterator may hold values of the body, which no join can replace by results."""
        heap = self.region.outcome(paths, self.region).heap
        if any(self._varies(value, body) for value in (*heap.hidden, *(x.value for x in heap.storages))):
            detail = "a function or an iterator that is made in a loop and used after it cannot be compiled"
            raise Unsupported(Reason.CONDITIONAL_STEP, detail)


def _is_constant(value: Instruction) -> bool:
    return not any(node.op in (ops.parameter, placeholder) for node in post_order([value]))


def _same_dtype(a: Any, b: Any) -> bool:
    options = b.options if type(b) is Mixed else [b]
    return is_scalar(a) and any(is_scalar(option) and dtype_of(option) == dtype_of(a) for option in options)
