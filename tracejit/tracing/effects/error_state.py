"""NumPy's error state, around the function and inside it, and so the errors that its program looks for."""

import itertools
import warnings
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from types import FunctionType
from typing import Any

import numpy as np
from numpy._core import umath

from tracejit.errors import Unsupported
from tracejit.ops.host.local_warnings import ARE_CONTEXTUAL, Filter, filters_in_force
from tracejit.reasons import Reason
from tracejit.rules.core.context import Errors
from tracejit.tracing.effects import warning_filters
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.models.model_table import family, model
from tracejit.tracing.outside.guards import Test
from tracejit.tracing.python.kinds import describe

Modes = Mapping[str, str]  # as `np.geterr` gives them

ERROR_STATE: ContextVar[Any] = vars(umath)["_extobj_contextvar"]
ERROR_STATE_NAMES = np.errstate.__enter__.__globals__
_MODES = ("ignore", "warn", "raise", "call", "print", "log")


def _watched(modes: Modes, loud: Errors) -> Errors:
    """The errors that cannot be overlooked in these modes. `loud` ones must not lose their warnings."""
    found = Errors(0)
    for error in Errors:
        mode = modes.get(error.keyword, "ignore")
        if mode != "ignore" and (mode != "warn" or error in loud):
            found |= error
    return found


class _Question:
    """What a guard asks of the caller's settings. It asks again only if they differ from `fitting[0]`."""

    def __init__(self, answer: Any, ask: Callable[[], Any], snapshot: Callable[[], Any]) -> None:
        self._answer, self._ask, self._snapshot = answer, ask, snapshot
        self.fitting: list[Any] = [None]

    def holds(self) -> bool:
        now = self._snapshot()
        if holds := self._ask() == self._answer:
            self.fitting[0] = now
        return holds


class ErrorState:
    """The modes in force at each point of the trace: the caller's, under those that the function sets."""

    def __init__(self, tracer: Interpreter) -> None:
        self._tracer, self._script = tracer, tracer.outside.script
        self.is_watching = False  # whether the program looks for any
        self._outer_modes: Modes = {}
        self._outer_filters: list[Filter] | None = None
        self._set: dict[str, str] = {}  # by `np.seterr`, outside of any `np.errstate`
        # By the id of each `np.errstate`, or of its frame where it is a decorator, in the order of entry.
        self._entered: dict[int, tuple[Any, dict[str, str]]] = {}
        self._answers: dict[Any, Any] = {}
        self.conditions: list[Callable[[], bool]] = []  # on the caller's modes and filters

    def take_over_from_caller(self) -> None:
        """The program is for the caller's modes and filters. Without this, it is for none."""
        self._outer_modes, self._outer_filters = dict(np.geterr()), filters_in_force()[:]  # type: ignore[arg-type]

    def watched(self) -> Errors:
        """The errors that the program has to look for at this point."""
        own, loud = self._own_modes(), self._loud()
        found = _watched(own, loud)
        if left := [error.keyword for error in Errors if error.keyword not in own]:
            found |= self._ask_modes((*left, loud), lambda modes: _watched(_only(modes, left), loud))
        self.is_watching |= bool(found)
        return found

    def _scopes(self) -> list[dict[str, str]]:
        if not self._entered:
            return [self._set]
        around = {*map(id, self._tracer.frames), *map(id, warning_filters.managers(self._tracer))}
        return [self._set, *(modes for key, (_, modes) in self._entered.items() if key in around)]

    def _own_modes(self) -> dict[str, str]:
        return dict(itertools.chain.from_iterable(modes.items() for modes in self._scopes()))

    def _loud(self) -> Errors:
        """The errors whose warnings the filters would not let us drop."""
        front, back = warning_filters.added(self._tracer)
        if (key := (front, back)) not in self._answers:
            self._answers[key] = answer = warning_filters.loud_errors(
                [*front, *(self._outer_filters or ()), *back]
            )
            if self._outer_filters is not None:
                self._guard_filters(
                    answer, lambda: warning_filters.loud_errors([*front, *filters_in_force(), *back])
                )
        return self._answers[key]

    def _guard_filters(self, answer: Errors, ask: Callable[[], Errors]) -> None:
        script, question = self._script, _Question(answer, ask, lambda: filters_in_force()[:])
        self.conditions.append(question.holds)
        if ARE_CONTEXTUAL:
            filters = script.source(vars(warnings)["_get_filters"]).call()
        else:  # the module's dict is quicker than its attribute, and is never the view of one thread
            filters = script.source(vars(warnings)).item("filters")
        script.guard(Test.FILTERS, filters, question.fitting, question.holds)

    def _ask_modes(self, key: Any, question: Callable[[Modes], Any]) -> Any:
        """The answer for the caller's modes, which later calls must give too."""
        if key not in self._answers:
            self._answers[key] = answer = question(self._outer_modes)
            if self._outer_modes:
                asked = _Question(answer, lambda: question(np.geterr()), ERROR_STATE.get)  # type: ignore[arg-type]
                self.conditions.append(asked.holds)
                state = self._script.source(ERROR_STATE.get).call()
                self._script.guard(Test.ERROR_STATE, state, asked.fitting, asked.holds)
        return self._answers[key]

    def modes(self) -> dict[str, str]:
        if not self._outer_modes:
            raise Unsupported(Reason.ERROR_STATE, "reading NumPy's error state cannot be compiled here")
        return self._ask_modes("all", dict) | self._own_modes()

    def enter(self, owner: Any, modes: dict[str, str]) -> None:
        self._entered.pop(id(owner), None)
        self._entered[id(owner)] = owner, modes

    def modes_of(self, owner: Any) -> dict[str, str]:
        return dict(self._entered[id(owner)][1])

    def set(self, modes: Modes) -> None:
        self._tracer.require_unconditional("numpy.seterr")
        self._scopes()[-1].update(modes)

    def lines(self) -> list[str]:
        """The lines of the epilogue that leave the error state as the function does."""
        changed = {name: mode for name, mode in self._set.items() if mode != self._outer_modes[name]}
        return [f"{self._script.constant(np.seterr)}(**{self._script.constant(changed)})"] if changed else []


