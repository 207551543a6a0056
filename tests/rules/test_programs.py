"""Whole programs, in which views of the arguments and of temporaries are read and written."""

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


def broadcasts(source, target):
    return len(source) <= len(target) and all(m in (1, n) for m, n in zip(source[::-1], target[::-1]))


@st.composite
def programs(draw, length, **arguments):
    """Each line is tried on NumPy, which gives the shapes for the next, and is kept if it runs."""
    scope, lines = {name: array.copy() for name, array in arguments.items()}, []
    for number in range(length):
        names = [name for name, value in scope.items() if isinstance(value, np.ndarray)]
        x = draw(st.sampled_from(names[::-1]))
        y = draw(st.sampled_from([name for name in names if broadcasts(scope[name].shape, scope[x].shape)]))
        templates = draw(st.sampled_from([VIEWS, WRITES, VALUES]))
        template = draw(st.sampled_from(templates))
        line = template.format(x=x, y=y, index=draw(indices(scope[x].shape)) if "{index}" in template else "")
        line = line if templates is WRITES else f"v{number} = {line}"
        try:
            with np.errstate(all="ignore"):
                exec(line, {"np": np}, scope)
        except (ValueError, IndexError, TypeError, OverflowError):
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
