"""Differences of type that `==` overlooks: `longlong`, metadata, and scalars beside 0-d arrays."""

import itertools

import numpy as np
import pytest

import tracejit
from tests.rules.harness import assert_refused, check, program

ON_ONE = """
    a + 1; a**2; a**1; a // 2; divmod(a, 2); a >> 1; a.round(-1); a.sum(); a.cumsum()
    a.view('l'); a.view('q')
    a.astype('q'); a.astype('q', copy=False); (a * 0.5).astype('q'); np.int64(a); np.longlong(a)
"""
ON_TWO = """
    a + b; a % b; a**b; divmod(a, b); np.array([a, b]); np.choose(0, [a, b]); np.where(a > 1, a, b)
    a + 0 if a.sum() > 200 else b + 0
"""


def expressions(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


def forms(code):
    vector = np.array([1, 2, 3], code)
    return vector, np.array(vector[1]), vector[1]


@pytest.mark.parametrize("source", expressions(ON_ONE))
def test_longlong_stays_apart_from_long(source):
    for a in (*forms("l"), *forms("q"), *forms("Q")):
        check(program(source), a)


@pytest.mark.parametrize("source", expressions(ON_TWO))
def test_longlong_meets_long(source):
    for first, second in ("lq", "ql"):
        for a, b in itertools.product(forms(first)[::2], forms(second)[::2]):
            check(program(source), a, b, may_refuse=" if " in source)


def test_code_for_long_does_not_serve_longlong():
    held = [np.arange(3)]
    jitted = tracejit.jit(lambda x: (x + 1, x[0], held[0] * 2), strict=True)
    for code, other in ("ll", "ql", "lq", "qq", "ll"):
        held[0] = np.arange(3, dtype=other)
        assert "".join(x.dtype.char for x in jitted(np.arange(3, dtype=code))) == code + code + other


def test_a_list_promotes_item_by_item():
    for codes in itertools.permutations(["b", "B", "e"]):
        check(program("np.array([a, b, c])"), *(np.dtype(code).type(1) for code in codes))


@pytest.mark.filterwarnings("ignore::tracejit.FallbackWarning")
@pytest.mark.parametrize("scales", [(1, 3, 4, 1), (3, 1, 4)], ids=str)
def test_metadata_is_seen(scales):
    of_array = tracejit.jit(lambda x: x * (x.dtype.metadata or {}).get("scale", 1))
    of_dtype = tracejit.jit(lambda x, dtype: x * (dtype.metadata or {}).get("scale", 1))
    for scale in scales:
        dtype = np.dtype(float) if scale == 1 else np.dtype(float, metadata={"scale": scale})
        assert of_array(np.ones(3, dtype))[0] == of_dtype(np.ones(3), dtype)[0] == scale
    assert of_array.cache_info().fallbacks == 2


@pytest.mark.parametrize("index", ["1", "int(a.argmax())", "a.argmax()", "np.array(1)", "[1]"])
def test_choose_gives_a_scalar_where_numpy_does(index):
    check(program(f"first = total = np.choose({index}, a)\ntotal += 10\nfirst, total"), np.array([1.0, 2.0]))


@pytest.mark.parametrize("casting", ["no", "equiv", b"equiv", "safe", "same_kind", "unsafe"], ids=repr)
def test_casting_of_python_numbers(casting):
    calls = ["np.add(a, b, casting={!r})", "np.less(b, a, casting={!r})", "np.add(b, b, out=a, casting={!r})"]
    for call, code, number in itertools.product(calls, "?blfdD", [3, 3.0, 3j]):
        check(program(call.format(casting)), np.ones(2, code), number)


def test_resolving_dtypes_in_a_branch_that_is_not_taken_does_not_crash():
    source = "np.add.resolve_dtypes((a.dtype, float, None), casting='equiv') if a[0] > 5 else 0"
    assert_refused(program(source), np.ones(2, np.float32), cause="resolve_dtypes")