def _only(modes: Modes, names: list[str]) -> Modes:
    return {name: mode for name, mode in modes.items() if name in names}


def _given(tracer: Interpreter, all: Any = None, **modes: Any) -> dict[str, str]:
    all, modes = tracer.plain(all), tracer.plain(modes)
    if any(mode not in (None, *_MODES) for mode in (all, *modes.values())):
        raise Unsupported(Reason.ERROR_STATE, "NumPy has no such mode of its error state")
    named = {error.keyword: modes.get(error.keyword) or all for error in Errors}
    return {name: mode for name, mode in named.items() if mode}


# `np.errstate` is stepped into, down to these two.


@model(vars(umath)["_make_extobj"])
def _make_state(tracer: Interpreter, /, call: Any = None, **modes: Any) -> tuple[tuple[str, str], ...]:
    if type(call) is FunctionType and call.__module__ == "numpy.linalg._linalg":
        modes["invalid"] = "ignore"  # the rules for its ufuncs make the call fail where this would raise
    elif call is not None and not (tracer.call(callable, call) or tracer.call(hasattr, call, "write")):
        raise Unsupported(Reason.ERROR_STATE, "np.errstate with a handler that cannot be called")
    return tuple(_given(tracer, **modes).items())


@family(ContextVar.set, ContextVar.reset)
def _set_state(tracer: Interpreter, method: Any, variable: Any, state: Any, /) -> Any:
    """A state lasts as long as its `with` or its frame, which every path keeps for itself."""
    frame = tracer.frames[-1] if tracer.frames else None
    if variable is not ERROR_STATE or frame is None or frame.function.__globals__ is not ERROR_STATE_NAMES:
        raise Unsupported(Reason.PYTHON_FEATURE, f"{describe(method)} cannot be compiled")
    if method is ContextVar.set:
        is_decorator = frame.function is not np.errstate.__enter__
        owner = frame if is_decorator else warning_filters.entered(tracer, frame.variables[0])
        tracer.part(ErrorState).enter(owner, dict(state))
    return ERROR_STATE  # stands for the token, which `errstate` compares with None


@model(np.geterr)
def _geterr(tracer: Interpreter, /) -> dict[str, str]:
    return tracer.part(ErrorState).modes()


@model(np.seterr)
def _seterr(
    tracer: Interpreter,
    /,
    all: Any = None,
    divide: Any = None,
    over: Any = None,
    under: Any = None,
    invalid: Any = None,
) -> dict[str, str]:
    old = tracer.part(ErrorState).modes()
    tracer.part(ErrorState).set(_given(tracer, all, divide=divide, over=over, under=under, invalid=invalid))
    return old
