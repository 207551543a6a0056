"""Memory stays bounded in a long life, and compile work grows in step with the trace."""

import cProfile
import ctypes
import gc
import sys
import weakref

import numpy as np
import pytest

from tests.rules.harness import program
from tests.trust.processes import long_running
from tracejit import jit
from tracejit.tracing.python import bytecode, liveness

pytestmark = pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")


class MallocInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def footprint():
    """Python's blocks, and the kilobytes that malloc has handed out, mapped or not."""
    gc.collect()
    counts = ctypes.CFUNCTYPE(MallocInfo)(("mallinfo2", ctypes.CDLL(None)))().counts
    return np.array([sys.getallocatedblocks(), (counts[4] + counts[7]) >> 10])


def test_a_million_calls():
    jitted = jit(program("a[0] = c\na * c, b[1:], a.sum()"), strict=True)
    x, y, z, scale = np.ones(3), np.ones(600), np.ones(4), 1.5

    def run(rounds):
        for _ in range(rounds // 100):
            for first in [x] * 90 + [y, z] * 5:
                jitted(first, y, scale)
        return footprint(), [sys.getrefcount(each) for each in (x, y, z, scale, x.dtype, np.float64, jitted)]

    (before, counts), (after, later_counts) = run(1000), run(1_000_000)
    assert later_counts == counts
    assert (after - before < [200, 200]).all()


@pytest.mark.parametrize("count", [24, pytest.param(1000, marks=long_running)])
def test_discarded_functions(count):
    x, references = np.ones(5), []

    def churn(numbers):
        for number in numbers:
            table, names = np.full(5, number), {}
            loop = "while x[0] > 1: x = x - 1" if number < 40 else ""  # loops take another way through LLVM
            exec(f"def f(table):\n def g(x):\n  {loop}\n  return x * {number} + table\n return g", names)
            assert (jitted := jit(function := names["f"](table), strict=True))(x)[0] == 2 * number
            references[:] = map(weakref.ref, (jitted, function, table))
        bytecode.decode.cache_clear()  # these two have a fixed size
        liveness.flow_of.cache_clear()

    churn(range(3))
    before, holders = footprint(), sys.getrefcount(x)
    churn(range(3, 3 + count))
    after = footprint()
    assert [reference() for reference in references] == [None] * 3 and sys.getrefcount(x) == holders
    # llvmlite loses 1.5 KB in each run of its passes, and a linker that is in use holds up to 600 KB.
    assert (after - before < [1000 + count, 900 + 4 * count]).all()


STEPS = {
    "chain": "a = a * 1.5 + b[{i} % 7]",
    "writes": "a[{i} % 50] += a[({i} + 3) % 50] * b[0]",
    "reductions": "a = a - (a * b).max()",
    "stencils": "a[1:-1] = a[2:] - a[:-2] + {i}",
    "branches": "if a[{i} % 50] > b[0]: a = a * b",
}


@pytest.mark.parametrize("length", [2, pytest.param(20, marks=long_running)])
@pytest.mark.parametrize("kind", STEPS)
def test_ten_times_the_trace_is_about_ten_times_the_work(kind, length, monkeypatch):
    """Counts the calls made in Python. LLVM's share is not seen."""
    monkeypatch.delenv("TRACEJIT_VERIFY_PASSES")

    def work(steps):
        function = program("\n".join([*(STEPS[kind].format(i=i) for i in range(steps)), "a"]))
        with cProfile.Profile() as profile:
            jit(function, strict=True).lower(np.ones(64), np.ones(64)).compile()
        return sum(entry.callcount for entry in profile.getstats())

    work(1)
    assert work(10 * length) < 15 * work(length)
