"""While it is traced, no routine is given values that the plain function would keep from it."""

import numpy as np
import pytest
import scipy.linalg

import tracejit
from tests.rules.harness import program
from tracejit.ops.host import pure_routines
from tracejit.ops.primitives.ufunc_calls import linalg
from tracejit.rules.host import sample_inputs

GOOD = np.eye(3) + 1
BAD = np.where(np.eye(3), np.inf, 1.0)
PROTECTED = {
    "a raise": "if not np.isfinite(a).all(): raise ValueError\nCALL",
    "an assert": "assert np.isfinite(a).all()\nCALL",
    "a branch": "CALL if np.isfinite(a).all() else a[0]",
    "an early return": "if not np.isfinite(a).all(): return a[0]\nCALL",
    "an index": "a[int(np.isinf(a).sum())]\nCALL",
    "a check in a loop": "for i in range(300):\n  if np.isinf(a[i % 3, 0]): raise ValueError\nCALL",
    "a branch in a loop": "t = a[0]\nfor i in range(300):\n  if np.isfinite(a[i % 3]).all(): t = CALL\nt",
    "a break": "t = a[0]\nfor i in range(300):\n  if np.isinf(a).any(): break\n  t = t + CALL\nt",
    "a past branch": "t = a[0]\nif a[0, 1] > 0:\n  assert np.isfinite(a).all()\n  t = CALL\nnp.sort(t)",
    "a length": "assert np.isfinite(a).all()\nnp.bincount((CALL > 0).astype(int))",
}


@pytest.fixture
def given(monkeypatch):
    """The matrices that `eigvals` and `svd` are called on."""
    seen, real = [], pure_routines.find_routine("numpy.linalg.eigvals")
    evaluate = sample_inputs.evaluate_instruction

    def eigvals(a):
        seen.append(a.copy())
        return real(a)

    def noting(node, operands):
        if node.op is linalg:
            seen.append(operands[0])
            operands = [np.nan_to_num(operands[0], posinf=0)]
        return evaluate(node, operands)

    monkeypatch.setitem(pure_routines._ROUTINES, "numpy.linalg.eigvals", eigvals)
    monkeypatch.setattr(sample_inputs, "evaluate_instruction", noting)
    return seen


@pytest.mark.parametrize("call", ["np.linalg.eigvals(a * 2)", "np.sort(np.linalg.svdvals(a))"])
@pytest.mark.parametrize("source", PROTECTED.values(), ids=PROTECTED)
def test_bad_data_in_the_first_call_reaches_no_routine(source, call, given):
    tracejit.jit(program(source.replace("CALL", call))).lower(BAD)
    assert all(np.isfinite(a).all() for a in given)


def test_good_data_is_what_a_routine_is_tried_on(given):
    tracejit.jit(program(PROTECTED["a past branch"].replace("CALL", "np.linalg.eigvals(a)"))).lower(GOOD)
    assert given and all(np.array_equal(a, GOOD) for a in given)


def test_constants_in_a_branch_that_is_not_taken(given):
    source = "np.linalg.eigvals(np.full((3, 3), inf)) if a[0, 0] < 0 else a[0]"
    tracejit.jit(program(source)).lower(GOOD)
    assert given and all(np.isfinite(a).all() for a in given)


def test_corrupt_pivots_in_the_first_call():
    def solve(lu, pivots, b):
        if pivots.max() >= len(pivots):
            raise ValueError("corrupt pivots")
        return scipy.linalg.lu_solve((lu, pivots), b) * 2

    lu, pivots = scipy.linalg.lu_factor(GOOD)
    code = tracejit.jit(solve).lower(lu, pivots + 2_000_000_000, np.ones(3)).compile()
    np.testing.assert_array_equal(code(lu, pivots, np.ones(3)), solve(lu, pivots, np.ones(3)))


def test_a_size_that_a_check_turns_down():
    def function(sizes):
        assert sizes[0] < 10
        return scipy.linalg.hilbert(sizes[0]) * 2

    assert "100000" not in tracejit.jit(function).lower(np.array([100_000])).as_text()


def test_a_length_that_a_check_turns_down_is_not_compiled_for():
    jitted = tracejit.jit(program("assert a.max() < 4\nnp.bincount(a, minlength=4)"), strict=True)
    with pytest.raises(AssertionError):
        jitted(np.array([1, 10**12]))
    assert jitted(np.array([1, 3])).tolist() == [0, 1, 0, 1]
    assert jitted.cache_info().fallbacks == 0
