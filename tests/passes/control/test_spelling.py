"""Two spellings of a loop get the same loops, checks and kernels."""

import numpy as np
import pytest

from benchmarks.respellings import respelled
from benchmarks.workloads import WORKLOADS
from tracejit import jit, ops
from tracejit.hlo.attributes import callees
from tracejit.ops.primitives.loops import is_loop
from tracejit.passes.pipeline import optimise


def outline(computation):
    """Each loop's kind, checks and kernels on arrays, and then the same of the loops in it."""
    found = []
    for node in computation.instructions:
        if is_loop(node):
            own = node.attrs["body"].instructions
            kernels = [x for x in own if x.op is ops.fusion and x.attrs["kind"] != "kOutput"]
            arrays = sum(any(shape.size > 1 for shape in x.shape.arrays) for x in kernels)
            found.append((node.op.opcode, sum(x.op is ops.check for x in own), arrays))
        if is_loop(node) or node.op is ops.conditional:
            found += [each for body in callees(node) for each in outline(body)]
    return found


def outline_of(function, *arguments):
    return outline(optimise(jit(function).lower(*arguments)._program.module).entry)


@pytest.mark.parametrize(
    "name", ["knapsack", "cholesky", "biquad_cascade", "pair_histogram", "kepler_orbits", "levinson_durbin"]
)
def test_a_workload_in_another_spelling(name):
    function, arguments = WORKLOADS[name].function, WORKLOADS[name].arguments("small")
    wanted = outline_of(function, *arguments)
    for spelling in ("while", "swapped"):
        assert outline_of(respelled(function, spelling), *arguments) == wanted


def strided(x, ends):
    last, shift = ends[1] % 256, ends[2]
    for i in range(last):
        x[i * 2 + shift] += 1


def downwards(x, ends):
    first, last = ends[1], ends[0]
    for i in range(first, last, -1):
        x[i] += x[i - 1]


def narrow(x, ends):
    first, last = np.int32(ends[0]), np.int32(ends[1])
    for i in range(first, last):
        x[i] += 1


def windows(x, ends):
    for i in range(190):
        x[i] = (x[2 * i : 2 * i + 16] * x[2 * (i + 1) : 2 * (i + 9)]).max() % 7


def skipping(x, ends):
    for i in range(len(x)):
        if x[i] > 5:
            continue
        if x[i] < ends[0] - 9:
            break
        x[i] = np.sin(x[i])


@pytest.mark.parametrize("function", [strided, downwards, narrow, windows, skipping])
@pytest.mark.parametrize("spelling", ["while", "swapped", "mixed"])
def test_the_last_version_of_a_loop_is_counted_and_unchecked(function, spelling):
    x, ends = np.arange(400.0) * 7 % 11, np.array([3, 150, 5])
    variant = respelled(function, spelling) or function
    with np.errstate(all="ignore"):
        wanted, got = outline_of(function, x, ends), outline_of(variant, x, ends)
        assert got[-1] == wanted[-1] and got[-1][:2] == ("for", 0) and len(got) == len(wanted)
        function(expected := x.copy(), ends)
        jit(variant, strict=True)(x, ends)
    np.testing.assert_allclose(x, expected, rtol=1e-14)
