"""Arrays with axes whose length is known only at run time.

A bounded array is an ordinary one with padding, and an extent for each such axis that says which places
count. Padding may hold anything, so it must never reach a result or a failure. No ordinary rule sees a
bounded array: `registry` hands the call to `Bounded.take_over`, which looks in `BOUNDED_RULES`.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tracejit import ops
from tracejit.analysis.equality import same_value
from tracejit.errors import Unsupported, numpy_error
from tracejit.hlo import Instruction
from tracejit.reasons import Reason
from tracejit.rules.bounded.extents import Compaction, Extent, Prefix, Selection, Size
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import Array, Number, Scalar
from tracejit.rules.core.arguments import as_array, as_operand, as_shape, shape_of
from tracejit.rules.core.context import interval
from tracejit.rules.core.partial_evaluation import constant_value
from tracejit.rules.core.registry import RULES, Overriding, Rule, call_name, invalid, method, rule
from tracejit.rules.core.traced_terms import Term, fail_if
from tracejit.rules.core.views import AffineView
from tracejit.rules.float_errors.watching import watched

R = TypeVar("R", bound=Rule)
Sizes = tuple[Size, ...]
# The most elements that padding may bring a new array to, when its shape is computed from data.
MAX_BOUND = 1 << 25

# By the callee's id. A rule takes the callee's ordinary rule first, and may return NotImplemented.
BOUNDED_RULES: dict[int, Rule] = {}
BOUNDED_ATTRIBUTES: dict[str, Callable[[Bounded], Any]] = {}


class Bounded(Overriding):
    """An ndarray whose elements are those of `data` that `sizes` do not count as padding."""

    python_type = np.ndarray

    def __init__(self, data: Array, sizes: Sizes) -> None:
        self.data, self.sizes = data, sizes

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    def attribute(self, name: str) -> Any:
        if name not in BOUNDED_ATTRIBUTES:
            raise refusal(f"ndarray.{name}")
        return BOUNDED_ATTRIBUTES[name](self)

    def take_over(self, callee: Any, ordinary: Rule, args: Any, kwargs: Any) -> Any:
        if own := BOUNDED_RULES.get(id(callee)):
            try:
                result = own(ordinary, *args, **kwargs)
            except (ValueError, IndexError, TypeError) as error:
                # It may speak of the padded shape, so the real call need not raise it.
                raise refusal(f"{call_name(callee, args)} with these arguments") from error
            if result is not NotImplemented:
                return result
        try:
            args, kwargs = _unpadded((args, kwargs))
        except _VariesError:
            if _is_python(callee):
                return NotImplemented  # NumPy's own code is stepped into
            raise refusal(call_name(callee, args)) from None
        return ordinary(*args, **kwargs)


def refusal(what: str) -> Unsupported:
    """The refusal of something that has a rule only for arrays of a fixed shape."""
    return Unsupported(Reason.VARYING_LENGTH, f"{what} cannot be compiled where a length depends on data")


def _is_python(callee: Any) -> bool:
    return inspect.isfunction(inspect.unwrap(callee))


class Length(Number):
    """An axis's length. An array that is made with it gets the same padding."""

    def __init__(self, extent: Extent) -> None:
        super().__init__(extent.length)
        self.extent = extent


def bounded_rule(*callees: Any) -> Callable[[R], R]:
    """Register a rule for the calls of these callees that have a bounded array among their arguments."""

    def register(function: R) -> R:
        for callee in callees:
            BOUNDED_RULES[id(callee)] = function
            if id(callee) not in RULES and _is_python(callee):
                rule(callee)(lambda *args, **kwargs: NotImplemented)  # only a rule's call is taken over
        return function

    return register


def for_bounded_too(*callees: Any) -> Callable[[R], R]:
    """As `rule` and `method`, for a rule that can take bounded arrays itself."""

    def register(function: R) -> R:
        for callee in callees:
            owner = getattr(callee, "__objclass__", None)
            (method(callee.__name__, of=owner) if owner else rule(callee))(function)
        bounded_rule(*callees)(lambda _, /, *args, **kwargs: function(*args, **kwargs))
        return function

    return register


