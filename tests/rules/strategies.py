"""Hypothesis strategies for the arguments of NumPy's functions."""

import random

import numpy as np
from hypothesis import strategies as st

from tests.ops.arrays import dtypes_of, random_values, scattered, special_values

ORDERS = st.sampled_from("KCFA")


def dtypes(kinds="biuf"):
    return st.sampled_from(dtypes_of(kinds))


def shapes(min_rank=0, max_rank=3, min_size=0):
    """Mostly small, with empty axes, axes of 1 and tails that fill no vector."""
    sizes = st.sampled_from([size for size in (3, 2, 4, 1, 5, 2, 3, 1, 6, 0, 19) if size >= min_size])
    ranks = [rank for rank in (2, 1, 3, 0, 2, 4) if min_rank <= rank <= max_rank]
    return st.sampled_from(ranks).flatmap(lambda rank: st.tuples(*[sizes] * rank))


@st.composite
def broadcasts_to(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :] if draw(st.booleans()) else shape
    return tuple(draw(st.sampled_from([size, size, 1])) for size in kept)


def _contents(rng, dtype, shape, values):
    if values == "whole" and dtype.kind == "c":
        parts = np.random.default_rng(rng.getrandbits(32)).choice([-2.0, -1.0, 1.0, 2.0], (2, *shape))
        return np.asarray(parts[0] + 1j * parts[1], dtype)
    if values != "whole" or dtype.kind != "f":
        return np.asarray(random_values(rng, dtype, shape, 0.4 if values == "special" else 0.0))
    generator = np.random.default_rng(rng.getrandbits(32))
    numbers = generator.choice([-2.0, -1.0, 1.0, 1.0, 2.0, 4.0], shape)
    rare = generator.choice([np.nan, np.inf, -np.inf], shape)
    return np.where(generator.random(shape) < rng.choice([0, 0, 0.1]), rare, numbers).astype(dtype)


@st.composite
def arrays(draw, dtype="biuf", shape=None, values="special", writeable=False):
    """Arrays that are dense, permuted, gapped, reversed or (unless `writeable`) broadcast.

    dtype:  a dtype, or a string of kinds to draw one from.
    shape:  a shape, or a strategy for one.
    values: "special" has many extremes, zeros, infinities and NaNs; "ordinary" has none; "whole" has
            floats whose sums are exact in any order, and now and then an infinity or a NaN.
    """
    dtype = draw(dtypes(dtype)) if isinstance(dtype, str) else np.dtype(dtype)
    shape = shape if isinstance(shape, tuple) else draw(shapes() if shape is None else shape)
    rng = random.Random(draw(st.integers(0, 2**32)))
    array, _ = scattered(rng, _contents(rng, dtype, shape, values))
    return array.copy() if writeable and not array.flags.writeable else array


def numpy_scalars(dtype="biuf", values="special"):
    return arrays(dtype, (), values).map(lambda array: array[()])


INTS = st.sampled_from([2, 0, 1, -1, 3, -7, 8, 63, 64, 127, 128, -129, 255, 256, 2**31, 2**53 + 1, -(2**63)])
FLOATS = st.sampled_from([1.5, -0.3, 1e300, *special_values(np.dtype(float)).tolist()])

COMPLEXES = st.sampled_from(
    [1j, 0.3 - 1.7j, 2 + 0j, 0j, complex(-0.0, -3), complex(np.inf, 1), 1e300 + 1e300j]
)


def numbers(kinds="biuf"):
    """Python's own."""
    return st.one_of(
        [
            each
            for kind, each in (("f", FLOATS), ("i", INTS), ("b", st.booleans()), ("c", COMPLEXES))
            if kind in kinds
        ]
    )


def operands(shape, kinds="biuf"):
    """Arrays that broadcast to a shape, NumPy scalars and Python numbers."""
    array = arrays(kinds, broadcasts_to(shape))
    return st.sampled_from([array, array, array, numpy_scalars(kinds), numbers(kinds)]).flatmap(lambda s: s)


def axis(rank):
    """One axis, now and then out of range."""
    return st.sampled_from([*range(-rank, rank)] * 4 + [rank])


def axes(rank):
    """None, one axis or a tuple of them."""
    return st.none() | axis(rank) | st.lists(axis(rank), max_size=rank, unique=True).map(tuple)


def slices(size):
    bounds = st.none() | st.integers(-size - 1, size + 1)
    backwards = st.just(slice(None, None, -1))
    return backwards | st.builds(slice, bounds, bounds, st.sampled_from([None, None, 2, -1, -2, 3]))


@st.composite
def indices(draw, shape):
    """Basic indices, now and then out of range."""
    items = [draw(st.one_of(st.just(slice(None)), slices(size), axis(size))) for size in shape]
    start = draw(st.integers(0, len(items)))
    match draw(st.sampled_from(["all", "leading", "ellipsis"])):
        case "leading":
            del items[start:]
        case "ellipsis":
            items[start : draw(st.integers(start, len(items)))] = [...]
    for _ in range(draw(st.sampled_from([0, 0, 1, 2]))):
        items.insert(draw(st.integers(0, len(items))), None)
    return items[0] if len(items) == 1 else tuple(items)


def spelled(dtype):
    """A dtype, or None, as source text."""
    return "None" if dtype is None else f"np.{np.dtype(dtype).name}"
