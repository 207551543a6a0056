"""A trip of a loop writes no more than the program asks for: large arrays are not copied."""

import numpy as np
import pytest

from tests.ops.builders import combiner
from tests.ops.control_flow import integer
from tests.passes.control_programs import after_one, branch, checked, do_while, less, repeat
from tracejit import ops
from tracejit.hlo import Shape
from tracejit.ops.building.scalar_computations import spread
from tracejit.passes.inspection.access import update_of
from tracejit.passes.memory.buffer_assignment import assign, walk
from tracejit.passes.rewriting.patterns import full_like

N = 32
SQUARE, ZERO = Shape.array(np.float64, (N, N)), integer(0)


def get(a, i, j=None):
    return ops.dynamic_slice(a, i, j or ZERO, dynamic_slice_sizes=(1, 1 if j else N))


def put(a, value, i, j=None):
    return ops.dynamic_update_slice(a, value, i, j or ZERO)


def is_small(a, i):
    x = ops.reshape(get(a, i, i), sizes=())
    return less(x, full_like(x, 4))


def smoothed(a):
    rows = [ops.slice_(a, slice=((k, N - 2 + k, 1), (0, N, 1))) for k in (0, 2)]
    return ops.add(*rows)


def swap_elements(i, a, b):
    j = after_one(i)
    return put(put(a, get(a, j, i), i, j), get(a, i, j), j, i), b


def swap_rows(i, a, b):
    j = after_one(i)
    return put(put(a, get(a, j), i), get(a, i), j), b


def swap_rows_between_arrays(i, a, b):
    return put(a, get(b, i), i), put(b, get(a, i), i)


def swap_rows_under_a_branch(i, a, b):
    return branch(is_small(a, i), lambda: swap_rows(i, a, b), lambda: (a, b))


def store_under_a_branch(i, a, b):
    return branch(is_small(a, i), lambda: (put(a, get(b, i), i), b), lambda: (a, b))


def store_in_either_array(i, a, b):
    return branch(is_small(a, i), lambda: (put(a, get(b, i), i), b), lambda: (a, put(b, get(a, i), i)))


def store_under_two_branches(i, a, b):
    return branch(is_small(b, i), lambda: (a, b), lambda: store_under_a_branch(i, a, b))


def stores_before_and_after_a_branch(i, a, b):
    return swap_rows(i, *store_under_a_branch(i, *swap_elements(i, a, b)))


def nested_loops(i, a, b):
    return repeat(i, [a, b], lambda j, a, b: (put(a, ops.add(get(a, j, i), get(b, i, j)), i, j), b))


def loop_under_a_branch(i, a, b):
    return branch(is_small(a, i), lambda: nested_loops(i, a, b), lambda: (a, b))


def old_element_after_the_update(i, a, b):
    new = put(a, get(b, i), i)
    return new, put(b, ops.subtract(get(a, i, i), get(new, ZERO, i)), i, i)


def old_row_after_the_update(i, a, b):
    new = put(a, get(b, i), i)
    return new, put(b, ops.subtract(get(a, i), get(new, ZERO)), i)


def old_row_inside_a_loop_that_updates(i, a, b):
    row = ops.slice_(a, slice=((0, 1, 1), (0, N, 1)))
    return repeat(i, [a, b], lambda j, a, b: (put(a, ops.add(get(a, j), row), j), b))


def old_row_after_a_loop(i, a, b):
    return put(nested_loops(i, a, b)[0], get(a, i), ZERO), b


def old_row_after_a_branch(i, a, b):
    return put(store_under_a_branch(i, a, b)[0], get(a, i), ZERO), b


def old_row_in_a_branch_after_the_update(i, a, b):
    row, new = ops.negate(get(a, i)), put(a, get(b, i), i)
    return branch(is_small(new, i), lambda: (new, put(b, row, i)), lambda: (new, b))


def reader_that_does_not_feed_the_update(i, a, b):
    (c,) = repeat(i, [b], lambda j, b: [put(b, get(a, j, i), i, j)])
    return put(a, spread(ops.literal(1.0), (1, N)), i), c


def row_times_matrix(i, a, b):
    row = ops.dot(get(b, i), a, lhs_contracting_dims=(1,), rhs_contracting_dims=(0,))
    return put(a, ops.minimum(row, full_like(row, 5)), i), b


def exchange(i, a, b):
    return b, a


def store_and_exchange(i, a, b):
    return put(b, get(a, i), i), a


