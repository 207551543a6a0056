"""Runs a Python loop: as an HLO `while` where it can, and otherwise trip by trip.

A rolled loop is a do-while. Its body is traced from a state in which all that changes is a placeholder,
which is found by joining the state before a trip with the one after, until they agree.
"""

from collections.abc import Hashable, Iterable
from contextlib import nullcontext
from math import inf
from typing import Any

from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.hlo import Instruction, post_order
from tracejit.hlo.module import next_serial
from tracejit.ops.durations import LONG, duration
from tracejit.ops.primitives.control import build_while, placeholder
from tracejit.ops.primitives.safepoint import reads_flags
from tracejit.rules import Array, Number, concrete
from tracejit.rules.core.arguments import dtype_of, is_scalar
from tracejit.tracing.control.branching import Order, identity, only_at, run_to, zeros_like
from tracejit.tracing.control.counted_iterators import CountedSequence, Counter
from tracejit.tracing.control.heap_snapshots import HeapSnapshot
from tracejit.tracing.control.merge import Join, ShapeChangedError
from tracejit.tracing.control.regions import Changes, Outcome, Region, any_of, without
from tracejit.tracing.effects.error_state import ErrorState
from tracejit.tracing.python.frame import Frame
from tracejit.tracing.python.frame_state import Paths
from tracejit.tracing.python.kinds import Mixed
from tracejit.tracing.safepoints.placement import Safepoints

# Short loops are unrolled so that their trips fuse: this many trips, or this many operations in all.
MAX_SHORT_TRIPS, MAX_SHORT_OPERATIONS = 4, 200
# Loops in libraries mostly work out shapes, and so do `while` loops that need no array operation.
MAX_LIBRARY_TRIPS, MAX_PYTHON_TRIPS = 32, 1000
# A loop that cannot be rolled may have this many trips that depend on data.
MAX_GUARDED_TRIPS = 64
# How many first trips may be traced by themselves, and the longest rotation of arrays that is followed.
MAX_PEELED, MAX_PERIOD = 2, 3
MAX_ROUNDS = 8
# A loop with more trips than this counts on something else to end it.
MAX_REACHABLE_TRIPS = 1 << 32


class _UnsettledError(Unsupported):
    """The state after a trip is not of the same kind as the one before."""

    def __init__(self, rotates: bool = False) -> None:
        super().__init__("the types or the aliasing of a loop's variables keep changing")
        self.rotates = rotates


class _OwnFlagError(Unsupported):
    """The store would come late, and could undo another thread's."""

    def __init__(self) -> None:
        super().__init__("a long loop on a stop flag which the call itself has set cannot be compiled")


class _ShortError(Exception):
    """The loop is better unrolled."""


