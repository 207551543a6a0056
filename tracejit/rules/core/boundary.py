"""Turns real objects into parameters, and abstract values into results."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tracejit import ops
from tracejit.device_arrays import DeviceArray
from tracejit.errors import Unsupported, a_or_an
from tracejit.hlo import Computation, Instruction, Module, Shape
from tracejit.ops.primitives.leaves import parameter_strides
from tracejit.reasons import Reason
from tracejit.rules.bounded import unpadding
from tracejit.rules.bounded.bounded_array import Sizes, data_of, sizes_of
from tracejit.rules.bounded.extents import BoundedView, Selection
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import (
    NUMBER_DTYPES,
    Array,
    Number,
    Scalar,
    Storage,
    Value,
    supported,
)
from tracejit.rules.core.arguments import order_like
from tracejit.rules.core.context import Abstract
from tracejit.rules.core.memory_order import is_dense, stride_order
from tracejit.rules.core.views import ViewStep


@dataclass(frozen=True, init=False)
class ShapedArray:
    """Stands for a C-ordered array whose contents are not needed."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __init__(self, shape: int | Iterable[int], dtype: DTypeLike) -> None:
        dims = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        if any(size < 0 for size in dims):
            raise ValueError(f"the shape {dims} has a negative dimension")
        vars(self).update(shape=dims, dtype=np.dtype(dtype))


class Output(NamedTuple):
    """The real object is argument or result `number`, passed through `view` if there is one."""

    from_argument: bool
    number: int
    view: Callable[..., NDArray[Any]] | str | None = None  # a string names one of the runtime's builtins
    indices: tuple[int, ...] = ()  # the results that are further arguments of `view`


def _replay(
    steps: tuple[ViewStep, ...], writeable: bool, padded: tuple[int, ...], array: NDArray[Any], *indices: int
) -> NDArray[Any]:
    """Take the same view of a real array as these steps take of a traced one."""
    remaining = iter(indices)
    for step in steps:
        array = step.replay(array, remaining)
    if padded:
        array = unpadding.trimmed(padded, array, list(remaining))
    if not steps:
        array = array.view()
    if not writeable:
        array.setflags(write=False)
    return array


def _layout(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, ...] | None:
    """The minor-to-major layout that has these strides, if any has."""
    for order in (tuple(range(len(shape))), stride_order(strides)):
        if is_dense(shape, strides, itemsize, order):
            return order[::-1]
    return None


