"""Long loops and the world outside: exceptions from signal handlers, stop flags, stores and prints."""

import contextlib
import io
import itertools
import signal
import sys
import threading
import traceback
from types import SimpleNamespace

import numpy as np
import pytest

import tracejit
from tests.rules.harness import program
from tests.tracing.safepoints.test_resuming import noting
from tests.trust.looks import at_look
from tests.trust.test_concurrency import holds_in_a_child, started
from tracejit import jit
from tracejit.ops.host import host_call

ENDLESS = 10**12
X = np.arange(6.0)


class TimeIsUpError(Exception):
    pass


def time_is_up(number, frame):
    raise TimeIsUpError


@pytest.fixture(autouse=True)
def no_endless_test():
    previous = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("a loop was not stopped"))
    signal.setitimer(signal.ITIMER_VIRTUAL, 20)
    yield
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous)


@contextlib.contextmanager
def signal_at_look(number, handler=time_is_up, **options):
    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with at_look(number, lambda: signal.raise_signal(signal.SIGUSR1), **options) as sites:
            yield sites
    finally:
        assert signal.signal(signal.SIGUSR1, previous) is handler


# Exceptions from signal handlers


def advance(state, rng):
    for _ in range(ENDLESS):
        state.u += 1
        state.t += 1
        state.draws.append(rng.random())  # the traceback ends in this loop


def guarded(state, rng):
    with noting(state.log):
        try:
            advance(state, rng)
        except KeyError:
            state.log.append("wrong")
        finally:
            state.log.append(state.t)


def test_handlers_run_with_all_state_at_one_trip():
    state, rng = SimpleNamespace(u=np.zeros(3), t=0, draws=[], log=[]), np.random.default_rng(0)
    with signal_at_look(8), pytest.raises(TimeIsUpError) as caught:
        jit(guarded, strict=True)(state, rng)
    assert state.log == ["in", state.t, "out"] and state.t > 5 and state.u.tolist() == [state.t] * 3
    assert [*state.draws, rng.random()] == np.random.default_rng(0).random(state.t + 1).tolist()
    entries = [x for x in traceback.extract_tb(caught.tb) if x.filename == __file__][1:]
    lines = ["advance(state, rng)", "for _ in range(ENDLESS):", "raise TimeIsUpError"]
    assert [(x.name, x.line) for x in entries] == list(zip(["guarded", "advance", "time_is_up"], lines))


@pytest.mark.parametrize("size", [1, 100, 200_000])
@pytest.mark.parametrize("step", [np.add, lambda x, one: np.partition(x, 0) + one], ids=["native", "host"])
def test_an_exception_is_caught_with_the_work_so_far(size, step):
    def train(w):
        try:
            for i in range(ENDLESS):  # noqa: B007
                w = step(w, 1)
        except TimeIsUpError:
            return i, w

    with signal_at_look(2, every_trip=False):
        last, w = jit(train, strict=True)(np.zeros(size))
    assert w.tolist() == [last + 1] * size


def test_an_exception_gets_from_a_folded_generator_to_its_callers_handler():
    def total(x):
        try:
            x += 1
            return sum(x[0] * i for i in range(ENDLESS))
        except TimeIsUpError:
            return x

    with signal_at_look(3):
        assert jit(total, strict=True)(np.zeros(2)).tolist() == [1, 1]


def test_a_loop_whose_handler_could_not_be_reached_is_not_compiled():
    def inner(x):
        try:
            for _ in range(ENDLESS):
                x = x + 1
        finally:
            x += 1

    with pytest.raises(tracejit.CompileError, match="an exception or a flag may stop"):
        jit(lambda x: list(map(inner, [x]))).lower(X)


def test_a_loop_that_cannot_be_handed_over_is_refused_only_for_a_flag_that_may_end_it():
    def solve(options, x):
        while x[0] < 1000:
            x = x + (2 if options.is_fast else 1)
            if options.may_stop and options.stop:
                break
        return x

    def each(options, x):
        return [*map(solve, [options], [x])]

    def steady(options, x):
        for _ in itertools.repeat(None, 2):
            while x[0] < 1000:
                x = x + (2 if options.is_fast else 1)
        return x

    options = SimpleNamespace(is_fast=True, may_stop=True, stop=False)
    assert jit(steady, strict=True)(options, np.zeros(30))[0] == 1000
    with pytest.raises(tracejit.CompileError, match="an exception or a flag may stop"):
        jit(each).lower(options, np.zeros(30))


