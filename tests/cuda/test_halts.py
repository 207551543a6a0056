"""Checks and loops that the GPU decides by itself, while the host queues work ahead of them."""

import numpy as np
import pytest

import tracejit
from tests.cuda.gpu import assert_like_numpy, get, put
from tests.cuda.test_programs import whole


def spread_until(a, b, limit):
    """Two arrays take turns, so it matters on which trip it stops."""
    a, b, count = a + 0.0, b + 0.0, 0.0
    while a[0] < limit:
        a, b = np.roll(b, 1) * 0 + np.roll(a, -1) + 1, a
        count += 1
    return a, b, count


def walk(x, places, scale):
    for row in places:
        x[:] = x[row] + scale**2
    return x + 1


def newton(x):
    for _ in range(50):
        step = (x * x - 2) / (2 * x)
        x = x - step
        if abs(step).max() < 1e-9:
            break
    return x


def test_a_loop_stops_on_any_trip(gpu, either_way):
    jitted, a, b = tracejit.jit(spread_until, strict=True), np.zeros(100), whole(100)
    for limit in 2 * [*range(10), 17, 131]:
        got = jitted(put(a), put(b), float(limit))
        np.testing.assert_equal(get(got), spread_until(a, b, limit))


def test_a_loop_with_a_product_does_not_run_past_its_end(gpu, either_way):
    def function(a, x):
        while x[0, 0] < 30:
            x += a @ x * 0 + 1
            x[...] = a @ x
        return x

    assert_like_numpy(function, np.roll(np.eye(17), 1, axis=0), whole(17, 17), calls=3)


def test_the_host_waits_for_many_trips_at_a_time(driver, either_way):
    jitted, args = tracejit.jit(spread_until, strict=True), (put(np.zeros(100)), put(whole(100)))
    jitted(*args, 1.0)
    driver.calls.clear()
    assert jitted(*args, 400.0)[2] == 400
    assert driver.calls["cuStreamSynchronize"] < 30 and not driver.calls["cuMemcpyDtoHAsync"]


@pytest.mark.parametrize("bad_trip", [0, 3, 299])
def test_a_check_in_a_loop_fails_as_numpy_does_and_the_next_call_works(gpu, either_way, bad_trip):
    jitted, places = tracejit.jit(walk), abs(whole(300, 12, dtype="i8"))
    wrong = places.copy()
    wrong[bad_trip, 5] = 12
    for _ in range(2):
        x, expected = put(whole(12)), whole(12)
        for function, array in ((jitted, x), (walk, expected)):
            with pytest.raises(IndexError, match="index 12"):
                function(array, wrong, 2.0)
        np.testing.assert_array_equal(get(jitted(x, places, 2.0)), walk(expected, places, 2.0))


def test_checks_in_a_loop_cost_one_wait(driver, either_way):
    jitted, args = tracejit.jit(walk, strict=True), (put(whole(12)), put(np.zeros((300, 12), int)), 2.0)
    jitted(*args)
    driver.calls.clear()
    jitted(*args)
    assert driver.calls["cuStreamSynchronize"] == 1


def test_a_product_is_not_written_to_an_argument_after_a_failed_check(gpu):
    def function(a, c, at):
        c += a[at] @ a

    jitted, c = tracejit.jit(function), put(whole(20, 20))
    with pytest.raises(IndexError):
        jitted(whole(20, 20), c, np.arange(1, 21))
    np.testing.assert_array_equal(get(c), whole(20, 20))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_small_loop_is_one_launch_and_needs_no_wait(driver, reverse):
    jitted, x = tracejit.jit(newton, strict=True), put(values := np.linspace(1, 9, 40))
    driver.reverse = reverse
    jitted(x)
    driver.calls.clear()
    result = jitted(x)
    assert (driver.calls["cuLaunchKernel"], driver.calls["cuStreamSynchronize"]) == (1, 0)
    np.testing.assert_array_equal(get(result), newton(values))


def test_numbers_go_in_and_come_out_with_no_copy(driver):
    def function(x, a, z, flag, small):
        return (x * a * z).sum(), x.max() * small, flag and x[0] > 0

    jitted, x = tracejit.jit(function, strict=True), put(whole(9))
    jitted(x, 1.0, 1j, np.True_, np.int8(1))
    driver.calls.clear()
    numbers = -2.5, 3 - 4j, np.True_, np.int8(-7)
    assert jitted(x, *numbers) == function(whole(9), *numbers)
    assert not [name for name in driver.calls if "Memcpy" in name]


def test_a_number_is_the_operand_of_a_host_routine(gpu):
    assert_like_numpy(
        lambda x, a: x + np.linalg.inv(np.reshape(a, (1, 1))) @ np.reshape(a, (1, 1)), whole(3), 4.0
    )


def test_more_arrays_than_one_kernel_can_take(gpu):
    def function(arrays):
        total = arrays[0]
        for array in arrays:
            total = (total + array)[::-1].cumsum() % 7
        return total

    assert_like_numpy(function, [whole(5, dtype="i8") + n for n in range(270)])
