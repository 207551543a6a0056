"""Convolution, windows and batch norm against JAX: called directly, and read from XLA's text."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracejit
from tests.ops.both_ways import assert_gives, both_ways, leaves
from tests.ops.windows import random_axis
from tracejit import ops

jax = pytest.importorskip("jax")
lax = jax.lax

few = settings(max_examples=settings.default.max_examples // 4)
randoms = st.randoms(use_true_random=True)


@pytest.fixture(autouse=True, scope="module")
def wide_types():
    with jax.enable_x64():
        yield


def whole_numbers(rng, dims, dtype):
    """Their sums are exact in any order."""
    return np.random.default_rng(rng.getrandbits(32)).integers(-4, 5, dims).astype(dtype)


def agree(ours, theirs, *arguments):
    lowered = jax.jit(theirs).lower(*arguments)
    wanted = [np.asarray(x) for x in leaves(lowered.compile()(*arguments))]
    assert_gives(wanted, ours, *arguments)
    for got, want in zip(
        leaves(tracejit.from_hlo(lowered.as_text("hlo")).compile()(*arguments)), wanted, strict=True
    ):
        np.testing.assert_array_equal(got, want, strict=True)


def random_settings(rng, dims, dilates=True):
    """Sizes, strides, padding and the two dilations."""
    axes = [random_axis(rng, length, dilates) for length in dims]
    rows = [(a.size, a.stride, (a.low, a.high), a.lhs_dilate, a.rhs_dilate) for a in axes]
    return [tuple(row[n] for row in rows) for n in range(5)]


@settings(max_examples=settings.default.max_examples // 2)
@given(randoms, st.sampled_from("fdiF"), st.sampled_from([2, 1, 3, 0]))
def test_convolution(rng, dtype, rank):
    lengths, spatial = [rng.choice([4, 7, 18][: 6 // max(rank, 1)]) for _ in range(rank)], "012"[:rank]
    sizes, strides, padding, lhs_dilation, rhs_dilation = random_settings(rng, lengths)
    labels = ["".join(rng.sample(letters + spatial, rank + 2)) for letters in ("bf", "io", "bf")]
    features, batches = rng.choice([(1, 1), (1, 1), (3, 1), (1, 2)])
    inputs, outputs = rng.choice([1, 2, 5]), features * batches * rng.choice([1, 6])
    left = dict(zip("bf" + spatial, [2 * batches, inputs * features, *lengths]))
    right = dict(zip("io" + spatial, [inputs, outputs, *sizes]))
    x, kernel = (
        whole_numbers(rng, [of[n] for n in order], dtype) for of, order in zip((left, right), labels)
    )
    flipped = [rng.random() < 0.3 for _ in spatial]
    if lhs_dilation == (1,) * rank:
        padding = rng.choice([padding, "same", "valid"])
    groups = {"feature_group_count": features, "batch_group_count": batches}
    attrs = {"lhs_dilation": lhs_dilation, "rhs_dilation": rhs_dilation, **groups}
    dim_labels = "{}_{}->{}".format(*labels)
    numbers = lax.ConvDimensionNumbers(
        *(tuple(map(order.index, first + spatial)) for order, first in zip(labels, ("bf", "oi", "bf")))
    )

    def ours(x, k):
        return ops.conv(
            x, k, strides=strides, padding=padding, reversal=flipped, dim_labels=dim_labels, **attrs
        )

    def theirs(x, k):
        k = lax.rev(k, [labels[1].index(digit) for digit, flips in zip(spatial, flipped) if flips])
        edges = padding.upper() if isinstance(padding, str) else padding
        return lax.conv_general_dilated(x, k, strides, edges, dimension_numbers=numbers, **attrs)

    agree(ours, theirs, x, kernel)


@few
@given(randoms, st.sampled_from("fdi"), st.sampled_from([(9,), (7, 20), (3, 6, 5), (12, 13)]))
def test_reduce_window(rng, dtype, dims):
    sizes, strides, padding, base, dilation = random_settings(rng, dims)
    sizes = (7, 5) if dims == (12, 13) else sizes
    window = ops.window(sizes, strides, padding, lhs_dilation=base, rhs_dilation=dilation)
    x, zero = whole_numbers(rng, dims, dtype), np.zeros((), dtype)[()]
    places = np.arange(x.size).reshape(dims)

    def largest(where):
        def combine(a, i, b, j):
            keeps = (a > b) | ((a == b) & (i < j))
            return where(keeps, a, b), where(keeps, i, j)

        return combine

    numpy_largest = largest(np.where)

    def ours(x, places):
        return (
            ops.reduce_window(x, 0, window=window, to_apply=ops.add),
            ops.reduce_window(x, -9, window=window, to_apply=ops.maximum),
            ops.reduce_window(x, places, -9, -1, window=window, to_apply=numpy_largest),
        )

    def theirs(x, places):
        geometry, pairs = (sizes, strides, padding, base, dilation), largest(jax.numpy.where)
        return (
            lax.reduce_window(x, zero, lax.add, *geometry),
            lax.reduce_window(x, zero - 9, lax.max, *geometry),
            lax.reduce_window((x, places), (zero - 9, -1), lambda a, b: pairs(*a, *b), *geometry),
        )

    agree(ours, theirs, x, places)


@few
@given(randoms, st.sampled_from("fd"), st.sampled_from([(9,), (7, 20), (3, 6, 5), (12, 13)]))
def test_select_and_scatter_is_the_gradient_of_pooling(rng, dtype, dims):
    sizes, strides, *_ = random_settings(rng, dims, dilates=False)
    sizes, padding = (7, 5) if dims == (12, 13) else sizes, rng.choice(["same", "valid"])
    window, x = ops.window(sizes, strides, padding, over=dims), whole_numbers(rng, dims, dtype)

    def pooled(x):
        return lax.reduce_window(x, -np.inf, lax.max, sizes, strides, padding.upper())

    def ours(x, source):
        return ops.select_and_scatter(
            x, source, 0, window=window, select=lambda a, b: a >= b, scatter=ops.add
        )

    source = whole_numbers(rng, jax.eval_shape(pooled, x).shape, dtype)
    agree(ours, lambda x, source: jax.vjp(pooled, x)[1](source)[0], x, source)


@few
@given(st.integers(0, 2**32), st.sampled_from([(6, 5, 7), (40, 3), (2, 3, 4, 17)]), st.integers(0, 3))
def test_batch_norms(seed, dims, axis):
    rng, axis = np.random.default_rng(seed), axis % len(dims)
    x, gradient = rng.normal(5, 2, (2, *dims))
    scale, offset = rng.normal(size=(2, dims[axis]))
    others = tuple(n for n in range(len(dims)) if n != axis)

    def ours(x, scale, offset, gradient):
        attrs = {"epsilon": 0.125, "feature_index": axis}
        y, mean, variance = ops.batch_norm_training(x, scale, offset, **attrs)
        inferred = ops.batch_norm_inference(x, scale, offset, mean, variance, **attrs)
        return y, inferred, mean, variance, ops.batch_norm_grad(x, scale, mean, variance, gradient, **attrs)

    def normalised(x, scale, offset):
        unit = jax.nn.standardize(x, others, variance=x.var(others, keepdims=True), epsilon=0.125)
        return unit * lax.expand_dims(scale, others) + lax.expand_dims(offset, others)

    @jax.jit
    def theirs(x, scale, offset, gradient):
        y, pull_back = jax.vjp(normalised, x, scale, offset)
        return y, y, x.mean(others), x.var(others), *pull_back(gradient)

    for results in both_ways(ours, x, scale, offset, gradient):
        for got, want in zip(leaves(results), theirs(x, scale, offset, gradient), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-12, strict=True)