def test_an_array_that_is_written_after_the_loop_is_untouched():
    def settle(x, out):
        y = x * 2
        for _ in range(ENDLESS):
            x += 1
            y = y + x
        out[:] = y

    x, out = np.zeros(2000), np.zeros(2000)
    with signal_at_look(4), pytest.raises(TimeIsUpError):
        jit(settle, strict=True)(x, out)
    assert x.min() == x.max() > 0 and not out.any()


def test_a_handler_sees_the_present_state_and_may_let_the_loop_go_on():
    def count(state):
        for _ in range(300):
            state.u += 1
            state.t += 1.0

    state, seen = SimpleNamespace(u=np.zeros(3), t=0.0), []
    with signal_at_look(5, lambda *_: seen.append((state.u[0], state.t))) as sites:
        jit(count, strict=True)(state)
    assert seen == [(4, 4)] and state.t == 300 == len(sites)


def test_signals_never_come_between_the_writes_of_a_step_and_its_stores():
    @jit(strict=True)
    def step(state):
        state.u[:] = np.sin(state.u) * 0 + state.u + 1
        state.t += 1.0

    step(state := SimpleNamespace(u=np.zeros(300_000), t=0.0))
    previous = signal.signal(signal.SIGALRM, time_is_up)
    try:
        gaps = []
        for _ in range(20):
            with pytest.raises(TimeIsUpError):
                signal.setitimer(signal.ITIMER_REAL, 0.003)
                while True:
                    step(state)
            gaps.append(state.u[0] - state.t)
            state.t = float(state.u[0])
    finally:
        signal.signal(signal.SIGALRM, previous)
    # As in plain Python, one may land in the microsecond between two statements.
    assert gaps.count(0) >= 15


def test_a_timeout_in_a_host_call_is_not_taken_for_the_routines_failure():
    @jit(strict=True)
    def step(state):
        state.u[1:] += 1
        state.t += 1.0
        return np.partition(state.u, 1) * 2

    def profile(frame, event, _):
        if (
            event == "call"
            and frame.f_code.co_filename == host_call.__file__
            and frame.f_code.co_name != "run"
        ):
            sys.setprofile(None)
            signal.raise_signal(signal.SIGUSR1)

    step(state := SimpleNamespace(u=np.zeros(300), t=0.0))
    with signal_at_look(0), pytest.raises(TimeIsUpError):
        sys.setprofile(profile)
        step(state)
    assert state.u[1] == state.t == 1


# Stop flags

running = True


class Settings:
    halt = False


def cancellable(test):
    def loop(x, box):
        for n in range(ENDLESS):  # noqa: B007
            if test(box):
                break
            x = x + 1
        return n, x

    return loop


FLAGS = {
    "event": (threading.Event, lambda box: box.is_set(), lambda box: box.set()),
    "attribute": (lambda: SimpleNamespace(go=True), lambda b: not b.go, lambda b: setattr(b, "go", False)),
    "class": (lambda: type("C", (), {"halt": False}), lambda b: b.halt, lambda b: setattr(b, "halt", True)),
    "shadowed": (Settings, lambda box: box.halt, lambda box: setattr(box, "halt", True)),
    "item": (lambda: {"stop": 0}, lambda box: box["stop"], lambda box: box.update(stop=1)),
    "key": (dict, lambda box: "stop" in box, lambda box: box.update(stop=1)),
    "float": (lambda: [1.0], lambda box: box[0] < 0, lambda box: box.__setitem__(0, -1.0)),
    "list": (list, bool, lambda box: box.append(1)),
    "opened": (lambda: [False, False], any, lambda box: box.__setitem__(1, True)),
    "set": (set, lambda box: "stop" in box, lambda box: box.add("stop")),
    "array": (lambda: np.zeros(1, bool), lambda box: box[0], lambda box: box.fill(True)),
    "0-d array": (lambda: np.zeros((), bool), bool, lambda box: box.fill(True)),
    "large array": (lambda: np.zeros(5000), lambda box: box[7] > 0, lambda box: box.fill(1)),
    "any": (lambda: np.zeros(4, np.int8), lambda box: box.any(), lambda box: box.fill(1)),
}


