"""What a running call does at its safepoints: it shows its state, runs signal handlers, and may stop.

A call that stops, or that fails later, goes on as plain Python from its last checkpoint.
"""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType, TracebackType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracejit.hlo import Shape
from tracejit.ops.primitives.safepoint import Verdict
from tracejit.signals import Deferral
from tracejit.tracing.effects.random_before import restore_states, save_states
from tracejit.tracing.outside.watches import Watch, Watching
from tracejit.tracing.safepoints import resuming
from tracejit.tracing.safepoints.early_stores import Shown, ShownArrays

# Showing a state takes no more than this share of a call's time, but the first is not put off for long.
MAX_SHARE, MAX_FIRST_WAIT_SECONDS = 0.03, 0.05
_COPIED_BYTES_PER_SECOND, _LEAST_SECONDS = 1e9, 1e-4
_OWN_FILES = (f"{Path(__file__).parents[2]}{os.sep}", contextlib.__file__, "<tracejit>")


class Stopped(BaseException):
    """Leaves compiled code, once the call has a checkpoint."""


class Site(NamedTuple):
    """The script's lines that rebuild one state from the tuple `results`, which has a safepoint's values."""

    showing: list[str]  # they set `stores`
    closing: list[str]  # what follows the stores
    framing: list[str]  # they set `frames`
    can_go_on: bool = False  # otherwise the frames are good only for raising an exception in
    has_effects: bool = True
    kinds: tuple[type, ...] = ()
    layouts: Mapping[int, tuple[int, ...]] = {}
    arguments: Mapping[int, int] = {}  # the parameter whose memory each of these values belongs in
    idle: Collection[int] = ()  # the parameters whose memory the program does not need from here on


@functools.lru_cache(maxsize=256)
def _compiled(source: str, mode: str) -> CodeType:
    return compile(source, "<tracejit>", mode)


def _run(lines: Sequence[str], names: dict[str, Any]) -> None:
    exec(_compiled("\n".join(lines), "exec"), names)


class Pauses(NamedTuple):
    """A program's sites, and the script's names for what else its calls need when they pause."""

    sites: Mapping[int, Site]
    end: Site  # its framing sets `result` instead
    watches: Sequence[Watch]
    parameters: Sequence[str]
    generators: Sequence[str]
    run: str
    journal: str
    may_fail: bool

    def look(
        self, caller: FrameType, site: int, idle: Collection[int], values: Sequence[Any], verdict: Any
    ) -> None:
        """What compiled code calls at a safepoint. It finds the answer in the array `verdict`."""
        verdict[()] = outcome = self._pause(caller).look(self.sites[site]._replace(idle=idle), values)
        if Verdict.STOP in outcome:
            del verdict  # it is on the native stack, and the traceback would keep it
            raise Stopped

    def postpone(self, caller: FrameType, error: BaseException) -> None:
        """Keeps an exception until the next safepoint, where there is a state to raise it in."""
        self._pause(caller).error = error

    def _pause(self, caller: FrameType) -> Pause:
        if caller not in PAUSED:
            PAUSED[caller] = Pause(self, caller)
        PAUSED[caller].signals.begin()
        return PAUSED[caller]


class _Checkpoint(NamedTuple):
    site: Site
    names: dict[str, Any]
    copies: list[tuple[NDArray[Any], NDArray[Any]]]  # arguments whose own memory is behind, and their values
    states: list[Any] | None  # of the generators, if they may move on


