"""Gives a safepoint to each long loop that the world outside could notice, or that should notice it."""

import contextlib
import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.hlo import Computation, Instruction, Module, post_order
from tracejit.ops.durations import LONG
from tracejit.ops.primitives.safepoint import safepoint, site_numbers
from tracejit.reasons import Reason
from tracejit.rules import Array
from tracejit.tracing.control.regions import any_of
from tracejit.tracing.effects.chains import Chain, Effects
from tracejit.tracing.effects.random_before import Draws
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.outside import stores
from tracejit.tracing.outside.epilogue import Epilogue
from tracejit.tracing.safepoints.checkpoints import Snapshot, handlers
from tracejit.tracing.safepoints.pausing import Pauses, Site

_CANNOT_STOP = "a long loop that an exception or a flag may stop"
# For an operation of NumPy's on an array that is not in cache.
_DURATION_OF_ELEMENT = 4


class NeverReturns(Unsupported):
    """Ends a trace at a loop that only a flag or an exception can end. The program so far is all of it."""


class _Taken(NamedTuple):
    snapshot: Snapshot
    values: Module  # its results are the safepoint's
    kinds: tuple[type, ...]


class Safepoints:
    """A trace's safepoints, in the order that the token of its `chain` gives them."""

    def __init__(self, tracer: Interpreter, are_wanted: bool) -> None:
        self._tracer, self.are_wanted = tracer, are_wanted
        self._effects, self._draws, self.chain = tracer.part(Effects), tracer.part(Draws), Chain()
        self._taken: list[_Taken] = []
        self.expects_flags = False  # every long loop gets its frames, as the call reads a flag after one
        self._watches_before_blind_loop: int | None = None  # the first loop that CPython cannot take over
        self.has_endless_loop = False
        self._operations = 0  # before the last safepoint between unrolled trips

    @contextmanager
    def left_out(self) -> Iterator[None]:
        """For a pure function that an operation applies, which has no place to stop at."""
        were_wanted, self.are_wanted = self.are_wanted, False
        try:
            yield
        finally:
            self.are_wanted = were_wanted

    def at_head(self, token: Instruction, awaits_flag: bool, rereads: bool) -> Instruction | None:
        """The safepoint for the present state, which is at a rolled loop's head. None if it needs none.

        Others may end a loop that `awaits_flag` through an object, and one that `rereads` through an array.
        """
        tracer, outside, effects = self._tracer, self._tracer.outside, self._effects
        is_caught = bool(handlers(tracer))
        if outside.on_gpu:
            if is_caught or awaits_flag:
                raise Unsupported(Reason.UNSTOPPABLE_LOOP, f"{_CANNOT_STOP} on a GPU cannot be compiled")
            return None
        snapshot, can_go_on = _snapshot(tracer, can_go_on=False), False
        is_seen = bool(snapshot.stores or effects or self._draws or outside.boundary.written)
        if rereads or self.expects_flags or self._may_have_to_go_on(snapshot):
            try:
                snapshot, can_go_on = _snapshot(tracer, can_go_on=True), True
            except Unsupported:
                if awaits_flag:
                    raise
        outside.watches.covers_all = True  # what is read after the loop must not be stale either
        if not can_go_on and self._watches_before_blind_loop is None:
            self._watches_before_blind_loop = len(outside.watches)
        return self._take(token, snapshot, rereads) if is_caught or is_seen or can_go_on or rereads else None

    def between_unrolled_trips(self, first_watch: int) -> None:
        """Adds one if the trips since the last are long, and a flag or an exception may end them."""
        tracer, outside = self._tracer, self._tracer.outside
        if not self.are_wanted or outside.on_gpu or tracer.is_conditional:
            return
        local = (value.storage for value in tracer.frames[-1].variables if type(value) is Array)
        size = max((storage.value.shape.size for storage in (*outside.boundary.arrays, *local)), default=0)
        if (tracer.operations - self._operations) * size * _DURATION_OF_ELEMENT <= LONG:
            return
        self._operations = tracer.operations
        if any(watch.is_flag for watch in outside.watches[first_watch:]) or handlers(tracer):
            with contextlib.suppress(Unsupported):
                token = self.chain.token
                token.replace(self._take(token.value, Snapshot(tracer, can_go_on=True), rereads=False))

    @property
    def missed_flags(self) -> bool:
        """Whether a flag is read after a long loop that could not hand the call over."""
        if self._watches_before_blind_loop is None or self._tracer.outside.on_gpu:
            return False
        return any(watch.is_flag for watch in self._tracer.outside.watches[self._watches_before_blind_loop :])

    def _take(self, token: Instruction, snapshot: Snapshot, rereads: bool) -> Instruction:
        """Registers a site, and gives the `safepoint` instruction that hands its values to Python."""
        tracer = self._tracer
        values, _, kinds = snapshot.boundary.module("values", None)
        site, self._draws.follows_safepoint = len(self._taken), True
        self._taken.append(_Taken(snapshot, values, kinds))
        is_prompt = bool(handlers(tracer) or self._effects.prints)
        failed = any_of(tracer.failures) or ops.literal(False)
        operands = failed, *values.entry.results, *self._effects.tokens  # the effects so far come before it
        return safepoint(token, *operands, site=site, rereads=rereads, is_prompt=is_prompt)

    def _may_have_to_go_on(self, state: Snapshot) -> bool:
        """Whether CPython may have to take over: what the loop reads may change, or it has shown effects."""
        effects = self._effects
        return bool(self._tracer.outside.watches or state.stores or effects.prints or effects.exchanges)

    def finish(self, module: Module, epilogue: Epilogue) -> tuple[Module, Pauses | None]:
        """The module gains the token as its last result, if it has safepoints."""
        tracer, entry, token = self._tracer, module.entry, self.chain.token.value
        numbers = site_numbers(post_order([token])) if self._taken else set()
        if not numbers:
            return module, None
        sites = {number: self._site(self._taken[number], epilogue) for number in numbers}
        end = Site(epilogue.showing(), epilogue.closing, framing=[f"result = {epilogue.result}"])
        watches = (
            tracer.outside.watches.with_first_values()
            if any(site.can_go_on for site in sites.values())
            else []
        )
        pauses = Pauses(
            sites,
            end,
            watches,
            parameters=[name for name, _ in tracer.outside.inputs],
            generators=list(self._draws.generators),
            run=self._effects.run,
            journal=self._effects.journal,
            may_fail=module.failure is not None,
        )
        entry = Computation(entry.name, entry.parameters, ops.tuple_(*entry.results, token))
        return dataclasses.replace(module, entry=entry), pauses

    def _site(self, taken: _Taken, epilogue: Epilogue) -> Site:
        (snapshot, values, kinds), outside = taken, self._tracer.outside
        outside.boundary.compacts |= snapshot.boundary.compacts
        if not self._tracer.prints:  # the log may have taken them over
            snapshot.stores = [store for store in snapshot.stores if store.how is not stores.say]
        closing = epilogue.later_prints if snapshot.has_logged else []
        has_effects = bool(snapshot.stores or closing or self._effects.exchanges)
        site = Site(snapshot.showing(), closing, snapshot.framing, snapshot.can_go_on, has_effects)
        return site._replace(kinds=kinds, layouts=values.layouts, arguments=values.aliases)


def _snapshot(tracer: Interpreter, can_go_on: bool) -> Snapshot:
    try:
        return Snapshot(tracer, can_go_on)
    except Unsupported as cause:
        detail = f"{_CANNOT_STOP} cannot be compiled where {cause}"
        raise Unsupported(Reason.UNSTOPPABLE_LOOP, detail) from None
