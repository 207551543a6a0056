import ctypes
import ctypes.util
import platform
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.runtime.programs import load, run_python
from tracejit import settings
from tracejit.codegen import llvm
from tracejit.runtime import threads

TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def parallel_for(task, count):
    address = threads.imports()["tracejit_parallel_for"]
    run = ctypes.CFUNCTYPE(None, TASK, ctypes.c_void_p, ctypes.c_int64)(address)
    run(TASK(lambda _, begin, end: task(begin, end)), None, count)


def on_every_thread(task, count):
    """Each unit waits for all the others, so this returns only if every worker takes part."""
    barrier, results = threading.Barrier(count, timeout=30), []
    parallel_for(lambda begin, end: (barrier.wait(), results.append(task())), count)
    return results


def counting():
    """`run(counts, rounds)` adds one to each of the first n counts, for n in 0, 1, 2, ... cyclically."""
    module = llvm.Module()
    task = module.function("task", None, [llvm.POINTER, llvm.I64, llvm.I64])
    with task.for_(*task.parameters[1:]) as unit:
        count = task.parameters[0].offset(unit * 8)
        with task.for_(0, 50):
            task.do(f"store volatile {unit}, {task.allocate('i64')}")
        count.store(count.load(llvm.I64) + 1)
    f = module.function("main", None, [llvm.POINTER, llvm.I64, llvm.I64], exported=True)
    counts, size, rounds = f.parameters
    with f.for_(0, rounds), f.for_(0, size + 1) as n:
        f.call_void("tracejit_parallel_for", f.symbol("task"), counts, n)
    code = load(module, "main")

    def agrees(size, rounds):
        counts = np.zeros(size, np.int64)
        main = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(code["main"])
        main(counts.ctypes.data, size, rounds)
        return np.array_equal(counts, rounds * np.arange(size, 0, -1))

    return agrees


@pytest.fixture(params=[1, 2, 5])
def size(request, monkeypatch):
    monkeypatch.setenv("TRACEJIT_NUM_THREADS", str(request.param))
    return request.param


@pytest.mark.parametrize("count", [0, 1, 2, 3, 7, 1000, 1 << 40])
def test_ranges_tile_the_whole(size, count):
    ranges = []
    parallel_for(lambda *bounds: ranges.append(bounds), count)
    ranges.sort()
    assert all(begin < end for begin, end in ranges)
    assert [begin for begin, _ in ranges] + [count] == [0] + [end for _, end in ranges]


def test_every_unit_runs_once_in_a_long_run_of_jobs(size):
    assert counting()(40, 2000)


def test_sleeping_workers_wake(size):
    for _ in range(3):
        assert len(set(on_every_thread(threading.get_native_id, size))) == size
        time.sleep(0.01)


def test_concurrent_callers(size):
    agrees = counting()
    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(agrees, [40] * 8, [200] * 8))


def test_a_task_can_itself_go_parallel(size):
    units = []

    def outer(begin, end):
        for row in range(begin, end):
            parallel_for(lambda *bounds, row=row: units.extend(row * 4 + n for n in range(*bounds)), 4)

    parallel_for(outer, 6)
    assert sorted(units) == list(range(24))


def test_workers_follow_the_callers_rounding_mode(size):
    set_rounding = ctypes.CDLL(ctypes.util.find_library("m")).fesetround
    upward, one = 0x800 if platform.machine() == "x86_64" else 0x400000, 1.0

    def rounds_up():
        return one + 1e-30 > one

    assert on_every_thread(rounds_up, size) == [False] * size
    set_rounding(upward)
    try:
        assert on_every_thread(rounds_up, size) == [True] * size
    finally:
        set_rounding(0)
    assert on_every_thread(rounds_up, size) == [False] * size


def test_fork_and_exit_while_other_threads_run_and_compile():
    output = run_python("""
        import os, threading
        import numpy as np
        from tests.runtime.programs import doubling
        from tests.runtime.test_threads import counting, on_every_thread

        def forever(work):
            while True:
                work()

        os.environ["TRACEJIT_NUM_THREADS"] = "3"
        agrees, call, x = counting(), doubling(5000), np.ones(5000)
        for work in (lambda: agrees(40, 100), lambda: doubling(3), lambda: call(x)):
            threading.Thread(target=forever, args=[work], daemon=True).start()
        for _ in range(5):
            child = os.fork()
            if not child:
                workers = set(on_every_thread(threading.get_native_id, 3))
                os._exit(0 if len(workers) == 3 and counting()(40, 10) and call(x)[0][-1] == 2 else 1)
            print(os.waitpid(child, 0)[1])
    """)
    assert output.split() == ["0"] * 5


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", str(settings.MAX_THREADS + 1)])
def test_a_bad_thread_count_is_named(monkeypatch, text):
    monkeypatch.setenv("TRACEJIT_NUM_THREADS", text)
    with pytest.raises(ValueError, match="TRACEJIT_NUM_THREADS must be an integer from 1 to"):
        threads.imports()


@pytest.mark.parametrize(("limit", "count"), [("150000 100000", 2), ("50000 100000", 1), ("max 100000", 64)])
def test_the_default_respects_a_containers_quota(monkeypatch, tmp_path, limit, count):
    (tmp_path / "cpu.max").write_text(limit + "\n")
    monkeypatch.setattr(settings, "_CGROUP_LIMIT", tmp_path / "cpu.max")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("TRACEJIT_NUM_THREADS", raising=False)
    assert settings.thread_count() == count
