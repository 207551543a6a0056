"""Numbers that Python can work out before the program runs, from the scalars that come in.

With them `if dt > 0` leaves a guard on the comparison, which holds for many values of `dt`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from tracejit.rules import Number, Scalar
from tracejit.rules.float_errors.watching import watched
from tracejit.tracing.outside.guards import Test
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.outside.sources import Source
from tracejit.tracing.python.kinds import is_atom

# Every call evaluates these terms in Python. Past this many, guarding the scalars themselves is cheaper.
MAX_TERMS = 200


class Evaluated(NamedTuple):
    """A number that the guards work out."""

    name: str  # in the script
    real: Any  # in this call
    is_unspecialisable: bool = False  # it depends on an int that keeps changing


class Formulas:
    """How each traced scalar follows from those that come in, where it does by pure functions alone."""

    def __init__(self, outside: Outside) -> None:
        self._outside = outside
        # By the value's id, which stays in use because the value comes first in each entry.
        self._terms: dict[int, tuple[Any, Callable[..., Any], tuple[Any, ...]]] = {}
        self._evaluated: dict[int, Evaluated] = {}

    def record(self, result: Any, function: Callable[..., Any], operands: tuple[Any, ...]) -> None:
        """Note that a pure function gave this result."""
        is_new = isinstance(result, Number | Scalar) and not self.covers(result)
        if not is_new or not all(is_atom(operand) or self.covers(operand) for operand in operands):
            return
        # A guard must not be the one to raise or report NumPy's error.
        if not (isinstance(result, Scalar) and result.dtype != bool and watched()):
            self._terms[id(result)] = result, function, operands

    def covers(self, value: Any) -> bool:
        """Whether the guards could work this value out."""
        if not isinstance(value, Number | Scalar) or len(self._evaluated) > MAX_TERMS:
            return False
        return id(value) in self._terms or self._outside.place(value) is not None

    def is_derived(self, value: Any) -> bool:
        return id(value) in self._terms and self.covers(value)

    def evaluate(self, root: Any) -> Evaluated:
        """Have each call work out a value that is covered."""
        script, done, pending = self._outside.script, self._evaluated, [root]
        while pending:
            value = pending.pop()
            if id(value) in done:
                continue
            if id(value) not in self._terms:
                name, real = self._outside.origin(value)
                done[id(value)] = Evaluated(name, real, name in self._outside.unspecialisable)
                continue
            _, function, operands = self._terms[id(value)]
            if missing := [
                operand for operand in operands if not is_atom(operand) and id(operand) not in done
            ]:
                pending += [value, *missing]
                continue
            names, reals, unspecialisable = zip(
                *(done.get(id(x)) or Evaluated(script.constant(x), x) for x in operands)
            )
            real = function(*reals)
            name = script.load(script.source(function).call(*map(Source, names))).name
            done[id(value)] = Evaluated(name, real, any(unspecialisable))
        return done[id(root)]

    def settle(self, value: Any) -> Any:
        """The real number, which later calls must match, or None if few of them would."""
        name, real, is_unspecialisable = self.evaluate(value)
        if is_unspecialisable:
            return None
        self._outside.script.guard_value(Source(name), real)
        return real

    def decide(self, value: Any) -> bool:
        """The number's truth, which later calls must match."""
        name, real, _ = self.evaluate(value)
        self._outside.script.guard(Test.TRUE if real else Test.FALSE, Source(name))
        return bool(real)
