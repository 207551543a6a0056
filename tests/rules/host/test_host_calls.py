"""Pure routines with no kernel, called back from compiled code."""

import sys
import threading
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

import tracejit
from tests.ops.compiled import assert_matches_evaluator, compile_module, compiled
from tests.rules.harness import assert_refused, check, program
from tests.rules.strategies import arrays, shapes
from tracejit import ops
from tracejit.hlo import Module, Shape
from tracejit.hlo.text.parser import ParseError, parse_module
from tracejit.hlo.text.printer import module_text
from tracejit.ops.host import pure_routines
from tracejit.rules.numerics.order_statistics import MAX_MEDIAN_LENGTH, MIN_ROWS

MATRIX = np.random.default_rng(0).normal(size=(5, 4))


def sorted_between(x):
    return np.sort(x * 2, axis=0) + 1


def test_the_rest_of_the_function_is_compiled():
    code = compiled(sorted_between, MATRIX)
    assert (code.cost_analysis().host_calls, code.cost_analysis().kernels) == (1, 2)
    assert 'custom_call_target="numpy.sort"' in code.as_text()
    np.testing.assert_array_equal(code(MATRIX), sorted_between(MATRIX))


def test_a_function_that_is_only_a_host_call_is_a_fallback():
    assert_refused(program("np.sort(a)"), MATRIX, cause="nothing but call numpy.sort")


def test_a_call_on_constants_is_made_while_tracing():
    function = program("a * np.sort(np.array([3.0, 1.0, 2.0, 0.0]))")
    assert compiled(function, MATRIX).cost_analysis().host_calls == 0
    check(function, MATRIX)


@pytest.mark.parametrize(
    "source",
    [
        "np.sort(a), np.argsort(a, kind='stable')",
        "np.sort(a.T, axis=None), a[::-1].argsort(0, stable=True)",
        "np.partition(a, 0), np.argpartition(a, [0], axis=0)",
        "a.sort(0)\na",
        "np.median(a), np.median(a, axis=0, keepdims=True)",
        "np.percentile(a, [10, 50.0], axis=-1), np.nanquantile(a, 0.25, method='lower')",
        "np.lexsort((a, a[::-1])), np.nanmedian(a)",
    ],
)
@given(st.data())
def test_sorting(source, data):
    a = data.draw(arrays("if", data.draw(shapes(min_rank=1, min_size=1)), writeable=True))
    check(program(f"a = a + 0\n{source}"), a)


@pytest.mark.parametrize("view", ["a", "a.T", "a[::-1, 1::2]", "(a * 2).T", "np.asfortranarray(a)", "a[:0]"])
def test_results_follow_the_order_of_operands(view):
    check(program(f"np.sort({view}, axis=0), a + 1"), MATRIX, compiled=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize("length", [2, 3, 5, 8, 9, 12, 25, MAX_MEDIAN_LENGTH])
def test_sorting_networks(length, dtype):
    a = np.random.default_rng(length).integers(1, 50, (2 * MIN_ROWS, length)).astype(dtype)
    if dtype is np.float32:
        a[::7, 1], a[::5, 0] = np.nan, -np.inf
    function = program("np.sort(a), np.median(a, 1), np.median(a.T, 0, keepdims=True), np.sort(a.T, 0)")
    check(function, a, compiled=length == 5)


def test_a_median_filter_fuses():
    function = program("np.median(np.lib.stride_tricks.sliding_window_view(a, (3, 3)), axis=(-2, -1))")
    image = np.random.default_rng(0).random((20, 30))
    check(function, image, compiled=True)
    assert compiled(function, image).cost_analysis().host_calls == 0


def test_floats_are_operands_and_ints_are_specialised_on():
    function = program("np.percentile(a * 2, b), np.polyfit(a[:, 0], a[:, 1], c)")
    jitted = tracejit.jit(function, strict=True)
    for settings in [(10.0, 1), (70.0, 1), (70.0, 2)]:
        np.testing.assert_equal(jitted(MATRIX, *settings), function(MATRIX, *settings))
    assert jitted.cache_info()[1:4] == (2, 0, 0)


def test_an_error_is_the_plain_functions_own_and_comes_after_the_earlier_writes():
    def factor(a, log):
        log += 1
        root = scipy.linalg.cholesky(a)
        log += 1
        return root

    jitted, log = tracejit.jit(factor, strict=True), np.zeros(1)
    for _ in range(2):
        with pytest.raises(np.linalg.LinAlgError):
            jitted(-np.eye(2), log)
        np.testing.assert_array_equal(jitted(4 * np.eye(2), log), 2 * np.eye(2))
    assert log[0] == 6 and jitted.cache_info().misses == 1


def test_a_result_of_another_form_runs_plainly():
    jitted = tracejit.jit(program("np.linalg.eigvals(a) * 2"), strict=True)
    for a in (np.diag([1.0, 2.0]), np.array([[0.0, 1.0], [-1.0, 0.0]])):
        np.testing.assert_array_equal(jitted(a), np.linalg.eigvals(a) * 2, strict=True)


def test_warnings_come_once_and_name_the_users_line():
    def function(x):
        return np.nanmedian(x * 2, axis=0)

    jitted, x = tracejit.jit(function, strict=True), np.full((3, 1), np.nan)
    seen = []
    for each in (function, jitted, jitted):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            each(x)
        seen.append([(w.category, str(w.message), w.filename, w.lineno) for w in caught])
    assert len(seen[0]) == 1 and seen == seen[:1] * 3
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning):
        warnings.simplefilter("error")
        jitted(x)


