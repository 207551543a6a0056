"""The shapes of bounded arrays: reading them, changing them, and joining such arrays."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.rules.bounded import bounded_array as bounded
from tracejit.rules.bounded.bounded_array import Bounded, Length, bounded_rule, data_of, sizes_of
from tracejit.rules.bounded.extents import Prefix, Selection, Size
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_axis
from tracejit.rules.core.partial_evaluation import static
from tracejit.rules.core.registry import Rule, call
from tracejit.rules.core.traced_terms import Term
from tracejit.rules.indexing.slicing import WHOLE, sliced


def _shape(a: Bounded) -> tuple[Any, ...]:
    return tuple(map(bounded.length_of, a.sizes))


def _size(a: Bounded, axis: Any = None) -> Any:
    return functools.reduce(operator.mul, _shape(a)) if axis is None else _shape(a)[as_axis(axis, a.ndim)]


def _permuted(a: Bounded, axes: Sequence[int]) -> Any:
    return bounded.view_of(a.data.transpose(axes), [a.sizes[axis] for axis in axes])


bounded.BOUNDED_ATTRIBUTES.update(
    shape=_shape,
    size=_size,
    ndim=lambda a: a.ndim,
    dtype=lambda a: a.dtype,
    itemsize=lambda a: a.dtype.itemsize,
    nbytes=lambda a: _size(a) * a.dtype.itemsize,
    T=lambda a: _permuted(a, range(a.ndim)[::-1]),
    real=lambda a: bounded.view_of(a.data.real, a.sizes) if a.dtype.kind == "c" else a,
    imag=lambda a: (bounded.view_of if a.dtype.kind == "c" else bounded.owning)(a.data.imag, a.sizes),
)
bounded_rule(len)(lambda _, a: _size(a, 0) if isinstance(a, Bounded) else NotImplemented)
bounded_rule(np.size)(lambda _, a, axis=None: _size(a, axis) if isinstance(a, Bounded) else NotImplemented)
bounded_rule(np.shape)(lambda _, a: _shape(a) if isinstance(a, Bounded) else NotImplemented)


@bounded_rule(np.ndim, np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj, np.isscalar, np.iterable)
def _describe(ordinary: Rule, *args: Any) -> Any:
    return ordinary(*map(data_of, args))


@bounded_rule(np.ndarray.transpose, np.ndarray.swapaxes)
def _transpose(ordinary: Rule, a: Any, *axes: Any) -> Any:
    # An array whose sizes number its axes shows where they go.
    probe = Array.holding(moves.full(tuple(range(a.ndim)), False, bool))
    return _permuted(a, ordinary(probe, *axes).shape)


def _with_sizes(a: Bounded, wanted: Sequence[Size]) -> Any:
    """The view whose sizes differ only in axes of length 1, or NotImplemented. One may be -1."""
    own, given = ([size for size in sizes if size != 1] for sizes in (a.sizes, wanted))
    if given.count(-1) == 1 and all(isinstance(size, int) and size for size in given):
        given = [old if new == -1 else new for old, new in zip(own, given)] + given[len(own) :]
    if len(own) != len(given) or not all(
        old == new if isinstance(old, int) else old.matches(new) for old, new in zip(own, given)
    ):
        return NotImplemented
    squeezed = sliced(a, [0 if size == 1 else WHOLE for size in a.sizes])
    return sliced(squeezed, [None if size == 1 else WHOLE for size in wanted])


@bounded_rule(np.ndarray.reshape)
def _reshape(_: Rule, a: Any, *shape: Any, order: Any = "C") -> Any:
    shape = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
    wanted = [size.extent if isinstance(size, Length) else operator.index(size) for size in shape]
    if order != "C":
        return NotImplemented
    return _ravel(_, a) if wanted == [-1] and a.ndim > 1 else _with_sizes(a, wanted)


@bounded_rule(np.ndarray.squeeze)
def _squeeze(_: Rule, a: Any, axis: Any = None) -> Any:
    if axis is None or a.sizes[axis := as_axis(axis, a.ndim)] != 1:
        return NotImplemented
    return sliced(a, [*[WHOLE] * axis, 0])


@bounded_rule(np.ravel, np.ndarray.ravel)
def _ravel(_: Rule, a: Any, order: Any = "C") -> Any:
    if (
        not isinstance(a, Bounded)
        or bounded.counted(a.sizes, range(1, a.ndim))
        or not a.data.is_contiguous("C")
    ):
        return NotImplemented  # whether it is a view would depend on the lengths
    if static(order) not in (("C", "K", "A", "F") if a.ndim == 1 else ("C",)):
        return NotImplemented
    extent, data = a.sizes[0], a.data.ravel()
    if isinstance(extent, Prefix) and a.ndim > 1:
        extent = Prefix(data.size, (Term(extent.length) * (data.size // extent.bound)).value)
    elif isinstance(extent, Selection) and a.ndim > 1:
        extent = Selection(extent.mask(a.data.shape, 0))
    return bounded.view_of(data, [extent])


@bounded_rule(np.ndarray.flatten)
def _flatten(_: Rule, a: Any) -> Any:
    everywhere = bounded.view_of(Array.holding(moves.full(a.data.shape, True, bool)), a.sizes)
    return call(np.ndarray.copy, a) if a.ndim == 1 else call(operator.getitem, a, everywhere)


@bounded_rule(np.concatenate)
def _concatenate(ordinary: Rule, arrays: Any, /, axis: Any = 0, **options: Any) -> Any:
    if type(arrays) not in (tuple, list) or "out" in options:
        return NotImplemented
    parts = [bounded.as_bounded(part) for part in arrays]
    if axis is None:
        if not all(part.ndim for part in parts):
            return NotImplemented
        parts, axis = [call(np.ndarray.flatten, part) for part in parts], 0
    axis, along = as_axis(axis, parts[0].ndim), []
    columns = list(zip(*map(sizes_of, parts), strict=True))
    sizes = [0 if other == axis else bounded.agreed(column) for other, column in enumerate(columns)]
    for part, size in zip(parts, columns[axis]):
        along.append(bounded.fitted(part, [*sizes[:axis], size, *sizes[axis + 1 :]]))
    data = ordinary(along, axis, **options)
    sizes[axis] = data.shape[axis]
    if any(isinstance(size, Selection) for size in columns[axis]):
        masks = [
            bounded.counted([size]) or moves.full((bounded.bound_of(size),), True, bool)
            for size in columns[axis]
        ]
        sizes[axis] = Selection(moves.concatenate(masks, 0))
    elif not all(isinstance(size, int) for size in columns[axis]):
        sizes[axis] = _close_gaps(data, columns[axis], axis)
    return bounded.owning(data, sizes)


def _close_gaps(data: Array, sizes: tuple[Size, ...], axis: int) -> Prefix:
    """Writes each part over the padding of the one before."""
    zero = end = ops.literal(0, np.int64)
    value, start = moves.full(data.shape, 0, data.dtype), 0
    for size in sizes:
        part = sliced(data, [*[WHOLE] * axis, slice(start, start := start + bounded.bound_of(size))])
        corner = [end if other == axis else zero for other in range(data.ndim)]
        value = ops.dynamic_update_slice(value, part.read(), *corner)
        end = (Term(end) + (size if isinstance(size, int) else Term(size.length))).value
    data.write(value)
    return Prefix(data.shape[axis], end)


@bounded_rule(np.stack)
def _stack(_: Rule, arrays: Any, axis: Any = 0) -> Any:
    if type(arrays) not in (tuple, list):
        return NotImplemented
    parts = [bounded.as_bounded(part) for part in arrays]
    axis = as_axis(axis, parts[0].ndim + 1)
    return call(np.concatenate, [sliced(part, [*[WHOLE] * axis, None]) for part in parts], axis)
