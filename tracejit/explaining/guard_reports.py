"""Puts a specialisation's guards into the user's own names, and finds the one that a call fails."""

import inspect
import reprlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tracejit.hlo.parameter_spec import ParameterSpec
from tracejit.signals import is_from_handler
from tracejit.tracing.outside.guard_script import Script
from tracejit.tracing.outside.guards import Check, Guard, Read, Test, Unpack
from tracejit.tracing.outside.sources import ARGS, KWARGS, Access, Source


class GuardReport(NamedTuple):
    """One thing that the code is specialised on."""

    subject: str  # what is read, as the user would write it
    expected: str
    is_data: bool  # as against the identity of a function, a class or a module


def _is_code(value: Any) -> bool:
    return callable(value) or inspect.ismodule(value) or inspect.isdatadescriptor(value)


class _Wording:
    """The user's words for a script's variables and constants."""

    def __init__(self, function: Callable[..., Any], script: Script) -> None:
        code = getattr(inspect.unwrap(function), "__code__", None)
        first = 1 if inspect.ismethod(function) else 0
        self._parameters = dict(enumerate(code.co_varnames[first : code.co_argcount] if code else ()))
        self.arguments: list[int | str] = []  # the positions and keywords of the call that was traced
        self._script, self._labels = script, dict[str, str]()
        for check in script.checks.values():
            for source in _loaded_by(check):
                name = None
                if source.access is Access.ARGUMENT:
                    self.arguments.append(source.key)
                    name = self._parameters.get(source.key)
                self._labels[source.name] = name or source.describe(self.spell)

    def call(self, arguments: Iterable[int | str]) -> str:
        """Which arguments are passed, and which of them by keyword."""
        names = (
            self._parameters.get(x, f"argument {x}") if isinstance(x, int) else f"{x}=..." for x in arguments
        )
        return f"({', '.join(names)})"

    def spell(self, part: Any) -> str:
        if type(part) is ParameterSpec:
            return str(part)
        if type(part) is not Source:
            return getattr(part, "__name__", type(part).__name__) if _is_code(part) else reprlib.repr(part)
        if self._script.is_constant(part):
            return self.spell(self._script.constants[part.name])
        return self._labels.get(part.name, part.name) if part.name else part.describe(self.spell)

    def report(self, check: Check) -> GuardReport:
        return GuardReport(*check.describe(self.spell), isinstance(check, Guard) and self._is_data(check))

    def _is_data(self, guard: Guard) -> bool:
        if guard.source.name not in self._labels:
            return False
        if guard.test is Test.TYPE:
            return (
                guard.expected[0].__module__ != "builtins" and guard.source.name not in self._script.layouts
            )
        return guard.test is not Test.IDENTITY or not _is_code(guard.expected[0])


def _loaded_by(check: Check) -> list[Source]:
    if isinstance(check, Unpack):
        return check.items
    return [check.source] if isinstance(check, Read) else []


def _layout_guards(script: Script) -> list[Guard]:
    """What the compiled code checks for itself, as if they were guards."""
    return [Guard(Test.LAYOUT, Source(name), (spec,)) for name, spec in script.layouts.items()]


def guards_of(function: Callable[..., Any], script: Script) -> list[GuardReport]:
    wording, checks = _Wording(function, script), [*_layout_guards(script), *script.checks.values()]
    return [wording.report(check) for check in checks if isinstance(check, Guard)]


def first_difference(
    function: Callable[..., Any], script: Script, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> str:
    """What keeps this call from fitting."""
    checks, values = [*script.checks.values(), *_layout_guards(script)], {"args": args, "kwargs": kwargs}
    if (failed := _first_failure(script, checks, values)) is None:
        return "which arrays share memory changed"
    wording = _Wording(function, script)
    if failed.source is ARGS or failed.source is KWARGS:
        before, after = wording.call(wording.arguments), wording.call([*range(len(args)), *kwargs])
        return f"the arguments were {before}, and are now {after}"
    subject, expected, is_data = wording.report(failed)
    if not is_data:
        return f"{subject} changed"
    now = values[failed.source.name]
    is_layout = isinstance(failed, Guard) and failed.test in (Test.LAYOUT, Test.ARRAY_LAYOUT)
    return (
        f"{subject} was {expected}, and is now {wording.spell(ParameterSpec.of(now) if is_layout else now)}"
    )


def _first_failure(script: Script, checks: list[Check], values: dict[str, Any]) -> Check | None:
    """Make the checks as a call would, counting those that pass. What they load is added to `values`."""
    lines = [f"  {check.render(script.spell)}\n  passed += 1\n" for check in checks]
    values.update(script.constants, passed=0)
    try:
        exec("".join(["while True:\n", *lines, "  break"]), values)
    except Exception as error:
        if is_from_handler(error):
            raise
    return checks[values["passed"]] if values["passed"] < len(checks) else None
