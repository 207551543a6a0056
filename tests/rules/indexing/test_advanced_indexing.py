"""Indexing by arrays and masks, and the functions that are built on it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracejit
from tests.rules.harness import assert_refused, check, program
from tests.rules.strategies import arrays, axis, broadcasts_to, shapes, slices

INDEX_DTYPES = st.sampled_from([np.int64, np.int64, np.int8, np.uint8, np.int32, np.uint64])


@st.composite
def positions(draw, size, shape):
    """Indices into an axis, of which now and then one is out of range."""
    rng, dtype = np.random.default_rng(draw(st.integers(0, 999))), np.dtype(draw(INDEX_DTYPES))
    beyond = draw(st.sampled_from([0] * 9 + [1])) or not size
    found = rng.integers(0 if dtype.kind == "u" else -size - beyond, size + beyond, shape).astype(dtype)
    return np.asarray(found, order=draw(st.sampled_from("CCF")))


@st.composite
def masks(draw, shape):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    return np.asarray(rng.random(shape) < draw(st.sampled_from([0.5, 0.5, 0.2, 0, 1])))


@st.composite
def array_indices(draw, shape, mask_limit=1):
    """An index's source, in which `b[n]` is the nth of the arrays that come with it, and those arrays."""
    batch = draw(shapes(max_rank=2))
    kinds = draw(st.sampled_from([["array"], ["array"], ["mask"] * mask_limit or ["array"]]))
    items, given, at = [], [], 0
    while at < len(shape):
        kind = draw(st.sampled_from([*kinds, *kinds, "slice", "int", "new", "rest"]))
        width = 1
        if kind == "mask" and not given:
            width = draw(st.integers(1, len(shape) - at))
            given.append(draw(masks(shape[at : at + width])))
        elif kind == "array":
            given.append(draw(positions(shape[at], draw(broadcasts_to(batch)))))
        elif kind == "new":
            items.append("None")
            continue
        elif kind == "rest" and "..." not in items:
            items.append("...")
            at += draw(st.integers(0, len(shape) - at))
            continue
        else:
            items.append(repr(draw(axis(shape[at]) if kind == "int" else slices(shape[at]))))
            at += 1
            continue
        listed = given[-1].ndim == 1 and draw(st.sampled_from([False, False, True]))
        items.append(repr(given[-1].tolist()) if listed else f"b[{len(given) - 1}]")
        at += width
    return f"({', '.join(items)},)", given


def is_unchecked(index, given):
    """NumPy lets indices be out of range where they broadcast to nothing. Compiled code gives up."""
    return "[]" in index or not all(x.size for x in given)


@given(arrays(shape=shapes(min_rank=1, max_rank=4)), st.data())
def test_reading(a, data):
    index, b = data.draw(array_indices(a.shape))
    check(program(f"a[{index}]"), a, b, may_refuse=is_unchecked(index, b))


@given(arrays(shape=shapes(min_rank=1, max_rank=4), writeable=True), st.data())
def test_writing(a, data):
    index, b = data.draw(array_indices(a.shape))
    try:
        shape = np.shape(program(f"a[{index}]")(a, b))
    except IndexError:
        shape = ()
    value = data.draw(arrays(a.dtype, broadcasts_to(shape))).copy()
    sign = data.draw(st.sampled_from(["=", "=", "+="]))
    in_c_order = all(x.flags.c_contiguous for x in b)
    check(
        program(f"a[{index}] {sign} c\na"), a, b, value, may_refuse=is_unchecked(index, b) or not in_c_order
    )


@given(arrays("iuf", shapes(min_rank=1), "whole", writeable=True), st.data())
def test_ufunc_at(a, data):
    index, b = data.draw(array_indices(a.shape))
    name = data.draw(st.sampled_from(["add", "subtract", "multiply", "maximum", "negative"]))
    try:
        shape = np.shape(program(f"a[{index}]")(a, b))
    except IndexError:
        shape = ()
    value = data.draw(arrays(a.dtype, broadcasts_to(shape), "whole"))
    check(
        program(f"np.{name}.at(a, {index}{'' if name == 'negative' else ', c'})\na"),
        a,
        b,
        value,
        may_refuse=is_unchecked(index, b),
    )


@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool])
@pytest.mark.parametrize("value", ["1", "0.7", "np.array([0.1, 1e-8, 2.5, 1e-8])"])
def test_ufunc_at_rounds_after_each_step(dtype, value):
    check(program(f"np.add.at(a, b, {value})\na"), np.ones(3, dtype), np.array([2, 0, -1, 2]), compiled=True)