class Pause:
    """The state of one call that has reached a safepoint."""

    def __init__(self, program: Pauses, caller: FrameType) -> None:
        self._program, self._caller = program, caller
        self._names = {**caller.f_globals, **caller.f_locals}
        watches = ((watch, _compiled(watch.expression, "eval")) for watch in program.watches)
        self._watching, self._shown = Watching(watches, self._names), Shown()
        self._arrays, self._last_site = ShownArrays(), program.end
        self._generators = [self._names[name] for name in program.generators]
        self._last_shown, self._seconds_to_show = time.perf_counter(), 0.0
        self.signals = Deferral()
        self.checkpoint: _Checkpoint | None = None
        self.error: BaseException | None = None

    def look(self, site: Site, values: Sequence[NDArray[Any]]) -> Verdict:
        """Shows the state if that is due, runs signal handlers, and says whether the call goes on."""
        with self._without_locks() as run:
            self.error = self.error or (run and run.error)
            # Nothing may show that a failure would have to take back.
            may_show = site.can_go_on or not self._program.may_fail
            if site.showing is not self._last_site.showing:  # the program may have written to them since
                self._arrays, self._last_site = ShownArrays(), site
            changed = self._watching.changed() if site.can_go_on else set()
            has_changed = bool(changed) or (site.can_go_on and self._arrays.have_flags_changed())
            is_urgent = bool(self.error or has_changed or self.signals.received)
            is_shown = may_show and (is_urgent or self._is_time_to_show(site, values))
            if is_shown:
                self._show(site, values, changed)
            with self._noting_errors():
                self.signals.deliver(self._caller)
            if self.error or (site.can_go_on and is_urgent and (has_changed or self._watching.changed())):
                if not is_shown:
                    self._show(site, values, changed)
                return Verdict.STOP | Verdict.COMMIT
            if is_shown and self.checkpoint and self._program.may_fail:
                self.checkpoint = self.checkpoint._replace(states=save_states(*self._generators))
                return Verdict.GO_ON | Verdict.COMMIT
            self.checkpoint = self.checkpoint if self._program.may_fail else None
            return Verdict.GO_ON

    @contextmanager
    def _without_locks(self) -> Iterator[Any]:
        """Handlers and other threads may draw from the generators too."""
        if run := self._names.get(self._program.run):
            run.__exit__()
        try:
            yield run
        finally:
            if run:
                run.__enter__()

    def _is_time_to_show(self, site: Site, values: Sequence[NDArray[Any]]) -> bool:
        if not (site.has_effects or site.idle) and not (site.can_go_on and self._program.may_fail):
            return False
        wait = self._seconds_to_show / MAX_SHARE
        if not wait:
            wait = (_LEAST_SECONDS + sum(x.nbytes for x in values) / _COPIED_BYTES_PER_SECOND) / MAX_SHARE
            wait = min(wait, MAX_FIRST_WAIT_SECONDS) if site.has_effects else wait
        return time.perf_counter() - self._last_shown >= wait

    def _show(self, site: Site, values: Sequence[NDArray[Any]], spared: set[tuple[int, Hashable]]) -> None:
        """Makes the stores and prints so far, but for the `spared`, and keeps the state as the checkpoint."""
        start, self.checkpoint = time.thread_time(), None
        results, copies = [], []
        for number, (kind, value) in enumerate(zip(site.kinds, values)):
            if number not in site.arguments:
                results.append(_owned(value, kind, site.layouts.get(number)))
                continue
            results.append(argument := self._names[self._program.parameters[site.arguments[number]]])
            if site.arguments[number] in site.idle:
                self._arrays.update(argument, value.copy())
            elif not _is_same_memory(argument, value):
                copies.append((argument, value.copy()))
        names = self._names | {"results": results}
        _run(site.showing, names)
        self._seconds_to_show = max(time.thread_time() - start, _LEAST_SECONDS)
        self.checkpoint = _Checkpoint(site, names, copies, None)
        if journal := self._names.get(self._program.journal):
            journal.forget()
        with self._noting_errors():
            self._watching.expect(self._shown.update(names["stores"], spared))
            _run(site.closing, names)
        self._last_shown = time.perf_counter()

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.error = self.error or error

    def finish(self, results: tuple[Any, ...]) -> Any:
        """In place of the epilogue, for a run that has succeeded."""
        end, names = self._program.end, self._names | {"results": results}
        self.checkpoint = None
        try:
            _run(end.showing, names)
            self._shown.update(names["stores"])
            _run([*end.closing, *end.framing], names)
        finally:
            self.signals.end(self._caller)
        return names["result"]

    def close(self) -> None:
        """For a run that has stopped or failed. A handler's exception waits for `resume`, if that follows."""
        with self._noting_errors() if self.checkpoint else contextlib.nullcontext():
            self.signals.end(self._caller)

    def resume(self, *_: Any, **__: Any) -> Any:
        """Serves the rest of the call. It may be given the call's arguments, as the plain function would."""
        assert self.checkpoint
        (site, names, copies, states), self.checkpoint = self.checkpoint, None
        for argument, value in copies:
            argument[...] = value
        if states is not None:
            restore_states(states, *self._generators)
        _run(site.framing, names)
        return resuming.resume(names.pop("frames"), self._take_error())

    def _take_error(self) -> BaseException | None:
        error, self.error = self.error, None
        return error and error.with_traceback(_from_handler(error.__traceback__))


# By the frames of their scripts.
PAUSED: dict[FrameType, Pause] = {}


def _owned(value: NDArray[Any], kind: type, layout: tuple[int, ...] | None) -> Any:
    """A copy of a value that is in the program's own memory, as a number or an array."""
    if kind is not np.ndarray:
        return kind(value[()])
    strides = Shape.array(value.dtype, value.shape, layout).strides
    owned = np.ndarray(value.shape, value.dtype, strides=strides)
    owned[...] = value
    return owned


def _is_same_memory(first: NDArray[Any], second: NDArray[Any]) -> bool:
    steps = (a == b or size == 1 for a, b, size in zip(first.strides, second.strides, first.shape))
    return first.ctypes.data == second.ctypes.data and all(steps)


def _from_handler(entry: TracebackType | None) -> TracebackType | None:
    """What is left of a traceback without the frames through which we called the user's code."""
    while entry and entry.tb_frame.f_code.co_filename.startswith(_OWN_FILES):
        entry = entry.tb_next
    return entry