class _VariesError(Exception):
    """A length differs from call to call."""


def _unpadded(obj: Any) -> Any:
    """Arguments with ordinary arrays in place of bounded ones whose masks are constants."""
    if type(obj) in (tuple, list):
        return type(obj)(map(_unpadded, obj))
    if type(obj) is dict:
        return {key: _unpadded(item) for key, item in obj.items()}
    if isinstance(obj, tuple | list):
        raise _VariesError
    if not isinstance(obj, Bounded):
        return obj
    lengths = [size if isinstance(size, int) else constant_value(size.length) for size in obj.sizes]
    if any(length is None for length in lengths):
        raise _VariesError
    return fitted(obj, tuple(map(int, lengths)))


def view_of(data: Array, sizes: Sequence[Size]) -> Any:
    """A bounded array, or an ordinary one if all of the sizes are known."""
    known = tuple(0 if bound_of(size) == 0 else size for size in sizes)
    return data if all(isinstance(size, int) for size in known) else Bounded(data, known)


def owning(data: Any, sizes: Sequence[Size]) -> Any:
    """Like `view_of`, for a new array, whose padding must be cut off if it outlives the call."""
    if not isinstance(data, Array):
        return data
    result = view_of(data, sizes)
    data.storage.padded |= isinstance(result, Bounded)
    return result


def as_padded(obj: Any) -> Any:
    """`as_operand`, which also lets a bounded array pass."""
    return obj if isinstance(obj, Bounded) else as_operand(obj)


def as_bounded(obj: Any) -> Any:
    """`as_array`, which also lets a bounded array pass."""
    return obj if isinstance(obj, Bounded) else as_array(obj)


def mapped(a: Any, function: Callable[[Any], Any]) -> Any:
    """The result of a function that makes a new array of the same shape, or returns the same one."""
    data = function(data_of(a))
    return a if data is data_of(a) else owning(data, a.sizes) if isinstance(a, Bounded) else data


def data_of(operand: Any) -> Any:
    return operand.data if isinstance(operand, Bounded) else operand


def sizes_of(operand: Any) -> Sizes:
    return operand.sizes if isinstance(operand, Bounded) else shape_of(operand)


def bound_of(size: Size) -> int:
    return size if isinstance(size, int) else size.bound


def length_of(size: Size) -> Any:
    """A Python int, which may be abstract."""
    return size if isinstance(size, int) else Length(size)


def as_size(length: Any) -> Size:
    """A length that a new array is to have. One that cannot be specialised on needs an upper bound."""
    if isinstance(length, Length):
        return length.extent
    try:
        return as_shape((length,))[0]
    except Unsupported:
        if not isinstance(length, Number | Scalar) or length.dtype.kind not in "iu":
            raise
        low, high = interval(length.value)
        if not 0 < high <= MAX_BOUND:
            raise
    count = Term(length.value).to(np.int64)
    if low < 0:
        fail_if(count < 0, Reason.INVALID_VALUE)
    return Prefix(high, count.value)


def as_sizes(shape: Any) -> Sizes:
    if isinstance(shape, tuple | list | Number | Scalar):
        sizes = tuple(map(as_size, shape if isinstance(shape, tuple | list) else [shape]))
        dims = as_shape(tuple(map(bound_of, sizes)))
        if sizes != dims and math.prod(dims) > MAX_BOUND:
            raise Unsupported(Reason.VALUE_NEEDED, "a shape depends on data, and has no small bound")
        return sizes
    return as_shape(shape)


