import re
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tracejit
from tests.rules.harness import check, program
from tracejit.reasons import Reason
from tracejit.rules.host.sample_inputs import likely
from tracejit.tracing.tracer import Tracer

DOCS = Path(__file__).parents[1] / "docs"
X = np.array([1.0, -2.0, 3.0, 4.0])
M = np.arange(9.0).reshape(3, 3)
PLACES = np.array([[0, 1], [1, 2]])


@pytest.mark.parametrize("reason", Reason)
def test_each_reason_points_into_the_manual(reason):
    page, anchor = reason.docs.split("#")
    headings = re.findall(r"^#+ (.*)", (DOCS / page).read_text("utf-8"), re.MULTILINE)
    assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def fallback_warning(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.resetwarnings()  # a filter for all warnings would ask for floating-point errors too
        tracejit.jit(function)(*args)
    (warning,) = caught
    return str(warning.message)


WRITE_THROUGH_DIAGONAL = "np.einsum('ii->i', a)[...] = 0\na"
REFUSALS = [
    ("a.byteswap(True)", [X], Reason.NO_RULE, "byteswap in place"),
    ("a.repeat(-1)", [X], Reason.RAISES, "a negative count"),
    ("a.astype(float)", [X * 1j], Reason.WARNS, "imaginary part"),
    ("a.view(type=np.matrix)", [M], Reason.ARRAY_TYPE, "subclass"),
    ("a == None", [X], Reason.OBJECT_TYPE, "NoneType"),
    ("np.ones((int(a[0] > 0) * 9000,) * 2)", [X], Reason.VALUE_NEEDED, "a shape depends on data"),
    ("a[a > 0].strides", [X], Reason.VARYING_LENGTH, "ndarray.strides"),
    ("a[b.T] = c.T\na", [X, PLACES, PLACES * 1.0], Reason.MEMORY_LAYOUT, "C order"),
    (WRITE_THROUGH_DIAGONAL, [M], Reason.WRITE_THROUGH_VIEW, "diagonal"),
    ("np.putmask(a, a > 0, a[::-1])\na", [X], Reason.OVERLAP, "same memory"),
    ("a.flat", [X], Reason.OBJECT_ESCAPES, "flatiter"),
    ("v = a[a > 0]\nv, v[1:]", [X], Reason.VIEW_ESCAPES, "outlives the call"),
]


@pytest.mark.parametrize(("source", "args", "reason", "words"), REFUSALS)
def test_a_refusal_gives_the_remedy_of_its_reason(source, args, reason, words):
    advice = tracejit.jit(program(source)).explain(*args).fallback
    assert words in advice and reason.remedy in advice


@pytest.mark.parametrize(
    ("source", "args"),
    [
        ("a * 2.0 + 1", [X]),
        ("a[b.T.copy()] = c.T.copy()\na", [X, PLACES, PLACES * 1.0]),
        ("a[range(3), range(3)] = 0\na", [M]),
        ("np.putmask(a, a > 0, a[::-1].copy())\na", [X]),
        ("v = a[a > 0]\nv, v[1:].copy()", [X]),
    ],
)
def test_what_follows_a_remedy_compiles(source, args):
    assert check(program(source), *args)


def test_a_write_through_a_diagonal_is_not_taken_for_overlapping_arguments():
    warning = fallback_warning(program(WRITE_THROUGH_DIAGONAL), M.copy())
    assert Reason.WRITE_THROUGH_VIEW.remedy in warning and Reason.OVERLAP.remedy not in warning


@pytest.mark.parametrize("source", ["a.repeat(-1)", "np.add(a, a, out=3)"])
@pytest.mark.parametrize("strict", [False, True])
def test_no_warning_comes_before_numpys_own_error(source, strict):
    with warnings.catch_warnings(record=True) as caught, pytest.raises((ValueError, TypeError)):
        warnings.resetwarnings()
        tracejit.jit(program(source), strict=strict)(X)
    assert not caught


def test_a_caught_index_error_is_not_told_to_pass_a_value_in():
    def lookup(table, places):
        try:
            return table[places] + 1
        except IndexError:
            return table

    warning = fallback_warning(lookup, X, np.full(20, 7))
    assert Reason.INDEX_OUT_OF_RANGE.remedy in warning and Reason.VALUE_NEEDED.remedy not in warning


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("np.add(a, a, signature='dd->d')", "add with these arguments cannot be compiled"),
        ("a.reshape(2, 2).choose(a, a, a)", "ndarray.choose with these arguments cannot be compiled"),
        ("a[a > 0] + np.ones(8)", "pairing an axis"),
        ("a[a > 0].byteswap()", "ndarray.byteswap cannot be compiled where a length depends on data"),
    ],
)
def test_a_refusal_speaks_of_what_the_user_called(source, words):
    advice = tracejit.jit(program(source)).explain(X).fallback
    assert words in advice and not re.search(r"\b_[a-z]|f64\[", advice)


CHECKS = [
    ("np.choose(b, [a, a])", [X, np.array([0, 1, 2, 0])], Reason.INDEX_OUT_OF_RANGE),
    ("1 / float(a[0] - 1)", [X], Reason.DIVISION_BY_ZERO),
    ("np.average(a, weights=a * 0)", [X], Reason.DIVISION_BY_ZERO),
    ("math.sqrt(a[1])", [X], Reason.INVALID_VALUE),
    ("1 << int(a[1])", [X], Reason.INVALID_VALUE),
    ("np.bincount(a.astype(int)) + 1", [X], Reason.INVALID_VALUE),
    ("a[a > 9].max()", [X], Reason.EMPTY_ARRAY),
    ("a[a > 0] + a[a > 1]", [X], Reason.LENGTH_MISMATCH),
    ("int(a[2] * 1e18) * 4", [X], Reason.INTEGER_OVERFLOW),
    ("with np.errstate(invalid='raise'):\n    a = np.sqrt(a)\na", [X], Reason.FLOATING_POINT),
    ("round(float(a[0] / 4), 1)", [X], Reason.EXTREME_VALUE),
    ("np.searchsorted(a, a) + 1", [X], Reason.NOT_ASCENDING),
]


def failed_checks(source, args):
    """The reasons of the checks that these arguments fail."""
    failed, fail_if = [], Tracer.fail_if

    def record(tracer, condition, reason=None):
        if not failed and likely(condition):
            failed.append(reason)
        fail_if(tracer, condition, reason)

    with mock.patch.object(Tracer, "fail_if", record), warnings.catch_warnings():
        warnings.resetwarnings()
        tracejit.jit(program(source)).lower(*args)
    return failed


@pytest.mark.parametrize(("source", "args", "reason"), CHECKS)
def test_a_failed_check_says_what_happened(source, args, reason):
    assert failed_checks(source, args) == [reason]
    assert reason.event


@pytest.mark.parametrize(
    "source",
    [
        "a + a[:3]",
        "np.zeros((2, -1))",
        "np.concatenate([a, a[None]])",
        "np.concatenate([])",
        "a @ a[:3]",
        "np.broadcast_to(a, (3,))",
        "np.roll(a, 1, axis=2)",
        "np.array_split(a, 0)",
        "np.finfo(int)",
        "a[:0].max()",
        "a[0, 0]",
        "a.nothing",
    ],
)
def test_compiled_code_catches_an_error_that_is_numpys(source):
    assert check(program(source), X)
