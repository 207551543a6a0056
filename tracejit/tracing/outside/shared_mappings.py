"""Two mappings of one file, or of one block of shared memory, overlap though their addresses do not."""

import functools
import mmap
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tracejit.errors import Unsupported
from tracejit.reasons import Reason
from tracejit.tracing.outside.guards import Test
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.outside.sources import Source

_MAX_OWNERS = 32  # an object that lends its memory may have a `base` that means something else


class _Region(NamedTuple):
    """Where a mapping lies in its file."""

    file: tuple[bytes, bytes] | None  # its device and inode, where they can be found out
    offset: int


# By the mapping's id, with a weak reference that removes the entry.
_regions: dict[int, tuple[_Region, Any]] = {}


def keep_mappings_apart(outside: Outside) -> None:
    """Guard that no written array is mapped again as another parameter. Compiled code sees only addresses."""
    script = outside.script
    arrays = {name: x for name, x in outside.inputs if type(x) is np.ndarray and name in script.layouts}
    for number in sorted(parameter.attrs["number"] for parameter in outside.boundary.written):
        if (name := outside.inputs[number][0]) not in arrays or len(arrays) == 1:
            continue
        is_mapped_twice = script.source(_is_mapped_twice).call(*map(Source, (name, *arrays)))
        if _is_mapped_twice(arrays[name], *arrays.values()):
            script.guard(Test.TRUE, is_mapped_twice)
            raise Unsupported(Reason.OVERLAP, "it writes to a mapping, and has another of the same file")
        script.guard(Test.MAPPED_ONCE, Source(name), is_mapped_twice)


def _is_mapped_twice(written: NDArray[Any], *arrays: NDArray[Any]) -> bool:
    if (mapping := _mapping_of(written)) is None:
        return False
    for array in arrays:
        if array is not written and (other := _mapping_of(array)) is not None and other is not mapping:
            file = _region(mapping).file
            if file != _region(other).file:
                continue
            (start, end), (other_start, other_end) = _span(written, mapping), _span(array, other)
            if file is None or (start < other_end and other_start < end):
                return True
    return False


def _span(array: NDArray[Any], mapping: mmap.mmap) -> list[int]:
    """The array's first byte and its end, in the file."""
    return [bound - _address(mapping) + _region(mapping).offset for bound in byte_bounds(array)]


def _address(mapping: mmap.mmap) -> int:
    return np.frombuffer(mapping, np.uint8).ctypes.data


def _mapping_of(owner: Any) -> mmap.mmap | None:
    """The mapping that an array's memory belongs to, found through its chain of owners."""
    for _ in range(_MAX_OWNERS):
        if owner is None or isinstance(owner, mmap.mmap):
            return owner
        if type(owner) is memoryview:
            owner = owner.obj
        elif type(held := getattr(owner, "_objects", owner)) in (dict, memoryview):  # by a ctypes array
            owner = held if type(held) is memoryview else next(iter(held.values()), None)
        else:
            owner = getattr(owner, "base", None)
    return None


def _region(mapping: mmap.mmap) -> _Region:
    if id(mapping) not in _regions:
        reference = weakref.ref(mapping, functools.partial(_regions.pop, id(mapping)))
        _regions[id(mapping)] = _region_at(_address(mapping)), reference
    return _regions[id(mapping)][0]


def _region_at(address: int) -> _Region:
    with suppress(FileNotFoundError, PermissionError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, _, offset, device, inode, *_ = line.split()
            start, end = (int(bound, 16) for bound in span.split(b"-"))
            if start <= address < end:
                return _Region((device, inode), int(offset, 16) + address - start)
    return _Region(None, 0)
