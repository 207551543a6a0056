"""Calls a function plainly and compiled, on drawn arguments, and compares all that a caller can see."""

import random
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tracejit.comparison import difference, snapshot
from tracejit.errors import CompileError
from tracejit.jitted import Jitted, jit
from tracejit.perturbation import perturbed
from tracejit.testing.sample_values import Array, laid_out
from tracejit.testing.strategies import arrays

# Leaves room for rounding: each term of an element may be off by 1e-11 in float64, and by 1e-4 in float32.
DEFAULT_SLACK = 10.0


def _resampled(example: Array, seed: int) -> Array:
    """An array of the example's own elements, drawn at random, in some other layout."""
    values = np.random.default_rng(seed).choice(example.ravel(), example.shape)
    array, _ = laid_out(random.Random(seed), np.asarray(values))
    return array if array.flags.writeable else array.copy()


def _strategy(example: Any) -> st.SearchStrategy[Any]:
    """Draws the values that an argument of `check` stands for."""
    if isinstance(example, st.SearchStrategy):
        return example
    if type(example) is not np.ndarray or not example.size:
        return st.just(example)
    resampled = st.integers(0, 2**32).map(lambda seed: _resampled(example, seed))
    if example.dtype.kind not in "fc":  # integers may be indices or counts, so other values may not do
        return st.just(example) | resampled
    return st.just(example) | resampled | arrays(example.dtype, example.shape, "ordinary", writeable=True)


def _copy(value: Any) -> Any:
    """A deep copy, in which an array keeps its strides."""
    if type(value) is not np.ndarray or not value.size or value.dtype.hasobject:
        return snapshot(value)
    low, high = np.lib.array_utils.byte_bounds(value)
    copy = np.ndarray(value.shape, value.dtype, bytearray(high - low), value.ctypes.data - low, value.strides)
    copy[...] = value
    copy.flags.writeable = value.flags.writeable
    return copy


def _observe(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """What a call on copies of the arguments returns or raises, and what it leaves in them."""
    args, kwargs = tuple(map(_copy, args)), {name: _copy(value) for name, value in kwargs.items()}
    seen: dict[str, Any] = {"error": None, "result": None, "arguments": args, "keywords": kwargs}
    with warnings.catch_warnings(action="ignore"):
        try:
            seen["result"] = function(*args, **kwargs)
        except CompileError:
            raise
        except Exception as error:
            seen["error"] = repr(error)
    return seen


def check(
    function: Callable[..., Any],
    /,
    *args: Any,
    examples: int = 30,
    slack: float = DEFAULT_SLACK,
    **kwargs: Any,
) -> None:
    """Assert that a function compiles, and then does what it does as plain NumPy.

    Each argument is a Hypothesis strategy, or an example. An example array stands for arrays of its
    dtype and shape, with other values and memory layouts. Any other example is passed as it is.
    """
    plain = function.__wrapped__ if isinstance(function, Jitted) else function
    compiled = function.strictly() if isinstance(function, Jitted) else jit(function, strict=True)
    errors = []

    @settings(max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(
        st.tuples(*map(_strategy, args)),
        st.fixed_dictionaries({name: _strategy(value) for name, value in kwargs.items()}),
    )
    def agrees(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        want = _observe(plain, args, kwargs)
        errors.append(want["error"])
        if compiled.cache_info().currsize >= examples:  # shrinking must not use up the specialisations
            compiled.cache_clear()
        reruns = (_observe(version, args, kwargs) for version in perturbed(compiled.lower, slack))
        if problem := difference(_observe(compiled, args, kwargs), want, slack, reruns):
            raise AssertionError(problem)

    agrees()
    if all(errors):
        raise AssertionError(f"nothing was checked, since every call raises as plain NumPy: {errors[0]}")
