"""Random draws and clock readings. Each call makes them in order, and if it can before its program runs.

The program takes the results as parameters. If it then refuses the call, the generators are put back.
"""

import contextlib
import functools
import operator
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from tracejit.errors import Unsupported, a_or_an
from tracejit.reasons import Reason
from tracejit.rules import Array, concrete
from tracejit.tracing.effects import random_inline
from tracejit.tracing.effects.chains import Effects
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.models.model_table import family, model
from tracejit.tracing.outside.scalar_guards import Evaluated
from tracejit.tracing.python.kinds import Raised, Split, describe, type_of

# All of a call's draws are held at once, where the plain function would drop each in turn.
MAX_EARLIER_BYTES = 2**27

_NOT_DRAWS = {"bit_generator", "spawn", "get_state", "set_state"}


def save_states(*generators: Any) -> list[Any]:
    return [g.bit_generator.state if type(g) is Generator else g.get_state(legacy=False) for g in generators]


def restore_states(states: list[Any], *generators: Any) -> None:
    for generator, state in zip(generators, states):
        if type(generator) is Generator:
            generator.bit_generator.state = state
        else:
            generator.set_state(state)


class _ComputedError(Unsupported):
    """An argument is not known before the program runs."""


class Draws:
    """A trace's draws: the lines that make those which come before the run, and the generators in use."""

    def __init__(self, tracer: Interpreter) -> None:
        self._tracer = tracer
        self._script = tracer.outside.script
        self._calls: dict[str, str] = {}  # a variable -> the expression that gives it
        self.generators: dict[str, None] = {}
        self.follows_safepoint = False  # where CPython may take over, and would draw again
        self._bytes = 0
        self._arguments_vary = False  # so that a later draw may raise, or have another shape

    def __bool__(self) -> bool:
        return bool(self._calls or self._tracer.part(Effects).draws)

    def lines(self, may_be_refused: bool) -> tuple[list[str], list[str]]:
        """The lines that make the draws, and those that undo them."""
        draws = [f"{name} = {call}" for name, call in self._calls.items()]
        if not self or not (may_be_refused or self._arguments_vary):
            return draws, []
        save, restore = map(self._script.constant, (save_states, restore_states))
        generators = ", ".join(name for name in self.generators if name not in self._calls)
        undo = f"{restore}(states, {generators})"
        attempt = ["try:", *(f"  {draw}" for draw in draws), "except Exception as error:", f"  {undo}"]
        attempt += ["  if is_from_handler(error): raise", "  break"]
        return [f"states = {save}({generators})", *(attempt if draws else ())], [undo]

    def draw(self, method: Any, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Once the program has made a draw it makes all later ones, as generators may share a stream."""
        tracer = self._tracer
        is_too_late = tracer.is_conditional or tracer.part(Effects).draws or self.follows_safepoint
        if not (is_too_late or self._bytes > MAX_EARLIER_BYTES):
            with contextlib.suppress(_ComputedError):
                return self.make(method, generator, *args, **kwargs)
        scratch = _scratch(type(generator) is RandomState)
        return random_inline.draw(tracer, method, self._name(generator), scratch, *args, **kwargs)

    def _name(self, generator: Any) -> str:
        name, _ = self._tracer.outside.origin(generator)
        self.generators[name] = None
        return name

    def make(self, function: Callable[..., Any], generator: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Has each call make this draw before its run, as a parameter. A method is given its `generator`."""
        outside = self._tracer.outside
        self._tracer.require_unconditional(describe(function))
        given = [self._argument(value) for value in args]
        named = {name: self._argument(value) for name, value in kwargs.items()}
        self._arguments_vary |= any(x.name not in self._script.constants for x in (*given, *named.values()))
        if generator is not None:
            given.insert(0, Evaluated(self._name(generator), _scratch(type(generator) is RandomState)))
        try:
            example = function(*(x.real for x in given), **{name: x.real for name, x in named.items()})
        except Exception as error:
            raise Raised(error) from None  # it depends on values that have no guard
        if isinstance(example, np.ndarray):
            if any(example is x.real for x in (*given, *named.values())):
                raise Unsupported(Reason.EFFECT, f"{describe(function)} with `out` cannot be compiled")
            self._bytes += example.nbytes
        keywords = (f"**{{{self._script.constant(name)}: {x.name}}}" for name, x in named.items())
        arguments = ", ".join([*(x.name for x in given), *keywords])
        self._calls[name := self._script.variable()] = f"{self._script.constant(function)}({arguments})"
        return None if example is None else outside.admit_drawn(name, example)

    def _argument(self, value: Any) -> Evaluated:
        """An argument's name in the script, with a real object that NumPy is free to change."""
        tracer = self._tracer
        if tracer.formulas.covers(value):
            return tracer.formulas.evaluate(value)
        if isinstance(value, Array) and tracer.outside.place(value) and not value.storage.written:
            name, real = tracer.outside.origin(value)
            if type(real) is np.ndarray:
                return Evaluated(name, real.copy("K"))
        try:
            real = concrete(value) if isinstance(value, Array) else tracer.plain(value)
        except Split:
            raise
        except Unsupported as refusal:
            raise _ComputedError(refusal.reason, refusal.detail) from None
        return Evaluated(self._script.constant(real), real)


@functools.cache
def _scratch(legacy: bool) -> Any:
    """Drawing from this shows a result's type and shape, and leaves the user's stream alone."""
    return RandomState(0) if legacy else np.random.default_rng(0)


def _methods(cls: type) -> list[Any]:
    return [method for name, method in vars(cls).items() if name[0] != "_" and name not in _NOT_DRAWS]


@family(*_methods(Generator), *_methods(RandomState))
def _draw(tracer: Interpreter, method: Any, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(generator) not in (Generator, RandomState):
        raise Unsupported(Reason.EFFECT, f"it draws from {a_or_an(type_of(generator))}")
    if method.__name__ == "shuffle":
        return _shuffle(tracer, generator, *args, **kwargs)
    return tracer.part(Draws).draw(method, generator, *args, **kwargs)


def _shuffle(tracer: Interpreter, generator: Any, /, x: Any, *args: Any, **kwargs: Any) -> None:
    """Shuffling makes the same draws as a permutation of the positions does."""
    if not (isinstance(x, Array) and x.ndim and x.size and x.writeable) or args or kwargs:
        raise Unsupported(Reason.EFFECT, "it shuffles something other than an array's first axis")
    order = tracer.part(Draws).draw(type(generator).permutation, generator, len(x))
    tracer.call(operator.setitem, x, ..., tracer.call(operator.getitem, x, order))


@model(np.random.seed)
def _seed(tracer: Interpreter, /, *args: Any, **kwargs: Any) -> Any:
    shared = tracer.outside.known(vars(np.random.mtrand)["_rand"], unchanging=True)
    return tracer.call(RandomState.seed, shared, *args, **kwargs)


@family(np.random.default_rng, RandomState)
def _new_generator(tracer: Interpreter, function: Any, /, seed: Any = None) -> Any:
    if function is np.random.default_rng and type(seed) is Generator:
        return seed
    return tracer.part(Draws).make(function, None, seed)


@family(time.time, time.monotonic, time.perf_counter)
def _clock(tracer: Interpreter, function: Any, /) -> Any:
    if tracer.operations or tracer.part(Draws):
        raise Unsupported(Reason.EFFECT, f"it calls {describe(function)} after array operations")
    return tracer.part(Draws).make(function, None)