@pytest.mark.parametrize("kind", FLAGS)
def test_a_loop_sees_a_flag_and_keeps_its_work(kind):
    make, test, set_flag = FLAGS[kind]
    box, function = make(), jit(cancellable(test), strict=True)
    with at_look(2, lambda: set_flag(box), every_trip=False) as sites:
        trips, x = function(np.zeros(3), box)
    assert x.tolist() == [trips] * 3 and trips > 0 and len(sites) == 2


def test_a_handler_stops_a_loop_through_a_global(monkeypatch):
    def graceful(x):
        while running and x[0] >= 0:
            x = x + 1
        return x

    with signal_at_look(5, lambda *_: monkeypatch.setitem(globals(), "running", False)):
        assert jit(graceful, strict=True)(np.zeros(3))[0] > 3


def test_a_flag_that_the_loop_stores_to_is_seen_too():
    def count_down(state, x):
        while state.left > 0:
            state.left -= 1.0
            x = x + 1
        return x

    state = SimpleNamespace(left=1e15)
    with at_look(6, lambda: setattr(state, "left", 0.0)):
        assert 3 < jit(count_down, strict=True)(state, np.zeros(3))[0] < 9
    assert state.left <= 0


@pytest.mark.parametrize("cleared", [0, slice(None)], ids=["one", "all"])
def test_a_loop_sees_a_flag_in_an_array_that_it_has_cleared(cleared):
    def work(flag, x):
        flag[cleared] = 0
        for _ in range(10**9):
            if flag[0]:
                break
            x = x + 1
        return x

    flag = np.ones(8, np.int32)
    with at_look(5, lambda: flag.fill(2)):
        assert 2 < jit(work, strict=True)(flag, np.zeros(3))[0] < 9
    assert flag.tolist() == [2] * 8


def test_a_loop_that_only_a_flag_or_an_exception_ends():
    def serve(state, stop):
        try:
            while not stop.is_set():
                state.u[1:] += 1
                state.t += 1.0
        except TimeIsUpError:
            return "timed out"
        return "stopped"

    stop = threading.Event()
    for ending, answer in ((signal_at_look(5), "timed out"), (at_look(5, stop.set), "stopped")):
        state = SimpleNamespace(u=np.zeros(3), t=0.0)
        with ending as sites:
            assert jit(serve, strict=True)(state, stop) == answer
        assert state.u.tolist() == [0, state.t, state.t] and len(sites) == 5 <= state.t + 1


def test_a_loop_on_a_flag_that_the_call_has_set_is_not_compiled():
    def run(state, x):
        state.running = True
        for _ in range(ENDLESS):
            if not state.running:
                break
            x += 1

    def wait(flag, x):
        flag[:] = False
        while not flag[0]:
            x += 1

    def solve(state, x):
        state.done, state.is_training = False, True
        while not state.done:
            x += 1 if state.is_training else 2
            state.done = bool(x[0] > 1000)

    for function, flag in ((run, SimpleNamespace(running=False)), (wait, np.zeros(1000, bool))):
        with pytest.raises(tracejit.CompileError, match="which the call itself has set"):
            jit(function).lower(flag, X)
    jit(solve, strict=True)(SimpleNamespace(), x := np.zeros(30))
    assert x[0] == 1001


@pytest.mark.parametrize("where", ["around", "after"])
def test_a_flag_that_is_read_outside_of_the_long_loop(where):
    def smooth(x):
        for _ in range(300):
            x = (x * 3 + 1) % 1000
        return x

    def around(x, stop):
        for _ in "abc":
            if stop.is_set():
                break
            x = smooth(x)
        return x

    def after(x, stop):
        x = smooth(x)
        return x if stop.is_set() else smooth(x)

    with at_look(5, (stop := threading.Event()).set):
        assert jit(locals()[where], strict=True)(X, stop).tolist() == smooth(X).tolist()