def test_a_warning_comes_once_when_the_call_then_fails():
    jitted = tracejit.jit(program("np.nanmedian(a * 2) + a[b]"), strict=True)
    with pytest.warns(RuntimeWarning) as seen, pytest.raises(IndexError):
        jitted(np.full(3, np.nan), np.array([7]))
    assert len(seen) == 1


@pytest.mark.parametrize(("action", "fallbacks"), [("ignore", 0), ("default", 1)])
def test_a_warning_that_would_not_be_shown_costs_no_plain_run(action, fallbacks):
    jitted = tracejit.jit(lambda x: np.nanmedian(x * 2, axis=0), strict=True)
    with warnings.catch_warnings(record=True, action=action) as seen:
        for _ in range(3):
            jitted(np.full((3, 1), np.nan))
    assert len(seen) == jitted.cache_info().fallbacks == fallbacks


@pytest.mark.parametrize(
    "arguments",
    ["a, a", "a, y=a", "a, b", "a, a.copy()", "a, a[:]", "(c := a.T * 2), c", "np.asarray(a), a"],
)
def test_arguments_keep_their_identity(arguments):
    function = program(f"import scipy.signal\n2 * scipy.signal.csd({arguments}, nperseg=4)[1]")
    jitted = tracejit.jit(function, strict=True)
    for b in (MATRIX.copy(), MATRIX, MATRIX.copy()):
        np.testing.assert_array_equal(jitted(MATRIX, b), function(MATRIX, b), strict=True)
    assert jitted.cache_info().fallbacks == 0
    text = jitted.lower(MATRIX, MATRIX).as_text()
    assert module_text(parse_module(text)) == text


@pytest.mark.parametrize("needs_copy", [False, True])
def test_a_result_that_turns_out_to_be_the_argument(monkeypatch, needs_copy):
    def same_if_positive(a):
        if needs_copy and not a.flags.writeable:
            raise ValueError("buffer source array is read-only")
        return a if a[0] > 0 else -a

    monkeypatch.setitem(pure_routines._TARGETS, id(same_if_positive), "scipy.linalg.same")
    monkeypatch.setitem(pure_routines._ROUTINES, "scipy.linalg.same", same_if_positive)
    jitted, a = tracejit.jit(lambda a: (same_if_positive(a), a + 1), strict=True), np.ones(2)
    assert jitted(-a)[0].tolist() == [1, 1] and jitted.cache_info().fallbacks == 0
    assert jitted(a)[0] is a


