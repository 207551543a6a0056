"""Which loops get a count, and that it is the right one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ops.compiled import compile_module
from tests.ops.control_flow import build_while, integer
from tests.passes.control_programs import LOOPS, branch, checked, found, less
from tracejit import jit, ops
from tracejit.hlo import Module, Shape
from tracejit.hlo.text.parser import parse_module
from tracejit.hlo.text.printer import module_text
from tracejit.ops.primitives.control import assume
from tracejit.ops.primitives.leaves import placeholder
from tracejit.ops.primitives.loops import LoopBuilder, for_, has_exit, repeat
from tracejit.passes.pipeline import optimise

INT, FLOAT = Shape.array(np.int64), Shape.array(np.float64)
DIRECTIONS = st.sampled_from(["LT", "LE", "GT", "GE"])


def counting(start, step, limit, direction, mirrored=False, most=300.0):
    """The last counter of a `while`, and its trips, of which there are at `most` so many."""
    counter, trips = placeholder(shape=start.shape), placeholder(shape=FLOAT)
    more = ops.compare(*((limit, counter) if mirrored else (counter, limit)), direction=direction)
    more = ops.and_(more, less(trips, ops.literal(most))) if most else more
    following = [ops.add(counter, ops.literal(step, start.dtype)), ops.add(trips, ops.literal(1.0))]
    return build_while([start, ops.literal(0.0)], [counter, trips], more, following, lambda node: True)


def module_of(function, *shapes):
    return Module("m", ops.computation("main", shapes, function))


small = st.integers(-128, 127)


@settings(max_examples=5 * settings().max_examples)
@given(small, st.integers(-40, 40), small, DIRECTIONS, st.booleans())
def test_a_count_is_exact_or_left_open(start, step, limit, direction, mirrored):
    ends = ops.literal(start, "i1"), ops.literal(limit, "i1")
    module = module_of(lambda: counting(ends[0], step, ends[1], direction, mirrored))
    optimised, (last, trips) = optimise(module).entry, ops.evaluate(module.entry)
    assert ops.evaluate(optimised) == (last, trips)
    approaches = (
        (step > 0) == ((direction[0] == "L") != mirrored) and step and abs(limit) + 2 * abs(step) < 127
    )
    if approaches and trips > 1:
        assert [(loop.op, loop.attrs["max_trips"]) for loop in found(optimised, *LOOPS)] == [(for_, trips)]


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8", "u8"])
@pytest.mark.parametrize(("step", "direction"), [(1, "LT"), (1, "LE"), (3, "LT"), (-1, "GT"), (-2, "GE")])
def test_run_time_ends_may_be_anywhere_in_their_type(dtype, step, direction):
    own_step, limits = np.array(step).astype(dtype), np.iinfo(dtype)
    module = module_of(lambda a, b: counting(a, own_step, b, direction, most=12.0), *[Shape.array(dtype)] * 2)
    optimised = optimise(module).entry
    ends = [np.array(x, dtype) for x in (limits.min, limits.min + 4, 0, 7, limits.max - 4, limits.max)]
    for start, limit in ((a, b) for a in ends for b in ends):
        assert ops.evaluate(optimised, start, limit) == ops.evaluate(module.entry, start, limit)


@pytest.mark.parametrize(("step", "direction"), [(1, "LT"), (3, "LE")])
def test_a_while_with_a_run_time_limit_is_counted_also_after_printing(step, direction):
    module = module_of(lambda n: counting(integer(0), step, n, direction, most=None), INT)
    for _ in range(2):
        executable = compile_module(module)
        (loop,) = found(executable.optimised.entry, *LOOPS)
        assert loop.op is for_ and not has_exit(loop)
        for n in (-3, 0, 1, 10):
            assert executable.call(np.array(n))[1] == len(range(0, n + (direction == "LE"), step))
        module = parse_module(module_text(executable.optimised))


@pytest.mark.parametrize("is_counted", [True, False])
def test_a_loop_tells_its_trips_and_prints_as_a_while(is_counted):
    def main(n, last):
        loop = LoopBuilder()
        total = loop.carry(integer(0))
        following = {loop.index: less(last, loop.index), total: ops.add(total, loop.index)}
        return list(loop.finish(n if is_counted else less(integer(0), n), following).values())

    module = module_of(main, INT, INT)
    reread = parse_module(text := module_text(module))
    assert text == module_text(reread) and found(reread.entry, ops.while_)
    for n, last in [(0, 5), (-2, 5), (3, 5), (9, 5)]:
        trips = min(max(n, 0), last + 2) if is_counted or n <= 0 else last + 2
        wanted = trips, sum(range(trips))
        assert ops.evaluate(module.entry, n, last) == ops.evaluate(reread.entry, n, last) == wanted
    checked(main, INT, INT)


def test_an_assumption_says_nothing_outside_the_branch_where_it_holds():
    def main(x):
        inside = branch(less(x, 4), lambda: [less(assume(x, low=-9, high=3), 4)], lambda: [less(x, 6)])
        return [*inside, less(x, 4)]

    assert not found(checked(main, INT).optimised.entry, assume)
    text = module_text(module_of(main, INT))
    assert found(parse_module(text).entry, assume) and module_text(parse_module(text)) == text


def test_a_limit_that_another_thread_may_change_is_read_on_every_trip():
    def waits(limit, x):
        i = 0
        while i < limit[0]:
            x[0] += 1.0
            i += 1

    module = jit(waits).lower(np.ones(1, int), np.zeros(1))._program.module
    assert [loop.op for loop in found(optimise(module).entry, *LOOPS)] == [repeat]


def test_a_body_that_always_stops_runs_once_even_as_a_loop(monkeypatch):
    def main(n):
        loop = LoopBuilder()
        return list(loop.finish(n, {loop.index: ops.literal(True)}).values())

    monkeypatch.setenv("TRACEJIT_DISABLE_PASSES", "loop-simplification")
    assert found(checked(main, INT).optimised.entry, for_)


@pytest.mark.parametrize(("dtype", "start"), [("u1", 256), ("i1", -512), ("i4", 2**32), ("u4", -(2**32))])
def test_a_test_of_a_truncated_counter_does_not_bound_the_counter(dtype, start):
    def count_late_trips(x):
        i, late = np.int64(start), x[0]
        while i.astype(dtype) < x[1].astype(dtype) % 64:
            if i > start + 2:
                late = late + 1
            i = i + 1
        return late

    assert jit(count_late_trips, strict=True)(np.array([0, 10])) == 7


@pytest.mark.parametrize(("start", "trips"), [(3, 297), (8, 1), (300, 1), (301, 1), (1000, 1)])
def test_a_first_trip_runs_though_it_never_reaches_the_test_that_counts(start, trips):
    def count_trips(x):
        i, total, first = 0, 0.0, int(x[0]) % 4096
        while True:
            total += x[1 + i % 10]
            i += 1
            for j in range(first, 8):  # noqa: B007
                break
            else:
                break
            if i >= max(300 - j, -5000):
                break
        return total

    assert jit(count_trips, strict=True)(np.array([start] + [1] * 29)) == trips
