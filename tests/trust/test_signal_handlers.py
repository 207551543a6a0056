"""What a signal handler raises while a function is traced, compiled or guarded reaches the caller."""

import contextlib
import functools
import gc
import inspect
import itertools
import signal
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from tests.trust.processes import isolated
from tracejit import jit

NUMBER = signal.SIGUSR1


class ExpiredError(Exception):
    pass


@pytest.fixture(autouse=True)
def _restored_handler():
    previous = signal.getsignal(NUMBER)
    yield
    signal.signal(NUMBER, previous)


def raising(error):
    def handler(number, frame):
        raise error

    return handler


def signalled(work, is_the_moment=lambda count, frame: False):
    """Sends the signal as the chosen Python function begins, and gives the number of calls."""
    counter = itertools.count()

    def profile(frame, event, _):
        # A real signal lands in the frame itself. From here, the handler could not tell that it must wait.
        is_delicate = frame.f_code.co_flags & inspect.CO_GENERATOR or frame.f_globals is vars(contextlib)
        if event == "call" and is_the_moment(next(counter), frame) and not is_delicate:
            sys.setprofile(None)
            signal.raise_signal(NUMBER)

    sys.setprofile(profile)
    try:
        work()
    finally:
        sys.setprofile(None)
    return next(counter)


def inside(name):
    return lambda _, frame: frame.f_code.co_qualname == name


def mixed(x):
    while x[0] < 3:
        x = x + 1
    return np.partition(x, 1) * len({"a": 1}) + np.array([1, 2, 3])


@pytest.mark.parametrize("kind", [TimeoutError, ExpiredError, ValueError, SystemExit])
def test_anywhere_in_tracing_and_compiling(kind):
    x = np.arange(3.0)
    jit(mixed, strict=True)(x)
    total, jitted = signalled(lambda: jit(mixed)(x)), jit(mixed, strict=True)
    for moment in np.geomspace(3 + len(kind.__name__), total * 0.8, 25):
        signal.signal(NUMBER, handler := raising(error := kind()))
        with pytest.raises(kind) as raised:
            signalled(lambda: jitted(x), lambda count, _, moment=moment: count > moment)
        assert raised.value is error and signal.getsignal(NUMBER) is handler
    assert jitted(x).tolist() == mixed(x).tolist()
    assert jitted.cache_info().fallbacks == 0


@pytest.mark.parametrize("stage", ["lower", "explain"])
def test_in_the_stages(stage):
    signal.signal(NUMBER, raising(ExpiredError()))
    with pytest.raises(ExpiredError):
        signalled(lambda: getattr(jit(mixed), stage)(np.ones(3)), inside("Frame.load_global"))


@isolated
def test_while_the_compiler_is_imported_and_inside_llvm():
    signal.signal(NUMBER, raising(TimeoutError()))
    jitted, x = jit(mixed, strict=True), np.arange(3.0)
    for module in ("llvmlite.binding.value", "tracejit.passes.simplify.movement_rules", "numba.core.types"):
        with pytest.raises(TimeoutError):
            signalled(
                lambda: jitted(x), lambda _, frame, name=module: frame.f_globals.get("__name__") == name
            )
    with pytest.raises(TimeoutError):
        signalled(lambda: jitted(x), inside("_LLVMLock.__exit__"))
    assert jitted(x).tolist() == mixed(x).tolist()


def test_it_does_not_wait_for_long_work_in_llvm(monkeypatch):
    from tracejit.codegen.cpu import backend, native

    caught, real = threading.Event(), backend.library

    def held_up(*args):
        signal.pthread_kill(threading.main_thread().ident, NUMBER)
        assert caught.wait(30)
        return real(*args)

    jit(mixed)(x := np.arange(3.0))
    signal.signal(NUMBER, raising(ExpiredError()))
    monkeypatch.setattr(native, "_LONG_IR", 0)
    with monkeypatch.context() as patches, pytest.raises(ExpiredError):
        patches.setattr(backend, "library", held_up)
        (jitted := jit(mixed, strict=True))(x)
    assert any(thread.name == "tracejit compiler" for thread in threading.enumerate())
    caught.set()
    assert jitted(x).tolist() == mixed(x).tolist()


