"""Whole programs, in which views of the arguments and of temporaries are read and written."""

import random
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rules.harness import check, program
from tests.rules.strategies import arrays, indices, shapes

VIEWS = ["{x}[{index}]", "{x}[{index}]", "{x}.T", "{x}.reshape(-1)", "{x}.ravel('K')", "{x}.squeeze()"]
VIEWS += [
    "{x}.reshape({x}.shape[::-1])",
    "{x}.swapaxes(0, -1)",
    "np.asarray({x})",
    "{x}.reshape(2, -1, order='F')",
]
VALUES = [
    "{x} + {y}",
    "{x} * {y}",
    "-{x}",
    "{x}.copy('K')",
    "np.where({x} > {y}, {x}, 1)",
    "np.zeros_like({x})",
]
VALUES += ["{x}.astype(np.float32)", "np.roll({x}, 1, -1)", "np.concatenate([{x}, {y}])", "{x}.argmax(0)"]
VALUES += ["({x} > 0).sum(-1, keepdims=True)", "abs({x}).max(0)"]
WRITES = ["{x}[{index}] = {y}", "{x}[{index}] += 1", "{x} += {y}", "{x}[...] = {y}", "{x}[{x} > 1] = 0"]
WRITES += ["np.subtract({y}, 1, out={x})", "{x}.fill(3)", "np.copyto({x}, {y}, where={y} > 0)"]
WRITES += ["{x}[{index}] = {x}[{index}] * 2", "{x}[0], {x}[-1] = {x}[-1], {x}[0]"]
VIEWS += ["{x}[{y}.argmax() % max(len({x}), 1), ...]", "np.flip({x})"]
VALUES += ["np.pad({x}, 1, 'edge')", "np.diff({x})", "np.stack([{x}, {x}], -1)", "np.tile({x}, 2)"]
WRITES += ["{x}[..., {y}.argmin() % max({x}.shape[-1], 1)] = 5", "{x}.flat[1::3] = 4"]
WRITES += ["{x}[1:-1] = {x}[2:] - {x}[:-2]", "{x}[..., 1:] -= {x}[..., :-1]"]


def broadcasts(source, target):
    return len(source) <= len(target) and all(m in (1, n) for m, n in zip(source[::-1], target[::-1]))


@st.composite
def programs(draw, length, **arguments):
    """Each line is tried on NumPy, which gives the shapes for the next, and is kept if it runs."""
    scope, lines = {name: array.copy() for name, array in arguments.items()}, []
    rng = random.Random(draw(st.integers(0, 2**32)))  # Hypothesis itself would repeat a few lines too often
    for number in range(length):
        names = [name for name, value in scope.items() if isinstance(value, np.ndarray)]
        x = rng.choice(names)
        y = rng.choice([name for name in names if broadcasts(scope[name].shape, scope[x].shape)])
        templates = rng.choice([VIEWS, WRITES, VALUES])
        template = rng.choice(templates)
        line = template.format(x=x, y=y, index=draw(indices(scope[x].shape)) if "{index}" in template else "")
        line = line if templates is WRITES else f"v{number} = {line}"
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="error"):
                exec(line, {"np": np}, scope)
        except (ValueError, IndexError, TypeError, OverflowError, DeprecationWarning):
            continue
        lines.append(line)
    return "\n".join([*lines, ", ".join(scope)])


@pytest.mark.parametrize("length", [3, 6, 10, 16])
@pytest.mark.parametrize("dtype", [np.float64, np.int32])
@given(st.data(), shapes(1, min_size=1))
def test_views_and_writes(dtype, length, data, shape):
    a, b = (data.draw(arrays(dtype, shape, "ordinary", writeable=True)) for _ in "ab")
    source = data.draw(programs(length, a=a, b=b))
    check(program(source), a, b, compiled=True if len(source) % 4 == 0 else None)
