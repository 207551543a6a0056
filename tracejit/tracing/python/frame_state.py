"""The state of one call of a Python function."""

import inspect
from collections.abc import Sequence
from types import FunctionType
from typing import Any, NamedTuple

from tracejit.errors import Unsupported
from tracejit.hlo import Instruction, Scope
from tracejit.reasons import Reason
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.outside.sources import ABSENT
from tracejit.tracing.python.bytecode import EMPTY, decode, variable_names
from tracejit.tracing.python.liveness import flow_of


class Path(NamedTuple):
    """A frame's state at some position, and whether the program is there. None is always."""

    stack: tuple[Any, ...]
    variables: tuple[Any, ...]
    when: Instruction | None = None


# By position. The program is at exactly one of them, unless it has failed.
Paths = dict[int, Path]


class FrameState:
    """A function's decoded `steps`, and the `position`, `stack` and `variables` of one call of it."""

    def __init__(
        self, outside: Outside, function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        self.function = function
        self.code, self.globals, closure = outside.parts(function)
        if self.code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            raise Unsupported(Reason.PYTHON_FEATURE, "an async function cannot be compiled")
        self.steps = decode(self.code, self.code.co_filename)
        self.flow = flow_of(self.code, self.code.co_filename)
        self.scope = Scope()  # what has been made since it began or was resumed, which no caller can hold
        self.position = 0
        self.finished = False
        self.callee: Any = None  # what it is calling with a call in its own code
        self.stack: list[Any] = []
        self.variables = self._bind(outside, args, kwargs)
        self.variables += [EMPTY] * (len(variable_names(self.code)) - len(self.variables) - len(closure))
        self.variables += closure

    def _bind(self, outside: Outside, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        code = self.code
        positional = code.co_argcount
        names = code.co_varnames[: positional + code.co_kwonlyargcount]
        values = [*args[:positional], *[EMPTY] * (len(names) - min(len(args), positional))]
        extra = {}
        for name, value in kwargs.items():
            if name not in names[code.co_posonlyargcount :]:
                extra[name] = value
            elif values[names.index(name)] is EMPTY:
                values[names.index(name)] = value
            else:
                raise TypeError(f"{code.co_qualname}() got multiple values for argument {name!r}")
        for number, name in enumerate(names):
            if values[number] is EMPTY:
                values[number] = outside.default(
                    self.function, number - positional if number < positional else name
                )
                if values[number] is ABSENT:
                    raise TypeError(f"{code.co_qualname}() is missing its argument {name!r}")
        if code.co_flags & inspect.CO_VARARGS:
            values.append(tuple(args[positional:]))
        elif len(args) > positional:
            raise TypeError(f"{code.co_qualname}() got too many positional arguments")
        if code.co_flags & inspect.CO_VARKEYWORDS:
            values.append(extra)
        elif extra:
            raise TypeError(f"{code.co_qualname}() got an unexpected keyword argument {next(iter(extra))!r}")
        return values

    def here(self, complete: bool = False) -> Paths:
        """The present state. Unless it is to be `complete`, it leaves out the variables that are dead."""
        if self.position == len(self.steps):
            return {self.position: Path((self.stack[-1],), ())}
        live = -1 if complete else self.flow.live[self.position]
        variables = (value if live >> number & 1 else EMPTY for number, value in enumerate(self.variables))
        return {self.position: Path(tuple(self.stack), tuple(variables))}

    def enter(self, position: int, path: Path) -> None:
        self.position, self.stack, self.variables = position, list(path.stack), list(path.variables)

    def referents(self) -> list[Any]:
        return self.stack + self.variables

    @property
    def in_try_block(self) -> bool:
        return self.steps[self.position - 1].handler is not None
