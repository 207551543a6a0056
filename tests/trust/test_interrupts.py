"""Ctrl-C reaches the caller, and leaves the function fit for use by any thread."""

import itertools
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.trust.processes import isolated
from tracejit import jit


def smooth(x):
    x[1:] += x[:-1] * 2
    return x.sum()


def calls_made(work, interrupt_at=lambda count, frame: False):
    """Sends SIGINT as the chosen Python function begins. Python drops an exception in a finaliser."""
    counter = itertools.count()

    def profile(frame, event, _):
        if event == "call" and interrupt_at(next(counter), frame):
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.setprofile(profile)
    try:
        work()
    finally:
        sys.setprofile(None)
        assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    return next(counter)


def assert_works(jitted):
    x, y = np.arange(9.0), np.arange(9.0)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(jitted, x).result(30) == smooth(y)
    assert x.tolist() == y.tolist()


def assert_interrupted(jitted, interrupt_at):
    x, state = np.arange(9.0), np.geterr()
    with pytest.raises(KeyboardInterrupt):
        calls_made(lambda: jitted(x), interrupt_at)
    assert x.tolist() == list(range(9)) and np.geterr() == state


def test_anywhere_in_tracing_and_compiling():
    assert_works(jit(smooth, strict=True))
    total, filters = calls_made(lambda: jit(smooth)(np.arange(9.0))), list(warnings.filters)
    for moment in np.geomspace(5, total * 0.95, 16):
        jitted = jit(smooth, strict=True)
        assert_interrupted(
            jitted, lambda count, frame, moment=moment: count > moment and frame.f_code.co_name.isalpha()
        )
        assert_works(jitted)
    assert warnings.filters == filters


@isolated
def test_while_the_compiler_is_imported_and_inside_llvm():
    jitted = jit(smooth, strict=True)
    for module in (
        "llvmlite.binding.value",
        "tracejit.passes.simplify.movement_rules",
        "numba.core.typing.npydecl",
    ):
        assert_interrupted(jitted, lambda _, frame, module=module: frame.f_globals.get("__name__") == module)
    for name in ("_CompilerLock.release", "_LLVMLock.__exit__"):
        assert_interrupted(jitted, lambda _, frame, name=name: frame.f_code.co_qualname == name)
    assert_works(jitted)


@pytest.mark.parametrize("size", [1, 400_000])
def test_in_a_running_loop(size):
    @jit(strict=True)
    def until(x, limit):
        while x[0] < limit:
            x = x + 1
        return x

    assert (until(x := np.zeros(size), 3.0) == 3).all()
    timer = threading.Timer(0.05, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        calls_made(lambda: (timer.start(), until(x, np.inf)))
    assert (until(x, 5.0) == 5).all() and until.cache_info().misses == 1
