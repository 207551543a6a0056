"""Puts a specialisation's guards into the user's own names, and finds the one that a call fails."""

import ast
import inspect
import math
import reprlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from tracejit.tracing.outside.guard_script import Script
from tracejit.tracing.outside.parameter_layouts import layout_of

# Guards that read these only make sure that a name still leads to the same Python.
_MACHINERY = frozenset(["__code__", "__globals__", "__mro__", "__class__", "__closure__"])


class Guard(NamedTuple):
    subject: str  # what is read, as the user would write it
    expected: str
    is_data: bool  # as against the identity of a function, a class or a module


def _short(value: Any) -> str:
    named = isinstance(value, type) or callable(value) or inspect.ismodule(value)
    return getattr(value, "__name__", type(value).__name__) if named else reprlib.repr(value)


def _layout_text(layout: Any) -> str:
    if isinstance(layout, type):
        return f"any {layout.__name__}"
    dtype, shape, strides, writeable, _ = layout
    is_dense = strides == tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
    notes = [*([] if is_dense else [f"with strides {strides}"]), *([] if writeable else ["read-only"])]
    return " ".join([f"{dtype}{list(shape)}", *notes])


def _argument_names(function: Callable[..., Any], count: int) -> list[str]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
    return [*names[:count], *(f"argument {number}" for number in range(len(names), count))]


def _passes(line: str, values: dict[str, Any]) -> bool:
    try:
        exec(line.replace(": break", ": raise ValueError"), values)
    except Exception:
        return False
    return True


class Guards:
    """`layouts` are those of the arrays and numbers that the compiled code checks for itself."""

    def __init__(
        self,
        function: Callable[..., Any],
        script: Script,
        layouts: Mapping[str, Hashable],
        keywords: tuple[str, ...],
    ) -> None:
        self._function, self._script, self._layouts, self._keywords = function, script, layouts, keywords
        self._names: dict[str, str] = {}
        self._steps = [(line, self._read(ast.parse(line).body[0])) for line in script.checks]

    def __iter__(self) -> Iterator[Guard]:
        for name, layout in self._layouts.items():
            if name in self._names:
                yield Guard(self._names[name], _layout_text(layout), True)
        yield from (guard for line, guard in self._steps if line.startswith("if "))

    def first_difference(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """What keeps this call from fitting."""
        values = self._script.constants | {"args": args, "kwargs": kwargs}
        for line, guard in self._steps:
            if not _passes(line, values):
                now = [name for name, text in self._names.items() if text == guard.subject and name in values]
                found = f", and is now {_short(values[now[0]])}" if now and guard.is_data else ""
                return f"{guard.subject} was {guard.expected}{found}" if found else f"{guard.subject} changed"
        for name, layout in self._layouts.items():
            if name in self._names and (now_layout := layout_of(values[name])) != layout:
                return (
                    f"{self._names[name]} was {_layout_text(layout)}, and is now {_layout_text(now_layout)}"
                )
        return "which arrays share memory changed"

    def _read(self, statement: ast.stmt) -> Guard:
        if isinstance(statement, ast.If):
            return self._guard(statement.test)
        assert isinstance(statement, ast.Assign)
        target, text = statement.targets[0], self._text(statement.value)
        if isinstance(target, ast.Name):
            self._names[target.id] = text
            return Guard(text, "there", False)
        assert isinstance(target, ast.List)
        count = len(target.elts)
        known = {"args": _argument_names(self._function, count), "kwargs.values()": [*self._keywords]}
        items = known.get(text) or [f"{text}[{number}]" for number in range(count)]
        self._names.update(zip(map(ast.unparse, target.elts), items))
        return Guard("the number of arguments" if text in known else f"len({text})", str(count), False)

    def _guard(self, test: ast.expr) -> Guard:
        inside = list(ast.walk(test))
        variables = [x.id for x in inside if isinstance(x, ast.Name) and x.id in self._names]
        if not variables:
            texts = {x.id for x in inside if isinstance(x, ast.Name)}
            first = self._text(test.values[0] if isinstance(test, ast.BoolOp) else test)
            if "kwargs" in texts:
                return Guard("the set of keyword arguments", "", False)
            return Guard(
                "NumPy's error state" if "()" in first else first.split(" ")[0].strip("'"), "", False
            )
        subject = self._names[variables[0]]
        if any(isinstance(x, ast.Attribute) and x.attr in _MACHINERY for x in inside):
            return Guard(subject, "", False)
        match test.values[0] if isinstance(test, ast.BoolOp) else test:
            case ast.Compare(left, [ast.IsNot() | ast.NotEq()], [ast.Name(name)]) if name not in self._names:
                value = self._script.constants[name]
                if isinstance(left, ast.Call) and ast.unparse(left.func) == "type":
                    is_plain = value.__module__ != "builtins" and variables[0] not in self._layouts
                    return Guard(subject, f"of type {_short(value)}", is_plain)
                is_code = callable(value) or inspect.ismodule(value) or inspect.isdatadescriptor(value)
                return Guard(self._text(left), _short(value), not is_code)
        return Guard(subject, f"such that not ({self._text(test)})", True)

    def _text(self, node: ast.expr) -> str:
        constants = self._script.constants
        match node:
            case ast.Name(name):
                return _short(constants[name]) if name in constants else self._names.get(name, name)
            case ast.Subscript(ast.Name(owner), ast.Name(key)) if type(constants.get(key)) is str:
                held = constants.get(owner)
                if isinstance(held, MappingProxyType) or (isinstance(held, dict) and "__name__" in held):
                    return constants[key]  # a name in a class or a module
                if (text := self._names.get(owner, "")).endswith(".__dict__"):
                    return text.removesuffix("__dict__") + constants[key]
        copy = ast.parse(ast.unparse(node), mode="eval")
        for name_node in (x for x in ast.walk(copy) if isinstance(x, ast.Name)):
            name_node.id = self._text(ast.Name(name_node.id))
        return ast.unparse(copy)
