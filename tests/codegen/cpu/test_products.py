"""Generated matrix products, alone and in step with the nests around them."""

import os

import numpy as np
import pytest

from tests.codegen.cpu.test_kernels import x86_only
from tests.ops.arrays import guarded
from tests.ops.compiled import compiled
from tests.runtime.programs import run_python

LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: np.swapaxes(np.swapaxes(x, -1, -2).copy(), -1, -2),
    "gaps": lambda x: np.concatenate([x, x[..., :3]], axis=-1)[..., : x.shape[-1]],
    "reversed": lambda x: x[..., ::-1, ::-1],
}


def whole_numbers(rng, dims, dtype):
    """Their sums are exact in any order."""
    return rng.integers(-5, 6, dims).astype(dtype)


def schedule_of(code):
    return code._executable.program.loop_text()


def check_product(left, right, dtype, layouts):
    rng = np.random.default_rng(0)
    a, b = (LAYOUTS[name](whole_numbers(rng, dims, dtype)) for name, dims in zip(layouts, (left, right)))
    code = compiled(lambda a, b: a @ b, a, b)
    for at_end in (True, False):
        got = code(guarded(a, at_end), guarded(b, at_end))
        np.testing.assert_array_equal(got, a @ b, strict=True, err_msg=f"{left} {right} {dtype} {layouts}")
    return code


def sweep(first, last):
    for seed in range(first, last):
        rng = np.random.default_rng(seed)
        rows, columns = rng.choice([2, 3, 7, 10, 16, 17, 33, 65, 101, 230], 2)
        depth = rng.choice([5, 9, 16, 31, 130, 259, 515])
        batches = [((), ()), ((), ()), ((3,), (3,)), ((2, 3), ()), ((), (2,)), ((2, 1), (3,))][seed % 6]
        dtype = rng.choice(["f4", "f8", "f4", "f8", "i8", "i4", "i2", "u1"])
        layouts = rng.choice(list(LAYOUTS), 2, p=[0.35, 0.35, 0.2, 0.1])
        check_product((*batches[0], rows, depth), (*batches[1], depth, columns), dtype, layouts)


def test_odd_sizes_and_strides():
    sweep(0, 48)


@pytest.mark.parametrize("layouts", [("rows", "columns"), ("columns", "rows")])
@pytest.mark.parametrize("sides", [(7, 9001, 19), (5, 300, 1001), (401, 70, 75)])
def test_products_cut_along_each_side(sides, layouts):
    code = check_product(sides[:2], sides[1:], "f8", layouts)
    assert " @ " in schedule_of(code)
    assert "tracejit_parallel_for" in code._executable.program.ir


@x86_only
@pytest.mark.parametrize(("name", "features"), [("x86-64", "+sse2"), ("haswell", "+avx,+avx2,+fma")])
def test_narrower_processors(monkeypatch, name, features):
    monkeypatch.setenv("NUMBA_CPU_NAME", name)
    monkeypatch.setenv("NUMBA_CPU_FEATURES", features)
    assert (
        run_python("from tests.codegen.cpu.test_products import sweep; sweep(48, 60); print('ok')").strip()
        == "ok"
    )


def test_infinities_and_nans_stay_in_their_rows_and_columns():
    a, b = np.ones((13, 300)), np.ones((300, 21))
    a[12, 299], b[0, 20], b[290, 7] = np.inf, np.nan, 0
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(compiled(lambda a, b: a @ b, a, b)(a, b), a @ b)


def test_a_deep_product_is_accurate_symmetric_and_the_same_on_any_threads(monkeypatch):
    x, seen = np.random.default_rng(0).random((40_000, 11), np.float32), set()
    for threads in (1, 3):
        monkeypatch.setenv("TRACEJIT_NUM_THREADS", str(threads))
        got = compiled(lambda x: x.T @ x, x)(x)
        seen.add(got.tobytes())
    assert len(seen) == 1
    np.testing.assert_array_equal(got, got.T)
    np.testing.assert_allclose(got, x.T.astype(float) @ x, rtol=4 * np.finfo(np.float32).eps)


@pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2, reason="needs two Linux cores"
)
def test_only_the_workers_give_up_a_core(monkeypatch):
    monkeypatch.setenv("TRACEJIT_NUM_THREADS", "2")
    assert run_python("""
        import os, numpy as np, tracejit
        x, cores, threads = np.ones((200, 200)), os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
        tracejit.jit(lambda x: x @ x)(x)
        started = set(os.listdir("/proc/self/task")) - threads
        lost = [len(cores - os.sched_getaffinity(int(thread))) for thread in started]
        print(os.sched_getaffinity(0) == cores, sum(lost))
    """).split() == ["True", "1"]


def layers(x, w):
    hidden = np.maximum(x @ w + w[0], 0) @ w.T
    return hidden - hidden.max(axis=-1, keepdims=True)


def attends(x, w):
    scores = x @ x.mT
    return np.where(scores > scores.min(axis=-1, keepdims=True), scores, 0) @ x


def sums_columns(x, w):
    y = (x + 1) @ w
    return y, abs(y).sum(axis=(0, 1))


def updates_its_operand(x, w):
    x += x @ w
    return x


def updates_the_right_operand(x, w):
    y = x @ w * 2
    w += 1
    return y


def returns_columns(x, w):
    return np.asfortranarray(x @ w + 1)


def repeats(x, w):
    while abs(x).max() < 500:
        x = (x - 1) @ w + x
    return x


@pytest.mark.parametrize(
    "function",
    [layers, attends, sums_columns, updates_its_operand, updates_the_right_operand, returns_columns, repeats],
)
def test_products_run_in_step_with_nests(function):
    rng = np.random.default_rng(0)
    x, w = whole_numbers(rng, (7, 67, 19), "f8"), whole_numbers(rng, (19, 19), "f8")
    ours, code = (guarded(x), guarded(w)), compiled(function, x, w)
    np.testing.assert_equal((code(*ours), ours), (function(x, w), (x, w)))
    if function is not returns_columns:
        assert "custom-call" not in code.as_text().partition("ENTRY")[2]


def test_a_product_of_a_whole_earlier_result_waits_for_it():
    def square(x):
        y = x + 1
        return y @ y + y.T

    x = whole_numbers(np.random.default_rng(0), (400, 400), "f4")
    np.testing.assert_array_equal(compiled(square, x)(x), square(x))
