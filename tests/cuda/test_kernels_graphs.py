"""The op suite and the graph fuzzer, on the emulator.

To sweep a range of seeds: python -m tests.cuda.test_kernels_graphs FIRST LAST [STEPS [ASSEMBLES]]
"""

import os
import random
import sys
from contextlib import ExitStack
from unittest import mock

import pytest
from hypothesis import settings

pytest.importorskip("numba_cuda")

from tests.cuda.doubles.emulator_steps import Emulated
from tests.ops.arrays import dtypes_of, guarded
from tests.ops.builders import PRIMITIVES, Graph, builder_of
from tests.ops.compiled import assert_matches_evaluator
from tests.ops.graphs import random_program
from tests.ops.primitives import test_ops
from tracejit import ops
from tracejit.codegen.cuda import (
    map_kernels,
    reduction_kernels,
    scan_kernels,
    scatter_kernels,
    transpose_kernels,
    walks,
)
from tracejit.hlo import Kind
from tracejit.hlo.text.printer import module_text

IS_SWEEP = settings().max_examples > 20
SHAPES = [(3, 67), (261, 2), (2, 3, 5), (129,), (64, 33), (), (3, 0)]
# With these, small arrays take the paths of large ones.
EAGER = [
    (walks, "MIN_PACKED_ITERATIONS", 0),
    (map_kernels, "MIN_SPLIT_ITERATIONS", 0),
    (map_kernels, "MAX_BLOCKS", 3),
    (reduction_kernels, "MIN_CHUNK_ITEMS", 2),
    (scan_kernels, "MIN_COLUMNS", 2),
    (scatter_kernels, "MAX_SERIAL", 0),
    (scatter_kernels, "COPIES", 2),
    (scatter_kernels, "MIN_UPDATES_PER_COPY", 0.1),
    (transpose_kernels, "MIN_SIDE", 2),
]


def thresholds(eager):
    stack = ExitStack()
    for patch in EAGER if eager else ():
        stack.enter_context(mock.patch.object(*patch))
    return stack


@pytest.fixture
def on_emulator(monkeypatch):
    monkeypatch.setattr(test_ops, "compile_module", Emulated)


@pytest.mark.parametrize(
    "op", [op for op in PRIMITIVES if IS_SWEEP or op.kind is not Kind.ELEMENTWISE], ids=repr
)
def test_op(op, on_emulator):
    for seed in range(28 if IS_SWEEP else 1):
        rng = random.Random(f"{op} {seed}")
        graph = Graph(rng, rng.choice([0, 0.3]))
        instruction = builder_of(op)(graph, graph.value(rng.choice(dtypes_of(op.domain)), SHAPES[seed % 7]))
        with thresholds(eager=seed % 2 == 0):
            test_ops.check([instruction], graph.parameters, graph.arguments)


@pytest.mark.parametrize("op", [op for op in test_ops.ELEMENTWISE if op is not ops.select], ids=repr)
def test_every_combination_of_special_values(op, on_emulator):
    test_ops.test_every_combination_of_special_values(op)


def check(seed, steps, assembles=True):
    module, arguments = random_program(seed, steps)
    with thresholds(eager=seed % 3 > 0):
        executable = Emulated(module, assembles)
    try:
        assert_matches_evaluator(executable, module, [guarded(a) for a in arguments])
    except Exception:
        print(f"random_program({seed}, {steps}), optimised:\n{module_text(executable.optimised)}")
        raise


@pytest.mark.parametrize("seed", range(400 if IS_SWEEP else 8))
def test_graph_matches_the_evaluator(seed):
    check(seed, 4 + seed % 16)


def sweep(first, last, steps=12, assembles=1):
    os.environ["TRACEJIT_VERIFY_PASSES"] = "1"
    for seed in range(first, last):
        print(seed, end="\r", flush=True)
        check(seed, steps, assembles)
    print(f"{last - first} graphs agree")


if __name__ == "__main__":
    sweep(*map(int, sys.argv[1:]))