class LoopRoller:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.tracer, self.head = frame, frame.tracer, frame.position
        self.order = Order(frame, self.head, frame.flow.loops[self.head])
        self.is_for = frame.steps[self.head].action == "take"
        self.trips = self.guarded_trips = self.attempts = 0
        self.old: HeapSnapshot | None = None
        self.refusal: Unsupported | None = None
        self.is_short = self.has_grown = False
        self.first_watch = len(self.tracer.outside.watches)

    def run(self) -> Paths:
        """The ways out of the loop."""
        paths = self.frame.here(complete=True)
        try:
            with self.tracer.outside.watching() if self.frame.is_users else nullcontext():
                while self.head in paths:
                    self.guarded_trips += len(paths) > 1
                    paths = only_at(self.frame, paths, self.head, self._go_on)
        except Unsupported:
            if self.refusal is not None and self.tracer.is_exhausted:
                raise self.refusal from None
            raise
        return paths

    def trip(self) -> Paths:
        return run_to(self.frame, self.order, inf, first_trip=True)

    @property
    def counter(self) -> Counter | None:
        return top if self.is_for and type(top := self.frame.stack[-1]) is Counter else None

    def _go_on(self) -> Paths:
        if self.refusal is None and self._wants_rolling() and (paths := self._try_rolling()) is not None:
            return paths
        if self.refusal is not None:
            self._prepare_unrolling(self.refusal)
        if self.trips and self.frame.is_users:
            self.tracer.part(Safepoints).between_unrolled_trips(self.first_watch)
        self.trips += 1
        return self.trip()

    def _wants_rolling(self) -> bool:
        counter, eager = self.counter, self.frame.is_users and not self.tracer.is_cautious
        is_endless = counter is not None and counter.rows.is_endless
        if counter is not None and isinstance(counter.rows.count, int) and not is_endless:
            limit = MAX_SHORT_TRIPS if self.frame.is_users else MAX_LIBRARY_TRIPS
            limit = MAX_PYTHON_TRIPS if self.tracer.is_cautious else limit
            return counter.rows.count > limit and not self.is_short
        if self.is_for and not is_endless:
            return counter is not None
        return self.trips >= MAX_PYTHON_TRIPS or self.guarded_trips > 0 or (eager and not self.is_short)

    def _try_rolling(self) -> Paths | None:
        """None if this trip has to be traced by itself."""
        self.attempts += 1
        is_last = self.attempts > MAX_PEELED
        for period in range(1, MAX_PERIOD + 1):
            try:
                return self._roll(period, mixes=False)
            except _ShortError:
                self.is_short, self.attempts = True, self.attempts - 1
                return None
            except _UnsettledError as unsettled:
                if not unsettled.rotates:
                    break
            except ShapeChangedError as refusal:
                self.refusal = refusal if is_last else None
                return None
            except Unsupported as refusal:
                self.refusal = refusal
                return None
        try:
            return self._roll(1, mixes=True) if is_last else None
        except Unsupported as refusal:
            self.refusal = refusal
            return None

    def _roll(self, period: int, mixes: bool) -> Paths:
        frame, tracer = self.frame, self.tracer
        (start,) = frame.here(complete=True).values()
        region = Region(frame, frame.here())
        self.old = self.old or region.start
        try:
            with tracer.outside.watching():
                return _Roller(self, region, period, mixes).roll()
        except (Unsupported, _ShortError) as stop:
            region.rewind(is_kept=False)
            frame.enter(self.head, start)
            if type(stop) is ShapeChangedError and region.lets_grow(stop.container):
                return self._roll_growing(stop, period, mixes)
            raise

    def _roll_growing(self, stop: ShapeChangedError, period: int, mixes: bool) -> Paths:
        """Tries again, with a list's further items on a tape."""
        self.has_grown = True
        try:
            return self._roll(period, mixes)
        except _UnsettledError:
            raise
        except (Unsupported, _ShortError) as cause:
            stop.container.pop()
            stop.args = cause.args or stop.args
            raise stop from None

    def _prepare_unrolling(self, refusal: Unsupported) -> None:
        if self.guarded_trips > MAX_GUARDED_TRIPS or type(refusal) is _OwnFlagError:
            raise refusal
        if (counter := self.counter) is None:
            return
        if isinstance(count := counter.rows.count, Number):
            try:
                count = concrete(count)
            except Unsupported:
                raise refusal from None
            self.frame.stack[-1] = Counter(
                CountedSequence(count, counter.rows.item, counter.rows.rest), counter.position
            )


