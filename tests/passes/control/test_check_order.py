"""Nothing that a check protects runs before it."""

import numpy as np
import pytest

from tests.rules.harness import program
from tracejit import jit, ops
from tracejit.passes import pipeline
from tracejit.passes.inspection.hazards import is_risky_call
from tracejit.passes.memory import buffer_assignment


def events(source):
    """In the order that they run: the line of each library call, and "check" for each run of checks."""
    lowered = jit(program(source)).lower(np.eye(40) + 1, np.eye(40) + 2, np.arange(40))
    steps = buffer_assignment.walk(buffer_assignment.assign(pipeline.optimise(lowered._program.module)).steps)
    found = []
    for node in (step.instruction for step in steps):
        if is_risky_call(node):
            found.append(node.source.line - 1)
        elif node.op is ops.check and found[-1:] != ["check"]:
            found.append("check")
    return found


CASES = {
    "assert a.min() > 0\nnp.linalg.inv(b)": ["check", 2, "check"],
    "assert a.min() > 0\nnp.fft.fft(b)": ["check", 2],
    "assert np.linalg.det(a) > 0\nnp.fft.fft(b)": [1, "check", 2],
    "u = np.fft.fft(a)\nassert b.min() > 0\nv = np.fft.fft(b)\nassert (b * v.real).max() < 9e9\nu, v": [
        *("check", 3, "check", 1)
    ],
    # The first check's rows are read again after the call.
    "m = a.min(1)\nassert m.min() > 0\nv = np.fft.fft(b).real\nassert (v / m[:, None]).max() < 9e9\nv": [
        *("check", 3, "check")
    ],
    "old = a.copy()\na[c[0]] = 0\nassert a[c[1]].min() >= 0\nnp.fft.fft(old)": ["check", 4],
    "for k in range(300):\n    assert a[k % 40, 0] > 0\n    a = a + np.fft.fft(b).real\na": ["check", 3],
    "for k in range(300):\n    assert a[k % 40, 0] > 0\nnp.fft.fft(b)": ["check", 3],
    "assert a.min() > 0\nif b[0, 0] > 0:\n    b = np.fft.fft(b).real.copy()\nb": ["check", 3],
}


@pytest.mark.parametrize("source", CASES)
def test_library_calls_wait_for_earlier_checks(source):
    assert events(source) == CASES[source]


def test_a_call_that_no_check_protects_leaves_the_loop():
    function = jit(program("a = a + 1\nfor k in range(300):\n    a = a * a + np.linalg.solve(b, b[0])\na"))
    text = function.lower(np.eye(40), np.eye(40)).compile().as_text()
    assert "linalg" in text.partition("ENTRY")[2] and "linalg" not in text.partition("ENTRY")[0]
