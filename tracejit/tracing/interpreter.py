"""What models, effects and the object model may ask of the tracer."""

import enum
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import UnionType
from typing import Any

import numpy as np

from tracejit.errors import Unsupported, a_or_an, is_numpy_error
from tracejit.hlo import Op
from tracejit.reasons import Reason
from tracejit.rules import Abstract, Array, BoundRule, Number, Scalar, concrete
from tracejit.tracing.control.heap_snapshots import HeapSnapshot
from tracejit.tracing.lists.tapes import is_growing
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.outside.scalar_guards import Formulas
from tracejit.tracing.python.hidden_calls import require_inert
from tracejit.tracing.python.kinds import (
    ATOMS,
    CONTAINERS,
    OpenRange,
    Raised,
    Stepped,
    Text,
    definite,
    describe,
    is_atom,
    is_builtin,
    map_leaves,
    parts,
    type_of,
)
from tracejit.tracing.state import TraceState

_TRACED = (Abstract, Stepped, BoundRule, Op, type)


class Interpreter(TraceState):
    """The tracer, as the modules below it see it. They import this class, and never `Tracer`.

    It has the `TraceState`, the `outside` world, ways to call things (`call`, `apply`, `native`), and ways to
    prepare values for code that is not traced (`opened`, `plain`, `key`). It knows none of the features that
    are built on it: each keeps its state in a class of its own, as in `tracer.part(Effects).emit(...)`.
    """

    def __init__(self, outside: Outside, is_cautious: bool = False) -> None:
        super().__init__()
        self.outside, self.formulas = outside, Formulas(outside)
        self.is_cautious = is_cautious  # it unrolls loops and specialises on conditions wherever it can
        self.pure_calls: dict[Any, bool] = {}  # of functions behind `lru_cache`: whether each reads data

    def before_advancing(self, iterator: Any) -> None:
        """An iterator cannot be put back, so one that outlives a branch must not move inside it."""
        guarded = set[int]().union(*self.guarded_iterators)
        if guarded and HeapSnapshot(self.outside, [iterator]).iterators & guarded:
            self.require_unconditional("advancing an iterator that is used again")

    # Calls

    @abstractmethod
    def compute(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A pure builtin or operator on numbers: by its rule, unless all of them are Python's and known."""

    def call_back(self, callee: Any, /, *args: Any) -> Any:
        """A call that C code makes. `native` would take a fault of the tracer's for that code's own error."""
        self.count_step()
        try:
            return self.call(callee, *args)
        except Exception as error:
            if self.is_expected(error):
                raise
            raise Raised(error) from None

    def apply(self, rule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a rule, as one array operation."""
        self.count_operation()
        self.expose((*args, *kwargs.values()))
        return self.consult(rule, *args, **kwargs)

    def consult(self, rule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a rule that adds no operation, on arguments that hold no containers."""
        try:
            return rule(*args, **kwargs)
        except Exception as error:
            if self.is_expected(error) or is_numpy_error(error):
                raise self.expected(error) from None
            raise Raised(error) from None

    def native(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run pure C code for real. The caller vouches for the arguments."""
        try:
            result = function(*args, **kwargs)
        except (RecursionError, MemoryError):
            raise
        except Exception as error:
            verbatim = all(type(value) in ATOMS for value in (*args, *kwargs.values()))
            raise self.expected(error, verbatim) from None
        if type(result) is np.ndarray:
            raise Unsupported(Reason.NO_RULE, f"{describe(function)} on these values cannot be compiled")
        return result

    # Values on their way to code that the tracer does not step through

    def opened(self, value: Any) -> Any:
        """A container with all of its own items read from outside, or else a known value."""
        kind = type(value)
        if is_growing(value):
            raise Unsupported(Reason.GROWING_LIST, "it uses a list that grows in a rolled loop in this way")
        if kind in CONTAINERS or isinstance(value, tuple):
            if kind is frozenset or isinstance(value, tuple) or id(value) in self.outside.mirrors:
                return self.outside.open(value)
            if self.outside.place(value) is None:
                return value
            raise Unsupported(Reason.OBJECT_TYPE, f"{a_or_an(kind)} from outside cannot be compiled")
        return value if kind is slice else self.plain(value)

    def unread(self, container: Any) -> Any:
        """Like `opened`, but a container from outside stays unread, for a caller that only stores to it."""
        is_unread = self.outside.is_closed(container) and not is_growing(container)
        return container if is_unread else self.opened(container)

    def leaves(self, value: Any) -> Iterator[Any]:
        """Everything inside nested containers, which are opened on the way."""
        return (each for each, is_leaf in self._walk(value) if is_leaf)

    def _walk(self, value: Any) -> Iterator[tuple[Any, bool]]:
        pending, seen = [value], set()
        while pending:
            value = pending.pop()
            kind = type(value)
            is_leaf = kind not in CONTAINERS and kind is not slice and not issubclass(kind, tuple)
            yield value, is_leaf
            if not is_leaf and id(value) not in seen:
                seen.add(id(value))
                pending += parts(self.opened(value)) or ()

    def require_inert(self, value: Any) -> None:
        """Make sure that C code will run none of the user's methods as it reads this."""
        for each, _ in self._walk(value):
            if isinstance(each, tuple | type | enum.Enum) and not is_builtin(type(each)):
                require_inert(self.outside.script, type(each))

    def expose(self, values: Any) -> None:
        """Make sure that a rule will meet nothing whose reading needs a guard."""
        for leaf in self.leaves(values):
            if type(definite(leaf)) in ATOMS or isinstance(leaf, _TRACED) or is_atom(leaf):
                continue
            place, kind = self.outside.place(leaf), type(leaf)
            if not (place and place.unchanging) and not (is_builtin(kind) and (callable(leaf) or not place)):
                raise Unsupported(Reason.OBJECT_TYPE, f"it passes {a_or_an(type_of(leaf))} to NumPy")

    def plain(self, value: Any) -> Any:
        """A copy that is wholly known, at the price of specialising on the numbers in it."""
        if type(value) in ATOMS:
            return value
        self.require_inert(value)
        return map_leaves(self._plain_leaf, value)

    def _plain_leaf(self, value: Any) -> Any:
        if type(definite(value)) is OpenRange:
            return value.known()
        if is_atom(value) or isinstance(value, type | enum.Enum | UnionType):
            return value
        if isinstance(value, Number | Scalar):
            return concrete(value)
        if type(value) is Text:
            return value.function(*self.plain(value.args), **self.plain(value.kwargs))
        is_inert = type(value) in CONTAINERS and type(value) is not defaultdict  # whose factory C may call
        if is_inert and all(is_atom(v) or isinstance(v, enum.Enum) for v in self.leaves(value)):
            return value
        raise Unsupported(Reason.OBJECT_TYPE, f"this use of {a_or_an(type_of(value))} cannot be compiled")

    def key(self, value: Any) -> Any:
        """The value as a key of a real dict or set."""
        kind = type(definite(value))
        if kind in ATOMS or kind is frozenset:
            return value
        if isinstance(value, Array) or kind in (list, dict, set):
            raise self.expected(TypeError(f"unhashable type: {type_of(value).__name__!r}"))
        if isinstance(value, type | enum.Enum) and not is_builtin(kind):
            require_inert(self.outside.script, kind, is_key=True)
        if isinstance(value, Abstract | Text | type | enum.Enum) or is_atom(value):
            return self._plain_leaf(value)
        methods = self.outside.lookup(kind, "__hash__"), self.outside.lookup(kind, "__eq__")
        if methods == (tuple.__hash__, tuple.__eq__):
            return tuple.__new__(kind, map(self.key, value))
        if methods != (object.__hash__, object.__eq__):
            raise Unsupported(Reason.OBJECT_TYPE, f"{a_or_an(kind)} as a key cannot be compiled")
        self.outside.pin(value)
        return value
