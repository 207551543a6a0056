"""Hypothesis strategies for arrays and numbers."""

import random
from typing import Any

import numpy as np
from hypothesis import strategies as st

from tracejit.testing.sample_values import Array, dtypes_of, laid_out, random_values, special_values


def dtypes(kinds: str = "biuf") -> st.SearchStrategy[np.dtype[Any]]:
    """Dtypes of these NumPy kinds: "b" for bool, "i" and "u" for integers, "f" and "c" for floats."""
    return st.sampled_from(dtypes_of(kinds))


def shapes(min_rank: int = 0, max_rank: int = 3, min_size: int = 0) -> st.SearchStrategy[tuple[int, ...]]:
    """Shapes that are mostly small, with empty axes, axes of 1 and tails that fill no vector."""
    sizes = st.sampled_from([size for size in (3, 2, 4, 1, 5, 2, 3, 1, 6, 0, 19) if size >= min_size])
    ranks = [rank for rank in (2, 1, 3, 0, 2, 4) if min_rank <= rank <= max_rank]
    return st.sampled_from(ranks).flatmap(lambda rank: st.tuples(*[sizes] * rank))


def _contents(rng: random.Random, dtype: np.dtype[Any], shape: tuple[int, ...], values: str) -> Array:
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
def arrays(
    draw: st.DrawFn, dtype: Any = "biuf", shape: Any = None, values: str = "special", writeable: bool = False
) -> Array:
    """Arrays that are dense, permuted, gapped, reversed or (unless `writeable`) broadcast.

    dtype:  a dtype, or a string of kinds to draw one from.
    shape:  a shape, or a strategy for one.
    values: "special" has many extremes, zeros, infinities and NaNs; "ordinary" has none; "whole" has
            floats whose sums are exact in any order, and now and then an infinity or a NaN.
    """
    if values not in ("special", "ordinary", "whole"):
        raise ValueError(f"values must be 'special', 'ordinary' or 'whole', not {values!r}")
    is_kinds = isinstance(dtype, str) and set(dtype) <= set("biufc")
    dtype = draw(dtypes(dtype)) if is_kinds else np.dtype(dtype)
    shape = shape if isinstance(shape, tuple) else draw(shapes() if shape is None else shape)
    rng = random.Random(draw(st.integers(0, 2**32)))
    array, _ = laid_out(rng, _contents(rng, dtype, shape, values))
    return array.copy() if writeable and not array.flags.writeable else array


def numpy_scalars(dtype: Any = "biuf", values: str = "special") -> st.SearchStrategy[Any]:
    """NumPy's scalars. The parameters are those of `arrays`."""
    return arrays(dtype, (), values).map(lambda array: array[()])


INTS = st.sampled_from([2, 0, 1, -1, 3, -7, 8, 63, 64, 127, 128, -129, 255, 256, 2**31, 2**53 + 1, -(2**63)])
FLOATS = st.sampled_from([1.5, -0.3, 1e300, *special_values(np.dtype(float)).tolist()])
COMPLEXES = st.sampled_from(
    [1j, 0.3 - 1.7j, 2 + 0j, 0j, complex(-0.0, -3), complex(np.inf, 1), 1e300 + 1e300j]
)


def numbers(kinds: str = "biuf") -> st.SearchStrategy[Any]:
    """Python's floats, ints, bools and complex numbers, with many awkward ones."""
    by_kind = {"f": FLOATS, "i": INTS, "b": st.booleans(), "c": COMPLEXES}
    return st.one_of([strategy for kind, strategy in by_kind.items() if kind in kinds])
