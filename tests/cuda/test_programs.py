"""Whole functions through the real launch code."""

import threading
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import settings

import tracejit
from tests.cuda.gpu import assert_like_numpy, compile_module, get, put
from tests.ops.compiled import assert_matches_evaluator
from tests.ops.graphs import random_program

Pair = namedtuple("Pair", "first second")
pytestmark = pytest.mark.usefixtures("gpu")


def whole(*dims, dtype="f8"):
    """Their sums and products are exact in any order."""
    return np.random.default_rng(dims).integers(-9, 10, dims).astype(dtype)


def numbers(x, a, n, flag, z, h):
    return x * a + h, x.sum(), float(x[0]) * a, int(x.argmax()), bool(x[1] > 0) and flag, z * x[2]


def update(x, y):
    x[1:] += y[:-1]
    return x, Pair(x[::-2], {"t": (y * 2).T})


def views(x):
    y = x + 1
    return y, y.T, y[1], y[::-1, 2:], np.broadcast_to(y[0], (2, 5)), y[:0], np.array(y[0, 0])


def chosen(x):
    return x[x > 0], np.flatnonzero(x < 0), np.nonzero(x)[1], (x * 2)[:, x[0] > 0], x[: (x[:, 0] > 0).sum()]


def jacobi(a, steps):
    b = a * 0.5
    for _ in range(steps):
        a, b = b, np.roll(a, 1) + np.roll(b, -1) * 0.25
    return a, b


def smooth(a, steps):
    for _ in range(steps):
        a = (np.roll(a, 1) + np.roll(a, -1)) * 0.5
    return a


def rotate(a, b, c, steps):
    for _ in range(steps):
        a, b, c = b, c, a
        a[0] += 1
    return a - b, c + 0


def converge(x):
    count = 0
    while np.abs(x).max() > 1:
        x = x * 0.5 if x[0] > 2 else x * 0.25
        count += 1
    return x, count


def nested(x):
    for i in range(90, 0, -5):
        for j in range(i % 4, 40):
            x[j] += i
    return x[0]


def history(x):
    rows, totals = [x + 1], []
    while x.sum() < 200:
        x = x + 1
        rows.append(x)
        totals.append(x.sum())
    return np.array(rows), totals


