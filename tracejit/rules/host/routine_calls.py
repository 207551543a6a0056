"""Runs a pure routine that has no kernel as a host call, between the compiled parts of a program."""

import contextlib
import functools
import inspect
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracejit import ops
from tracejit.errors import Unsupported, a_or_an
from tracejit.hlo import Instruction, Module, Shape
from tracejit.ops.host import call_spec, host_call
from tracejit.ops.host.call_spec import Argument, CallSpec, Const, Operand, Result
from tracejit.ops.host.local_warnings import swallowed
from tracejit.ops.host.pure_routines import find_routine, target_of
from tracejit.ops.primitives.control import elements
from tracejit.ops.primitives.custom_calls import pure_call, routine_name
from tracejit.ops.primitives.python_calls import SORTS, spec_of
from tracejit.reasons import Reason
from tracejit.rules.core import memory_order, moves
from tracejit.rules.core.abstract_values import NUMBER_DTYPES, Array, Number, Scalar, Value, supported
from tracejit.rules.core.arguments import NO_VALUE, type_of
from tracejit.rules.core.context import CURRENT
from tracejit.rules.core.partial_evaluation import concrete, constant_value
from tracejit.rules.core.registry import no_rule
from tracejit.rules.float_errors.ufunc_errors import reports_special_errors
from tracejit.rules.float_errors.watching import are_watched, error_policy, noted_errors
from tracejit.rules.host import sample_inputs

__all__ = ["is_wrapper", "on_host", "sole_routine", "target_of"]

# A call on constants is made once, while tracing, if its results have no more elements than this.
MAX_FOLDED = 1 << 16
# A routine is not tried on a larger int from the data, if the plain function would not have called it.
MAX_UNREACHED = 1 << 10
# Stepping into these only leads to C, by way of many guards.
_WRAPPERS = tuple(f"scipy.{name}." for name in ("linalg", "fft", "ndimage", "signal", "interpolate"))
_FILTER = re.compile(r"scipy\.ndimage\.((\w+_filter|convolve|correlate)(1d)?|grey_\w+|sobel|prewitt|laplace)")
_PLUMBING = (ops.parameter, ops.constant, ops.tuple_, ops.get_tuple_element, ops.transpose, ops.or_)

# Makes the abstract result from the call's results.
Build = Callable[[Iterator[Instruction]], Any]


def is_wrapper(target: str) -> bool:
    """Whether the routine is better called at once than stepped into."""
    return target.startswith(_WRAPPERS)


def sole_routine(module: Module, on_gpu: bool) -> str | None:
    """The routine's name, if the program is nothing but one host call."""
    work = [node for node in module.entry.instructions if node.op not in _PLUMBING]
    if len(work) != 1 or not (call := work[0]).op.calls_python or call.op.has_effect:
        return None
    if (on_gpu and call.op in SORTS) or spec_of(call).result == call_spec.PaddedResult(is_counted=True):
        return None
    # A ufunc is a host call only for the sake of its errors.
    return None if isinstance(find_routine(routine_name(call)), np.ufunc) else routine_name(call)


@dataclass(frozen=True)
class Chosen:
    """An argument that is `vector[mask]`, for a routine whose result's shape does not depend on it."""

    vector: Instruction
    mask: Instruction


