"""Hypothesis strategies for the arguments of NumPy's functions."""

import numpy as np
from hypothesis import strategies as st

from tracejit.testing.strategies import (  # noqa: F401
    COMPLEXES,
    FLOATS,
    INTS,
    arrays,
    dtypes,
    numbers,
    numpy_scalars,
    shapes,
)

ORDERS = st.sampled_from("KCFA")


@st.composite
def broadcasts_to(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :] if draw(st.booleans()) else shape
    return tuple(draw(st.sampled_from([size, size, 1])) for size in kept)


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
