"""What a target changes. One with tiny caches takes small programs down the paths made for large ones.

To sweep a range of seeds: python -m tests.passes.test_target FIRST LAST
"""

import random
import sys
from collections import Counter

import numpy as np
import pytest

from tests.ops.arrays import assert_same
from tests.ops.compiled import assert_matches_numpy
from tests.ops.test_graphs import check
from tests.rules.harness import program
from tracejit import jit, ops
from tracejit.codegen.cpu import native
from tracejit.codegen.cpu.scheduling import transposed_tiles
from tracejit.hlo import Module, Shape
from tracejit.hlo.attributes import computations
from tracejit.passes import pipeline
from tracejit.passes.target import CPU, CUDA

TINY = native.host()._replace(
    first_cache_bytes=256, second_cache_bytes=8 << 10, last_cache_bytes=8 << 10, parallel_cost=30
)
EXPORTED = CPU._replace(has_blas=False, can_call_python=False)

# Steps of a loop over `k`. All values stay small whole numbers, so sums are exact in any order.
ROW_BY_ROW = [
    "a = (a * 3 + b) % 7",
    "a[:, k] = (a[:, k - 1] + b[:, k]) % 7",
    "a = (a + a.max(axis=1, keepdims=True) + k) % 7",
    "a = (a[:, ::-1] + b.sum(axis=1)[:, None]) % 7",
    "a = np.where(a > 3, b, a + 1)",
    "if k % 2: a = (a + c[k]) % 7",
    "a = np.cumsum(a, axis=1) % 7",
]
ACROSS_ROWS = [
    "a = (a + a.sum(axis=0)) % 7",
    "a = (a + a.sum()) % 7",
    "a = (a + d.T) % 7",
    "a = np.maximum(a @ c - 9, 0) % 7",
    "a = (a + (a @ a.T @ b)) % 7",
    "a[:k] += a[:k].sum() % 2",
]


def random_loop(seed):
    """A function and its arguments."""
    rng = random.Random(seed)
    steps = rng.choices(rng.choice([ROW_BY_ROW, ROW_BY_ROW + ACROSS_ROWS * 2]), k=rng.randint(1, 3))
    rows, columns = rng.choice([65, 100, 131]), rng.choice([3, 9, 12, 20])
    loop = [f"for trip in range({rng.choice([70, 75])}):", f"    k = trip % {columns}"]
    source = "\n".join(
        [rng.choice(["a = a + 1", "pass"]), *loop, *(f"    {step}" for step in steps), "a + 0"]
    )
    dtype, values = rng.choice("fdq"), np.random.default_rng(seed)
    shapes = [(rows, columns), (rows, columns), (columns, columns), (columns, rows)]
    return program(source), *(values.integers(0, 7, shape).astype(dtype) for shape in shapes)


def paths_taken(executables):
    """How many programs reach each technique. The iterator compiles them, for the tiny target."""
    counts, tiles, tiled = Counter(), [], transposed_tiles.tiled

    def watched(*arguments):
        parts = tiled(*arguments)
        tiles.extend(tile for _, tile in parts if tile)
        return parts

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "host", lambda: TINY)
        patch.setattr(transposed_tiles, "tiled", watched)
        for executable in executables:
            made = executable.program
            nodes = [node for each in computations(executable.optimised.entry) for node in each.instructions]
            reached = {
                "blocking": any("block_length" in node.attrs for node in nodes),
                "row fusion": any("row_rank" in node.attrs for node in nodes),
                "tiling": tiles,
                "threads": "tracejit_parallel_for" in made.callees,
                "partial totals": any(len(phases) > 1 for phases in made.kernels),
            }
            counts.update(name for name in reached if reached[name])
            tiles.clear()
    return counts


def graphs(seeds):
    return paths_taken(check(seed, 12, print) for seed in seeds)


def loops(seeds):
    return paths_taken(assert_matches_numpy(*random_loop(seed))._executable for seed in seeds)


def test_random_graphs_with_tiny_caches():
    assert graphs(range(25)).keys() >= {"row fusion", "tiling", "threads", "partial totals"}


def test_random_loops_with_tiny_caches():
    assert loops(range(12)).keys() == {"blocking", "row fusion", "tiling", "threads", "partial totals"}


def test_the_same_loop_is_too_small_to_block_in_real_caches(monkeypatch):
    function, x = program("for _ in range(70): a = a * a % 7\na"), np.arange(200.0)
    assert "block_length" not in jit(function).lower(x).compile().as_text()
    monkeypatch.setattr(native, "host", lambda: TINY)
    compiled = jit(function).lower(x).compile()
    assert "block_length" in compiled.as_text()
    assert_same(compiled(x), function(x))


@pytest.mark.parametrize(
    ("dtype", "target", "is_matmul"),
    [("int32", CPU, True), ("int32", CUDA, False), ("complex64", CUDA, True), ("complex64", EXPORTED, False)],
)
def test_a_product_is_a_matmul_only_if_the_target_has_code_for_it(dtype, target, is_matmul):
    def square(x):
        return [ops.dot(x, x, lhs_contracting_dims=(1,), rhs_contracting_dims=(0,))]

    module = Module("m", ops.computation("main", [Shape.array(dtype, (32, 32))], square))
    optimised = pipeline.prepare(module, target).optimised
    assert any(node.op.is_call for node in optimised.entry.instructions) == is_matmul


@pytest.mark.parametrize("target", [CUDA, EXPORTED])
def test_the_same_passes_can_be_disabled_for_every_target(target):
    assert pipeline.optional_passes(pipeline.pipeline_for(target)) == pipeline.optional_passes()


if __name__ == "__main__":
    chosen = range(*map(int, sys.argv[1:]))
    print(f"graphs: {dict(graphs(chosen))}\nloops: {dict(loops(chosen))}")
