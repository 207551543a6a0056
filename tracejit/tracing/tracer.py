"""The state of one trace, and the way that it makes calls."""

import dis
import enum
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType, UnionType
from typing import Any, TypeVar

import numpy as np

from tracejit import ops
from tracejit.device_arrays import DeviceArray
from tracejit.errors import Unsupported, Warns
from tracejit.hlo import LOCATION, Instruction, Location, Op, ShapeError
from tracejit.ops.host.local_warnings import Filter
from tracejit.reasons import Reason
from tracejit.rules import Abstract, Array, BoundRule, Number, Scalar, ShapedArray, Trace, concrete, find_rule
from tracejit.rules.core.context import Errors
from tracejit.rules.float_errors.watching import on_constants
from tracejit.rules.host import routine_calls
from tracejit.tracing.control.heap_snapshots import HeapSnapshot
from tracejit.tracing.effects import warning_filters
from tracejit.tracing.effects.chains import Effects
from tracejit.tracing.effects.error_state import ErrorState
from tracejit.tracing.effects.printing import Printing
from tracejit.tracing.effects.random_before import Draws
from tracejit.tracing.lists.growing import Lists
from tracejit.tracing.lists.tapes import is_growing
from tracejit.tracing.models import memmaps, standard_library
from tracejit.tracing.models.model_table import MODELS
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.outside.scalar_guards import Formulas
from tracejit.tracing.python import object_model
from tracejit.tracing.python.frame import Frame
from tracejit.tracing.python.hidden_calls import require_inert
from tracejit.tracing.python.kinds import (
    ATOMS,
    CONTAINERS,
    OpenRange,
    Raised,
    Stepped,
    Text,
    Wrapper,
    definite,
    describe,
    is_atom,
    is_builtin,
    map_leaves,
    parts,
    type_of,
)
from tracejit.tracing.safepoints.placement import Safepoints

E = TypeVar("E", bound=BaseException)

# Compile time grows with the number of array operations, which unrolling a loop multiplies.
MAX_OPERATIONS = 4000
# This bounds the time spent on a function that loops for long without them.
MAX_STEPS = 300_000

_DISPATCHER = type(np.concatenate)
_PLACEHOLDER = getattr(functools, "Placeholder", object())
_NUMPY_VALUES = (Abstract, np.generic)
_TRACED = (Abstract, Stepped, BoundRule, Op, type)


def _is_deliberate(error: Exception) -> bool:
    """Whether a rule raised this because NumPy would, rather than through a fault of its own."""
    if isinstance(error, ShapeError | NotImplementedError | AssertionError):
        return False
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    return last is not None and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def _passes_through(callee: Any) -> bool:
    """Whether the arguments only become the variables of a frame."""
    function = callee.__func__ if type(callee) is MethodType else callee
    return type(function) is FunctionType and id(function) not in MODELS and not find_rule(function)


