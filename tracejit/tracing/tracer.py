"""Decides how each call is traced."""

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from tracejit.device_arrays import DeviceArray
from tracejit.errors import Unsupported, Warns
from tracejit.hlo import Instruction
from tracejit.ops.host.local_warnings import Filter
from tracejit.rules import Abstract, ShapedArray, find_rule
from tracejit.rules.core.context import Errors
from tracejit.rules.float_errors.watching import on_constants
from tracejit.rules.host import routine_calls
from tracejit.tracing.control.branching import follow
from tracejit.tracing.control.unrolling import LoopTracer
from tracejit.tracing.effects import warning_filters
from tracejit.tracing.effects.chains import Effects
from tracejit.tracing.effects.error_state import ErrorState
from tracejit.tracing.effects.random_before import Draws
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.lists.growing import Lists
from tracejit.tracing.lists.tapes import is_growing
from tracejit.tracing.models import memmaps, standard_library
from tracejit.tracing.models.model_table import MODELS
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.python import object_model
from tracejit.tracing.python.frame import Branch, Frame
from tracejit.tracing.python.frame_state import Paths
from tracejit.tracing.python.generators import Generator
from tracejit.tracing.python.kinds import Mixed, Raised, Stepped, Wrapper, definite, is_builtin
from tracejit.tracing.safepoints.placement import Safepoints

_DISPATCHER = type(np.concatenate)
_PLACEHOLDER = getattr(functools, "Placeholder", object())
_NUMPY_VALUES = (Abstract, np.generic)


def _passes_through(callee: Any) -> bool:
    """Whether the arguments only become the variables of a frame."""
    function = callee.__func__ if type(callee) is MethodType else callee
    return type(function) is FunctionType and id(function) not in MODELS and not find_rule(function)


class _Frame(Frame):
    def follow(self, event: Branch | Mixed | None) -> None:
        follow(self, event)

    def run_loop(self) -> Paths:
        return LoopTracer(self).run()


class Tracer(Interpreter):
    """Finds the model, the rule or the Python code for each call, and answers the rules' questions."""

    def __init__(
        self, outside: Outside, is_cautious: bool = False, lists_grow: bool = True, pauses: bool = True
    ) -> None:
        """`lists_grow` lets rolled loops append to lists, and `pauses` gives long ones safepoints."""
        super().__init__(outside, is_cautious)
        self.errors, self.draws, self.effects = self.part(ErrorState), self.part(Draws), self.part(Effects)
        self.safepoints = self._parts[Safepoints] = Safepoints(self, pauses)
        self.lists = self._parts[Lists] = Lists(self, lists_grow and not is_cautious)

    def ignores(self, warning: str) -> bool:
        return warning_filters.ignores(self, warning)

    def own_filters(self) -> list[Filter]:
        front, back = warning_filters.added(self)
        # One that goes last and ignores may never be reached.
        return [*front, *(entry for entry in back if entry[0] != "ignore")]

    def watched_errors(self) -> Errors:
        return self.errors.watched()

    def observe(self, function: Callable[[], Any]) -> Any:
        self.outside.guard_call(function)
        return function()

    def specialise(self, parameter: Instruction) -> Any:
        return self.outside.specialise(parameter)

    def example(self, parameter: Instruction) -> Any:
        given = zip(self.outside.boundary.parameters, self.outside.inputs)
        real = next((real for each, (_, real) in given if each is parameter), None)
        return None if isinstance(real, ShapedArray | DeviceArray) else real

    def settle(self, abstract: Abstract) -> Any:
        return self.formulas.settle(abstract) if self.formulas.is_derived(abstract) else None

    # Calls

    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.has_mixed and not _passes_through(callee):
            for value in (callee, *args, *kwargs.values()):
                definite(value)
        if args and is_growing(args[0]):
            result = self.lists.call(callee, *args, **kwargs)
            if result is not NotImplemented:
                return result
        target = routine_calls.target_of(callee)
        if target is None:
            return self._trace_call(callee, *args, **kwargs)
        # A library's pure routine is traced if it can be, and else becomes a host call.
        before, steps = self.checkpoint(), self.steps
        try:
            if not routine_calls.is_wrapper(target):
                return self._trace_call(callee, *args, **kwargs)
        except Unsupported as stop:
            if type(stop) not in (Unsupported, Raised, Warns):
                raise
        except Exception as error:
            if self.is_expected(error):
                raise
        self.rollback(before)
        self.steps = steps
        result = self.apply(functools.partial(routine_calls.on_host, callee), *args, **kwargs)
        return memmaps.typed(self, result, callee, args, kwargs)

    def _trace_call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if model := MODELS.get(id(callee)):
            return model(self, *args, **kwargs)
        kind = type(callee)
        if kind is MethodType:
            if isinstance(callee.__self__, Stepped):
                return callee(*args, **kwargs)
            return self.call(callee.__func__, callee.__self__, *args, **kwargs)
        result = self._by_rule(callee, args, kwargs, is_pure=id(callee) in standard_library.PURE)
        if result is not NotImplemented:
            return result
        if kind is FunctionType:
            result = (frame := _Frame(self, callee, args, kwargs)).run()
            return result if frame.finished else Generator(frame)
        if kind is _DISPATCHER and type(callee.__wrapped__) is FunctionType:
            self.expose((args, kwargs))  # so that no argument can have an __array_function__
            return self.call(callee.__wrapped__, *args, **kwargs)
        if kind is functools.partial and not any(arg is _PLACEHOLDER for arg in callee.args):
            return self.call(callee.func, *callee.args, *args, **(callee.keywords | kwargs))
        if isinstance(callee, Wrapper):
            return self.call(self.outside.known(callee.__wrapped__), *args, **kwargs)
        if method := object_model.special(self, callee, "__call__"):
            return self.call(method, *args, **kwargs)
        if isinstance(callee, type) and (not is_builtin(callee) or issubclass(callee, BaseException)):
            return object_model.instantiate(self, callee, *args, **kwargs)
        return standard_library.call_in_c(self, callee, *args, **kwargs)

    def compute(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(leaf, _NUMPY_VALUES) for leaf in self.leaves((*args, *kwargs.values()))):
            return self.native(function, *self.plain(args), **self.plain(kwargs))
        if (result := self._by_rule(function, args, kwargs, is_pure=True)) is not NotImplemented:
            return result
        with on_constants():
            return self.native(function, *self.plain(args), **self.plain(kwargs))

    def _by_rule(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_pure: bool) -> Any:
        """NotImplemented if no rule takes the call. Guards may repeat a call that `is_pure`."""
        rule = find_rule(callee)
        if rule is None or (result := self.apply(rule, *args, **kwargs)) is NotImplemented:
            return NotImplemented
        if is_pure and not kwargs:
            self.formulas.record(result, callee, args)
        return memmaps.typed(self, result, callee, args, kwargs)
