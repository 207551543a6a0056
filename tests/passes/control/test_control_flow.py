"""What the passes leave of loops and branches."""

import signal

import numpy as np
import pytest

from tests.ops.builders import combiner
from tests.ops.compiled import compile_module
from tests.ops.control_flow import integer
from tests.passes.control_programs import LOOPS, after_one, branch, checked, do_while, found, less, repeat
from tracejit import ops
from tracejit.hlo import Module, Shape
from tracejit.ops.building.scalar_computations import spread
from tracejit.passes.control import dead_carries
from tracejit.passes.lowering import flatten
from tracejit.passes.rewriting.bodies import carried_slots
from tracejit.passes.rewriting.patterns import full_like
from tracejit.runtime.signature import Refusal

INT, FLOAT, ROW = Shape.array(np.int64), Shape.array(np.float64), Shape.array(np.float64, (100,))


def optimised(function, *shapes):
    return checked(function, *shapes).optimised.entry


def carried(loop):
    return len(carried_slots(loop))


def total(x):
    axes = tuple(range(x.shape.rank))
    return ops.reduce(x, ops.literal(0.0), dimensions=axes, to_apply=combiner(ops.add, x.dtype))


def test_a_value_that_only_feeds_itself_goes_from_every_depth_at_once():
    def main(n, x, y):
        def inner(j, x, y):
            return branch(less(j, 2), lambda: (ops.negate(x), ops.sqrt(y)), lambda: (x, ops.add(x, y)))

        return repeat(n, [x, y], lambda i, x, y: repeat(i, [x, y], inner))[:1]

    module = Module("m", ops.computation("main", [INT, ROW, ROW], main))
    assert not found(dead_carries.run(flatten.run(module)).entry, ops.sqrt)
    assert [carried(loop) for loop in found(optimised(main, INT, ROW, ROW), *LOOPS)] == [1, 1]


def test_twins_and_a_flag_that_stays_false_are_not_carried():
    def main(n, x):
        def step(i, flag, x, y):
            return ops.literal(False), ops.negate(x), ops.negate(y)

        return repeat(n, [ops.literal(False), x, x], step)

    (loop,) = found(optimised(main, INT, ROW), *LOOPS)
    assert carried(loop) == 1


def test_a_value_that_inner_bodies_hand_back_is_not_carried():
    def main(n, x, y):
        def inner(j, x, y):
            return branch(less(j, 2), lambda: (ops.subtract(y, x), y), lambda: (x, y))

        return repeat(n, [x, y], lambda i, x, y: repeat(i, [x, y], inner))

    assert [carried(loop) for loop in found(optimised(main, INT, ROW, ROW), *LOOPS)] == [1, 1]


def test_a_loop_of_one_trip_is_its_body():
    assert not found(
        optimised(lambda x: repeat(1, [x], lambda i, x: [ops.negate(x)]), ROW), *LOOPS, ops.conditional
    )


def test_an_inner_loop_is_bounded_by_the_outer_counter():
    def main(x):
        return repeat(9, [x], lambda i, x: repeat(after_one(i), [x], lambda j, x: [ops.negate(x)]))

    assert [loop.attrs["max_trips"] for loop in found(optimised(main, ROW), *LOOPS)] == [9, 9]


def test_broadcasts_views_and_patterns_take_no_memory():
    def main(n, row, square):
        rows, columns = (ops.iota(dtype=np.dtype("i8"), sizes=square.dims, iota_dimension=k) for k in (0, 1))
        lower, flipped = less(rows, columns), ops.transpose(square, dimensions=(1, 0))
        wide = ops.broadcast(row, sizes=square.dims, dimensions=(1,))
        return repeat(
            n, [full_like(square, 1)], lambda i, x: [ops.subtract(ops.select(lower, wide, x), flipped)]
        )

    assert checked(main, INT, ROW, Shape.array(float, (100, 100))).memory_analysis().temp_bytes == 0


def test_invariant_work_leaves_every_loop_unless_it_would_fill_memory():
    def main(n, x, y):
        def step(j, s):
            left, right, wide = (
                ops.broadcast(v, sizes=(100, 100), dimensions=(k,)) for v, k in ((y, 0), (y, 1), (s, 0))
            )
            below = ops.convert(less(ops.divide(left, right), wide), dtype=s.dtype)
            return [ops.add(ops.sqrt(y), spread(total(below), s.dims))]

        return repeat(n, [x], lambda i, s: repeat(i, [s], step))

    entry = optimised(main, INT, ROW, ROW)
    outer = found(entry, *LOOPS)[-1].attrs["body"]
    assert [node.op for node in found(outer, ops.sqrt, ops.divide)] == [ops.divide]