class Arguments:
    """Abstract arguments as a `CallSpec`, and the operands that it refers to.

    An effect gives the number of operands that come before these. Its integers are not specialised on.
    """

    def __init__(
        self, args: Sequence[Any], kwargs: dict[str, Any], copied: bool = False, effect_operands: int = 0
    ) -> None:
        self.operands: list[Instruction] = []
        self._copied, self._first = copied, effect_operands
        # An effect does not look at the identity of its arguments.
        self._aliases = {} if effect_operands else _aliases([*args, *kwargs.values()])
        self._mentioned: set[int] = set()
        positional = tuple(map(self._describe, args))
        self.spec = CallSpec(positional, tuple((name, self._describe(x)) for name, x in kwargs.items()))

    def bind(self, routine: Any) -> Callable[..., Any]:
        """The routine as a function of real values for the operands."""
        call = host_call.bound(routine, self.spec, self._first + len(self.operands))
        return functools.partial(call, *[None] * self._first)

    def _operand(self, value: Instruction) -> int:
        self.operands.append(value)
        return self._first + len(self.operands) - 1

    def _describe(self, value: Any) -> Argument:
        if (alias := self._aliases.get(id(value))) is None:
            return self._describe_anew(value)
        if alias in self._mentioned:
            return call_spec.Shared(alias)
        self._mentioned.add(alias)
        return call_spec.Shared(alias, self._describe_anew(value))

    def _describe_anew(self, value: Any) -> Argument:
        if isinstance(value, Array):
            order = _memory_order(value.strides, value.shape)
            number = self._operand(moves.transpose(value.read(), order))
            return Operand(number, tuple(moves.inverse(order)), self._copied)
        if type(value) is Chosen:
            return call_spec.Masked(self._operand(value.mask), self._operand(value.vector))
        if isinstance(value, Number | Scalar):
            if not self._first and value.dtype.kind in "biu":  # it may well set the result's shape
                with contextlib.suppress(Unsupported):
                    if (
                        abs(known := concrete(value)) <= MAX_UNREACHED
                        or sample_inputs.is_reached() is not False
                    ):
                        return self._describe(known)
            return call_spec.ScalarOperand(self._operand(value.read()), is_python=isinstance(value, Number))
        if type(value) in (tuple, list, slice):
            items = (value.start, value.stop, value.step) if type(value) is slice else value
            return call_spec.Group(type(value), tuple(map(self._describe, items)))
        return Const(_constant(value))


def _mutable(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, Array) or type(value) is list:
            yield value
        if type(value) in (tuple, list):
            yield from _mutable(value)


def _is_one_object(a: Any, b: Any) -> bool:
    if a is b or list in (type(a), type(b)) or (a.dtype, a.shape, a.strides) != (b.dtype, b.shape, b.strides):
        return a is b
    # Only a loop's first trip could be given one array twice, and its other trips must be like it.
    return not (a.storage.lender or b.storage.lender) and CURRENT.get().call(operator.is_, a, b)


def _aliases(values: Sequence[Any]) -> dict[int, int]:
    """By their ids, a number for the arrays and lists that are passed more than once."""
    firsts: list[Any] = []
    names = {}
    for value in _mutable(values):
        number = next((n for n, first in enumerate(firsts) if _is_one_object(first, value)), None)
        if number is None:
            firsts.append(value)
        else:
            names[id(value)] = names[id(firsts[number])] = number
    return names


def _constant(value: Any) -> Any:
    """The value as a routine gets it. NumPy's types must be among those that are compiled."""
    if value is None or value is NO_VALUE or type(value) in (bool, int, float, complex, str, range):
        return value
    if isinstance(value, np.dtype):
        return np.dtype(supported(value).type)
    if isinstance(value, np.number | np.bool_):
        return supported(value.dtype).type(value)
    if isinstance(value, type) and value in NUMBER_DTYPES:
        return value
    if isinstance(value, type) and issubclass(value, np.number | np.bool_):
        return supported(np.dtype(value)).type
    raise Unsupported(
        Reason.OBJECT_TYPE, f"passing {a_or_an(type_of(value))} to a routine that is not compiled"
    )


def _memory_order(strides: Sequence[int], dims: Sequence[int]) -> tuple[int, ...]:
    """Empty for C order."""
    return () if host_call.is_in_order(strides, dims) else memory_order.stride_order(tuple(strides))


