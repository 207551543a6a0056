import itertools
import math
import warnings

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import tracejit
from tests.rules.harness import assert_refused, check, program
from tests.rules.strategies import (
    arrays,
    axis,
    broadcasts_to,
    dtypes,
    indices,
    numbers,
    numpy_scalars,
    operands,
    shapes,
    slices,
)
from tests.tracing.twins import outcome, snapshot


def may_not_fit(a, b):
    """A NumPy scalar that does not fit is left to NumPy, which wraps some and raises for others."""
    return a.dtype.kind in "iu" and np.ndim(b) == 0 and np.result_type(a, b) != a.dtype


def shape_at(a, index):
    try:
        return np.shape(a[index])
    except IndexError:
        return ()


@given(st.data(), arrays())
def test_reading(data, a):
    first = data.draw(indices(a.shape))
    check(program(f"a[{first}]"), a)
    second = data.draw(indices(shape_at(a, first)))
    assume(shape_at(a, first))
    check(program(f"a[{first}][{second}]"), a)


@pytest.mark.parametrize("symbol", ["=", "+=", "*="])
@given(st.data(), arrays(writeable=True))
def test_writing(symbol, data, a):
    index = data.draw(indices(a.shape))
    b = data.draw(operands(shape_at(a, index)))
    check(program(f"a[{index}] {symbol} b\na"), a, b, may_refuse=may_not_fit(a, b))


@pytest.mark.parametrize("target", ["a[0] = b", "a[:] = b", "a.fill(b)", "a[a == a] = b", "a[:] = [b, b]"])
@given(arrays(shape=(2,), writeable=True), numbers() | numpy_scalars() | arrays(shape=()))
def test_scalars_are_converted_as_numpy_does(target, a, b):
    check(program(f"{target}\na"), a, b, may_refuse=may_not_fit(a, b))


@pytest.mark.parametrize(
    "source",
    [
        "a[1:] = a[:-1]",
        "a[:-1] += a[1:]",
        "a[::-1] = a",
        "a -= a[0]",
        "np.add(a[::-1], 1, out=a)",
        "a[...] = a",
    ],
)
@given(arrays("if", shapes(1, min_size=1), writeable=True))
def test_overlapping_reads_and_writes(source, a):
    check(program(f"{source}\na"), a)


@pytest.mark.parametrize("source", ["a[{}][:3] = a[{}][:3]\na", "np.copyto(a[{}][:3], a[{}][:3])"])
def test_overlapping_slices_with_different_steps(source):
    pieces = [slice(start, None, step) for start in (5, 6, 7) for step in (1, 2, -1, -2)]
    for target, origin in itertools.product(pieces, pieces):
        same_way = target.step != origin.step and target.step * origin.step > 0
        check(program(source.format(target, origin)), np.arange(13), may_refuse=same_way)


def test_a_row_is_copied_to_the_column_that_it_crosses():
    check(program("a[:, 1] = a[1]\na[:2, 2] = a[2, :2]\na"), np.arange(9).reshape(3, 3))


@pytest.mark.parametrize(
    "source",
    [
        "np.fill_diagonal(a, a[0, ::-1])",
        "np.copyto(a, False, where=a.T)",
        "a.__setitem__(a.T, False)",
        "np.putmask(a, a.T, False)",
    ],
)
def test_writes_that_depend_on_the_order_of_elements_are_refused(source):
    assert_refused(program(source), np.ones((3, 3), bool), cause="another view of the same memory")


def test_joining_an_array_into_itself_is_refused():
    assert_refused(program("np.concatenate([a[1:], a[:1]], out=a)"), np.ones((3, 3)), cause="out=")


@given(st.data(), arrays(shape=shapes(1), values="ordinary", writeable=True))
def test_assigning_through_a_mask(data, a):
    start = data.draw(st.integers(0, a.ndim - 1))
    stop = data.draw(st.integers(start + 1, a.ndim))
    mask = data.draw(arrays("b", a.shape[start:stop]))
    value = data.draw(numbers("b") | arrays(a.dtype, broadcasts_to(a.shape[stop:])))
    check(program(f"a[{':, ' * start}b] = c\na"), a, mask, value)


@pytest.mark.parametrize("index", ["..., b", "0, b", "b, 1", "b, ...", "None, b, 1:", "::-1, b", "0, ..., b"])
def test_masks_among_basic_indices(index):
    for mask in (np.array([True, False, True]), np.array(True), np.False_, True):
        check(program(f"a[{index}] = 7\na"), np.zeros((3, 3, 3)), mask)
        check(program(f"a[{index}] = 1, 2, 3\na"), np.zeros((3, 3, 3)), mask, may_refuse=True)


