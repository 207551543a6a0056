"""Positions in C order: `ndarray.flat`, and conversions between them and coordinates."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracejit.errors import numpy_error
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_array, as_order, as_shape, is_scalar, result, result_order
from tracejit.rules.core.array_attributes import HelperObject
from tracejit.rules.core.overlap import require_apart
from tracejit.rules.core.registry import attribute, call, invalid, method, no_rule, rule
from tracejit.rules.indexing.choose import as_positions, within
from tracejit.rules.indexing.slicing import is_integer
from tracejit.rules.indexing.subscripts import assigned


class _Flat(HelperObject):
    """`ndarray.flat`, and how far it has been iterated."""

    def __init__(self, base: Array) -> None:
        super().__init__(np.flatiter, base=base)
        self.base, self.position = base, 0


attribute("flat")(_Flat)


@method("__iter__", of=np.flatiter)
def _iterate(flat: _Flat) -> Iterator[Any]:
    while flat.position < flat.base.size:
        flat.position += 1
        yield flat.base[tuple(map(int, np.unravel_index(flat.position - 1, flat.base.shape)))]


def _flattened(flat: _Flat, index: Any) -> Any:
    is_array = isinstance(index, Array) and index.ndim and index.dtype.kind in "biu"
    if not (is_integer(index) or type(index) is slice or is_array) or flat.position:
        raise no_rule("indexing ndarray.flat after iterating, or by other than an integer, slice or array,")
    return flat.base.in_c_order()


@method("__getitem__", of=np.flatiter)
def _getitem(flat: _Flat, index: Any, /) -> Any:
    chosen = _flattened(flat, index)[index]
    return chosen.copy() if isinstance(chosen, Array) else chosen


@method("__setitem__", of=np.flatiter)
def _setitem(flat: _Flat, index: Any, value: Any, /) -> None:
    elements, base = _flattened(flat, index), flat.base
    if not base.writeable:
        raise numpy_error(ValueError("underlying array is read-only"))
    require_apart(base, index, value)
    index = index.ravel() if isinstance(index, Array) and index.dtype != bool else index
    if not is_integer(index) and not is_scalar(value):
        values = Array.holding(assigned(value, base.dtype))
        if not values.size:
            return
        value = np.resize(values, operator.index(call(np.size, elements[index])))
    elements[index] = value


def _element_steps(shape: tuple[int, ...], order: Any) -> list[int]:
    fortran = as_order(order, "C", "CF") == "F"
    return [math.prod(shape[:axis] if fortran else shape[axis + 1 :]) for axis in range(len(shape))]


@rule(np.unravel_index)
def _unravel_index(indices: Any, shape: Any, order: Any = "C") -> tuple[Any, ...]:
    positions, shape = as_positions(indices), as_shape(shape)
    if not shape or 0 in shape:
        raise invalid(f"np.unravel_index for the shape {shape}")
    within(positions, math.prod(shape), "raise")
    coordinates = [positions // step % size for step, size in zip(_element_steps(shape, order), shape)]
    # NumPy returns the columns of one array.
    layout = (*result_order(positions.ndim, [as_array(indices)]), positions.ndim)
    table = Array.holding(call(np.stack, coordinates, axis=-1).read(), layout)
    return tuple(table[(*[slice(None)] * positions.ndim, axis)] for axis in range(len(shape)))


@rule(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    shape, coordinates = as_shape(dims), [as_array(x) for x in multi_index]
    if len(coordinates) != len(shape) or not shape or 0 in shape:
        raise invalid(f"np.ravel_multi_index of {len(coordinates)} coordinates in the shape {shape}")
    inside = [within(as_positions(x), size, mode) for x, size in zip(coordinates, shape)]
    total: Any = sum(map(operator.mul, inside, _element_steps(shape, order)))
    return result(total.read(), result_order(total.ndim, coordinates))