def holding_with_strides(value: Instruction, strides: tuple[int, ...]) -> Any:
    """A new array with these strides, which decide whether `ravel` copies, and so what a write reaches."""
    order, itemsize = memory_order.stride_order(strides), value.dtype.itemsize
    axes = [axis for axis in order if value.dims[axis] > 1]
    if memory_order.is_dense(value.dims, strides, itemsize, order):
        return Array.holding(value, None if axes == sorted(axes) else order)
    # The view is a slice of a dense array, each of whose rows holds a whole number of the next ones.
    pitches = [*(abs(strides[axis]) for axis in axes[:-1]), itemsize]
    steps = [*[1] * (len(axes) - 1), abs(strides[axes[-1]]) // itemsize]
    reaches = [(value.dims[axis] - 1) * step + 1 for axis, step in zip(axes, steps)]
    is_slice = all(strides[axis] and strides[axis] % itemsize == 0 for axis in axes) and all(
        outer % inner == 0 and outer >= inner * reach
        for (outer, inner), reach in zip(itertools.pairwise(pitches), reaches[1:])
    )
    if not is_slice:
        raise no_rule(f"a library call whose result has the strides {strides}")
    lengths = [reaches[0], *(outer // inner for outer, inner in itertools.pairwise(pitches))]
    view = Array.holding(moves.full(tuple(lengths), 0, value.dtype))[
        tuple(
            slice(0, reach, step) if strides[axis] > 0 else slice(reach - 1, None, -step)
            for axis, reach, step in zip(axes, reaches, steps)
        )
    ]
    view = view.transpose(moves.inverse([sorted(axes).index(axis) for axis in axes]))
    view = view[tuple(slice(None) if size > 1 else None for size in value.dims)]
    view.write(value)
    return view


class Form:
    """A sample result's structure: its `Result`, the arrays in it, and how to `build` an abstract one."""

    def __init__(self, result: Any) -> None:
        self.leaves: list[NDArray[Any]] = []
        self.result, self.build = self._describe(result)

    @property
    def shapes(self) -> list[Shape]:
        return [Shape.array(leaf.dtype, leaf.shape) for leaf in self.leaves]

    def _describe(self, value: Any) -> tuple[Result, Build]:
        kind = type(value)
        if kind is np.ndarray and value.flags.writeable:
            order = _memory_order(value.strides, value.shape)
            self.leaves.append(value.transpose(order) if order else value)
            back, strides = moves.inverse(order), value.strides
            return call_spec.ArrayResult(order), lambda rest: holding_with_strides(
                moves.transpose(next(rest), back), strides
            )
        if kind in NUMBER_DTYPES:
            self.leaves.append(np.array(value, NUMBER_DTYPES[kind]))
            return call_spec.ScalarResult(is_python=True), lambda rest: Number(next(rest))
        if isinstance(value, np.generic) and kind is np.dtype(value.dtype.name).type:
            self.leaves.append(np.array(value))
            return call_spec.ScalarResult(is_python=False), lambda rest: Scalar(next(rest))
        if value is None or kind is str:
            return Const(value), lambda rest: value
        if kind in (tuple, list) or (hasattr(kind, "_make") and not getattr(value, "__dict__", None)):
            parts, make = [self._describe(item) for item in value], getattr(kind, "_make", kind)
            sequence = call_spec.SequenceResult(kind.__name__, tuple(result for result, _ in parts))
            return sequence, lambda rest: make([build(rest) for _, build in parts])
        raise Unsupported(
            Reason.NO_RULE, f"a routine that is not compiled returns {a_or_an(kind)} that cannot be kept"
        )


def _by_name(routine: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        return {**kwargs, **inspect.signature(routine).bind(*args, **kwargs).arguments}
    except (TypeError, ValueError):
        return kwargs


def _refuse_writes(target: str, given: dict[str, Any]) -> None:
    for name, value in given.items():
        asks = name.startswith(("overwrite", "inplace")) and value is not False
        if asks or (name == "copy" and value is not True) or (name in ("out", "output") and _is_array(value)):
            raise Unsupported(
                Reason.NO_RULE, f"{target} with {name}= may write to an argument, and is not compiled"
            )


def _filter_into(output: Array, routine: Any, given: dict[str, Any]) -> Array:
    """An image filter sets every element of its `output`, and takes a dtype in its place."""
    others = {name: value for name, value in given.items() if name != "output"}
    if any(isinstance(x, Array) and x.storage is output.storage for x in others.values()):
        raise Unsupported(
            Reason.OVERLAP, f"{target_of(routine)} is not compiled when it filters an array in place"
        )
    filtered = on_host(routine, **others, output=output.dtype)
    if (filtered.shape, filtered.dtype) != (output.shape, output.dtype):
        raise Unsupported(Reason.NO_RULE, f"{target_of(routine)} is not compiled for this output")
    output.write(filtered.read())
    return output


def _is_array(value: Any) -> bool:
    return isinstance(value, Value) or (type(value) is tuple and any(map(_is_array, value)))


class _Lesson(NamedTuple):
    form: Form
    needs_copies: bool  # the routine refuses read-only memory, as much Cython code does
    is_constant: bool  # the result is the same in every call, and comes with no warning


def _try(target: str, arguments: Arguments, values: Sequence[NDArray[Any]]) -> tuple[Form, bool]:
    """The result's form, and whether the routine needs writable operands."""
    call = arguments.bind(find_routine(target))
    copies, needs_copies = [np.array(value, order="C") for value in values], False
    try:
        result = call(*map(host_call.as_operand, copies))
    except ValueError:
        result, needs_copies = call(*copies), True
    form = Form(result)
    for number, leaf in enumerate(form.leaves):
        supported(leaf.dtype)
        if any(np.may_share_memory(leaf, other) for other in (*copies, *form.leaves[:number])):
            raise Unsupported(
                Reason.NO_RULE, f"{target} returns arrays that share memory, and is not compiled"
            )
    if any(copy.tobytes() != value.tobytes() for copy, value in zip(copies, values)):
        raise Unsupported(Reason.NO_RULE, f"{target} writes to an argument, and is not compiled")
    return form, needs_copies


def _learn(target: str, arguments: Arguments) -> _Lesson:
    """Try the routine on sample inputs, until one gives a result."""
    errors = []
    with swallowed() as caught, noted_errors() as met:
        for values in sample_inputs.candidates(arguments.operands):
            try:
                form, needs_copies = _try(target, arguments, values)
            except Exception as error:
                errors.append(error)
                continue
            small = sum(leaf.size for leaf in form.leaves) <= MAX_FOLDED
            constant = small and all(constant_value(x) is not None for x in arguments.operands)
            is_quiet = constant and not (errors or caught or are_watched(met))
            return _Lesson(form, needs_copies, is_quiet and not _reports_errors(target))
    # Other data may do better, so the user's handlers must not see this error while tracing.
    raise AssertionError(f"{target} raised {type(errors[0]).__name__}")


def _reports_errors(target: str) -> bool:
    return target.startswith("scipy.") and reports_special_errors()


def _is_copied_in_order(arguments: Arguments, given: dict[str, Any]) -> bool:
    """Whether a sort's result has the shape of its first operand, and C order."""
    is_plain = arguments.spec.args[:1] == (Operand(0),) and given.get("axis", -1) is not None
    return is_plain and 0 not in given["a"].strides


def on_host(routine: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The rule for any pure routine."""
    target = target_of(routine)
    assert target is not None and all(name.isidentifier() for name in kwargs)
    given = _by_name(routine, args, kwargs)
    if _FILTER.fullmatch(target) and isinstance(given.get("output"), Array):
        return _filter_into(given["output"], routine, given)
    _refuse_writes(target, given)
    arguments = Arguments(args, kwargs)
    form, needs_copies, is_constant = _learn(target, arguments)
    if is_constant:
        return form.build(ops.literal(leaf.copy()) for leaf in form.leaves)
    if needs_copies:
        arguments = Arguments(args, kwargs, copied=True)
    in_place = target in host_call.IN_PLACE and _is_copied_in_order(arguments, given)
    spec = arguments.spec._replace(result=call_spec.InPlaceResult() if in_place else form.result)
    if target not in host_call.SILENT:
        spec = spec._replace(errors=error_policy())
    *values, failed = elements(pure_call(target, spec, arguments.operands, form.shapes))
    CURRENT.get().fail_if(failed, Reason.ROUTINE_FAILED)
    return form.build(iter(values))
