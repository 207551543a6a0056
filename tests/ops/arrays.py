"""Parameters in every layout, guard pages, and the exact comparison of results."""

import ctypes
import mmap

import numpy as np

from tracejit.hlo import Shape
from tracejit.testing.sample_values import DTYPES, dtypes_of, laid_out, random_values, special_values  # noqa: F401


def scattered(rng, values):
    """An array like `values` with some layout in memory, and the parameter attributes that describe it."""
    view, order = laid_out(rng, values)
    if order is None:
        return view, {"shape": Shape.array(values.dtype, values.shape), "strides": view.strides}
    return view, {"shape": Shape.array(values.dtype, values.shape, order[::-1])}


def memory_of(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def guarded(array, at_end=True):
    """A copy with the same layout, whose memory ends, or else begins, at a page that cannot be touched."""
    memory, page = memory_of(array), mmap.PAGESIZE
    inside = memory.nbytes + -memory.nbytes % page
    pages = mmap.mmap(-1, inside + 2 * page)
    address = np.frombuffer(pages, np.uint8).ctypes.data
    for guard in (address, address + page + inside):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0) == 0
    copy = np.frombuffer(pages, memory.dtype, memory.size, page + (inside - memory.nbytes) * at_end)
    copy[...] = memory.ravel("K")
    view = np.ndarray(array.shape, array.dtype, copy, array.ctypes.data - memory.ctypes.data, array.strides)
    view.flags.writeable = array.flags.writeable
    return view


def assert_same(got, want, ulp=0):
    """Bit for bit, except that all NaNs are equal. With `ulp`, `want` may have a wider type."""
    got, exact = np.asarray(got), np.asarray(want)
    if got.dtype.kind == exact.dtype.kind == "c":
        assert_same(got.real, exact.real, ulp)
        return assert_same(got.imag, exact.imag, ulp)
    with np.errstate(all="ignore"):
        want = exact.astype(got.dtype) if ulp else exact
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        bits = f"u{got.itemsize}"
        good = (got.view(bits) == want.view(bits)) | ((got != got) & (want != want))
        if ulp:
            spacing = np.spacing(np.minimum(abs(want), np.finfo(got.dtype).max * 0.75))
            good |= (abs(got - exact) <= ulp * spacing) & (exact != 0)
    if not good.all():
        index = tuple(np.argwhere(~good)[0].tolist())
        count = f"{(~good).sum()} of {good.size} elements differ"
        raise AssertionError(f"{count}; at {index}, {got[index]!r} should be {want[index]!r}")
