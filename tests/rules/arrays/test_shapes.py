import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracejit
from tests.rules.harness import assert_refused, check, program
from tests.rules.strategies import ORDERS, arrays, axes, axis, broadcasts_to, dtypes, shapes, spelled


@st.composite
def reshapings(draw, shape):
    left, sizes = math.prod(shape), []
    for _ in range(draw(st.integers(0, 3))):
        sizes.append(draw(st.sampled_from([n for n in (2, 3, 1, 4, 5, 6) if left % n == 0])))
        left //= sizes[-1]
    return tuple(draw(st.permutations([*sizes, draw(st.sampled_from([left, -1]))])))


@pytest.mark.parametrize(
    "source",
    [
        "a.T, a.transpose(), np.transpose(a), a.view(), a.real",
        "a.mT",
        "a.transpose({permutation}), np.permute_dims(a, {permutation})",
        "a.swapaxes({i}, {j}), np.swapaxes(a, {j}, {i})",
        "np.moveaxis(a, {i}, {j}), np.rollaxis(a, {i})",
        "a.squeeze(), np.squeeze(a)",
        "a.squeeze({axes})",
        "np.expand_dims(a, {i})",
        "np.atleast_1d(a), np.atleast_2d(a), np.atleast_3d(a)",
        "np.flip(a, {axes})",
        "np.fliplr(a), np.flipud(a), np.rot90(a, {i})",
        "a.reshape({reshaping}), np.reshape(a, {reshaping})",
        "a.reshape({reshaping}, order={order!r})",
        "a.reshape({reshaping}, copy=False)",
        "a.ravel({order!r}), a.flatten({order!r}), np.ravel(a)",
        "a.diagonal({i}), np.diagonal(a, 1, {i}, {j})",
        "np.broadcast_to(a, (2, *a.shape))",
        "np.lib.stride_tricks.sliding_window_view(a, 2, {i})",
        "np.array_split(a, 3, {i}), np.split(a, [1, 2], {i})",
        "np.split(a, 2, {i})",
        "np.unstack(a, axis={i})",
        "a.shape, a.ndim, a.size, a.dtype, a.itemsize, a.nbytes, np.shape(a), np.ndim(a), np.size(a)",
        "a.flags.c_contiguous, a.flags.f_contiguous, a.T.flags.c_contiguous, len(a), list(a)",
        "np.roll(a, {i}), np.roll(a, {i}, {j}), np.roll(a, (1, -2), ({i}, {j}))",
        "np.repeat(a, 2), a.repeat(3, {i})",
        "np.tile(a, 2), np.tile(a, (2, 1, 3)), np.tile(a, 1)",
        "np.tril(a, {i}), np.triu(a)",
        "np.diff(a, axis={i}), np.diff(a, 2)",
        "np.diag(a, {i}), np.diag(a)",
        "np.append(a, a), np.resize(a, (2, 4)), np.block([[a, a], [a, a]])",
        "np.insert(a, {i}, 1, {j}), np.delete(a, {i}, {j})",
    ],
)
@given(st.data(), arrays())
def test_against_numpy(source, data, a):
    choices = {
        "i": axis(a.ndim),
        "j": axis(a.ndim),
        "axes": axes(a.ndim),
        "order": ORDERS,
        "permutation": st.permutations(range(a.ndim)),
        "reshaping": reshapings(a.shape),
    }
    drawn = {name: data.draw(strategy) for name, strategy in choices.items() if "{" + name in source}
    check(program(source.format(**drawn)), a)


@given(st.data(), shapes())
def test_broadcast_arrays(data, shape):
    a, b = (data.draw(arrays(shape=broadcasts_to(shape), writeable=True)) for _ in "ab")
    check(program("[x.copy() for x in np.broadcast_arrays(a, b)], np.broadcast(a, b).shape"), a, b)


@given(arrays("iuf", writeable=True), st.sampled_from("iu"))
def test_view_as_another_type(a, kind):
    check(program(f"v = a.view('{kind}{a.itemsize}')\nv ^= 1\nv"), a)


@pytest.mark.parametrize("function", ["concatenate", "stack"])
@given(st.data(), shapes(), st.none() | dtypes())
def test_joining(function, data, shape, dtype):
    a, b = data.draw(arrays(shape=shape)), data.draw(arrays(shape=shape))
    along = data.draw(axis(len(shape)) | st.none())
    check(program(f"np.{function}([a, b, a], axis={along}, dtype={spelled(dtype)})"), a, b)


@pytest.mark.parametrize("function", ["hstack", "vstack", "dstack", "column_stack"])
@given(arrays())
def test_stacking(function, a):
    check(program(f"np.{function}((a, a))"), a)


@pytest.mark.parametrize(
    "mode",
    ["", "constant_values=3", "constant_values=(1, 2)", "'edge'", "'reflect'", "'symmetric'", "'wrap'"],
)
@given(st.data(), arrays(shape=shapes(1, min_size=1)))
def test_pad(mode, data, a):
    pair = st.tuples(st.integers(0, 7), st.integers(0, 3))
    check(
        program(f"np.pad(a, {data.draw(st.integers(0, 2) | pair | st.tuples(*[pair] * a.ndim))}, {mode})"), a
    )


def test_as_strided():
    source = "np.lib.stride_tricks.as_strided(a, {}, {})"
    check(program(source.format((5, 3), (16, 8))), np.arange(12.0).reshape(3, 4))
    assert_refused(program(source.format((3,), (8,))), np.arange(9.0)[::2], cause="reaches memory")


@pytest.mark.parametrize("steps", ["v = r[:]\nr.shape = 2, 3", "r.shape = 2, 3\nv = r[0]\nr.shape = 6"])
def test_assigning_a_shape(steps):
    function = program(f"r = a + 1\n{steps}\nr[1] = 0\nr, v")
    is_deprecated = np.lib.NumpyVersion(np.__version__) >= "2.5.0"
    check(function, np.arange(6), may_refuse=is_deprecated)
    if is_deprecated:
        with pytest.warns(DeprecationWarning, match="shape"), pytest.warns(tracejit.FallbackWarning):
            tracejit.jit(function)(np.arange(6))


def test_assigning_the_shape_of_an_argument():
    assert_refused(program("a.shape = 2, 3\na"), np.arange(6), cause="shape of an array from outside")