def test_a_handler_that_returns_runs_once_and_may_replace_itself():
    received = []
    signal.signal(NUMBER, lambda number, _: (received.append(number), signal.signal(NUMBER, signal.SIG_IGN)))
    jitted = jit(mixed, strict=True)
    signalled(lambda: jitted(np.ones(3)), inside("Frame.step"))
    assert received == [NUMBER] and signal.getsignal(NUMBER) == signal.SIG_IGN
    assert jitted.cache_info().currsize == 1


def improve(x, state):
    try:
        while True:  # CPython 3.13.0 leaves the last jump of any other `while` outside the `try`
            if x[0] >= state.limit:
                return "finished"
            x += 1
    except TimeoutError:
        return "stopped"
    finally:
        state.ends += 1


@pytest.mark.parametrize("moment", ["Frame.load_attribute", "optimise", "_LLVMLock.__exit__"])
def test_the_functions_own_handlers_see_it_once(moment):
    signal.signal(NUMBER, handler := raising(TimeoutError()))
    jitted, x, state, results = jit(improve), np.zeros(1), SimpleNamespace(limit=np.inf, ends=0), []
    signalled(lambda: results.append(jitted(x, state)), inside(moment))
    assert (results, state.ends) == (["stopped"], 1) and signal.getsignal(NUMBER) is handler
    state.limit = float(x[0]) + 2
    assert jitted(x, state) == "finished" and jitted.cache_info().fallbacks == 0


def test_it_is_not_lost_if_a_function_with_handlers_ends_first():
    def careful(x):
        try:
            return x + 1
        except ValueError:
            return x

    signal.signal(NUMBER, handler := raising(ExpiredError()))
    with pytest.raises(ExpiredError):
        signalled(lambda: jit(careful)(np.ones(1)), inside("optimise"))
    assert signal.getsignal(NUMBER) is handler


def forgetful(error, number, frame):
    del number, frame
    raise error


def leaving(error, *_):
    signal.signal(NUMBER, signal.SIG_IGN)
    raise error


@pytest.mark.parametrize("handler", [forgetful, leaving])
@pytest.mark.parametrize("kind", [TimeoutError, KeyError])
def test_among_the_guards(handler, kind):
    jitted = jit(lambda x, scale: x * scale, static_argnums=1, strict=True)
    jitted(x := np.ones(2), 1.5)
    signal.signal(NUMBER, functools.partial(handler, kind()))
    with pytest.raises(kind):
        signalled(lambda: jitted(x, float("1.5")), inside("same"))
    assert jitted(x, 1.5).tolist() == [1.5, 1.5] and jitted.cache_info().misses == 1


@pytest.mark.filterwarnings("error")
def test_it_waits_for_the_end_of_a_finaliser(monkeypatch):
    from tracejit.passes import pipeline

    def slowly(*_):
        weakref.finalize(set(), signal.raise_signal, NUMBER)
        while True:
            pass

    signal.signal(NUMBER, raising(ExpiredError()))
    monkeypatch.setattr(pipeline, "optimise", slowly)
    with pytest.raises(ExpiredError):
        jit(mixed)(np.ones(3))


def test_no_python_runs_as_a_function_is_discarded():
    """An exception that landed in a finaliser would be dropped."""
    gc.collect()
    held, called = [jit(mixed, strict=True)], []
    held[0](np.ones(3))
    for work in (held.clear, gc.collect):
        signalled(work, lambda _, frame: called.append(frame.f_code.co_filename))
    assert [file for file in called if "hypothesis" not in file and "jax" not in file] == []
