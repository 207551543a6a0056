"""Threads, fork, spawn, re-entrant calls and exit."""

import builtins
import contextlib
import importlib
import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tests.trust.processes import isolated
from tracejit import jit, ops
from tracejit.ops.host.local_warnings import filters_in_force
from tracejit.rules.host import routine_calls
from tracejit.tracing.outside import turns

LARGE = 400_000  # enough for the workers to take part


def centred(x):
    y = x * 2
    return y - y.max()


def partitioned(x):
    return np.partition(x, 1) * 2


def agrees(jitted, size):
    x = np.arange(float(size))
    return np.array_equal(jitted(x), centred(x))


def started(work):
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def holds_in_a_child(condition):
    if not (child := os.fork()):
        signal.alarm(30)
        try:
            os._exit(0 if condition() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def test_eight_threads_call_and_compile_at_once():
    shared, barrier = jit(centred, strict=True), threading.Barrier(8, timeout=30)

    def work(number):
        barrier.wait()
        own = jit(centred, strict=True)
        sizes = [5, LARGE, 70] * 10
        return all(agrees(shared, size) and agrees(own, number + 1) for size in sizes[number:])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert shared.cache_info().misses == 3


class Slotted:
    __slots__ = ("calls",)


def count_in_attribute(state, x):
    state.calls += 1
    return x * 2


def count_in_item(state, x):
    state[0] += 1
    return x * 2


@pytest.mark.parametrize("state", [SimpleNamespace(), Slotted(), [0], {0: 0}], ids=type)
def test_threads_lose_no_counts(state):
    has_items = type(state) in (list, dict)
    jitted, x = jit(count_in_item if has_items else count_in_attribute, strict=True), np.ones(LARGE)
    if not has_items:
        state.calls = 0
    jitted(state, x), jitted(state, x)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: jitted(state, x).size, range(200)))
    assert (state[0] if has_items else state.calls) == 202


def test_counts_that_two_functions_update_in_opposite_orders():
    @jit(strict=True)
    def transfer(source, target, x):
        source.calls -= 1
        target.calls += 2
        return x * 2

    pair, x = [SimpleNamespace(calls=0), SimpleNamespace(calls=0)], np.ones(LARGE)
    transfer(*pair, x), transfer(*pair[::-1], x)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: transfer(*pair[:: (-1) ** n], x).size, range(200), timeout=30))
    assert [each.calls for each in pair] == [101, 101]


@pytest.mark.parametrize("shared", ["nothing", "the object", "the attribute"])
def test_a_call_that_waits_for_a_queue_keeps_no_other_from_emptying_it(shared, monkeypatch):
    @jit(strict=True)
    def produce(state, items, x):
        for i in range(300):
            ops.outfeed(items, x + i)
        state.sent += 300

    @jit(strict=True)
    def consume(state, name, x):
        setattr(state, name, getattr(state, name) + x.sum())

    monkeypatch.setattr(turns.OpenEndedTurn, "patience", 0.01 if shared == "the attribute" else -1)
    items, first, second = queue.Queue(4), *(SimpleNamespace(sent=0.0, total=0.0) for _ in "ab")
    second, name = first if shared != "nothing" else second, "sent" if shared == "the attribute" else "total"

    def consume_all():
        for _ in range(300):
            consume(second, name, items.get())

    threads = [started(lambda: produce(first, items, np.ones(3))), started(consume_all)]
    for thread in threads:
        thread.join(30)
    assert not any(thread.is_alive() for thread in threads)
    assert shared == "the attribute" or (first.sent, second.total) == (300, 3 * sum(range(1, 301)))


def test_a_child_does_not_wait_for_the_turn_of_a_thread_that_it_lacks():
    class Stalling:
        def write(self, text):
            if os.getpid() == parent:
                inside.set()
                finish.wait(30)

    @jit(strict=True)
    def shouting(state, x):
        state.calls += 1.0
        print(end="called")
        return x * 2

    parent, inside, finish, state = (
        os.getpid(),
        threading.Event(),
        threading.Event(),
        SimpleNamespace(calls=0.0),
    )
    with contextlib.redirect_stdout(Stalling()):
        thread = started(lambda: shouting(state, np.ones(3)))
        assert inside.wait(30)
        assert holds_in_a_child(lambda: shouting(state, np.ones(3)).sum() == 6)
        finish.set()
        thread.join()


