import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rules.harness import MATH_ULP, check, program
from tests.rules.strategies import FLOATS, INTS, arrays, numbers, numpy_scalars, operands, shapes

ARITHMETIC = ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^"]
BINARY = [*ARITHMETIC, "==", "!=", "<", "<=", ">", ">="]


def ulp(symbol):
    return MATH_ULP * (symbol == "**")


def is_large(number):
    return number != 0 and not 1e-9 < abs(number) < 60


@pytest.mark.parametrize("symbol", BINARY)
@given(st.data(), shapes(), st.booleans())
def test_on_arrays_and_scalars(symbol, data, shape, swap):
    args = data.draw(arrays(shape=shape) | numpy_scalars()), data.draw(operands(shape))
    check(program(f"b {symbol} a" if swap else f"a {symbol} b"), *args, ulp=ulp(symbol))


@pytest.mark.parametrize("symbol", BINARY)
@given(arrays() | numpy_scalars(), numbers() | st.just(2**70))
def test_with_a_literal(symbol, a, number):
    check(program(f"a {symbol} ({number})"), a, ulp=ulp(symbol))


@pytest.mark.parametrize("symbol", ARITHMETIC)
@given(st.data(), arrays(writeable=True))
def test_in_place(symbol, data, a):
    check(program(f"a {symbol}= b\na"), a, data.draw(operands(a.shape)), ulp=ulp(symbol))


@pytest.mark.parametrize("source", ["-a", "+a", "~a", "abs(a)", "not a", "bool(a)", "divmod(a, 3)"])
@given(arrays() | numpy_scalars() | numbers("f"))
def test_unary(source, a):
    check(program(source), a, may_refuse=np.size(a) == 0)


@pytest.mark.parametrize("symbol", BINARY)
@given(numbers(), numbers())
def test_on_run_time_numbers(symbol, a, b):
    """`item()` makes a Python number that is not known while tracing."""
    if symbol in ("**", "<<") and type(b) is int:
        b = min(b, 64)
    may_refuse = is_large(a) or is_large(b) or symbol == "**"  # more than 64 bits, or complex
    check(
        program(f"a.item() {symbol} b.item()"),
        np.array(a),
        np.array(b),
        ulp=ulp(symbol),
        may_refuse=may_refuse,
    )


@pytest.mark.parametrize("symbol", BINARY)
@given(arrays() | numpy_scalars(), INTS)
def test_a_run_time_int_stays_weak(symbol, a, b):
    check(program(f"a {symbol} b.item()"), a, np.array(b), ulp=ulp(symbol))


@given(arrays("f", shapes(1, 1)), FLOATS)
def test_with_sequences(a, b):
    check(program("a + [b] * len(a), tuple(range(len(a))) * a, a == range(len(a))"), a, b)


def test_shapes_that_do_not_broadcast():
    assert check(program("a + b"), np.ones(3), np.ones(4))
    assert check(program("a += b\na"), np.ones(3), np.ones((2, 3)))
