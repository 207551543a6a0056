"""`copy.copy` and `copy.deepcopy`, of arrays, containers and objects that leave copying to Python."""

import copy
import copyreg
import enum
from collections import defaultdict, deque
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from tracejit.errors import Unsupported, a_or_an
from tracejit.reasons import Reason
from tracejit.rules import Number, Scalar
from tracejit.tracing.control.heap_snapshots import blank, is_instance
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.models.model_table import model
from tracejit.tracing.outside.sources import ABSENT
from tracejit.tracing.python import object_model
from tracejit.tracing.python.kinds import MAPPINGS, Text, definite, is_atom, type_of

_SHARED = Number | Scalar | Text | type | FunctionType | BuiltinFunctionType | enum.Enum
_HOOKS = (
    "__new__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs__",
    "__getnewargs_ex__", "__getattr__", "__getattribute__", "__slots__", "__del__",
)  # fmt: skip


class _Copier:
    def __init__(self, tracer: Interpreter, deep: bool) -> None:
        self.tracer, self.deep = tracer, deep
        self.hook = "__deepcopy__" if deep else "__copy__"
        self.copies: dict[int, tuple[Any, Any]] = {}  # by the original's id: it, and its copy

    def part(self, value: Any) -> Any:
        return self.copy(value) if self.deep else value

    def copy(self, value: Any) -> Any:
        if is_atom(definite(value)) or isinstance(value, _SHARED):
            return value
        if id(value) not in self.copies:
            self.tracer.count_step()
            self._fill(value)
        return self.copies[id(value)][1]

    def _start(self, value: Any, made: Any) -> Any:
        """Known before its parts are copied, since they may lead back to it."""
        return self.copies.setdefault(id(value), (value, made))[1]

    def _fill(self, value: Any) -> None:
        tracer, kind = self.tracer, type_of(value)
        if kind is np.ndarray:
            self._start(value, tracer.call(object_model.load(tracer, value, "copy"), "K"))
        elif kind is list or kind is deque:
            made = self._start(value, [] if kind is list else deque(maxlen=value.maxlen))
            made.extend(map(self.part, tracer.opened(value)))
        elif kind in MAPPINGS:
            made = self._start(value, defaultdict(value.default_factory) if kind is defaultdict else kind())
            made.update((self.part(key), self.part(item)) for key, item in tracer.opened(value).items())
        elif kind is set or kind is frozenset:
            members = tracer.opened(value)
            self._start(value, kind(list(map(self.copy, members))) if self.deep else members.copy())
        elif (method := object_model.special(tracer, value, self.hook)) and not self.deep:
            self._start(value, tracer.call(method))
        elif not method and (kind is tuple or (isinstance(value, tuple) and "_make" in vars(kind))):
            items = list(map(self.part, value))
            is_same = kind is tuple and all(a is b for a, b in zip(items, value))
            self._start(value, value if is_same else tuple.__new__(kind, items))
        elif not method and is_instance(value) and self._has_no_hooks(kind):
            members = tracer.opened(object_model.instance_dict(tracer, value))
            made = self._start(value, blank(kind))
            vars(made).update({name: self.part(item) for name, item in members.items()})
        else:
            raise Unsupported(Reason.OBJECT_TYPE, f"copying {a_or_an(kind)} cannot be compiled")

    def _has_no_hooks(self, kind: type) -> bool:
        lookup = self.tracer.outside.lookup
        self.tracer.outside.guard_call(copyreg.dispatch_table.__contains__, kind)
        return kind is SimpleNamespace or (
            kind not in copyreg.dispatch_table
            and all(lookup(kind, name) is vars(object).get(name, ABSENT) for name in _HOOKS)
        )


@model(copy.copy)
def _copy(tracer: Interpreter, x: Any) -> Any:
    return _Copier(tracer, deep=False).copy(x)


@model(copy.deepcopy)
def _deep_copy(tracer: Interpreter, x: Any) -> Any:
    copier = _Copier(tracer, deep=True)
    result = copier.copy(x)
    # An object that is met twice is copied once, so other calls must have these as distinct as they are now.
    originals = (value for value, made in copier.copies.values() if made is not value)
    names = [place.name for place in map(tracer.outside.place, originals) if place]
    if len(names) > 1:
        tracer.outside.script.require_distinct(names)
    return result
