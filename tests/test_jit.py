"""The decorator: its cache, its refusals and its stages."""

import copy
import gc
import inspect
import itertools
import pickle
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tracejit import CompileError, FallbackWarning, ShapedArray, cache, jit, jitted
from tracejit.hlo.text.parser import parse_module
from tracejit.tracing import state

X = np.arange(4.0)


def axpy(a, x, y=1.0):
    """Scale and shift."""
    return a * x + y


@jit
def decorated(x):
    return -x


def opaque(x):
    y = x + 1
    return y * eval("2")


def calls_opaque(x):
    return opaque(x) - 1


OPAQUE_LINE = opaque.__code__.co_firstlineno + 2


def counts(function):
    hits, misses, _, fallbacks, _ = function.cache_info()
    return hits, misses, fallbacks


def test_each_signature_compiles_once():
    f = jit(axpy)
    arrays = X, X[:2], X[::2], X.astype("f4")
    for x in arrays * 3:
        assert f(2.0, x).tolist() == axpy(2.0, x).tolist()
    assert f.cache_info()._asdict() == {"hits": 8, "misses": 4, "disk_hits": 0, "fallbacks": 0, "currsize": 4}
    f.cache_clear()
    assert f.cache_info() == (0, 0, 0, 0, 0)
    f(2.0, X)
    assert counts(f) == (0, 1, 0)


@pytest.mark.parametrize(
    ("function", "values", "misses"),
    [
        (lambda x, k: x * k, np.linspace(-1, 1, 9).tolist(), 1),
        (lambda x, k: x * k, np.arange(9), 1),
        (lambda x, k: x * k, range(9), 2),
        (lambda x, k: x[:k], [1, 2, 3] * 3, 3),
        (lambda x, k: x * k if k > 0 else x, np.linspace(-1, 1, 9).tolist(), 2),
        (lambda x, k: x * k if k % 2 else x, range(9), 3),
        (lambda x, k: x * max(k, 0), np.linspace(-1, 1, 8).tolist(), 2),
        (lambda x, k: x[: int(k)], np.linspace(1, 2.9, 9).tolist(), 2),
        (lambda x, g: g(x), [lambda v, k=k: v * k for k in (0.5, 1.5, 2.5)], 1),
    ],
)
def test_changing_scalars_do_not_keep_compiling(function, values, misses):
    f = jit(function, strict=True)
    for k in values:
        assert f(X, k).tolist() == function(X, k).tolist()
    assert counts(f) == (len(values) - misses, misses, 0)


def test_a_growing_list_does_not_keep_compiling():
    log = []
    f = jit(lambda x: log.append(x.sum() + len(log)), strict=True)
    for _ in range(6):
        f(X)
    assert log == [6, 7, 8, 9, 10, 11]
    assert counts(f) == (4, 2, 0)


@pytest.mark.parametrize(
    "options", [{"static_argnums": 0}, {"static_argnums": [-3]}, {"static_argnames": "a"}]
)
def test_static_arguments_are_compiled_in(options):
    f = jit(**options)(axpy)
    assert [f(a, X)[1] for a in (2.0, 3.0, 2.0)] == [3, 4, 3]
    assert [f(a=a, x=X)[1] for a in (2.0, 3.0)] == [3, 4]
    assert counts(f) == (1, 4, 0)


@pytest.mark.parametrize(
    ("function", "options", "error", "words"),
    [
        (3, {}, TypeError, "takes a function"),
        (axpy, {"static_argnums": 3}, ValueError, "3 positional"),
        (axpy, {"static_argnums": "a"}, TypeError, "takes ints"),
        (axpy, {"static_argnames": "b"}, ValueError, "no such argument"),
        (axpy, {"device": "tpu"}, ValueError, "tpu"),
    ],
)
def test_bad_options_are_named(function, options, error, words):
    with pytest.raises(error, match=words):
        jit(function, **options)


def test_it_looks_like_the_function():
    f = jit(axpy)
    assert (f.__name__, f.__doc__, f.__wrapped__) == ("axpy", axpy.__doc__, axpy)
    assert inspect.signature(f) == inspect.signature(axpy)