@given(arrays(), st.data())
def test_take(a, data):
    along = data.draw(st.none() | axis(a.ndim))
    size = a.size if along is None or not -a.ndim <= along < a.ndim else a.shape[along]
    indices = data.draw(positions(size, data.draw(shapes(max_rank=2))))
    mode = data.draw(st.sampled_from(["raise", "wrap", "clip"]))
    unusual = not a.size or indices.dtype == np.uint64
    check(program(f"np.take(a, b, {along}, mode={mode!r})"), a, indices, may_refuse=unusual)


A = np.array([[3.0, -1.0, 4.0, 1.0], [5.0, 9.0, -2.0, 6.0], [5.0, 3.0, 5.0, -8.0]])
PICKS = np.array([[2, 0, 2, 1], [1, 1, -1, 0], [0, 2, 1, 1]])


@pytest.mark.parametrize(
    "source",
    [
        "np.take_along_axis(a, b, 0), np.take_along_axis(a, b[:, :2], 1), np.take_along_axis(a, b[0], None)",
        "np.put_along_axis(a, b, a * 2, 1)\na",
        "np.put_along_axis(a, a.argmax(1)[:, None], 0, 1)\na",
        "np.put(a, b, [7, 8, 9])\na",
        "a.T.put(b * 9, 7, mode='wrap')\na",
        "np.place(a, a > 3, [7, 8])\na",
        "np.choose(b % 3, a), np.compress(a[0] > 2, a, 1), a.compress([1, 0, 1]), np.extract(a > 3, b)",
        "np.delete(a, 1, 0), np.delete(a, [0, 2], 1), np.delete(a, slice(None, None, 2))",
        "np.delete(a, b[0], 1), np.delete(a[0], a[0] > 2)",
        "np.delete(a.ravel(), a.argmax())",
        "np.insert(a, 1, 7, 0), np.insert(a, [0, 2], [[7], [8], [9]], 1), np.insert(a, [1, 1, 5], [7, 8, 9])",
        "a[np.ix_([0, 2], b[0])], a[np.ix_([True, False, True], [3, 1])]",
        "a[np.tril_indices(3)], a[np.triu_indices_from(a, 1)], a[np.diag_indices(3)]",
        "a[np.triu_indices(3, 1)] = b[0, :3]\na",
        "a[np.mask_indices(3, np.triu)].reshape(2, 3)",
        "a.flat[b] = 7\na.flat[b[0] + 4], a.flat[a.ravel() > 3]",
        "a[True], a[False], a[a[0, 0] > 0], a[[]], a[np.array(1)], a[np.array(1), np.array(2)], a[range(2)]",
        "a[b[0]] = a[0]\na",
        "a[[2, 1, 0]] = a\na",
        "a[a[:, 1] > 0] = a[0]\na",
        "a[b[0, 0], b[0]], a[b[0], :, None][:, b[1]]",
    ],
)
def test_functions_of_positions(source):
    check(program(source), A, PICKS)


@pytest.mark.parametrize(
    "index", ["b * 1.0", "b > 0, b > 0", "b[0] > 0", "b, b[:2]", "b, b, b", "b + 1", "[3]"]
)
def test_bad_indices_raise_index_error(index):
    with pytest.raises(IndexError):
        tracejit.jit(program(f"a[{index}]"))(A, PICKS)


def test_a_failed_store_changes_nothing():
    a = np.zeros(3)
    with pytest.raises(IndexError):
        tracejit.jit(program("a[b] = 1\na"))(a, np.array([0, 1, 3]))
    assert not a.any()


def test_repeated_positions_in_another_order_are_refused():
    assert_refused(program("a[b.T] = c.T\na"), np.ones(3), PICKS, A, cause="C order")


@pytest.mark.parametrize(
    "index",
    [
        "b.clip(0, 299)",
        "np.minimum(abs(b % 1000), 299)",
        "b % 300",
        "np.arange(20)",
        "b.astype(np.uint8)",
        "b & 255",
    ]
    + ["c.argmax(0)", "c.argmin()", "b % 300 - 1", "np.where(b > 0, 1, -300)"],
)
def test_indices_that_are_in_range_are_not_checked(index):
    lowered = tracejit.jit(program(f"a[{index}]")).lower(np.ones(300), np.arange(20), np.ones((9, 20)))
    assert "failure" not in lowered.as_text()


@pytest.mark.parametrize("count", [2, 3])
def test_a_few_reads_from_a_small_table(count):
    check(program("a[b] * 2"), np.arange(5.0), np.array([0, 4, 2][:count]), compiled=True)