def counted(sizes: Sequence[Size], axes: Sequence[int] | None = None) -> Instruction | None:
    """Which elements are not padding along these axes, or None if all are."""
    dims = tuple(map(bound_of, sizes))
    masks = [
        size.mask(dims, axis)
        for axis, size in enumerate(sizes)
        if not isinstance(size, int) and (axes is None or axis in axes)
    ]
    return functools.reduce(ops.and_, masks) if masks else None


def filled(operand: Any, padding: Any, axes: Sequence[int] | None = None) -> Any:
    """The data, with this number as the padding along these axes."""
    data, mask = data_of(operand), counted(sizes_of(operand), axes)
    if mask is None:
        return data
    result = data.copy("K")
    result.write(ops.select(mask, data.read(), moves.full(data.shape, padding, data.dtype)))
    return result


def tamed(operand: Any) -> Any:
    """The operand with zeros as its padding, if other numbers there could set off a check for errors."""
    needs_zeros = isinstance(operand, Bounded) and operand.dtype.kind in "fc" and watched()
    return Bounded(filled(operand, 0), operand.sizes) if needs_zeros else operand


def agreed(sizes: Sequence[Size]) -> Size:
    """The size of axes that must be equally long. The call fails if they are not."""
    extents = [size for size in sizes if not isinstance(size, int)]
    fixed = {size for size in sizes if isinstance(size, int)}
    if len(fixed) > 1:
        raise numpy_error(ValueError(f"axes of lengths {sorted(fixed)} cannot be paired"))
    if not extents:
        return fixed.pop()
    first, bound = extents[0], min(extent.bound for extent in extents)
    if not fixed and all(map(first.matches, extents[1:])):
        return first
    if max(fixed, default=0) > bound:
        raise invalid(f"pairing an axis of at most {bound} elements with one of {max(fixed)}")
    length = ops.literal(max(fixed), np.int64) if fixed else first.length
    for extent in extents:
        if not same_value(extent.length, length):
            fail_if(Term(extent.length).ne(Term(length)), Reason.LENGTH_MISMATCH)
    return fixed.pop() if fixed else Prefix(bound, length)


def broadcast_sizes(operands: Sequence[Sizes], target: Sizes | None = None) -> Sizes:
    """The sizes after broadcasting, which never stretches `target`, nor an axis whose length varies."""
    rank = max(map(len, operands)) if target is None else len(target)
    if any(size != 1 for sizes in operands for size in sizes[: max(len(sizes) - rank, 0)]):
        raise numpy_error(ValueError("could not broadcast an array into one of fewer dimensions"))
    result = []
    for axis in range(-rank, 0):
        paired = [sizes[axis] for sizes in operands if len(sizes) >= -axis and sizes[axis] != 1]
        result.append(agreed((paired or [1]) if target is None else [target[axis], *paired]))
    return tuple(result)


def compacted(operand: Any, axes: Sequence[int] | None = None) -> Any:
    """A view that has all of its padding at the end of these axes."""
    data, sizes = data_of(operand), list(sizes_of(operand))
    for axis, size in enumerate(sizes):
        if isinstance(size, Selection) and (axes is None or axis in axes):
            data = data.viewed(Compaction(axis, size.positions()), data.shape, data.strides)
            data.offset, sizes[axis] = None, size.prefix
    return view_of(data, sizes) if isinstance(operand, Bounded) else operand


def fitted(operand: Any, sizes: Sequence[Size]) -> Any:
    """A view of the data that is padded for sizes that were `agreed`. They line up from the right."""
    if not isinstance(operand, Bounded):
        return operand
    pairs = list(zip(operand.sizes, (*[1] * operand.ndim, *sizes)[-operand.ndim :]))
    moved = [n for n, (own, size) in enumerate(pairs) if not (isinstance(own, int) or own.matches(size))]
    data = data_of(compacted(operand, moved))
    shape = tuple(own if isinstance(own, int) else bound_of(size) for own, size in pairs)
    whole = tuple(((axis, 1),) for axis in range(data.ndim))
    return data if shape == data.shape else data.through(AffineView((0,) * data.ndim, shape, whole))