def test_an_invariant_loop_stays_inside():
    def main(n, x, y):
        return repeat(n, [x], lambda i, x: [ops.subtract(*repeat(n, [y], lambda j, y: [ops.negate(y)]), x)])

    assert found(found(optimised(main, INT, ROW, ROW), *LOOPS)[-1].attrs["body"], *LOOPS)


def test_a_constant_predicate_chooses_its_side():
    entry = optimised(
        lambda x: branch(less(integer(1), 2), lambda: [ops.negate(x)], lambda: [ops.sqrt(x)]), ROW
    )
    assert [node.op for node in found(entry, ops.conditional, ops.negate, ops.sqrt)] == [ops.negate]


def test_a_branch_returns_only_what_differs_and_is_used():
    def main(n, x, y):
        def then():
            return [z := ops.negate(x), z, y, integer(3), ops.literal(True), ops.sqrt(y)]

        return branch(less(n, 4), then, lambda: [x, x, y, integer(3), ops.literal(False), full_like(y, 0)])[
            :-1
        ]

    (node,) = found(optimised(main, INT, ROW, ROW), ops.conditional)
    assert (node.shape.arrays, len(node.operands)) == ((ROW,), 2)


def test_work_for_one_side_moves_into_it():
    def main(n, x):
        own, shared = ops.sqrt(x), ops.divide(full_like(x, 3), x)
        return branch(less(n, 4), lambda: [ops.add(own, shared)], lambda: [shared])

    (node,) = found(optimised(main, INT, ROW), ops.conditional)
    assert [each.op for each in found(node.attrs["true_computation"], ops.sqrt, ops.divide)] == [ops.sqrt]


@pytest.mark.parametrize(
    ("op", "shape", "stays"), [(ops.add, FLOAT, 0), (ops.remainder, FLOAT, 1), (ops.add, ROW, 1)]
)
def test_only_a_cheap_scalar_branch_becomes_a_select(op, shape, stays):
    entry = optimised(lambda n, x, y: branch(less(n, 4), lambda: [op(x, y)], lambda: [x]), INT, shape, shape)
    assert len(found(entry, ops.conditional)) == stays


def is_negative(x):
    return less(x, ops.literal(0.0))


def sets_flag(x, y, failed):
    return [ops.or_(failed, is_negative(x))]


FAILING_STEPS = {
    "plain": sets_flag,
    "invariant": lambda x, y, failed: sets_flag(y, y, failed),
    "select": lambda x, y, failed: branch(less(y, x), lambda: [failed], lambda: sets_flag(x, y, failed)),
    "branch": lambda x, y, failed: branch(
        less(y, x), lambda: [failed], lambda: sets_flag(ops.tanh(x), y, failed)
    ),
    "inner loop": lambda x, y, failed: repeat(3, [failed], lambda j, failed: sets_flag(x, y, failed)),
}


@pytest.mark.parametrize("step", FAILING_STEPS.values(), ids=FAILING_STEPS)
def test_a_failure_stops_a_loop_that_would_not_end(step):
    def main(y):
        def trip(x, failed):
            return [less(x, ops.literal(np.inf)), ops.negate(x), *step(x, y, failed)]

        return do_while([ops.negate(y), ops.literal(False)], trip)

    executable = compile_module(Module("m", ops.computation("main", [FLOAT], main), failure=1))
    assert found(executable.optimised.entry, ops.check)
    assert executable.call(np.array(-1.0)) is Refusal.FAILED


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.parametrize("dims", [(), (300_000,)], ids=["scalar", "threads"])
def test_a_signal_handler_that_raises_stops_an_endless_loop(dims):
    def interrupt(*_):
        raise KeyboardInterrupt

    def main(x):
        return do_while([x], lambda x: [less(total(x), ops.literal(np.inf)), ops.negate(x)])

    executable = compile_module(Module("m", ops.computation("main", [Shape.array(float, dims)], main)))
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            executable.call(np.ones(dims))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert np.array_equal(executable.call(np.full(dims, np.inf))[0], np.full(dims, -np.inf))


def test_library_calls_read_a_broadcast_scalar_and_one_element_of_an_array():
    def main(n, x):
        def copysign(a, b):
            return ops.custom_call(a, b, custom_call_target="numpy.copysign", shape=a.shape)

        def step(i, x, sign):
            rolled = copysign(ops.reverse(x, dimensions=(0,)), ops.negate(x))
            y = copysign(ops.add(rolled, x), spread(sign, x.dims))
            z = copysign(ops.negate(y), ops.subtract(y, x))
            last, first = (
                ops.reshape(ops.slice_(v, slice=((k, k + 1, 1),)), sizes=())
                for v, k in ((rolled, 99), (z, 0))
            )
            return z, copysign(last, first)

        return repeat(n, [x, ops.literal(-1.0)], step)

    checked(main, INT, ROW)
