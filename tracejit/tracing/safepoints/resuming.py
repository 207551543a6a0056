"""Has CPython go on with a call from the middle of its bytecode.

The new code is a prologue and then the original, whose jumps are all relative. The prologue puts back the
variables and the stack. It then jumps to where the frame stood, or first calls the next frame or raises
there, under that place's handler and line.
"""

import dis
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from tracejit.tracing.python.bytecode import EMPTY, VERSION, Span, variable_names

_UNIT = 2  # bytes in an instruction, or in one of its caches
_MAX_UNITS_PER_LINE_ENTRY, _LINE_WITHOUT_COLUMNS = 8, 13


class Activation(NamedTuple):
    """A frame with real objects, at one instruction. EMPTY is an unbound variable, or NULL on the stack."""

    code: CodeType
    globals: dict[str, Any]
    span: Span
    line: int
    variables: Sequence[Any] | None  # None if the frame only lets an exception through
    stack: Sequence[Any]


def resume(frames: Sequence[Activation], error: BaseException | None = None) -> Any:
    """Runs the innermost frame, which comes last, from its instruction. The others are calling the next."""
    *callers, innermost = frames
    prologue = _Prologue(innermost)
    if error is not None:
        prologue.throw(error)
    run = prologue.finished(innermost.span.start)
    for caller in reversed(callers):
        prologue = _Prologue(caller)
        prologue.call(run)
        run = prologue.finished(caller.span.end)
    del error, frames, prologue  # this frame will be in the exception's traceback
    return run()


def generator(frame: Activation, has_started: bool) -> Iterator[Any]:
    """A real generator, suspended at this instruction: a `yield`, or else the one that made it."""
    prologue = _Prologue(frame, is_generator=True)
    prologue.load(None)
    made = prologue.finished(frame.span.start if has_started else frame.span.end)()
    if has_started:
        next(made)
    return made


class _Values(list[Any]):
    """What a prologue has yet to load. It empties as that runs, so the code keeps nothing alive."""

    __hash__ = object.__hash__  # type: ignore[assignment]  # tools keep code objects in dicts


class _Prologue:
    def __init__(self, frame: Activation, is_generator: bool = False) -> None:
        self._frame, code = frame, frame.code
        self._bytes, self._values = bytearray(), _Values()
        self._constants = (*code.co_consts, list.pop, self._values, operator.call)
        self._flags = code.co_flags if is_generator else code.co_flags & ~inspect.CO_GENERATOR
        self._protected: Span | None = None
        own = len(variable_names(code)) - len(code.co_freevars)
        variables = frame.variables or ()
        self._closure = tuple(variables[own:]) or tuple(CellType() for _ in code.co_freevars)
        if code.co_freevars:
            self._emit("COPY_FREE_VARS", len(code.co_freevars))
        if is_generator:
            self._emit("RETURN_GENERATOR")
            self._emit("POP_TOP")
        self._emit("RESUME")
        for number, value in enumerate(variables[:own]):
            self.load(None if value is EMPTY else value)
            self._emit("STORE_FAST", number)
            if value is EMPTY:
                self._emit("DELETE_FAST", number)
        for value in frame.stack:
            if value is EMPTY:
                self._emit("PUSH_NULL")
            else:
                self.load(value)

    def _emit(self, name: str, argument: int = 0) -> None:
        for shift in (24, 16, 8):
            if argument >> shift:
                self._bytes += bytes([dis.EXTENDED_ARG, argument >> shift & 255])
        caches = vars(dis)["_inline_cache_entries"]
        count = caches.get(name, 0) if VERSION >= (3, 13) else caches[dis.opmap[name]]
        self._bytes += bytes([dis.opmap[name], argument & 255]) + bytes(_UNIT * count)

    def _call_method(self) -> None:
        """Of a function and its one argument, which every version lays out alike."""
        if VERSION < (3, 12):
            self._emit("PRECALL")
        self._emit("CALL")

    def load(self, value: Any) -> None:
        self._values.insert(0, value)
        self._emit("LOAD_CONST", len(self._constants) - 3)
        self._emit("LOAD_CONST", len(self._constants) - 2)
        self._call_method()

    def call(self, function: Callable[[], Any]) -> None:
        start = len(self._bytes)
        self._emit("LOAD_CONST", len(self._constants) - 1)
        self.load(function)
        self._call_method()
        self._protected = Span(start, len(self._bytes))

    def throw(self, error: BaseException) -> None:
        start = len(self._bytes)
        self.load(error)
        self._emit("RAISE_VARARGS", 1)
        self._protected = Span(start, len(self._bytes))

    def finished(self, target: int) -> Callable[[], Any]:
        """What runs the frame. `target` is an offset in the original code."""
        frame, old = self._frame, self._frame.code
        self._emit("JUMP_FORWARD", target // _UNIT)
        code = old.replace(
            co_code=bytes(self._bytes) + old.co_code,
            co_consts=self._constants,
            co_flags=self._flags,
            co_stacksize=old.co_stacksize + 3,
            co_linetable=_lines(len(self._bytes) // _UNIT, frame.line - old.co_firstlineno)
            + old.co_linetable,
            co_exceptiontable=bytes(self._exception_table()),
        )
        names = old.co_varnames[old.co_argcount : old.co_argcount + old.co_kwonlyargcount]
        function = FunctionType(code, frame.globals, closure=self._closure)
        return partial(function, *[None] * old.co_argcount, **dict.fromkeys(names))

    def _exception_table(self) -> Iterator[int]:
        frame, shift = self._frame, len(self._bytes)
        bytecode: Any = dis.Bytecode(frame.code)
        entries = [(Span(x.start + shift, x.end + shift), x) for x in bytecode.exception_entries]
        if self._protected and frame.variables is not None:
            around = [x for _, x in entries if x.start < frame.span.end <= x.end]
            entries[:0] = [(self._protected, entry) for entry in around]
        for (start, end), entry in entries:
            first, *rest = _most_significant_first(start // _UNIT)
            yield from (first | 128, *rest)
            yield from _most_significant_first((end - start) // _UNIT)
            yield from _most_significant_first((entry.target + shift) // _UNIT)
            yield from _most_significant_first(entry.depth << 1 | entry.lasti)


def _sixes(number: int) -> list[int]:
    """Its groups of six bits, the least significant first."""
    return [number >> shift & 63 for shift in range(0, max(number.bit_length(), 1), 6)]


def _continued(groups: list[int]) -> list[int]:
    """The bytes of a varint: each but the last has the bit that says that more follow."""
    return [*(group | 64 for group in groups[:-1]), groups[-1]]


def _most_significant_first(number: int) -> list[int]:
    return _continued(_sixes(number)[::-1])


def _lines(units: int, distance: int) -> bytes:
    """Entries for a prologue that is so far from the first line. Its last unit goes back to that line."""
    step = _MAX_UNITS_PER_LINE_ENTRY
    lengths = [min(step, units - 1 - start) for start in range(0, units - 1, step)]
    moves = [distance, *[0] * (len(lengths) - 1), -distance]
    table = bytearray()
    for length, move in zip([*lengths, 1], moves):
        table.append(128 | _LINE_WITHOUT_COLUMNS << 3 | length - 1)
        table += bytes(_continued(_sixes(-move << 1 | 1 if move < 0 else move << 1)))
    return bytes(table)
