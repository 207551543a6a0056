"""Runs a plain function whose arguments are on a GPU: on NumPy copies, whose changes are copied back."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracejit.device_arrays import MAX_DEPTH, DeviceArray, borrow, items_of, on_device
from tracejit.runtime.cuda.device import Queue
from tracejit.runtime.cuda.exports import export, to_device


class _Region(NamedTuple):
    """Arrays whose bytes interleave share one, so that the copies overlap as they do."""

    start: int
    copy: NDArray[np.uint8]
    before: NDArray[np.uint8]


def _fetch(arrays: list[DeviceArray]) -> list[_Region]:
    spans: list[list[int]] = []
    for low, high in sorted(array.reach for array in arrays if 0 not in array.shape):
        if spans and low < spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], high)
        else:
            spans.append([low, high])
    copies = [np.empty(high - low, np.uint8) for low, high in spans]
    with Queue(arrays) as queue:
        for copy, (low, _) in zip(copies, spans):
            queue.download(copy, low)
        queue.wait()
    return [_Region(low, copy, copy.copy()) for copy, (low, _) in zip(copies, spans)]


def _host_view(array: DeviceArray, regions: list[_Region]) -> NDArray[Any]:
    view = np.empty(array.shape, array.dtype) if 0 in array.shape else None
    if view is None:
        start, copy, _ = next(each for each in regions if 0 <= array.pointer - each.start < each.copy.size)
        view = np.ndarray(array.shape, array.dtype, copy, array.pointer - start, array.strides)
    view.flags.writeable = array.writeable
    return view


def _refilled(container: Any, items: list[Any]) -> Any:
    if type(container) is dict:
        return dict(zip(container, items))
    return getattr(container, "_make", type(container))(items)


class _Copies:
    """The arguments on the host. A container is copied only if it holds a GPU array."""

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.arrays = [borrow(obj) for obj in on_device(values)]
        self._regions = _fetch(self.arrays)
        self._hosted = {id(array.source): _host_view(array, self._regions) for array in self.arrays}
        # For each object on the host, by its id: itself, and what it is to the caller.
        self._theirs = {id(view := self._hosted[id(x.source)]): (view, x.source) for x in self.arrays}
        self._numpy_arguments: list[NDArray[Any]] = []
        self._mutable: list[tuple[Any, Any]] = []
        self.values = [self._inward(value, MAX_DEPTH) for value in values]

    def _inward(self, obj: Any, depth: int) -> Any:
        if id(obj) not in self._hosted and depth and on_device([obj], depth):
            copy = self._hosted[id(obj)] = _refilled(obj, [self._inward(x, depth - 1) for x in items_of(obj)])
            self._theirs[id(copy)] = copy, obj
            self._mutable += [(copy, obj)] * (type(obj) in (list, dict))
        elif id(obj) not in self._hosted:
            self._theirs[id(obj)] = obj, obj
            self._numpy_arguments += [obj] * (type(obj) is np.ndarray)
        return self._hosted.get(id(obj), obj)

    def outward(self, obj: Any, depth: int = MAX_DEPTH) -> Any:
        if id(obj) in self._theirs:
            return self._theirs[id(obj)][1]
        theirs = obj
        if type(obj) is np.ndarray:
            theirs = self._array(obj)
        elif depth and (items := items_of(obj)):
            moved = [self.outward(item, depth - 1) for item in items]
            theirs = obj if all(map(operator.is_, moved, items)) else _refilled(obj, moved)
        if theirs is not obj:
            self._theirs[id(obj)] = obj, theirs
        return theirs

    def _array(self, array: NDArray[Any]) -> Any:
        """A view of an argument stays one."""
        like = self.arrays[0]
        for start, copy, _ in self._regions:
            if np.may_share_memory(array, copy):
                source = next(each for each in self.arrays if 0 <= each.pointer - start < copy.size)
                view = source.viewed(array)
                view.pointer += start - copy.ctypes.data
                return export(view, like)
        if any(np.may_share_memory(array, argument) for argument in self._numpy_arguments):
            return array
        return to_device(array, like)

    def write_back(self) -> None:
        with Queue(self.arrays) as queue:
            for start, copy, before in self._regions:
                if not np.array_equal(copy, before):
                    queue.upload(start, copy, is_ours=True)
        for copy, original in self._mutable:
            contents = _refilled(copy, [self.outward(item) for item in items_of(copy)])
            original.clear()
            (original.update if type(original) is dict else original.extend)(contents)


def run_on_host(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    copies = _Copies((*args, *kwargs.values()))
    try:
        result = function(*copies.values[: len(args)], **dict(zip(kwargs, copies.values[len(args) :])))
    finally:  # the writes before an exception count too
        copies.write_back()
    return copies.outward(result)
