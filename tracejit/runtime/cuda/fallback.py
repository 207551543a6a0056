"""Runs a plain function whose arguments are on a GPU: on NumPy copies, whose changes are copied back."""

import operator
from collections.abc import Callable
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracejit.device_arrays import MAX_DEPTH, DeviceArray, borrow, items_of, on_device
from tracejit.runtime.cuda import makers, write_back
from tracejit.runtime.cuda.queues import Queue
from tracejit.runtime.cuda.result_arrays import export_view, to_device


class _Region(NamedTuple):
    """A host copy of a span of GPU memory. Arrays that overlap share one, so their copies overlap too."""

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
    if 0 in array.shape:
        view = np.empty(array.shape, array.dtype)
    else:
        start, copy, _ = next(each for each in regions if 0 <= array.pointer - each.start < each.copy.size)
        view = np.ndarray(array.shape, array.dtype, copy, array.pointer - start, array.strides)
    view.flags.writeable = array.writeable
    return view


def _refilled(container: Any, items: list[Any]) -> Any:
    if type(container) is dict:
        return dict(zip(container, items))
    return getattr(container, "_make", type(container))(items)


def _update_list(original: list[Any], before: list[Any], after: list[Any]) -> None:
    for place, (old, new) in enumerate(zip(before, after)):
        if new is not old:
            original[place] = new
    del original[len(after) : len(before)]
    original.extend(after[len(before) :])


def _update_dict(original: dict[Any, Any], before: dict[Any, Any], after: dict[Any, Any]) -> None:
    """A key that was removed and added again has moved to the end, as have all that follow it."""
    earlier = iter(before)
    unmoved = set(takewhile(lambda key: key in earlier, after))
    for key in before.keys() - unmoved:
        original.pop(key, None)
    original.update({key: new for key, new in after.items() if key not in unmoved or new is not before[key]})


class _Copies:
    """The arguments on the host. A container is copied only if it holds a GPU array."""

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.arrays = [borrow(obj) for obj in on_device(values)]
        self._regions = _fetch(self.arrays)
        self._hosted = {id(array.source): _host_view(array, self._regions) for array in self.arrays}
        # For each object on the host, by its id: itself, and what it is to the caller.
        self._theirs = {id(view := self._hosted[id(x.source)]): (view, x.source) for x in self.arrays}
        self._numpy_arguments: list[NDArray[Any]] = []
        self._mutable: list[tuple[Any, Any, Any]] = []  # the copy, the original, and what that held
        self.values = [self._inward(value, MAX_DEPTH) for value in values]

    def _inward(self, obj: Any, depth: int) -> Any:
        if id(obj) not in self._hosted and depth and on_device([obj], depth):
            before = obj.copy() if type(obj) in (list, dict) else obj
            copy = _refilled(before, [self._inward(item, depth - 1) for item in items_of(before)])
            self._hosted[id(obj)] = copy
            self._theirs[id(copy)] = copy, obj
            if before is not obj:
                self._mutable.append((copy, obj, before))
        elif id(obj) not in self._hosted:
            self._theirs[id(obj)] = obj, obj
            if type(obj) is np.ndarray:
                self._numpy_arguments.append(obj)
        return self._hosted.get(id(obj), obj)

    def outward(self, obj: Any, depth: int = MAX_DEPTH) -> Any:
        """What the caller gets for an object on the host: its own original, or a copy on the GPU."""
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
        """Moves a result to the GPU. A view of an argument stays a view of it."""
        like = self.arrays[0]
        for start, copy, _ in self._regions:
            if np.may_share_memory(array, copy):
                return export_view(self._on_device(array, start - copy.ctypes.data), like)
        if any(np.may_share_memory(array, argument) for argument in self._numpy_arguments):
            return array
        return to_device(array, like)

    def _on_device(self, view: NDArray[Any], shift: int) -> DeviceArray:
        """Its base is the argument that covers most of it, since a library keeps a view within its base."""
        low, high = (bound + shift for bound in np.lib.array_utils.byte_bounds(view))
        base = max(self.arrays, key=lambda each: min(high, each.reach[1]) - max(low, each.reach[0]))
        found = base.viewed(view)
        found.pointer += shift
        return found

    def write_back(self) -> None:
        with Queue(self.arrays) as queue:
            for start, copy, before in self._regions:
                write_back.to_device_memory(queue, start, copy, changed := copy != before)
                for array in self.arrays:
                    low, high = (bound - start for bound in array.reach)
                    if low >= 0 and changed[low:high].any():
                        makers.note_write(array)
        for copy, original, contents in self._mutable:
            update: Callable[..., None] = _update_dict if type(original) is dict else _update_list
            update(original, contents, _refilled(copy, [self.outward(item) for item in items_of(copy)]))


def run_on_host(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    copies = _Copies((*args, *kwargs.values()))
    try:
        result = function(*copies.values[: len(args)], **dict(zip(kwargs, copies.values[len(args) :])))
    finally:  # the writes before an exception count too
        copies.write_back()
    return copies.outward(result)
