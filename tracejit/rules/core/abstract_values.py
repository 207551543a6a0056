"""Abstract arrays, NumPy scalars and Python numbers.

Operators, methods and NumPy's functions work on them by tracing, so a rule can be written in NumPy.
That includes `==` and truth: compare them with `is`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.device_arrays import dense_strides
from tracejit.errors import Unsupported, Warns, numpy_error
from tracejit.hlo import Computation, Dims, Instruction
from tracejit.hlo.module import next_serial
from tracejit.ops.building import updates
from tracejit.reasons import Reason
from tracejit.rules.core import in_place
from tracejit.rules.core.context import CURRENT, Abstract
from tracejit.rules.core.indexed import gathered, scattered
from tracejit.rules.core.memory_order import is_dense, may_overlap_itself
from tracejit.rules.core.registry import ATTRIBUTES, METHODS, RULES, BoundRule, call
from tracejit.rules.core.views import AffineView, Reshape, ViewStep, extended

DTYPES = frozenset(map(np.dtype, "?bhilqBHILQefdFD"))
NUMBER_DTYPES: dict[type, np.dtype[Any]] = {
    bool: np.dtype(np.bool_),
    int: np.dtype(np.int64),
    float: np.dtype(np.float64),
    complex: np.dtype(np.complex128),
}
_NUMBER_TYPES = {dtype.kind: kind for kind, dtype in NUMBER_DTYPES.items()}


def supported(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype itself. One that cannot be compiled is refused."""
    if dtype not in DTYPES or dtype.metadata is not None:
        raise Unsupported(Reason.ARRAY_TYPE, f"it uses an array of dtype {dtype}")
    return dtype


def _traced(function: Callable[..., Any]) -> Callable[..., Any]:
    # The rule's NotImplemented goes back to Python, which then asks the other operand.
    return lambda *operands: RULES[id(function)][1](*operands)


