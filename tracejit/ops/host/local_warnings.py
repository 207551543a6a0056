"""Warning filters for one thread alone. Those of `warnings.catch_warnings` hold for the whole process.

Python looks the filters up anew for each warning. From 3.14 on it asks a context variable first. Before,
it reads the attribute `warnings.filters`, which is therefore a property while any thread has its own.
Neither touches the process's list, or the records of which warnings have been shown.
"""

import importlib
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

# An entry of `warnings.filters`: an action, a message, a category, a module and a line.
Filter = tuple[str, Any, Any, Any, int]
Rewrite = Callable[[list[Filter]], list[Filter]]

# The filters that a host call can have before its caller's.
OWN_FILTERS: dict[str, Filter] = {
    "raise_warnings": ("error", None, Warning, None, 0),
    "ignore_warnings": ("ignore", None, Warning, None, 0),
    "ignore_runtime_warnings": ("ignore", None, RuntimeWarning, None, 0),
}

_NAMES = vars(warnings)
_CONTEXT: ContextVar[Any] | None = _NAMES.get("_warnings_context")
# Whether `catch_warnings` keeps its filters in that variable too.
ARE_CONTEXTUAL = bool(getattr(sys.flags, "context_aware_warnings", False))

_REWRITE: ContextVar[Rewrite | None] = ContextVar("tracejit_filters", default=None)
_users: list[None] = []  # counts those that need the property; a list does so atomically
_latest = threading.local()


def filters_in_force() -> list[Filter]:
    """The user's own, whatever this thread has in their place."""
    return _users_context()._filters if _CONTEXT else _NAMES["filters"]


def _users_context() -> Any:
    context = _NAMES["_get_context"]()
    return context.outer if type(context) is _Context else context


class _Rewritten(list[Filter]):
    """This thread's filters. A library's own `catch_warnings` may save, copy and change the real ones."""

    def __init__(self, real: list[Filter]) -> None:
        rewrite = _REWRITE.get()
        super().__init__(rewrite(real) if rewrite else real)
        self.real = real
        _latest.filters = self  # Python drops its reference if another thread warns during its search

    def __getitem__(self, index: Any) -> Any:
        return _Rewritten(self.real[:]) if index == slice(None) else super().__getitem__(index)

    def insert(self, index: Any, entry: Filter) -> None:
        self.real.insert(index, entry)

    def append(self, entry: Filter) -> None:
        self.real.append(entry)


class _Module(ModuleType):
    @property
    def filters(self) -> list[Filter]:
        return _Rewritten(_NAMES["filters"]) if _REWRITE.get() else _NAMES["filters"]

    @filters.setter
    def filters(self, value: list[Filter]) -> None:
        _NAMES["filters"] = value.real if type(value) is _Rewritten else value

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)


# What the type of an ordinary module may be.
MODULE_TYPES = (ModuleType, _Module)


class _Context:
    """Stands in front of the user's context."""

    def __init__(self, outer: Any) -> None:
        self.outer, self.log = outer, None

    @property
    def _filters(self) -> list[Filter]:
        return _Rewritten(self.outer._filters)

    def copy(self) -> "_Context":
        return _Context(self.outer.copy())


class Filtered:
    """In this context, the thread's filters are what `rewrite` makes of the real ones, or else those."""

    __slots__ = ("_context", "_rewrite", "_token")

    def __init__(self, rewrite: Rewrite | None) -> None:
        self._rewrite = rewrite

    def __enter__(self) -> None:
        self._token = _REWRITE.set(self._rewrite)
        if _CONTEXT:
            self._context = _CONTEXT.set(_Context(_users_context()) if self._rewrite else _users_context())
        else:
            _users.append(None)
            warnings.__class__ = _Module

    def __exit__(self, *error: Any) -> None:
        _REWRITE.reset(self._token)
        if _CONTEXT:
            _CONTEXT.reset(self._context)
            return
        _users.pop()
        if not _users:
            warnings.__class__ = ModuleType


def as_errors(filters: list[Filter]) -> list[Filter]:
    """Filters under which a warning that would have been shown is raised."""
    kept = [entry if entry[0] == "ignore" else ("error", *entry[1:]) for entry in filters]
    return [*kept, ("error", None, Warning, None, 0)]


def forget_shown() -> None:
    """Let the warnings that are shown only once be given again, as entering `catch_warnings` does."""
    _NAMES["_filters_mutated"]()


class _Listener:
    """A filter's category, which notes what it is asked about."""

    def __init__(self) -> None:
        self.heard: list[type[Warning]] = []

    def __subclasscheck__(self, category: type[Warning]) -> bool:
        if issubclass(category, ResourceWarning | ImportWarning):
            return False  # a collection or an import has come in between
        self.heard.append(category)
        return True


@contextmanager
def swallowed() -> Iterator[list[type[Warning]]]:
    """This thread's warnings are not given. Their categories are listed instead."""
    listener = _Listener()
    with Filtered(lambda filters: [("ignore", None, listener, None, 0), *filters]):
        yield listener.heard
