"""What the random tests of convolution and windows seldom reach: choices, large windows and bad input."""

import numpy as np
import pytest

import tracejit
from tests.ops.both_ways import assert_gives
from tests.ops.compiled import assert_matches_evaluator, compile_module, compiled
from tracejit import ops
from tracejit.hlo import Module, Shape, ShapeError
from tracejit.hlo.text.parser import ParseError, parse_module
from tracejit.hlo.text.printer import module_text
from tracejit.passes.lowering import convolution_expansion
from tracejit.runtime import tuning

LAST = "b01f_01io->b01f"


def whole_numbers(*dims, dtype=np.float32):
    return np.random.default_rng(0).integers(-3, 4, dims).astype(dtype)


def module_of(body, *arguments):
    return Module("test", ops.computation("main", [Shape(a.dtype, a.shape) for a in arguments], body))


@pytest.mark.parametrize("algorithm", [0, 1])
@pytest.mark.parametrize(
    ("dims", "kernel", "attrs"),
    [
        ((2, 9, 17, 6), (2, 3, 6, 5), {"padding": "same"}),
        ((2, 6, 5, 4), (2, 2, 2, 6), {"feature_group_count": 2, "lhs_dilation": (1, 2)}),
        ((2, 12, 11, 2), (9, 8, 2, 2), {"batch_group_count": 2, "reversal": (True, False)}),
    ],
)
def test_both_algorithms_give_the_same_sums(algorithm, dims, kernel, attrs, monkeypatch):
    monkeypatch.setattr(convolution_expansion, "MIN_TIMED_VOLUME", 0)
    arguments = [whole_numbers(*dims), whole_numbers(*kernel)]
    module = module_of(lambda x, k: [ops.conv(x, k, dim_labels=LAST, **attrs)], *arguments)
    expanded = convolution_expansion.run(module, lambda trials: algorithm)
    assert any(node.op is ops.dot for node in expanded.entry.instructions) == bool(algorithm)
    assert_matches_evaluator(compile_module(expanded), module, arguments)


def test_algorithms_are_timed_once_and_the_choice_is_kept_on_disk(monkeypatch, tmp_path):
    monkeypatch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TRACEJIT_CACHE_MB", "10")
    monkeypatch.setattr(tuning, "_choices", {})
    races, race = [], tuning._race
    monkeypatch.setattr(tuning, "_race", lambda *args: races.append(args) or race(*args))
    x, kernel = whole_numbers(4, 16, 16, 32), whole_numbers(2, 1, 32, 32)
    for bias in (1, 2, 3):

        def layer(x, kernel, bias=bias):
            return ops.conv(x, kernel, dim_labels=LAST) + bias

        np.testing.assert_array_equal(compiled(layer, x, kernel)(x, kernel), layer(x, kernel))
        if bias == 2:
            tuning._choices.clear()
    assert len(races) == 1


def test_a_product_with_bias_and_activation_is_one_kernel_that_stores_no_patches():
    def layer(x, kernel, bias):
        y = ops.conv(x, kernel, dim_labels=LAST)
        return [ops.maximum(ops.add(y, ops.broadcast(bias, sizes=y.dims, dimensions=(3,))), 0)]

    arguments = [whole_numbers(4, 16, 16, 8), whole_numbers(3, 3, 8, 8), whole_numbers(8)]
    module = module_of(layer, *arguments)
    executable = compile_module(convolution_expansion.run(module))
    assert sum(node.op is ops.fusion for node in executable.optimised.entry.instructions) == 1
    assert executable.memory_analysis().temp_bytes == 0
    assert_matches_evaluator(executable, module, arguments)


def test_narrow_operands_are_summed_in_the_result_type():
    x = np.full((1, 1, 40), 100, np.int8)
    attrs = {"window": ops.window([40]), "dim_labels": "bf0_oi0->bf0", "dtype": np.int32}
    assert_gives(np.full((1, 1, 1), 400_000, np.int32), lambda x: ops.convolution(x, x, **attrs), x)


@pytest.mark.parametrize("size", [3, 40, 50])
def test_the_initial_value_counts_once_and_padding_not_at_all(size):
    """The longest window is a scan's."""
    x, window = whole_numbers(50), ops.window([size], padding=[(size - 1, 0)])
    sums = 7 + np.convolve(x, np.ones(size, np.float32))[:50]
    counts = np.minimum(np.arange(1, 51, dtype=np.float32), size)

    def windows(x):
        return (
            ops.reduce_window(x, 7, window=window, to_apply=ops.add),
            ops.reduce_window(x, 7, window=window, to_apply=lambda s, a: a + s),
            ops.reduce_window(x, x, 7, 0, window=window, to_apply=lambda s, n, a, _: (s + a, n + 1)),
        )

    assert_gives((sums, sums, sums, counts), windows, x)


def test_a_large_mean_does_not_spoil_the_variance():
    x, one = np.float32([[4097], [4095]] * 64), np.ones(1, np.float32)
    wanted = (x - 4095, np.float32([4096]), one)
    assert_gives(wanted, lambda x, v: ops.batch_norm_training(x, v, v, epsilon=0.0, feature_index=1), x, one)


X, KERNEL = np.ones((2, 4, 5), np.float32), np.ones((6, 4, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.conv(X, KERNEL[:, :3]), "has 4 features, but the kernel takes 1 groups of 3"),
        (lambda: ops.conv(X, KERNEL, strides=0), "must be positive"),
        (lambda: ops.conv(X, KERNEL, strides=(1, 1)), "strides needs 1 values"),
        (lambda: ops.conv(X, KERNEL, padding="full"), "not 'full'"),
        (lambda: ops.conv(X, KERNEL, dim_labels="NCW"), "like b01f_01io->b01f"),
        (lambda: ops.conv(X, KERNEL, dim_labels=LAST), "for arrays of rank 4"),
        (lambda: ops.conv(X, KERNEL[:, :1], feature_group_count=4), "6 output features do not split"),
        (lambda: ops.window([2], padding="same"), "needs the array's dimensions"),
        (lambda: ops.reduce_window(X, 0, window=(1, 1, 2), to_apply=ops.add), "must come from ops.window"),
        (lambda: ops.reduce_window(X, 0, window=ops.window([2]), to_apply=ops.add), "needs 3"),
        (lambda: ops.batch_norm_training(X, X[0, 0], X[0, 0], epsilon=0.1, feature_index=1), "each of 4"),
    ],
)
def test_a_bad_call_names_its_cause(call, message):
    with pytest.raises(ShapeError, match=message):
        call()


TEXT = """HloModule m
ENTRY main {
  x = f32[1,6,2] parameter(0)
  k = f32[2,2,3] parameter(1)
  ROOT y = f32[1,4,3] convolution(x, k), WINDOW, dim_labels=b0f_0io->b0f
}"""
WINDOW = "window={size=2 stride=2 pad=1_-1 lhs_dilate=2 rhs_dilate=3 rhs_reversal=1}"


def test_a_window_is_written_as_it_was_read():
    assert f"{WINDOW}, dim_labels=b0f_0io->b0f" in module_text(parse_module(TEXT.replace("WINDOW", WINDOW)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("size=2 step=1", "not 'step'"),
        ("size=2 size=2", "at most once"),
        ("size=2 pad=1", "must look like 0_0x1_2"),
        ("size=2 stride=1x1", "one value of each other field"),
        ("size=3", "must be the kernel's"),
    ],
)
def test_a_bad_window_is_placed(fields, message):
    with pytest.raises(ParseError, match=f"^line 5, .*{message}"):
        tracejit.from_hlo(TEXT.replace("WINDOW", f"window={{{fields}}}"))