def _both_ways(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    forward = _traced(function)
    return forward, lambda right, left: forward(left, right)


class Value(Abstract):
    """An abstract object whose contents are one HLO array."""

    dtype: np.dtype[Any]
    shape: Dims = ()
    strides: Dims = ()

    def read(self) -> Instruction:
        """The contents at this point of the program."""
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<traced {self.python_type.__name__} {self.dtype}{list(self.shape)}>"

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, /, *args: Any, **kwargs: Any) -> Any:
        return call(ufunc if how == "__call__" else getattr(ufunc, how), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise Unsupported(Reason.NO_RULE, "it passes an array to a routine that is not compiled")

    def __hash__(self) -> int:
        return id(self)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __matmul__, __rmatmul__ = _both_ways(operator.matmul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __eq__ = _traced(operator.eq)
    __ne__ = _traced(operator.ne)
    __neg__ = _traced(operator.neg)
    __invert__ = _traced(operator.invert)
    __abs__ = _traced(abs)
    __bool__ = _traced(operator.truth)
    __index__ = _traced(operator.index)


class _Immutable(Value):
    def __init__(self, value: Instruction) -> None:
        self.value, self.dtype = value, supported(value.dtype)

    def read(self) -> Instruction:
        return self.value


class Number(_Immutable):
    """A Python bool, int (held in 64 bits), float or complex."""

    @property
    def python_type(self) -> type:
        return _NUMBER_TYPES[self.dtype.kind]


class Scalar(_Immutable):
    """A NumPy scalar."""

    @property
    def python_type(self) -> type:
        return self.dtype.type


@dataclass(eq=False)
class Storage:
    """The memory that an array and its views share. A write replaces `value`."""

    value: Instruction
    strides: Dims
    parameter: Instruction | None = None  # the first value of memory that came from outside
    written: bool = False
    is_replaced: bool = False  # every call that gets here has written all of it
    padded: bool = False  # whether it was made for a bounded array
    lender: Storage | None = None  # in a loop's first trip, this is a copy that stands for that storage
    tapes: frozenset[Any] = frozenset()  # the growing lists that may have a copy of it as an item
    mark: Storage | None = None  # holds which of a tape's rows is that copy, or -1
    marked: Storage | None = None  # what this is the mark of
    serial: int = field(default_factory=next_serial)

    @property
    def is_shared(self) -> bool:
        """Whether it has elements that the call may leave alone, and that others may be writing."""
        return self.parameter is not None and not self.is_replaced

    def replace(self, value: Instruction) -> None:
        CURRENT.get().writes.append((self, self.value))
        self.value = value


class Array(Value):
    """An ndarray: the view of `storage` that `steps` lead to. `strides` are the real array's."""

    python_type = np.ndarray

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.dtype, self.shape = supported(storage.value.dtype), storage.value.dims
        self.strides = storage.strides
        self.offset: int | None = 0  # in bytes from the storage's first element, if known while tracing
        self.steps: tuple[ViewStep, ...] = ()
        self.owner: Array | None = None  # for a view, the array that it was first taken from
        self.writeable = True
        self.warns_of_writes = False  # as the results of `np.broadcast_arrays` do
        self.is_memmap = False
        self.is_joined = False  # a branch or a loop has chosen it among views, so `is` cannot be decided
        self._last_read: tuple[Instruction, Instruction] | None = None

    @staticmethod
    def holding(value: Instruction, order: Sequence[int] | None = None) -> Array:
        """A new array, whose axes lie in memory in this order (slowest first), or else in C order."""
        axes = range(len(value.dims)) if order is None else order
        return Array(Storage(value, dense_strides(value.dims, value.dtype.itemsize, axes)))

    def is_contiguous(self, order: str) -> bool:
        axes = range(self.ndim)
        return is_dense(self.shape, self.strides, self.dtype.itemsize, axes if order == "C" else axes[::-1])

    def viewed(self, step: ViewStep | None, shape: Dims, strides: Dims, dtype: Any = None) -> Array:
        """A view of this array, one step further on. With no step, it has the same elements."""
        view = Array(self.storage)
        view.shape, view.strides, view.dtype = shape, strides, self.dtype if dtype is None else dtype
        view.steps = self.steps if step is None else extended(self.steps, step)
        view.owner, view.writeable = self if self.owner is None else self.owner, self.writeable
        view.offset, view.warns_of_writes = self.offset, self.warns_of_writes
        view.is_memmap = self.is_memmap and self.storage.parameter is not None and 0 not in shape
        if isinstance(step, AffineView) and view.offset is not None:
            view.offset += sum(map(operator.mul, step.starts, self.strides))
        return view

    def in_c_order(self) -> Array:
        """A vector of the elements to read and write through. NumPy may be unable to make such a view."""
        view = self.viewed(Reshape((self.size,)), (self.size,), (self.dtype.itemsize,))
        view.offset = None
        return view

    def through(self, window: AffineView) -> Array:
        return self.viewed(window, window.shape, window.strides(self.strides))

    def read(self) -> Instruction:
        stored = self.storage.value
        if self._last_read is None or self._last_read[0] is not stored:
            value = stored
            for step in self.steps:
                value = step.read(value)
            self._last_read = stored, value
        return self._last_read[1]

    def write(self, value: Instruction, mask: Instruction | None = None) -> None:
        """Replace the contents by a value of the same shape and dtype, or those where `mask` is true."""
        storage, view = self._storage_to_write(), in_place.View(self.storage.value, self.steps)
        contents = value if mask is None else ops.select(mask, value, self.read())
        stored = self._written_back(contents)
        if stored is storage.value or self._last_read == (storage.value, value):
            return None  # NumPy too skips a copy of an array onto itself
        if not storage.is_shared or not self.size:
            storage.replace(stored)
        elif mask is None and view.is_whole:
            if CURRENT.get().is_conditional:
                stored = updates.of_all(storage.value, stored)
            else:
                storage.is_replaced = True
            storage.replace(stored)
        elif mask is None and view.is_one_update:
            storage.replace(updates.marked(stored))
        else:
            exact = view.updated(value, mask) if view.has_positions else None
            return storage.replace(exact or updates.of_changes(storage.value, storage.value, stored))
        self._last_read = storage.value, contents

    def write_changes(self, value: Instruction) -> None:
        """As `write`, for a value that was made by updating a copy of the contents."""
        if not self.storage.is_shared or not self.size:
            return self.write(value)
        storage = self._storage_to_write()
        storage.replace(updates.of_changes(storage.value, storage.value, self._written_back(value)))

    def scatter(
        self,
        axes: Sequence[int],
        positions: Sequence[Instruction],
        place: int,
        values: Instruction,
        combine: Computation | None = None,
        unique: bool = False,
        mask: Instruction | None = None,
    ) -> None:
        """Write at these positions, as `scattered` does."""
        storage, view = self._storage_to_write(), in_place.View(self.storage.value, self.steps)
        before = storage.value if view.is_storage else self.read()
        after = scattered(before, axes, positions, place, values, combine, unique, mask)
        if after is before:
            return None
        if not storage.is_shared or not view.has_positions:
            return self.write_changes(after)
        if view.is_storage:
            return storage.replace(updates.marked(after))
        self._written_back(after)  # refuses views that cannot be written through
        batch = tuple(range(place, place + len(positions[0].dims)))
        mask = mask and ops.broadcast(mask, sizes=values.dims, dimensions=batch)
        storage.replace(view.updated(values, mask, lambda x: gathered(x, axes, positions, place), combine))

    def _storage_to_write(self) -> Storage:
        storage = self.storage
        if not self.writeable:
            raise numpy_error(ValueError("assignment destination is read-only"))
        if self.warns_of_writes:
            raise Warns("NumPy warns of a write to a result of np.broadcast_arrays")
        if storage.tapes:
            raise Unsupported(Reason.GROWING_LIST, "it changes an array that a loop has appended to a list")
        outside = storage.parameter
        if outside and may_overlap_itself(outside.dims, storage.strides, outside.dtype.itemsize):
            raise Unsupported(Reason.OVERLAP, "it writes to an array whose elements overlap in memory")
        storage.written = True
        return storage

    def _written_back(self, contents: Instruction) -> Instruction:
        """The storage's value when this view has these contents."""
        sources = [self.storage.value]
        for step in self.steps[:-1]:
            sources.append(step.read(sources[-1]))
        for step, source in zip(self.steps[::-1], sources[::-1]):
            contents = step.write(source, contents)
        return contents

    def __len__(self) -> int:
        if not self.shape:
            raise numpy_error(TypeError("len() of unsized object"))
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise numpy_error(TypeError("iteration over a 0-d array"))
        return (self[position] for position in range(self.shape[0]))

    def __getitem__(self, index: Any) -> Any:
        return call(operator.getitem, self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        call(operator.setitem, self, index, value)

    def __getattr__(self, name: str) -> Any:
        if name in ATTRIBUTES and not name.startswith("_"):
            return ATTRIBUTES[name](self)
        if name in METHODS[np.ndarray] and not name.startswith("_"):
            return BoundRule(METHODS[np.ndarray][name], self)
        raise AttributeError(name)