def stencil_into_the_other_array(i, a, b):
    return put(b, smoothed(a), integer(1)), a


def stencil_in_place(i, a, b):
    return put(a, smoothed(a), integer(1)), b


def leapfrog(i, a, b):
    return b, ops.subtract(ops.transpose(b, dimensions=(1, 0)), a)


def previous_value(i, a, b):
    return ops.add(a, ops.reverse(a, dimensions=(0,))), a


def stencil_in_a_nested_loop(i, a, b):
    return repeat(i, [a, b], stencil_into_the_other_array)


def stencil_under_a_branch(i, a, b):
    return branch(is_small(a, i), lambda: (put(a, smoothed(b), integer(1)), b), lambda: (a, b))


ROWS_ONLY = [
    swap_elements, swap_rows, swap_rows_between_arrays, swap_rows_under_a_branch, store_under_a_branch,
    store_in_either_array, store_under_two_branches, stores_before_and_after_a_branch, nested_loops,
    loop_under_a_branch, old_element_after_the_update, old_row_after_the_update,
    old_row_inside_a_loop_that_updates, old_row_after_a_loop, old_row_after_a_branch,
    old_row_in_a_branch_after_the_update, reader_that_does_not_feed_the_update, row_times_matrix, exchange,
    store_and_exchange,
]  # fmt: skip
ONE_SWEEP = [
    stencil_into_the_other_array, stencil_in_place, leapfrog, previous_value, stencil_in_a_nested_loop,
    stencil_under_a_branch,
]  # fmt: skip


def written(step):
    """The sizes of what a kernel writes."""
    node = step.instruction
    if node.op is ops.fusion and node.attrs["kind"] == "kOutput":
        return [update_of(node.attrs["calls"].root).shape.size]
    return [place.shape.size for place in step.results if not step.bodies]


def sweeps(steps):
    return sum(size > N for each in walk(steps) for size in written(each))


def without_true_sides(steps):
    return [each for step in steps for each in (step.bodies[1] if step.bodies else [step])]


def only_loop(function):
    (loop,) = [each for each in assign(checked(function, SQUARE, SQUARE).optimised).steps if each.bodies]
    return loop


@pytest.mark.parametrize("step", ROWS_ONLY + ONE_SWEEP, ids=lambda step: step.__name__)
def test_sweeps_over_whole_arrays_in_one_trip(step):
    assert sweeps(only_loop(lambda a, b: repeat(7, [a, b], step)).bodies[0]) == (step in ONE_SWEEP)


@pytest.mark.parametrize("step", [exchange, stencil_into_the_other_array, stencil_in_place, leapfrog])
@pytest.mark.parametrize("early", [False, True], ids=["computed after the test", "computed before"])
def test_only_the_trip_that_breaks_copies(step, early):
    def trip(i, a, b):
        tested = step(i, a, b) if early else (a, b)
        total = ops.reduce(
            ops.add(*tested), ops.literal(0.0), dimensions=(0, 1), to_apply=combiner(ops.add, float)
        )
        return branch(
            less(ops.literal(20_000.0), total),
            lambda: (ops.literal(False), i, a, b),
            lambda: (less(i, 7), after_one(i), *(tested if early else step(i, a, b))),
        )

    steps = only_loop(lambda a, b: do_while([ZERO, a, b], trip)).bodies[0]
    assert sweeps(without_true_sides(steps)) == (step in ONE_SWEEP)


def keep_the_best(i, a, b):
    new = put(a, get(b, i), i)
    return new, *branch(is_small(new, i), lambda: [new], lambda: [b])


def accept_a_proposal(i, a, b):
    proposal = ops.subtract(b, a)
    return *branch(is_small(proposal, i), lambda: [proposal], lambda: [a]), b


def update_a_copy(i, a, b):
    return a, *branch(is_small(b, i), lambda: [put(a, get(b, i), i)], lambda: [b])


def exchange_under_a_branch(i, a, b):
    return branch(is_small(a, i), lambda: (b, a), lambda: (a, b))


@pytest.mark.parametrize("step", [keep_the_best, accept_a_proposal, update_a_copy, exchange_under_a_branch])
def test_the_side_that_changes_nothing_copies_nothing(step):
    steps = only_loop(lambda a, b: repeat(7, [a, b], step)).bodies[0]
    assert sweeps(without_true_sides(steps)) <= (step is accept_a_proposal)
