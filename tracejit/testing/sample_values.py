"""Element types, values and memory layouts to test with."""

from random import Random
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

DTYPES = [
    np.dtype(code)
    for code in ("f4", "f8", "?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "c8", "c16")
]


def dtypes_of(kinds: str) -> list[np.dtype[Any]]:
    """The dtypes of these NumPy kinds, such as "iu" for the integers."""
    return [dtype for dtype in DTYPES if dtype.kind in kinds]


def special_values(dtype: np.dtype[Any]) -> Array:
    """The values that break arithmetic: zeros, limits, ties, subnormals, infinities and NaN."""
    values: list[Any]
    info: Any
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


def random_values(rng: Random, dtype: np.dtype[Any], dims: tuple[int, ...], specials: float = 0.0) -> Array:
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


def laid_out(rng: Random, values: Array) -> tuple[Array, list[int] | None]:
    """A copy of `values` in a random memory layout, and its axes from major to minor if it has no gaps.

    The layout may be a broadcast, which repeats elements along an axis and is read-only.
    """
    style = rng.choice(["dense", "dense", "permuted", "strided"]) if values.ndim and values.size else "dense"
    if style == "dense":
        return values.copy(), list(range(values.ndim))
    order = rng.sample(range(values.ndim), values.ndim)
    steps = [rng.choice([1, 1, 2, -1, -3, 0]) if style == "strided" else 1 for _ in order]
    margin = rng.choice([0, 1]) if style == "strided" else 0
    lengths = [values.shape[axis] * abs(step) or 1 for axis, step in zip(order, steps)]
    memory = np.ones([length + margin for length in lengths], values.dtype)
    view = memory[tuple(slice(margin, None) for _ in order)][tuple(slice(None, None, s or 1) for s in steps)]
    view = view.transpose(np.argsort(order))
    view[...] = values[tuple(slice(size) for size in view.shape)]
    if style == "permuted":
        return view, order
    return (view if view.shape == values.shape else np.broadcast_to(view, values.shape)), None