def test_operands_are_read_only_views_and_interrupts_get_through(monkeypatch):
    seen = []

    def sort(a):
        seen.append((a.ctypes.data, a.flags.writeable))
        if a[0, 0] == 0:
            raise KeyboardInterrupt
        return a.copy()

    pure_routines.find_routine("numpy.sort_complex")
    monkeypatch.setitem(pure_routines._ROUTINES, "numpy.sort_complex", sort)
    jitted = tracejit.jit(program("np.sort_complex(a[1:]) + 1"), strict=True)
    jitted(MATRIX)
    assert seen[-1] == (MATRIX[1:].ctypes.data, False)
    with pytest.raises(KeyboardInterrupt) as raised:
        jitted(MATRIX * 0)
    assert jitted.cache_info().fallbacks == 0
    assert "a" not in raised.traceback[-1].locals


def test_calls_leak_no_references():
    jitted, dtype = tracejit.jit(sorted_between, strict=True), np.dtype(np.float64)
    jitted(MATRIX)
    before = sys.getrefcount(dtype), sys.getallocatedblocks()
    for _ in range(2000):
        jitted(MATRIX)
    assert abs(sys.getrefcount(dtype) - before[0]) < 100 and sys.getallocatedblocks() - before[1] < 100


def test_threads_call_back_at_once():
    x, results = np.random.default_rng(0).random((300, 300)), []
    jitted = tracejit.jit(sorted_between, strict=True)
    threads = [threading.Thread(target=lambda: results.extend(jitted(x) for _ in range(5))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(results, [sorted_between(x)] * 15)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda a: scipy.linalg.inv(a[:4] * 2, overwrite_a=True), "overwrite_a"),
        (lambda a: np.median(a * 2, None, None, True), "overwrite_input"),
        (lambda a: np.median(a * 2, 0, out=a[0]), "out="),
        (lambda a: scipy.ndimage.median_filter(a, 3, output=a), "in place"),
        (lambda a: scipy.ndimage.generic_filter(a * 2, len, 3), "passing a builtin"),
        (lambda a: scipy.linalg.clarkson_woodruff_transform(a * 2, 2), "cannot be compiled"),
    ],
)
def test_what_may_have_effects_is_refused(function, cause):
    with pytest.raises(tracejit.CompileError, match=cause):
        tracejit.jit(function, strict=True)(MATRIX.copy())


def test_shapes_alone_are_enough_to_lower():
    def function(a):
        return scipy.linalg.cholesky(a * 4)

    code = tracejit.jit(function).lower(tracejit.ShapedArray((3, 3), float)).compile()
    np.testing.assert_array_equal(code(np.eye(3)), 2 * np.eye(3))


def test_the_text_reads_back_and_reaches_only_pure_routines():
    text = tracejit.jit(sorted_between).lower(MATRIX).as_text()
    module = parse_module(text)
    assert_matches_evaluator(compile_module(module), module, [MATRIX.copy()])
    for old, new in [("numpy.sort", "numpy.save"), ('"x0', '"x0.base'), ('"x0', '"print(x0)')]:
        with pytest.raises(ParseError, match=r"pure routine|cannot hold"):
            parse_module(text.replace(old, new))


def test_a_host_call_in_a_loop():
    vector, count, flag = Shape.array(float, [7]), Shape.array(np.int64), Shape.array(bool)

    def body(x, n, failed):
        attrs = {"custom_call_target": "numpy.partition", "backend_config": "x0, number(x1) -> array()"}
        call = ops.custom_call(
            ops.subtract(ops.multiply(x, x), ops.add(x, x)), n, **attrs, shape=Shape.tuple_of([vector, flag])
        )
        y, raised = (ops.get_tuple_element(call, index=number) for number in range(2))
        return ops.reverse(y, dimensions=(0,)), ops.subtract(n, ops.literal(1)), ops.or_(failed, raised)

    def main(x, n):
        state = [vector, count, flag]
        more = ops.computation("more", state, lambda x, n, _: ops.compare(n, ops.literal(0), direction="GT"))
        loop = ops.while_(x, n, ops.literal(False), condition=more, body=ops.computation("body", state, body))
        return [ops.get_tuple_element(loop, index=number) for number in (0, 2)]

    module = Module("loop", ops.computation("main", [vector, count], main), failure=1)
    executable = compile_module(module)
    for trips in (0, 5, 9):  # the last is out of bounds
        assert_matches_evaluator(executable, module, [np.arange(7.0), np.array(trips)])
