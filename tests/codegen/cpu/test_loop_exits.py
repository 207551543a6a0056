"""Loops with several ways out keep them all through LLVM's optimiser."""

import numpy as np
import pytest

from tracejit import jit


def breaks(x, settings):
    total, last, is_on = np.int64(0), settings[0] % 16 - 8, settings[1] > 0
    for i in range(300):
        total = total + 1
        if i == last or x[i % 512] > 5 or not is_on:
            break
    return total, i


def stops_at_a_mark(marks, n):
    total = 0
    for i in range(n):
        total += marks[i]
        if i >= marks[i % 64]:
            break
    return total


def counts_by_hand(x, settings):
    total, last, is_on, i = np.int64(0), settings[0] % 16 - 8, settings[1] > 0, -1
    while i < 299:
        i += 1
        total = total + x[i]
        if total > 10**6 or x[i % 512] > 5 or i == last or not is_on:
            break
    return total, i


@pytest.mark.parametrize("function", [breaks, counts_by_hand])
@pytest.mark.parametrize(("last", "trips"), [(-4, 300), (4, 5)])
def test_an_equality_that_never_holds_leaves_the_other_exits(function, last, trips):
    x = np.ones(600, int)
    x[400] = 9  # ends a loop that overruns
    assert jit(function, strict=True)(x, np.array([last + 8, 1] * 15)) == (trips, trips - 1)


def test_a_limit_that_varies_leaves_the_count():
    assert jit(stops_at_a_mark, strict=True)(np.full(100, 33), np.int64(25)) == 25 * 33