CASES = {
    "numbers": (numbers, whole(9), 2.5, 3, True, 1j, np.float32(2)),
    "writes": (update, whole(6, 5), whole(6, 5, dtype="f4")),
    "views": (views, whole(4, 5)),
    "lengths from data": (chosen, whole(6, 5)),
    "empty": (lambda x: (x + 1, x.sum(axis=0)), whole(0, 3)),
    "constants": (lambda i: np.array([1.5, 2.5, 4.0])[i] + np.arange(7), abs(whole(7, dtype="i8")) % 3),
    "odd trips": (jacobi, whole(200), 41),
    "exchanges in a graph": (smooth, whole(100), 401),
    "rotation": (rotate, whole(200), whole(200) + 1, whole(200) * 3, 100),
    "while": (converge, whole(70) + 30),
    "nested": (nested, whole(40)),
    "growing lists": (history, whole(8)),
    "sorts": (lambda x: (np.sort(x.T, 0), np.sort(x, None), x.argsort(0, kind="stable")), whole(12, 20)),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_results_and_writes_are_numpys(either_way, case):
    assert_like_numpy(*case, calls=3)


def test_sorts_in_any_order_of_memory_need_no_host():
    def function(x):
        return np.sort(x), np.sort(x.T), np.sort(x.T, None), x.T.argsort(kind="stable")

    assert_like_numpy(function, whole(12, 20))
    compiled = tracejit.jit(function, device="cuda").lower(whole(12, 20)).compile()
    assert compiled.cost_analysis().host_calls == 0


@pytest.mark.parametrize("seed", range(300 if settings().max_examples > 20 else 6))
def test_a_random_graph_matches_the_evaluator(seed):
    module, arguments = random_program(1000 + seed, 4 + seed % 16)
    assert_matches_evaluator(compile_module(module), module, arguments)


@pytest.mark.parametrize("view", [np.s_[::2, ::-3], np.s_[:, 1]])
@pytest.mark.parametrize("move", [lambda x: x, put], ids=["host", "gpu"])
def test_a_strided_argument_is_written_and_its_gaps_are_not(view, move):
    def bump(x, y):
        x += y
        return x * 2

    expected, given = whole(6, 7), move(whole(6, 7))
    part = given[view] if type(given) is np.ndarray else tracejit.jit(lambda x: x[view])(given)
    ones = np.broadcast_to(1.0, part.shape)
    result = tracejit.jit(bump, device="cuda", strict=True)(part, ones)
    np.testing.assert_array_equal(get(result, allow_host=True), bump(expected[view], ones))
    np.testing.assert_array_equal(get(given, allow_host=True), expected)


def test_results_keep_numpys_memory_order():
    x = whole(3, 4, 5).transpose(1, 2, 0)
    jitted = tracejit.jit(lambda x: x + 1, device="cuda", strict=True)
    assert jitted(x).strides == get(jitted(put(x))).strides == (x + 1).strides
    assert jitted(x).base is None


def test_a_number_of_trips_that_is_data(either_way):
    jitted, x = tracejit.jit(smooth, device="cuda", strict=True), whole(100)
    for steps in (40, 41, 0, 1, 500, -2):
        np.testing.assert_array_equal(jitted(x, steps), smooth(x, steps))
    assert jitted.cache_info().hits


@pytest.mark.parametrize("dtype", "fdFD")
def test_products_in_every_layout(dtype):
    def products(a, b, stack, wide):
        return a @ b, b.T @ a.T, stack @ b, stack.swapaxes(0, 1) @ b, wide[:, :18] @ b, wide[:, ::2] @ b

    dims = (20, 18), (18, 17), (3, 19, 18), (21, 36)
    arrays = [whole(*each, dtype=dtype) * (1 + 2j if dtype in "FD" else 1) for each in dims]
    compiled = assert_like_numpy(products, *arrays).lower(*arrays).compile()
    assert compiled.cost_analysis().host_calls == 0


def test_batches_that_cublas_cannot_step_through():
    assert_like_numpy(
        lambda a, b: a.transpose(1, 0, 2, 3) @ b[::-1], whole(2, 3, 17, 18), whole(3, 2, 18, 19)
    )


def scaled(alpha, a, b, beta, c):
    return alpha * (a @ b) + beta * c


def accumulate(alpha, a, b, beta, c):
    c += (a @ b) * alpha


@pytest.mark.parametrize("function", [scaled, accumulate])
def test_factors_are_folded_into_a_product_unless_that_would_lose_a_nan(function):
    a, b, c = whole(20, 18), whole(18, 17), whole(20, 17)
    a[0, 0] = c[1, 1] = np.nan
    jitted = tracejit.jit(function, device="cuda", strict=True)
    assert jitted.lower(2.0, a, b, 3.0, c).compile().cost_analysis().kernels == 1
    for alpha, beta in ((2.0, -0.5), (0.0, 1.0), (3.0, 0.0)):
        got, want = c.copy(), c.copy()
        np.testing.assert_equal(
            (jitted(alpha, a, b, beta, got), got), (function(alpha, a, b, beta, want), want)
        )


def test_a_routine_with_no_kernel_runs_on_the_host_and_says_so():
    def solve(a, b):
        return np.linalg.solve(a + 30 * np.eye(9), b) + np.fft.rfft(b).real.sum() + np.argsort(b)

    args = whole(9, 9), whole(9)
    compiled = assert_like_numpy(solve, *args, slack=10).lower(*args).compile()
    assert compiled.cost_analysis().host_calls == len(routines := compiled.host_routines()) == 3
    assert f"numpy.argsort ({__file__}, line {solve.__code__.co_firstlineno + 1})" in routines


def test_prints_and_draws_in_a_loop(capsys):
    def walk(x, rng):
        while x.sum() < 40:
            x = x + rng.random(4)
            print(x[0])
        return x

    want, printed = walk(np.zeros(4), np.random.default_rng(0)), capsys.readouterr().out
    got = tracejit.jit(walk, strict=True)(put(np.zeros(4)), np.random.default_rng(0))
    np.testing.assert_array_equal(get(got), want)
    assert capsys.readouterr().out == printed


def test_gpu_arrays_are_found_in_attributes_and_stored_there():
    class Model:
        @tracejit.jit(strict=True)
        def step(self, x):
            self.state = self.state * 2 + x

    model = Model()
    model.state = put(np.ones(3))
    for _ in range(3):
        model.step(np.arange(3.0))
    np.testing.assert_array_equal(get(model.state), 8 + 7 * np.arange(3))
    assert Model.step.cache_info().misses == 1


def test_one_array_passed_twice_and_arrays_that_overlap():
    def shift(x, y):
        x += y
        return y

    jitted, x = tracejit.jit(shift), put(np.arange(6.0))
    assert jitted(put(np.zeros(6)), x) is x and jitted(x, x) is x
    assert not jitted.cache_info().fallbacks
    with pytest.warns(tracejit.FallbackWarning, match="overlaps"):
        jitted(*tracejit.jit(lambda x: (x[1:], x[:-1]))(x))
    np.testing.assert_array_equal(get(x), [0, 2, 6, 10, 14, 18])


def test_a_failed_check_raises_numpys_error_after_numpys_writes(either_way):
    def lookup(x, i):
        x[0] = 7
        return x[i]

    x = put(np.zeros(3))
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        tracejit.jit(lookup, strict=True)(x, put(np.array([1, 5])))
    np.testing.assert_array_equal(get(x), [7, 0, 0])


def test_a_failed_check_names_its_line(either_way, caplog):
    def lookups(x, i, j):
        for k in range(300):
            x = x[i[k]] + 1
            x = x[j[k]] * 2
        return x

    jitted, near, far = tracejit.jit(lookups), put(np.zeros((300, 3), int)), put(np.full((300, 3), 7))
    for places, line in [((far, near), 2), ((near, far), 3)]:
        with caplog.at_level("INFO", "tracejit"), pytest.raises(IndexError):
            jitted(put(np.zeros(3)), *places)
        number = lookups.__code__.co_firstlineno + line
        assert f"NumPy: an index is out of range ({__file__}, line {number})." in caplog.messages[-1]


def test_a_fallback_runs_on_copies_and_gives_gpu_arrays_back():
    def awkward(x, more, *, host):
        x *= len(repr(eval("x")))
        more["log"].append(x + 1)
        return Pair(x, more), x[1:], host, x.sum()

    x, more, host = put(np.ones(3)), {"log": [put(np.ones(2))]}, np.ones(2)
    log, first, jitted = more["log"], more["log"][0], tracejit.jit(awkward)
    with pytest.warns(tracejit.FallbackWarning):
        pair, tail, same, total = jitted(x, more, host=host)
    assert pair.first is x and pair.second is more and same is host and total == 57
    assert more["log"] is log and log[0] is first and get(log[1]).tolist() == [20] * 3
    jitted(x, more, host=host)
    assert get(tail).tolist() == [19 * 22] * 2


def test_threads_share_one_function():
    jitted, results = tracejit.jit(jacobi, device="cuda", strict=True), {}

    def work(number):
        results[number] = [jitted(whole(100) + number, 40) for _ in range(3)]

    threads = [threading.Thread(target=work, args=[number]) for number in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    for number in range(3):
        np.testing.assert_array_equal(results[number], [jacobi(whole(100) + number, 40)] * 3)