def test_it_can_be_pickled_and_copied():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    (f := jit(axpy))(2.0, X)
    for other in (pickle.loads(pickle.dumps(f)), copy.deepcopy(f)):
        assert other(2.0, X).tolist() == [1, 3, 5, 7]


def test_methods_of_every_kind():
    class Scaler:
        factor = 3.0
        own = jit(lambda self, x: x * self.factor, strict=True)
        shared = jit(classmethod(lambda cls, x: x * cls.factor), strict=True)
        free = jit(staticmethod(lambda x: x * 3), strict=True)

        def __call__(self, x):
            return self.own(x)

    for method in (Scaler().own, Scaler.shared, Scaler().free, jit(Scaler(), strict=True)):
        assert method(X).tolist() == [0, 3, 6, 9]


def test_arguments_are_not_kept_alive():
    class Model:
        pass

    f, model, x = jit(lambda model, x: model.w * x), Model(), X.copy()
    model.w = X.copy()
    f(model, x)
    references = [weakref.ref(thing) for thing in (model, model.w, x)]
    del model, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_it_can_be_disabled(monkeypatch):
    monkeypatch.setenv("TRACEJIT_DISABLE", "1")
    f = jit(opaque, strict=True)
    assert f(X).tolist() == [2, 4, 6, 8]
    assert f.cache_info().misses == 0


def test_threads_share_one_compilation_for_each_signature():
    f, barrier = jit(axpy, strict=True), threading.Barrier(4)

    def work(number):
        barrier.wait()
        x = np.arange(2.0 + number % 2)
        return all(f(float(a), x).tolist() == axpy(a, x).tolist() for a in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
    assert counts(f) == (198, 2, 0)


def test_threads_lose_no_counts():
    tally, x = {"calls": 0}, np.ones(200_000)  # large enough to release the GIL

    @jit(strict=True)
    def counted(x):
        tally["calls"] += 1
        return np.exp(x).sum()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(counted, [x] * 100))
    assert tally == {"calls": 100}


# Refusals


def test_a_fallback_warns_once_at_the_users_line():
    f = jit(calls_opaque)
    with pytest.warns(FallbackWarning) as seen:
        results = [f(x).tolist() for x in (X, X, X[:2])]
    assert results == [[1, 3, 5, 7], [1, 3, 5, 7], [1, 3]]
    assert [(warning.filename, warning.lineno) for warning in seen] == [(__file__, OPAQUE_LINE)]
    assert "calls_opaque is not compiled: eval" in str(seen[0].message)
    assert counts(f) == (0, 0, 3)


def test_a_refusal_inside_numpy_names_the_line_that_called_it():
    def saves(x):
        return np.array2string(x)

    with pytest.raises(CompileError, match=rf"test_jit.py, line {saves.__code__.co_firstlineno + 1}\)"):
        jit(saves, strict=True)(X)


def test_strict_raises_every_time_and_before_any_effect():
    def writes_first(x):
        x += 1
        return opaque(x)

    f, x = jit(writes_first, strict=True), X.copy()
    for _ in range(2):
        with pytest.raises(CompileError, match=f"eval .* line {OPAQUE_LINE}"):
            f(x)
    assert x.tolist() == X.tolist()


def test_a_doubtful_refusal_is_served_directly_once_it_has_been_reported(monkeypatch):
    f = jit(lambda x: x[:0] + None)  # which raises for any other length
    with pytest.warns(FallbackWarning, match="If it raises"):
        f(X)
    monkeypatch.setattr("tracejit.jitted.plain", None)
    assert f(X).size == 0 and f.cache_info().fallbacks == 2


def test_a_refusal_is_traced_once_and_hides_no_other_call(monkeypatch):
    traces, capture = [], jitted.capture
    monkeypatch.setattr(jitted, "capture", lambda *args: traces.append(1) or capture(*args))
    f = jit(lambda x, hard: opaque(x) if hard else x + 1)
    with pytest.warns(FallbackWarning):
        assert [f(X, hard)[0] for hard in (True, False) * 3] == [2, 1] * 3
    assert (len(traces), counts(f)) == (2, (2, 1, 3))


