"""Loops whose index checks are made at their ends behave as those that make them on each trip."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracejit import jit


def shifted_sums(x, bounds):
    start, stop, shift = bounds[0], bounds[1], bounds[2]
    for i in range(start, stop):
        if x[2 * i - shift] > x[i]:
            x[i] = x[2 * i - shift] - 1


def tally(x, bounds):
    for i in range(len(x)):
        place = int(x[i]) - bounds[2]
        if place < bounds[1]:
            bounds[place] += 1


COMPILED = {function: jit(function, strict=True) for function in (shifted_sums, tally)}


def outcome(function, bounds):
    x, bounds = np.arange(40.0) * 7 % 11, np.resize(bounds, 20)
    try:
        function(x, bounds)
    except IndexError as error:
        return str(error), x.tolist(), bounds.tolist()
    return None, x.tolist(), bounds.tolist()


@pytest.mark.parametrize("function", COMPILED)
@given(st.tuples(*[st.integers(-45, 45) | st.integers(0, 20)] * 3))
def test_in_range_wrapped_and_out_of_range(function, bounds):
    assert outcome(COMPILED[function], bounds) == outcome(function, bounds)


def test_the_loop_has_a_copy_without_checks():
    text = COMPILED[shifted_sums].lower(np.zeros(40), np.zeros(20, int)).compile().as_text()
    assert text.count(" while(") == 2
    assert 'max_trips="40"' in text


def test_a_conditional_store_needs_no_branch():
    text = COMPILED[tally].lower(np.zeros(400), np.zeros(20, int)).compile().as_text()
    assert " while(" in text
    assert " conditional(" not in text


def sum_until_large(x, n, elsewhere):
    total = 0.0
    for i in range(n):
        is_small = x[i] < 3.5
        total += x[i if is_small else elsewhere]
        if not is_small:
            break
    return total


def test_the_trip_that_breaks_keeps_its_check():
    compiled, x, n = jit(sum_until_large, strict=True), np.arange(10.0), np.int64(8)
    assert compiled(x, n, np.int64(-1)) == 15.0
    with pytest.raises(IndexError, match="index 1000 is out of bounds"):
        compiled(x, n, np.int64(1000))
