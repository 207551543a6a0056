"""Prints in loops and under branches on data, and those that follow them."""

import functools
import io
import sys
from collections.abc import Iterator
from typing import Any

from tracejit.ops.primitives.python_calls import print_
from tracejit.rules import Array, Number, Scalar
from tracejit.rules.host.routine_calls import Form
from tracejit.tracing.effects.chains import Effects
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.outside.guards import Test
from tracejit.tracing.python.kinds import Raised, Text, map_leaves, parts

_GAP: Any = object()  # where a run-time value goes
_BINARY_FILES = (io.BytesIO, io.FileIO, io.BufferedWriter, io.BufferedRandom, io.BufferedReader)


class PrintLog:
    """One call's prints. They are held, unless nothing can make the call start again as plain NumPy."""

    def __init__(self, earlier: tuple[Any, ...] | None) -> None:
        self.is_live, self.held = earlier is not None, list(earlier or ())

    def add(self, template: tuple[Any, ...], options: dict[str, Any], file: Any, /, *values: Any) -> None:
        self.held.append((_filled(template, iter(values)), options, file))
        if self.is_live:
            self.flush()

    def flush(self) -> None:
        held, self.held = self.held, []
        for strings, options, file in held:
            print(*strings, **options, file=file)


def _filled(template: Any, values: Iterator[Any]) -> Any:
    def fill(leaf: Any) -> Any:
        if type(leaf) is Text:
            return leaf.function(*_filled(leaf.args, values), **_filled(leaf.kwargs, values))
        return next(values) if leaf is _GAP else leaf

    return map_leaves(fill, template)


def _hollowed(value: Any, values: list[Any]) -> Any:
    """A template, with a gap for each run-time value. Those are added to `values`."""

    def take(leaf: Any) -> Any:
        if type(leaf) is Text:
            return Text(leaf.function, _hollowed(leaf.args, values), _hollowed(leaf.kwargs, values))
        if isinstance(leaf, Array | Number | Scalar):
            values.append(leaf)
            return _GAP
        return leaf

    return map_leaves(take, value)


def _known_strings(value: Any) -> Iterator[str]:
    if type(value) is str:
        yield value
    for part in (value.args, value.kwargs) if type(value) is Text else parts(value) or ():
        yield from _known_strings(part)


def _refuses(file: Any, text: str) -> bool:
    """Whether printing is sure to raise. The text is all that is not ASCII."""
    file = sys.stdout if file is None else file
    if not isinstance(file, io.TextIOWrapper):
        return isinstance(file, io.IOBase) and (file.closed or isinstance(file, _BINARY_FILES))
    try:
        text.encode(file.encoding, file.errors or "strict")
        return file.closed or not file.writable()
    except ValueError:
        return True


class Printing:
    """Leaves a print to the epilogue where it can, and otherwise has the program add it to a `PrintLog`."""

    def __init__(self, tracer: Interpreter) -> None:
        self._tracer, self._effects, self._log = tracer, tracer.part(Effects), ""
        self._earlier: list[Any] = [None]  # what `PrintLog` takes, which is known once the trace has ended

    def add(self, strings: tuple[Any, ...], options: dict[str, Any], file: Any) -> None:
        tracer, values = self._tracer, list[Any]()
        effects, constant = self._effects, tracer.outside.script.constant
        self._require_usable(file, [*strings, *options.values()])
        if not tracer.is_conditional and not effects.prints:
            tracer.prints.append((strings, options, file))
            return
        self._log = self._log or effects.per_call(f"{constant(PrintLog)}({constant(self._earlier)}[0])")
        place = tracer.outside.place(file) if file is not None else None
        given = ", ".join(
            [constant(_hollowed(strings, values)), constant(options), place.name if place else "None"]
        )
        action = f"{constant(functools.partial)}({self._log}.add, {given})"
        effects.emit(effects.prints, print_, action, effects.arguments(values, {}), Form(None))

    def _require_usable(self, file: Any, strings: list[Any]) -> None:
        """A print may come after the call's writes, so one that would raise is left to the plain function."""
        outside = self._tracer.outside
        script, source = outside.script, outside.place(file) if file is not None else None
        text = "".join(sorted({x for x in "".join(_known_strings(strings)) if not x.isascii()}))
        refuses = _refuses(file, text)
        script.guard(Test.TRUE if refuses else Test.FALSE, script.source(_refuses).call(source, text))
        if refuses:
            raise Raised(ValueError("the file does not take this text"))

    def finish(self) -> list[str]:
        """The lines that follow those of `tracer.prints`, which it may take over."""
        tracer = self._tracer
        if not self._effects.prints:
            return []
        known = (file is None and all(type(s) is str for s in strings) for strings, _, file in tracer.prints)
        if not tracer.failures and all(known):
            self._earlier[0], tracer.prints = tuple(tracer.prints), []
        return [f"{self._log}.flush()"]
