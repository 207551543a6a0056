"""Element types, values and memory layouts to test with, and the comparison of results."""

import ctypes
import mmap

import numpy as np

from tracejit.hlo import Shape

DTYPES = [
    np.dtype(name)
    for name in "float32 float64 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()  # noqa: SIM905
] + [np.dtype(np.float16), np.dtype(np.complex64), np.dtype(np.complex128)]


def dtypes_of(kinds):
    return [dtype for dtype in DTYPES if dtype.kind in kinds]


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = [0, 1, -1, 2, -2, 3, 7, -7, 8, info.bits - 1, info.bits, info.max // 2 + 1]
        values += [info.min, info.min + 1, info.max - 1, info.max]
        return np.array([value for value in values if value >= info.min], dtype)
    info = np.finfo(dtype)
    if dtype.kind == "c":
        parts = [0, 1, -0.0, -2.5, 0.1, info.smallest_subnormal, -info.max, np.inf, -np.inf, np.nan]
        return np.array([complex(real, imag) for imag in parts for real in parts], dtype)
    values = [0, 1, 2, 0.5, 1.5, 2.5, 3, 0.1, 127.5, 256, 2.0**31, 2.0**63, 2.0**64, 1 / info.eps + 1]
    values += [info.smallest_subnormal, info.tiny, info.eps, info.max, np.inf]
    values = [value for value in values if value <= float(info.max) or value == np.inf]
    return np.array([*values, *(-float(value) for value in values), np.nan], dtype)


def random_values(rng, dtype, dims, specials=0.0):
    """An array in which about the share `specials` of the elements are special values."""
    generator = np.random.default_rng(rng.getrandbits(32))
    if dtype.kind == "f":
        values = generator.normal(0, 20, dims).astype(dtype)
    elif dtype.kind == "c":
        values = np.asarray(generator.normal(0, 20, dims) + 1j * generator.normal(0, 20, dims), dtype)
    elif dtype.kind == "b":
        values = generator.random(dims) < 0.5
    else:
        shifts = generator.integers(0, 64, dims)
        values = (generator.integers(-(2**63), 2**63, dims) >> shifts).astype(dtype)
    return np.where(generator.random(dims) < specials, generator.choice(special_values(dtype), dims), values)


def scattered(rng, values):
    """An array like `values` with some layout in memory, and the parameter attributes that describe it.

    An array that repeats elements along a dimension is read-only.
    """
    style = rng.choice(["dense", "dense", "permuted", "strided"]) if values.ndim and values.size else "dense"
    if style == "dense":
        return values.copy(), {"shape": Shape.array(values.dtype, values.shape)}
    order = rng.sample(range(values.ndim), values.ndim)
    steps = [rng.choice([1, 1, 2, -1, -3, 0]) if style == "strided" else 1 for _ in order]
    margin = rng.choice([0, 1]) if style == "strided" else 0
    lengths = [values.shape[axis] * abs(step) or 1 for axis, step in zip(order, steps)]
    memory = np.ones([length + margin for length in lengths], values.dtype)
    view = memory[tuple(slice(margin, None) for _ in order)][tuple(slice(None, None, s or 1) for s in steps)]
    view = view.transpose(np.argsort(order))
    view[...] = values[tuple(slice(size) for size in view.shape)]
    if style == "permuted":
        return view, {"shape": Shape.array(values.dtype, values.shape, order[::-1])}
    view = view if view.shape == values.shape else np.broadcast_to(view, values.shape)
    return view, {"shape": Shape.array(values.dtype, values.shape), "strides": view.strides}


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
