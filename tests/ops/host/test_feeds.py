"""Infeed and outfeed, which also show that no exchange is lost, repeated or made on a failed run's values."""

import queue
import signal
import threading
import tracemalloc

import numpy as np
import pytest

from tracejit import FallbackWarning, jit, ops
from tracejit.ops.host import journal


def filled(*items):
    made = queue.Queue()
    for item in items:
        made.put(item)
    return made


def drained(source):
    return [source.get() for _ in range(source.qsize())]


def running_sums(source, sink, total):
    more = True
    while more:
        chunk, more = ops.infeed(source, (total, True))
        total = total + chunk
        ops.outfeed(sink, (total, total.sum()))
    return total


RUNNING_SUMS = jit(running_sums, strict=True)
both = pytest.mark.parametrize("stream", [running_sums, RUNNING_SUMS], ids=["plain", "jit"])


@both
def test_each_item_comes_out_before_the_next_goes_in(stream):
    source, sink, seen = queue.Queue(), queue.Queue(), []

    def converse():
        for number in range(5):
            source.put((np.full(3, number + 1.0), number < 4))
            seen.append(sink.get(timeout=60))

    (thread := threading.Thread(target=converse)).start()
    total = stream(source, sink, np.zeros(3))
    thread.join()
    assert total.tolist() == [15.0] * 3
    assert [(a.tolist(), b) for a, b in seen] == [([n] * 3, 3 * n) for n in (1, 3, 6, 10, 15)]
    assert type(seen[0][1]) is np.float64


@both
@pytest.mark.parametrize(
    ("item", "error", "message"),
    [
        ((np.ones(4), True), ValueError, r"expects float64\[3\], bool\[\], but got float64\[4\], bool\[\]"),
        ((np.ones(3, "f"), True), ValueError, r"but got float32\[3\]"),
        (np.ones(3), ValueError, r"but got float64\[3\]$"),
        (None, TypeError, "infeed takes arrays of numbers, not a NoneType"),
    ],
)
def test_a_wrong_item_is_named_and_nothing_is_taken_twice(stream, item, error, message):
    source, sink = filled((np.ones(3), True), item, "untouched"), queue.Queue()
    with pytest.raises(error, match=message):
        stream(source, sink, np.zeros(3))
    assert (drained(source), sink.qsize()) == (["untouched"], 1)


def test_equal_unused_and_invariant_exchanges_all_happen_in_order():
    @jit(strict=True)
    def chatter(source, sink, x):
        ops.outfeed(sink, 1.5)
        ops.outfeed(sink, 1.5)
        for number in range(100):
            ops.infeed(source, 0)
            ops.outfeed(sink, x.T)
            if x[0, 0] < number:
                ops.outfeed(sink, number)

    x, sink = np.array([[97.0, 1.0], [2.0, 3.0]]), queue.Queue()
    assert " while(" in chatter.lower(sink, filled(), x).as_text()
    assert sink.empty()
    chatter(source := filled(*range(101)), sink, x)
    flipped = x.T.tolist()
    assert [item.tolist() for item in drained(sink)] == [1.5, 1.5, *[flipped] * 99, 98, flipped, 99]
    assert drained(source) == [100]


def look_up(source, sink, table):
    for _ in range(50):
        ops.outfeed(sink, table[ops.infeed(source, 0)])
        table[0] += 1.0


LOOK_UP = jit(look_up, strict=True)


def test_a_failed_call_raises_numpys_error_and_communicates_once():
    source, sink, table = filled(1, 0, 7, 2), queue.Queue(), np.array([10.0, 20.0, 30.0])
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        LOOK_UP(source, sink, table)
    assert (drained(source), drained(sink), table[0]) == ([2], [20.0, 11.0], 12.0)


def test_a_handled_error_goes_on_from_where_the_compiled_call_stopped():
    @jit(strict=True)
    def take(source):
        return ops.infeed(source, 0)

    @jit
    def forgiving(source, sink, table):
        first = take(source)
        ops.outfeed(sink, first)
        try:
            value = table[first]
        except IndexError:
            value = table[take(source)]
        ops.outfeed(sink, value)

    source, sink = filled(9, 1, 0), queue.Queue()
    with pytest.warns(FallbackWarning):
        forgiving(source, sink, np.array([10.0, 20.0]))
    assert (drained(source), drained(sink)) == ([0], [9, 20.0])


def test_a_long_stream_takes_bounded_memory_and_cannot_start_again(monkeypatch):
    class Endless:
        count = 0

        def get(self):
            self.count += 1
            return np.ones(3), self.count < 2000

        def put(self, item):
            pass

    monkeypatch.setattr(journal, "MAX_BYTES", 1000)
    monkeypatch.setattr("tracejit.tracing.safepoints.pausing.Pause._is_time_to_show", lambda *_: False)
    RUNNING_SUMS(Endless(), Endless(), np.zeros(3))
    tracemalloc.start()
    total = RUNNING_SUMS(Endless(), Endless(), np.zeros(3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total[0] == 2000 and peak < 100_000
    source, sink = filled(*[0] * 10, 7, 2), queue.Queue()
    with pytest.raises(RuntimeError, match="communicated too much"):
        LOOK_UP(source, sink, np.zeros(3))
    assert (drained(source), sink.qsize()) == ([2], 10)
    with pytest.raises(ValueError, match="infeed expects int64"):
        LOOK_UP(filled(*[0] * 10, 0.5), sink, np.zeros(3))


def test_ctrl_c_stops_a_loop_that_waits_for_data():
    source, sink = filled((np.ones(3), True)), queue.Queue()

    def interrupt():
        sink.get(timeout=60)
        threading.Event().wait(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        (thread := threading.Thread(target=interrupt)).start()
        with pytest.raises(KeyboardInterrupt):
            RUNNING_SUMS(source, sink, np.zeros(3))
        thread.join()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert RUNNING_SUMS(filled((np.ones(3), False)), sink, np.zeros(3)).tolist() == [1.0] * 3
