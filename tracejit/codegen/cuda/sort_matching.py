"""Finds the calls of NumPy's sorts whose results a stable sort on the GPU gives too."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tracejit.hlo import Shape
from tracejit.ops.host import host_call
from tracejit.passes.memory.buffer_assignment import BufferSlice, Thunk

_GIVES_INDICES = {"numpy.sort": False, "numpy.argsort": True}


class SortCall(NamedTuple):
    source: BufferSlice
    target: BufferSlice
    axis: int
    indices: bool


def _settings(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, **more: Any) -> tuple[Any, ...]:
    is_stable = bool(more.pop("stable", None)) or kind in ("stable", "mergesort")
    return a.axes, axis, is_stable, order is None and not more


def _permuted(place: BufferSlice, axes: Any) -> BufferSlice:
    dims, strides = (tuple(each[axis] for axis in axes) for each in (place.shape.dims, place.strides))
    return place._replace(shape=Shape(place.shape.dtype, dims), strides=strides)


def find(step: Thunk) -> SortCall | None:
    attrs = step.instruction.attrs
    indices = _GIVES_INDICES.get(attrs["custom_call_target"])
    arguments, _, form = (attrs.get("backend_config") or "").rpartition(" -> ")
    if indices is None or len(step.operands) != 1 or not arguments.startswith("x0") or form[:6] != "array(":
        return None
    source, target = step.operands[0], step.results[0]
    operand = SimpleNamespace(
        axes=range(source.shape.rank), transpose=lambda *axes: SimpleNamespace(axes=axes)
    )
    axes, axis, is_stable, is_plain = host_call.bound(_settings, arguments, 1)(operand)
    # An argsort that is not stable orders equal elements in a way that is NumPy's own.
    if not is_plain or (indices and not is_stable) or source.shape.dtype.kind == "c" or not source.shape.rank:
        return None
    source = _permuted(source, axes)
    if order := [int(axis) for axis in form[6:-1].split(",") if axis]:
        target = _permuted(target, np.argsort(order))
    if axis is None and source.strides == source.shape.strides:
        source, axis = source._replace(shape=(flat := Shape(source.shape.dtype, target.shape.dims))), 0
        source = source._replace(strides=flat.strides)
    if axis is None or source.offset or not source.shape.size:
        return None
    return SortCall(source, target, int(axis) % source.shape.rank, indices)