def test_an_unrolled_loop_over_large_arrays_sees_a_flag(monkeypatch):
    def normalise(arrays, stop):
        done = []
        for number, array in enumerate(arrays):
            if stop.is_set():
                break
            array += 1
            done.append(number)
        return done

    monkeypatch.setattr("tracejit.tracing.safepoints.placement.LONG", 0)
    arrays, stop = [np.zeros(5) for _ in range(6)], threading.Event()
    with at_look(3, stop.set):
        assert jit(normalise, strict=True)(arrays, stop) == [0, 1, 2]
    assert [array[0] for array in arrays] == [1, 1, 1, 0, 0, 0]


def test_what_follows_a_wait_is_read_after_it():
    def wait(flag, data):
        while not flag[0]:
            pass
        return data * 2

    flag, data = np.zeros(1, bool), np.zeros(3)
    with at_look(2, lambda: (data.fill(1), flag.fill(True)), every_trip=False):
        assert jit(wait, strict=True)(flag, data).tolist() == [2, 2, 2]


def test_another_thread_follows_a_loops_progress_and_then_stops_it():
    @jit(strict=True)
    def run(state):
        while not state.stop:
            state.u += 1
            state.t += 1.0

    state = SimpleNamespace(u=np.zeros(3), t=0.0, stop=False)
    thread = started(lambda: run(state))
    while thread.is_alive() and min(state.t, state.u[0]) < 1000:
        thread.join(0.001)
    state.stop = True
    thread.join(30)
    assert not thread.is_alive() and state.u[0] == state.t >= 1000 and not run.cache_info().fallbacks


def test_a_child_of_another_thread_gets_its_handlers_back():
    def look_for_handler():
        found.append(holds_in_a_child(lambda: signal.getsignal(signal.SIGINT) is handler))

    def fork_aside():
        (thread := threading.Thread(target=look_for_handler)).start()
        thread.join()

    found, handler = [], signal.getsignal(signal.SIGINT)
    with at_look(2, fork_aside):
        jit(program("for i in range(300):\n    a += 1\nNone"), strict=True)(np.zeros(3))
    assert found == [True] and signal.getsignal(signal.SIGINT) is handler


# What others see


def test_prints_and_stores_show_while_a_call_that_may_fail_runs():
    def report(state, x, file):
        for i in range(300):
            print(i, file=file)
            state.done = i
            if i >= x[0]:
                raise ValueError

    state, file, seen = SimpleNamespace(done=-1), io.StringIO(), []
    with at_look(50, lambda: seen.append((state.done, file.getvalue()))), pytest.raises(ValueError):
        jit(report, strict=True)(state, np.full(20, 100), file)
    ((done, text),) = seen
    assert done > 40 and text.split() == list(map(str, range(done + 1)))
    assert file.getvalue().split() == list(map(str, range(101)))


@pytest.mark.parametrize("fault", ["closed", "read-only", "ascii", "binary", "standard output"])
def test_a_print_that_raises_keeps_later_writes_from_happening(fault):
    def noisy(x, file):
        x[0] += 1
        print(f"\N{GREEK SMALL LETTER ALPHA} = {x[0]}", file=file)
        x += 1

    def opened(**options):
        return io.TextIOWrapper(options.pop("buffer", io.BytesIO()), **{"encoding": "utf-8"} | options)

    (closed := opened()).close()
    files = {"closed": closed, "ascii": opened(encoding="ascii"), "binary": io.BytesIO()}
    files |= {"read-only": opened(buffer=io.BufferedReader(io.BytesIO())), "standard output": None}
    function, x = jit(noisy), np.zeros(2)
    function(x, files[fault] and opened())
    with contextlib.redirect_stdout(closed), pytest.raises((ValueError, TypeError)):
        function(x, files[fault])
    assert x.tolist() == [3, 1]


def test_safepoints_are_only_in_long_loops_that_can_be_noticed():
    def safepoints(source):
        lowered = jit(program(source.replace("|", "\n"))).lower(np.zeros(20_000))
        assert "site=" not in lowered.as_text()
        return lowered.compile().as_text()

    assert "site=" not in safepoints("for i in range(10**9):| a = a * a + 1|a")
    assert "site=" not in safepoints("for i in range(300):| a *= a|a")
    assert "site=" in (text := safepoints("for i in range(10**9):| a *= a|a")) and "block_length" in text