class _Roller:
    """One attempt to roll a loop, with `period` trips in each of its rounds."""

    def __init__(self, loop: LoopRoller, region: Region, period: int, mixes: bool) -> None:
        self.loop, self.region, self.period, self.mixes = loop, region, period, mixes
        self.frame, self.tracer, self.head = loop.frame, loop.tracer, loop.head
        self.initial: dict[Instruction, Instruction] = {}  # by placeholder
        self.most_trips: int | None = None
        self.counter = loop.counter
        self.first_watch = self.first_exit = 0  # the counts before the latest round
        if counter := self.counter:
            assert isinstance(counter.position, int)
            if not counter.rows.is_endless:
                self.most_trips = -((counter.position - counter.rows.most) // period)
            position = self._placeholder(ops.literal(counter.position, "int64"))
            self.frame.stack[-1] = counter._replace(position=Number(position))

    def _placeholder(self, initial: Instruction) -> Instruction:
        value = placeholder(initial.shape)
        self.initial[value] = initial
        return value

    def roll(self) -> Paths:
        region, tracer, operations = self.region, self.tracer, self.tracer.operations
        state = Changes(self.frame.here(), [], {})
        for round_number in range(MAX_ROUNDS):
            region.apply(state)
            tracer.operations, rolled = operations, tracer.rolled
            before = region.outcome(state.paths)
            self.first_watch, self.first_exit = (
                len(tracer.outside.watches),
                len(tracer.skipped_exits),
            )
            after = region.run(lambda: self._trips(state.paths))._replace(born=range(region.serial, 1 << 62))  # noqa: B023
            region.rewind()
            if self.head not in after.paths or (
                not round_number and self._is_short(after, tracer.operations - operations, rolled)
            ):
                raise _ShortError
            assert self.loop.old is not None
            again = after._replace(paths={self.head: after.paths[self.head]})
            join = Join(region, before, again, set(self.loop.old.containers), self.mixes, self.most_trips)
            self._require_settled(join, before, after, round_number)
            if (following := self._following(join)) is not None:
                return self._build(following, before, self._failing(after, join.overflows))
            state = join.changes(self._widened(join))
        raise _UnsettledError

    def _failing(self, after: Outcome, overflows: list[Instruction]) -> Outcome:
        if (overflow := any_of(overflows)) is None:
            return after
        overflow = ops.and_(overflow, after.paths[self.head].when or ops.literal(True))
        return after._replace(failure=ops.or_(after.failure, overflow) if after.failure else overflow)

    def _trips(self, paths: Paths) -> Paths:
        for _ in range(self.period):
            paths = only_at(self.frame, paths, self.head, self.loop.trip) if self.head in paths else paths
        return paths

    def _is_short(self, after: Outcome, operations: int, rolled: int) -> bool:
        loop = self.loop
        if self.most_trips is None:
            return not loop.trips and not operations
        is_known = isinstance(after.paths[self.head].stack[-1].rows.count, int)
        has_one_exit = len(after.paths) <= 2
        cheap = (
            self.most_trips * max(operations, 1) <= MAX_SHORT_OPERATIONS
            and self.tracer.rolled == rolled
            and not loop.has_grown
            and not self.tracer.part(
                ErrorState
            ).is_watching  # the checks would keep every trip's arrays alive
        )
        return is_known and has_one_exit and cheap

    def _require_settled(self, join: Join, before: Outcome, after: Outcome, round_number: int) -> None:
        for storage in before.survey.storages:
            if storage.lender and storage.serial > self.region.serial:  # noqa: SIM102
                if storage in after.survey.storages or not after.written.keys().isdisjoint(
                    [storage, storage.lender]
                ):
                    raise _UnsettledError
        # A Python number that turns into a NumPy scalar of the same dtype needs no code of its own.
        lost = [(a, b) for a, b in join.lost if not _same_dtype(a, b)]
        if lost and not round_number and not self.mixes:
            raise _UnsettledError(
                any(type(b) is Array and b.storage.serial < self.region.serial for _, b in lost)
            )

    def _following(self, join: Join) -> dict[Instruction, Instruction] | None:
        """Each placeholder's value in the next trip, or None if the state has to be more general."""
        following: dict[Instruction, Instruction] = {}
        for a, b in join.pairs:
            if a in self.initial and b is not None:
                assert a is not None
                if identity(following.setdefault(a, b)) != identity(b):
                    return None
            elif b is not None and identity(a) != identity(b):
                return None
        return None if join.widened else following

    def _widened(self, join: Join) -> list[Instruction]:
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
        region, tracer = self.region, self.tracer
        exits = after._replace(paths=without(after.paths, self.head))
        # With no way out, it leaves the state of a trip, so that arguments are still updated in place.
        is_endless = not exits.paths and not tracer.guarded_iterators
        join = Join(region, after if is_endless else exits, None)
        going_on = after.paths[self.head].when or ops.literal(True)
        may_start = ops.literal(True)
        if (self.most_trips or inf) > MAX_REACHABLE_TRIPS and (failed := any_of(tracer.failures)):
            may_start = ops.not_(failed)  # what a failed run computes could keep a loop going for ever
        if after.failure is not None:
            failed = self._placeholder(ops.literal(False))
            following[failed] = ops.or_(failed, after.failure)
            going_on = ops.and_(going_on, ops.not_(after.failure))
        running = self._placeholder(may_start)
        following[running] = going_on
        holders = {value: holder for holder, value in following.items()}
        for value, _ in join.pairs:
            if value is not None and value not in holders and self._varies(value):
                holders[value] = holder = self._placeholder(zeros_like(value))
                following[holder] = value
        is_long = tracer.part(Safepoints).are_wanted and self._is_long(following)
        token = self._add_safepoint(following, before, going_on, not exits.paths) if is_long else None
        if not exits.paths and not (token if is_endless else after.failure):
            raise Unsupported("a loop that never ends cannot be compiled")
        reached, built = {*following, *post_order(following.values())}, next_serial()
        used = [node for node in self.initial if node in reached]
        limit = self.most_trips if self.most_trips is not None and self.most_trips < 1 << 62 else None
        initial, nexts = [self.initial[node] for node in used], [following.get(node, node) for node in used]
        results = dict(zip(used, build_while(initial, used, running, nexts, region.contains, limit)))
        changes = join.changes(
            [results[holders[a]] if a in holders else a for a, _ in join.pairs if a is not None]
        )
        region.apply(changes)
        self._require_nothing_left_inside(changes.paths, built)
        if after.failure is not None:
            assert failed is not None
            tracer.fail_if(results[failed])
        if is_long:  # even without a safepoint, it has to come before the later ones
            chain = tracer.part(Safepoints).chain.token
            chain.replace(ops.or_(chain.value, results[token or running]))
        tracer.rolled += 1
        tracer.has_uncounted_loop |= not self._is_counted
        tracer.part(Safepoints).has_endless_loop = is_endless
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
        """Gives the placeholder for its token, if the loop needs one."""
        tracer, outside = self.tracer, self.tracer.outside
        first_token = tracer.part(Safepoints).chain.token.value
        watches, skipped = (
            outside.watches[self.first_watch :],
            tracer.skipped_exits[self.first_exit :],
        )
        awaits_flag = bool(watches) if is_endless else bool(skipped) and any(x.is_flag for x in watches)
        self.region.restore(head)
        self.frame.enter(self.head, head.paths[self.head])
        try:
            arrays = outside.boundary.arrays
            # The trace knows what an array that it has filled holds, so a test of that leaves no mark.
            is_filled = not self._is_counted and any(x.is_replaced and _is_constant(x.value) for x in arrays)
            is_hopeless = is_filled and (is_endless or self._has_unreachable_count)
            if is_hopeless or any(skipped):
                raise _OwnFlagError
            values = {storage.value for storage in arrays}
            rereads = is_filled or reads_flags(self._inside([going_on]), values, self.initial)
            make = tracer.part(Safepoints).at_head(awaits_flag, rereads)
        finally:
            self.region.rewind()
        if make is None:
            return None
        token = self._placeholder(first_token)
        following[token] = make(token)
        return token

    @property
    def _is_counted(self) -> bool:
        """Whether the loop ends after a count that nothing outside can change, and that it can reach."""
        may_end_early = self.counter is None or self.frame.flow.has_early_exit(self.head)
        return not may_end_early and not self._has_unreachable_count

    @property
    def _has_unreachable_count(self) -> bool:
        count = self.counter and self.counter.rows.count
        return isinstance(count, int) and count > MAX_REACHABLE_TRIPS

    def _varies(self, value: Instruction) -> bool:
        is_fixed = value.op is ops.constant or (value.op is ops.parameter and value not in self.initial)
        return self.region.contains(value) and not is_fixed

    def _require_nothing_left_inside(self, paths: Paths, built: int) -> None:
        survey = self.region.outcome(paths).survey
        values = [*survey.hidden, *(storage.value for storage in survey.storages)]
        if any(self._varies(value) and value.serial < built for value in values):
            raise Unsupported(
                "a function or an iterator that is made in a loop and used after it cannot be compiled"
            )


def _is_constant(value: Instruction) -> bool:
    return not any(node.op is ops.parameter for node in post_order([value]))


def _same_dtype(a: Any, b: Any) -> bool:
    options = b.options if type(b) is Mixed else [b]
    return is_scalar(a) and any(is_scalar(option) and dtype_of(option) == dtype_of(a) for option in options)
