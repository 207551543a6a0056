import ctypes
import sys

import numpy as np
import pytest

from tracejit import jit, ops

PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p))


def doubles(address, count):
    return np.ctypeslib.as_array((ctypes.c_double * count).from_address(address))


def scaling(factor, calls):
    @PROTOTYPE
    def scale(out, inputs):
        calls.append(doubles(inputs[1], 1)[0])
        doubles(out, 6)[:] = factor * doubles(inputs[0], 6) + calls[-1]

    return scale


def iterate(function, x, offsets, count):
    for number in range(count):
        x = ops.c_call(function, x, offsets[number], like=x)
    return x


def test_the_address_is_an_argument_and_never_compiled_in():
    compiled, x, offsets = jit(iterate, strict=True), np.arange(6.0).reshape(2, 3), np.arange(40.0)
    for factor in (0.5, -1.0):
        function, expected = scaling(factor, calls := []), x
        for offset in offsets:
            expected = factor * expected + offset
        np.testing.assert_array_equal(compiled(function, x, offsets, 40), expected)
        assert calls == offsets.tolist()
        np.testing.assert_array_equal(iterate(function, x, offsets, 40), expected)
    assert compiled.cache_info().misses == 1


def test_operands_are_in_c_order_and_a_failed_run_makes_no_call():
    @jit(strict=True)
    def once(x, offsets, at):
        return ops.c_call(function, x.T, offsets[at], like=np.empty(6))

    function, x = scaling(1.0, calls := []), np.arange(12.0).reshape(2, 6)[:, ::2]
    np.testing.assert_array_equal(once(x, np.ones(2), np.int64(1)), x.T.ravel() + 1)
    with pytest.raises(IndexError):
        once(x, np.ones(2), np.int64(5))
    assert calls == [1.0]


def test_a_tuple_result_is_an_array_of_pointers():
    @PROTOTYPE
    def extremes(out, inputs):
        places, x = (ctypes.c_void_p * 2).from_address(out), doubles(inputs[0], 3)
        doubles(places[0], 1)[:], doubles(places[1], 3)[:] = x.max(), x[::-1]

    def split(x):
        return ops.c_call(pointer, x, like=(0.0, x))

    pointer = ctypes.cast(extremes, ctypes.c_void_p)
    for function in (split, jit(split, strict=True)):
        largest, backwards = function(np.array([1.0, 5.0, 2.0]))
        assert (type(largest), largest, backwards.tolist()) == (np.float64, 5.0, [2.0, 5.0, 1.0])


def test_a_numba_cfunc_is_called_without_python():
    from numba import carray, cfunc, types

    pointer = types.CPointer(types.float64)

    @cfunc(types.void(pointer, types.CPointer(pointer)))
    def product(out, inputs):
        carray(out, 1)[0] = inputs[0][0] * inputs[1][1]

    def power(x):
        total = 1.0
        for _ in range(50):
            total = ops.c_call(product, total, x, like=0.0)
        return total

    compiled, x, entered = jit(power, strict=True), np.array([0.0, 2.0]), []
    assert compiled(x) == power(x) == 2.0**50
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code.co_name))
    compiled(x)
    sys.setprofile(None)
    assert "specialised" in entered and "perform" not in entered


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (len, TypeError, "a Numba cfunc or a ctypes pointer, not a builtin_function"),
        (ctypes.CFUNCTYPE(None, ctypes.c_double)(print), TypeError, r"void\(void\* out, void\*\* in\)"),
        (ctypes.c_void_p(), ValueError, "null pointer"),
    ],
)
def test_what_is_no_such_function_is_refused(function, error, message):
    for call in (iterate, jit(iterate)):
        with pytest.raises(error, match=message):
            call(function, np.zeros(6), np.zeros(1), 1)