@given(st.data(), arrays(writeable=True), st.sampled_from(["same_kind", "unsafe"]))
def test_copyto(data, a, casting):
    mask = data.draw(st.just(True) | arrays("b", broadcasts_to(a.shape)))
    check(program(f"np.copyto(a, b, {casting!r}, c)"), a, data.draw(operands(a.shape)), mask)


@given(arrays("if", shapes(2, 2), writeable=True), st.booleans())
def test_fill_diagonal(a, varied):
    check(program("np.fill_diagonal(a, b)"), a, np.arange(a.shape[1]) if varied and a.size else 5)


@pytest.mark.parametrize(
    "source", ["a[1] = 0", "a += 1", "a[1:].fill(0)", "np.negative(a, out=a)", "a[a > 0] = 0"]
)
def test_read_only_arrays(source):
    check(program(f"a = np.broadcast_to(a, (3,))\n{source}\na"), np.ones(3))
    check(program(f"{source}\na"), np.broadcast_to(np.ones(3), 3))


@pytest.mark.parametrize("index", ["1.0", "0, 0, 0", "..., ...", "::0", "1.5:", "9", "'x'"])
def test_bad_indices(index):
    check(program(f"a[{index}]"), np.ones((2, 2)))
    check(program(f"a[{index}] = 1\na"), np.ones((2, 2)))


def test_indices_that_are_numpy_or_run_time_numbers():
    source = "a[b], a[np.int8(1)], a[b:], a[int(c)], a[b.item()], a[np.uint64(1):]"
    check(program(source), np.arange(5), np.int64(2), 3.0)


@pytest.mark.parametrize(
    "source",
    [
        "a[i], a[i, j], a[:, j], a[None, i, ::-1][0, j], a.T[j], (a + 1)[i]",
        "a[i, j] += 1\na[:, j] = a[:, 0]\na[i][1:] = 7\na",
        "a[i], a[j] = a[j].copy(), a[i].copy()\na",
    ],
)
@given(arrays("if", (3, 4), writeable=True), dtypes("iu"), st.integers(-4, 3), st.integers(-4, 3))
def test_indices_that_come_from_data(source, a, dtype, i, j):
    positions = np.array([i, j] * 10).astype(dtype)
    check(program(f"i, j = b[0], b[1]\n{source}"), a, positions, may_refuse=not is_inside(positions[:2]))


def is_inside(positions):
    return all(-3 <= position < 3 for position in positions.tolist())


@given(arrays("if", shapes(1, min_size=1), writeable=True))
def test_the_largest_element_by_its_coordinates(a):
    check(program("where = np.unravel_index(a.argmax(), a.shape)\nr = a[where]\na[where] = 0\nr, where"), a)


@pytest.mark.parametrize("source", ["a.flat[{}]", "a.flat[{}] = 5\na", "a.flat = 1, 2, 3\nlist(a.flat)"])
@given(st.data(), arrays(writeable=True))
def test_flat(source, data, a):
    check(program(source.format(data.draw(slices(a.size) | axis(a.size)))), a)


@given(arrays("i", values="ordinary"), shapes(1, min_size=1), st.sampled_from("CF"))
def test_positions_and_coordinates(a, shape, order):
    assume(a.size)
    size, given = math.prod(shape), f"{shape}, order={order!r}"
    check(program(f"np.unravel_index(a, {given})"), a)
    check(program(f"np.unravel_index(a.astype(int) % {size}, {given})"), a)
    for mode in ("raise", "wrap", "clip"):
        check(program(f"np.ravel_multi_index((a,) * {len(shape)}, {given}, mode={mode!r})"), a)


def test_an_argument_passed_twice():
    a = np.arange(4.0)
    check(program("a += 1\nb *= 2\na, b"), a, a)


def test_writing_through_windows_is_refused():
    source = "np.lib.stride_tricks.sliding_window_view(a, 2, writeable=True)[...] += 1\na"
    assert_refused(program(source), np.ones(4), cause="overlapping view")


@pytest.mark.parametrize("source", ["a[u]", "a[u, [0, 1]]", "a[:u].sum()", "a[u:].sum()", "a[u] = 1\na"])
def test_a_huge_unsigned_array_of_one_index_is_not_negative(source):
    function, a = program(f"u = np.asarray(b[0])\n{source}"), np.arange(20.0).reshape(10, 2)
    check(function, a, np.full(30, 3, np.uint64))
    huge, jitted = np.full(30, 2**64 - 3, np.uint64), tracejit.jit(function)
    with warnings.catch_warnings(action="ignore", category=tracejit.FallbackWarning):
        assert snapshot(outcome(jitted, a.copy(), huge)) == snapshot(outcome(function, a, huge))