@pytest.mark.parametrize("strict", [False, True])
def test_the_users_own_error_is_no_fallback(strict):
    f = jit(axpy, strict=strict)
    with warnings.catch_warnings(action="error"), pytest.raises(ValueError, match="broadcast") as caught:
        f(X, X[:3])
    assert caught.traceback[-1].name == "axpy"
    assert caught.value.__context__ is None
    assert counts(f) == (0, 0, 0)


def test_a_handled_error_in_the_data_is_reported():
    def reciprocal(x):
        try:
            return 1 / float(x[0])
        except ZeroDivisionError:
            return None

    f = jit(reciprocal)
    assert f(X + 2) == 0.5
    with pytest.warns(FallbackWarning, match="a number is divided by zero"):
        assert f(X) is None


@pytest.mark.parametrize(("limit", "words"), [("MAX_OPERATIONS", "operations"), ("MAX_STEPS", "steps")])
def test_a_loop_that_unrolls_for_ever_is_refused(monkeypatch, limit, words):
    def endless(x):
        for _ in itertools.repeat(None):
            x = x + 1

    monkeypatch.setattr(state, limit, 100)
    with pytest.raises(CompileError, match=f"more than 100 .*{words}"):
        jit(endless, strict=True)(X)


@pytest.mark.parametrize("consume", [list, sum, max, sorted])
def test_a_long_iterator_is_refused_before_it_fills_memory(monkeypatch, consume):
    monkeypatch.setattr(state, "MAX_STEPS", 1000)
    with pytest.raises(CompileError):
        jit(lambda x: consume(map(abs, range(10**6))), strict=True).lower(X)


def test_specialisations_are_limited(monkeypatch):
    monkeypatch.setattr(cache, "MAX_SPECIALISATIONS", 2)
    f = jit(lambda x: x + 1)
    with pytest.warns(FallbackWarning, match="different signatures"):
        assert [len(f(X[:size])) for size in (1, 2, 3, 1)] == [1, 2, 3, 1]
    assert counts(f) == (1, 2, 1)


# Stages


def test_lowering_gives_hlo_and_has_no_effects(capsys):
    def noisy(x):
        print("running")
        x += 1

    x = X.copy()
    module = parse_module(jit(noisy).lower(x).as_text())
    assert module.name == "jit_noisy"
    assert "add" in [instruction.op.opcode for instruction in module.entry.instructions]
    assert (x.tolist(), capsys.readouterr().out) == (X.tolist(), "")


def test_a_shape_stands_for_an_array():
    f = jit(axpy)
    lowered = f.lower(2.0, ShapedArray(4, float))
    assert lowered.as_text() == f.lower(2.0, X).as_text()
    assert lowered.compile()(3.0, X).tolist() == [1, 4, 7, 10]
    assert f.cache_info().currsize == 0


@pytest.mark.parametrize(
    ("args", "difference"),
    [
        ((2.0, X[:2]), r"x was float64\[4\], and is now float64\[2\]"),
        ((2.0, X.astype("f4")), r"is now float32\[4\]"),
        ((2, X), "a was any float, and is now any int"),
        ((2.0, X, X), r"the arguments were \(a, x\), and are now \(a, x, y\)"),
    ],
)
@pytest.mark.parametrize("modes", [{}, {"all": "ignore"}, {"all": "raise"}])
def test_compiled_code_rejects_other_arguments(args, difference, modes):
    compiled = jit(axpy).lower(2.0, X).compile()
    with np.errstate(**modes), pytest.raises(TypeError, match=f"does not fit.*{difference}"):
        compiled(*args)


def test_compiled_code_names_an_argument_that_is_now_passed_by_keyword():
    with pytest.raises(TypeError, match=r"were \(a, x\), and are now \(a, x=\.\.\.\)"):
        jit(axpy).lower(2.0, X).compile()(2.0, x=X)


def test_compiled_code_describes_itself():
    compiled = jit(axpy).lower(2.0, X).compile()
    assert parse_module(compiled.as_text()).name == "jit_axpy"
    assert "main" in compiled.assembly()
    assert (compiled.cost_analysis().kernels, compiled.memory_analysis().output_bytes) == (1, X.nbytes)


def test_lowering_raises_for_what_cannot_be_compiled():
    with pytest.raises(CompileError, match=f"line {OPAQUE_LINE}"):
        jit(opaque).lower(X)