class Boundary:
    """The parameters and the results of the module that a trace builds."""

    def __init__(self) -> None:
        self.parameters: list[Instruction] = []
        self._argument_types: list[type] = []
        self.arrays: list[Storage] = []  # the memory that comes from outside
        self._results: list[Instruction] = []
        self._result_types: list[type] = []
        self._layouts: dict[int, tuple[int, ...]] = {}
        self._numbers: dict[Storage, int] = {}
        self._unpadded: set[Storage] = set()
        self.compacts = False  # whether a result needs the runtime's compaction routines

    def fork(self) -> "Boundary":
        """One with the same parameters and no results yet, for a state in the middle of the trace."""
        other = Boundary()
        other.parameters, other._argument_types = self.parameters, self._argument_types
        other.arrays = self.arrays
        return other

    def input(self, obj: Any) -> Value:
        """The next parameter. An array counts as writeable: a call checks that if it is written."""
        kind = type(obj)
        if kind is ShapedArray:
            shape = Shape.array(supported(obj.dtype), obj.shape)
            return self._array(np.ndarray, shape.strides, shape=shape)
        if kind is np.ndarray or kind is DeviceArray:
            layout = _layout(obj.shape, obj.strides, obj.dtype.itemsize)
            shape = Shape.array(supported(obj.dtype), obj.shape, layout)
            gaps = {"strides": obj.strides} if layout is None else {}
            return self._array(kind, obj.strides, shape=shape, **gaps)
        if kind in NUMBER_DTYPES:
            if kind is int and not -(2**63) <= obj < 2**63:
                raise Unsupported(Reason.INTEGER_OVERFLOW, "an int argument needs more than 64 bits")
            return Number(self._parameter(kind, shape=Shape(supported(NUMBER_DTYPES[kind]))))
        if isinstance(obj, np.generic) and kind is obj.dtype.type:
            return Scalar(self._parameter(kind, shape=Shape(supported(obj.dtype))))
        raise Unsupported(Reason.ARRAY_TYPE, f"a value of type {kind.__name__} cannot be compiled")

    def _parameter(self, kind: type, **attrs: Any) -> Instruction:
        self.parameters.append(ops.parameter(number=len(self.parameters), **attrs))
        self._argument_types.append(kind)
        return self.parameters[-1]

    def _array(self, kind: type, strides: tuple[int, ...], /, **attrs: Any) -> Array:
        parameter = self._parameter(kind, **attrs)
        self.arrays.append(Storage(parameter, strides, parameter))
        return Array(self.arrays[-1])

    @property
    def written(self) -> list[Instruction]:
        """The parameters whose memory has been written to."""
        return [storage.parameter for storage in self.arrays if storage.written and storage.parameter]

    def _result(self, value: Instruction, kind: type) -> int:
        self._results.append(value)
        self._result_types.append(kind)
        return len(self._results) - 1

    def output(self, abstract: Abstract) -> Output:
        """Where a value will be found once the program has run. The trace must have ended."""
        if isinstance(abstract, Scalar | Number):
            return Output(False, self._result(abstract.value, abstract.python_type))
        sizes, abstract = sizes_of(abstract), data_of(abstract)
        if not isinstance(abstract, Array):
            raise Unsupported(Reason.OBJECT_ESCAPES, f"{a_or_an(abstract.python_type)} outlives the call")
        if abstract.storage.padded:
            return self._unpadded_copy(abstract, sizes)
        storage, view = abstract.storage, None
        if abstract.owner is not None or abstract.steps or not abstract.writeable:
            view = partial(_replay, abstract.steps, abstract.writeable, unpadding.padded_axes(sizes))
        starts = [start for step in abstract.steps if isinstance(step, BoundedView) for start in step.indices]
        indices = tuple(self._result(index, int) for index in (*starts, *unpadding.extent_values(sizes)))
        if storage.parameter is not None:
            return Output(True, storage.parameter.attrs["number"], view, indices)
        if storage not in self._numbers:
            value = storage.value
            self._numbers[storage] = self._result(value, np.ndarray)
            layout = _layout(value.dims, storage.strides, value.dtype.itemsize)
            if layout := Shape.array(value.dtype, value.dims, layout).layout:
                self._layouts[self._numbers[storage]] = layout
        return Output(False, self._numbers[storage], view, indices)

    def _unpadded_copy(self, data: Array, sizes: Sizes) -> Output:
        """The output for a new array whose length depends on data, from which padding has to be cut."""
        if data.storage in self._unpadded or not data.writeable:
            raise Unsupported(Reason.VIEW_ESCAPES, "a view whose length depends on data outlives the call")
        self._unpadded.add(data.storage)
        value = data.read()
        if len(sizes) == 1 and isinstance(sizes[0], Selection) and value in sizes[0].coordinates:
            if len(sizes[0].coordinates) == 1 and data.strides[0] <= data.dtype.itemsize:
                return self._compacted("true_places", sizes[0].chosen)
            finish = partial(unpadding.coordinate, sizes[0].coordinates.index(value), data.strides[0])
            return Output(False, self._result(sizes[0].chosen, np.ndarray), finish)
        order, axes = order_like(data), unpadding.padded_axes(sizes)
        has_gaps = not is_dense(data.shape, data.strides, data.dtype.itemsize, order)
        if axes == (0,) and isinstance(sizes[0], Selection) and not has_gaps and list(order) == sorted(order):
            rows = moves.reshape(value, (*sizes[0].chosen.dims, *value.dims[1:]))
            return self._compacted("chosen_rows", rows, sizes[0].chosen)
        values = unpadding.extent_values(sizes)
        extents = tuple(self._result(x, np.ndarray if x.dims else int) for x in values)
        copier = partial(unpadding.unpadded, data.shape, order, axes, data.strides if has_gaps else None)
        source = value.operands[0] if value.op is ops.reshape else value
        if self._is_argument(source):
            return Output(True, source.attrs["number"], copier, extents)
        return Output(False, self._result(value, np.ndarray), copier, extents)

    def _is_argument(self, value: Instruction) -> bool:
        """Whether an argument still holds this value once the program has run."""
        return any(storage.parameter is value and not storage.written for storage in self.arrays)

    def _compacted(self, builtin: str, array: Instruction, mask: Instruction | None = None) -> Output:
        """An argument is read where it is, if the builtin can walk it. Anything else becomes a result."""
        self.compacts = True
        masks = () if mask is None else (self._result(mask, np.ndarray),)
        if self._is_argument(array):
            in_c_order = parameter_strides(array) == array.shape.without_layout().strides
            if in_c_order or (masks and len(array.dims) == 1):
                return Output(True, array.attrs["number"], builtin, masks)
        return Output(False, self._result(array, np.ndarray), builtin, masks)

    def module(
        self, name: str, failure: Instruction | None
    ) -> tuple[Module, tuple[type, ...], tuple[type, ...]]:
        """The program, with the Python types of its arguments and of its results."""
        results, types, aliases = list(self._results), list(self._result_types), {}
        for storage in self.arrays:
            if storage.written and storage.parameter is not None:
                aliases[len(results)] = storage.parameter.attrs["number"]
                results.append(storage.value)
                types.append(np.ndarray)
        if failure is not None:
            results.append(failure)
            types.append(bool)
        entry = Computation("main", self.parameters, ops.tuple_(*results))
        failed = None if failure is None else len(results) - 1
        module = Module(name, entry, aliases, dict(self._layouts), failed)
        return module, tuple(self._argument_types), tuple(types)