class Tracer(Trace):
    """Exceptions travel through traced code as real ones.

    The user's handlers see only those marked `expected`, which the plain function certainly raises
    too. Any other ends the trace, so a fault in the tracer cannot become a wrong result.
    """

    def __init__(
        self, outside: Outside, is_cautious: bool = False, lists_grow: bool = True, pauses: bool = True
    ) -> None:
        """A cautious trace unrolls loops and specialises on conditions wherever it can."""
        self.outside = outside
        self.is_cautious = is_cautious
        self.frames: list[Frame] = []
        # For each loop or branch that is being traced, the iterators that it must leave alone.
        self.guarded_iterators: list[set[int]] = []
        self.has_mixed = self.has_uncounted_loop = False
        self.rolled = self.branched = 0
        self.formulas = Formulas(outside)
        self.errors = ErrorState(self)
        self.filter_blocks: list[Any] = []  # each `catch_warnings` that has been entered
        self.may_warn = False  # whether it fails where the plain function calls `warnings.warn`
        self.draws = Draws(self)
        self.effects = Effects(self)
        self.printing = Printing(self)
        self.safepoints = Safepoints(self, pauses)
        self.callee: Any = None  # what the call that is traced has called
        self.lists = Lists(self, lists_grow and not is_cautious)
        self.failures: list[Instruction] = []
        self._branches: list[tuple[int, Instruction, bool]] = []  # each with the failures before it
        self.prints: list[tuple[tuple[Any, ...], dict[str, Any], Any]] = []  # strings, options and file
        self.generators: list[Frame] = []
        self.handling: BaseException | None = None
        self.source: Location | None = None
        self.pure_calls: dict[Any, bool] = {}  # of functions behind `lru_cache`: whether each reads data
        self.operations = 0
        self.steps = 0
        self._expected: dict[int, tuple[BaseException, bool]] = {}

    def fail_if(self, condition: Instruction, reason: Reason | None = None) -> None:
        self.failures.append(condition)

    @contextmanager
    def assuming(self, condition: Instruction, is_true: bool) -> Iterator[None]:
        """What is traced in this context runs only if the condition has this value."""
        self._branches.append((len(self.failures), condition, is_true))
        try:
            yield
        finally:
            self._branches.pop()

    def obstacles(self) -> list[Instruction]:
        flags = self.failures[:]
        for position, condition, is_true in reversed(self._branches):
            flags.insert(position, ops.not_(condition) if is_true else condition)
        return flags

    def ignores(self, warning: str) -> bool:
        return warning_filters.ignores(self, warning)

    def own_filters(self) -> list[Filter]:
        front, back = warning_filters.added(self)
        # One that goes last and ignores may never be reached.
        return [*front, *(entry for entry in back if entry[0] != "ignore")]

    def watched_errors(self) -> Errors:
        return self.errors.watched()

    def observe(self, function: Callable[[], Any]) -> Any:
        self.outside.guard_call(function)
        return function()

    def has_failure(self, condition: Instruction) -> bool:
        return condition in self.failures

    def specialise(self, parameter: Instruction) -> Any:
        return self.outside.specialise(parameter)

    def example(self, parameter: Instruction) -> Any:
        given = zip(self.outside.boundary.parameters, self.outside.inputs)
        real = next((real for each, (_, real) in given if each is parameter), None)
        return None if isinstance(real, ShapedArray | DeviceArray) else real

    def settle(self, abstract: Abstract) -> Any:
        return self.formulas.settle(abstract) if self.formulas.is_derived(abstract) else None

    def move_to(self, source: Location) -> None:
        self.source = source
        LOCATION.set(source)

    def count_step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise Unsupported(f"unrolling its loops takes more than {MAX_STEPS:,} steps")

    def count_operation(self) -> None:
        self.operations += 1
        if self.operations > MAX_OPERATIONS:
            raise Unsupported(f"unrolling its loops gives more than {MAX_OPERATIONS:,} array operations")

    @property
    def is_exhausted(self) -> bool:
        return self.steps > MAX_STEPS or self.operations > MAX_OPERATIONS

    @property
    def is_conditional(self) -> bool:
        return bool(self.guarded_iterators)

    def require_unconditional(self, action: str) -> None:
        if self.is_conditional:
            raise Unsupported(f"{action} in a rolled loop or under a branch on data cannot be compiled")

    def before_advancing(self, iterator: Any) -> None:
        """An iterator cannot be put back, so one that outlives a branch must not move inside it."""
        if any(self.guarded_iterators) and HeapSnapshot(self.outside, [iterator]).iterators & set().union(
            *self.guarded_iterators
        ):
            self.require_unconditional("advancing an iterator that is used again")

    def expected(self, error: E, verbatim: bool = False) -> E:
        """`verbatim` says that the message is the real one too, and not just the type."""
        self._expected.setdefault(id(error), (error, verbatim))
        return error

    def require_verbatim(self, error: BaseException) -> None:
        if self.is_expected(error) and not self._expected[id(error)][1]:
            raise Unsupported(f"reading the message of this {type(error).__name__} cannot be compiled")

    def is_expected(self, error: BaseException) -> bool:
        return id(error) in self._expected

    # Calls

    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.has_mixed and not _passes_through(callee):
            for value in (callee, *args, *kwargs.values()):
                definite(value)
        if (
            args
            and is_growing(args[0])
            and (result := self.lists.call(callee, *args, **kwargs)) is not NotImplemented
        ):
            return result
        target = routine_calls.target_of(callee)
        if target is None:
            return self._trace_call(callee, *args, **kwargs)
        failures, progress = len(self.failures), (self.operations, self.steps, self.handling)
        token = self.safepoints.chain.token.value
        try:
            if not routine_calls.is_wrapper(target):
                return self._trace_call(callee, *args, **kwargs)
        except Unsupported as stop:
            if type(stop) not in (Unsupported, Raised, Warns):
                raise
        except Exception as error:
            if self.is_expected(error):
                raise
        # The routine is pure, so nothing else is left of the attempt.
        del self.failures[failures:]
        if self.safepoints.chain.token.value is not token:
            self.safepoints.chain.token.replace(token)
        self.operations, self.steps, self.handling = progress
        result = self.apply(functools.partial(routine_calls.on_host, callee), *args, **kwargs)
        return memmaps.typed(self, result, callee, args, kwargs)

    def _trace_call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if model := MODELS.get(id(callee)):
            return model(self, *args, **kwargs)
        kind = type(callee)
        if kind is MethodType:
            if isinstance(callee.__self__, Stepped):
                return callee(*args, **kwargs)
            return self.call(callee.__func__, callee.__self__, *args, **kwargs)
        if rule := find_rule(callee):  # noqa: SIM102
            if (result := self.apply(rule, *args, **kwargs)) is not NotImplemented:
                if id(callee) in standard_library.PURE and not kwargs:
                    self.formulas.record(result, callee, args)
                return memmaps.typed(self, result, callee, args, kwargs)
        if kind is FunctionType:
            return Frame(self, callee, args, kwargs).run()
        if kind is _DISPATCHER and type(callee.__wrapped__) is FunctionType:
            self._expose((args, kwargs))  # so that no argument can have an __array_function__
            return self.call(callee.__wrapped__, *args, **kwargs)
        if kind is functools.partial and not any(arg is _PLACEHOLDER for arg in callee.args):
            return self.call(callee.func, *callee.args, *args, **(callee.keywords | kwargs))
        if isinstance(callee, Wrapper):
            return self.call(self.outside.known(callee.__wrapped__), *args, **kwargs)
        if method := object_model.special(self, callee, "__call__"):
            return self.call(method, *args, **kwargs)
        if isinstance(callee, type) and (not is_builtin(callee) or issubclass(callee, BaseException)):
            return object_model.instantiate(self, callee, *args, **kwargs)
        return standard_library.call_in_c(self, callee, *args, **kwargs)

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
        """Run a rule."""
        self.count_operation()
        self._expose((*args, *kwargs.values()))
        return self.consult(rule, *args, **kwargs)

    def consult(self, rule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a rule that adds no operation, on arguments that hold no containers."""
        try:
            return rule(*args, **kwargs)
        except Exception as error:
            if self.is_expected(error) or _is_deliberate(error):
                raise self.expected(error) from None
            raise Raised(error) from None

    def compute(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A pure builtin or operator on numbers: by its rule, unless all of them are Python's and known."""
        if any(isinstance(leaf, _NUMPY_VALUES) for leaf in self.leaves((*args, *kwargs.values()))):
            rule = find_rule(function)
            if rule and (result := self.apply(rule, *args, **kwargs)) is not NotImplemented:
                if not kwargs:
                    self.formulas.record(result, function, args)
                return memmaps.typed(self, result, function, args, kwargs)
            with on_constants():
                return self.native(function, *self.plain(args), **self.plain(kwargs))
        return self.native(function, *self.plain(args), **self.plain(kwargs))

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
            raise Unsupported(f"{describe(function)} on these values cannot be compiled")
        return result

    # Values on their way to code that the tracer does not step through

    def opened(self, value: Any) -> Any:
        """A container or a known value, whose own contents are all there. Its items may be anything."""
        kind = type(value)
        if is_growing(value):
            raise Unsupported("this use of a list that grows in a rolled loop cannot be compiled")
        if kind in CONTAINERS or isinstance(value, tuple):
            if kind is frozenset or isinstance(value, tuple) or id(value) in self.outside.mirrors:
                return self.outside.open(value)
            if self.outside.place(value) is None:
                return value
            raise Unsupported(f"a {kind.__name__} from outside cannot be compiled")
        return value if kind is slice else self.plain(value)

    def unread(self, container: Any) -> Any:
        """Like `opened`, for a caller that only appends or stores, or reads by `outside.item`."""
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

    def _expose(self, values: Any) -> None:
        """Make sure that a rule will meet nothing whose reading needs a guard."""
        for leaf in self.leaves(values):
            if type(definite(leaf)) in ATOMS or isinstance(leaf, _TRACED) or is_atom(leaf):
                continue
            place, kind = self.outside.place(leaf), type(leaf)
            if not (place and place.unchanging) and not (is_builtin(kind) and (callable(leaf) or not place)):
                raise Unsupported(f"passing a {type_of(leaf).__name__} to NumPy cannot be compiled")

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
        raise Unsupported(f"this use of a {type_of(value).__name__} cannot be compiled")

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
            raise Unsupported(f"a {kind.__name__} as a key cannot be compiled")
        self.outside.pin(value)
        return value