def test_other_threads_keep_their_warnings_and_filters_during_a_trace(monkeypatch):
    inside, done, real = threading.Event(), threading.Event(), routine_calls._try

    def waiting(*args):
        warnings.warn("the trace's own", stacklevel=1)
        inside.set()
        assert done.wait(10)
        return real(*args)

    monkeypatch.setattr(routine_calls, "_try", waiting)
    with warnings.catch_warnings(record=True, action="always") as seen:
        filters, before = warnings.filters, list(filters_in_force())
        thread = started(lambda: jit(partitioned).lower(np.ones(300)))
        assert inside.wait(10)
        assert warnings.filters is filters and filters_in_force() == before
        warnings.warn("another thread's", stacklevel=1)
        warnings.simplefilter("error", BytesWarning)
        done.set()
        thread.join()
        assert filters_in_force() == [("error", None, BytesWarning, None, 0), *before]
    assert [str(each.message) for each in seen] == ["another thread's"]


def test_a_trace_can_import_a_module_that_another_thread_is_compiling_in(tmp_path, monkeypatch):
    def importing(x):
        import compiles_on_import

        return x + compiles_on_import.VALUE

    (tmp_path / "compiles_on_import.py").write_text(
        "import numpy, tracejit\nmeet()\nVALUE = tracejit.jit(lambda x: x + 1)(numpy.float64(1))"
    )
    running, tracing, real = threading.Event(), threading.Event(), importlib.__import__
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(builtins, "meet", lambda: (running.set(), tracing.wait(30)), raising=False)
    monkeypatch.setattr(importlib, "__import__", lambda *request: (tracing.set(), real(*request))[1])
    started(lambda: importlib.import_module("compiles_on_import"))
    assert running.wait(30)
    results = []
    started(lambda: results.append(jit(importing, strict=True)(np.ones(1)).item())).join(30)
    del sys.modules["compiles_on_import"]
    assert results == [3]


@isolated
def test_fork_at_each_stage_of_another_threads_first_call_and_after_it():
    os.environ["TRACEJIT_NUM_THREADS"] = "3"
    jitted = jit(centred, strict=True)
    for size, stage in enumerate(["<module>", "_finish", "optimise", "library"], LARGE):
        reached = threading.Event()

        def pause(frame, event, _, stage=stage, reached=reached):
            if frame.f_code.co_name == stage:
                sys.setprofile(None)
                reached.set()
                time.sleep(0.05)

        thread = started(lambda pause=pause, size=size: (sys.setprofile(pause), agrees(jitted, size)))
        assert reached.wait(30), stage
        assert holds_in_a_child(lambda size=size: agrees(jitted, size) and agrees(jitted, 3)), stage
        thread.join()
    assert holds_in_a_child(lambda: agrees(jitted, LARGE) and holds_in_a_child(lambda: agrees(jitted, LARGE)))
    assert agrees(jitted, LARGE) and jitted.cache_info().misses == 4


def test_a_spawned_process_gets_a_function_that_has_been_used():
    assert agrees(jitted := jit(centred, strict=True), LARGE)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(agrees, (jitted, LARGE)).get(60)


def test_a_call_can_be_entered_again_from_its_own_print():
    @jit(strict=True)
    def shouting(x):
        y = x * 2
        print("called")
        return y + 1

    class Reentrant:
        def write(self, text):
            if text.startswith("called") and (sizes := pending[-1:]):
                pending.pop()
                seen.append(shouting(np.zeros(sizes[0])).sum())

    pending, seen = [3, LARGE], []
    with contextlib.redirect_stdout(Reentrant()):
        assert shouting(np.ones(LARGE)).sum() == 3 * LARGE
    assert seen == [3, LARGE]


@isolated
def test_exit_while_threads_run_and_compile():
    os.environ["TRACEJIT_NUM_THREADS"] = "3"
    jitted, passed = jit(centred, strict=True), threading.Semaphore(0)
    assert agrees(jitted, LARGE)

    def forever(work):
        assert work()
        passed.release()
        while True:
            assert work()

    started(lambda: forever(lambda: agrees(jitted, LARGE)))
    started(lambda: forever(lambda: agrees(jit(centred), 7)))
    assert passed.acquire(timeout=30) and passed.acquire(timeout=30)
