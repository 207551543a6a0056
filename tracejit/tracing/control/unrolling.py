"""Decides, trip by trip, whether to roll the rest of a loop or to trace one more trip by itself."""

from contextlib import nullcontext
from dataclasses import replace

from tracejit.errors import Unsupported
from tracejit.reasons import Reason
from tracejit.rules import Number, concrete
from tracejit.tracing.control import loop_rolling
from tracejit.tracing.control.branching import only_at
from tracejit.tracing.control.loop_rolling import PythonLoop, Roller, ShortError, UnsettledError
from tracejit.tracing.control.merge import ShapeChangedError
from tracejit.tracing.control.regions import Region
from tracejit.tracing.python.frame import Frame
from tracejit.tracing.python.frame_state import Paths
from tracejit.tracing.safepoints.placement import Safepoints

# Loops in libraries mostly work out shapes, and so do `while` loops that need no array operation.
MAX_LIBRARY_TRIPS, MAX_PYTHON_TRIPS = 32, 1000
# A loop that cannot be rolled may have this many trips that depend on data.
MAX_GUARDED_TRIPS = 64
# How many first trips may be traced by themselves, and the longest rotation of arrays that is followed.
MAX_PEELED, MAX_PERIOD = 2, 3


class LoopTracer(PythonLoop):
    """Rolls a loop, after peeling its first trips if their types differ. Failing that, it unrolls it."""

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.guarded_trips = self.attempts = 0
        self.refusal: Unsupported | None = None  # why it cannot be rolled
        self.is_short = False
        self.first_watch = len(self.tracer.outside.watches)

    def run(self) -> Paths:
        """The ways out of the loop."""
        paths = self.frame.here(complete=True)
        try:
            with self.tracer.outside.watching() if self.frame.is_users else nullcontext():
                while self.head in paths:
                    if len(paths) > 1:  # whether there is this trip depends on the data
                        self.guarded_trips += 1
                    paths = only_at(self.frame, paths, self.head, self._go_on)
        except Unsupported:
            if self.refusal is not None and self.tracer.is_exhausted:
                raise self.refusal from None
            raise
        return paths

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
        is_endless = counter is not None and counter.sequence.is_endless
        if counter is not None and isinstance(counter.sequence.count, int) and not is_endless:
            limit = loop_rolling.MAX_SHORT_TRIPS if self.frame.is_users else MAX_LIBRARY_TRIPS
            limit = MAX_PYTHON_TRIPS if self.tracer.is_cautious else limit
            return counter.sequence.count > limit and not self.is_short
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
            except ShortError:
                self.is_short, self.attempts = True, self.attempts - 1
                return None
            except UnsettledError as unsettled:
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
        """One attempt. If it fails, the state is as it was before."""
        frame = self.frame
        (start,), region = frame.here(complete=True).values(), Region(frame, frame.here())
        try:
            with self.tracer.outside.watching():
                return Roller(self, region, period, mixes).roll()
        except (Unsupported, ShortError) as stop:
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
        except UnsettledError:
            raise
        except (Unsupported, ShortError) as cause:
            stop.container.pop()
            if isinstance(cause, Unsupported):
                stop.reason, stop.args = cause.reason, cause.args
            raise stop from None

    def _prepare_unrolling(self, refusal: Unsupported) -> None:
        """Raises the refusal if unrolling cannot help. A run-time count is specialised on."""
        if self.guarded_trips > MAX_GUARDED_TRIPS or refusal.reason is Reason.OWN_STOP_FLAG:
            raise refusal
        if (counter := self.counter) and isinstance(counter.sequence.count, Number):
            try:
                known = replace(counter.sequence, count=concrete(counter.sequence.count), nonempty=None)
            except Unsupported:
                raise refusal from None
            self.frame.stack[-1] = counter._replace(sequence=known)
