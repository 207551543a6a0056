"""Every benchmark program compiles and gives NumPy's results, however it is spelled.

The environment variable `WORKLOAD_SIZES` chooses other sizes than "small".
"""

import os

import numpy as np
import pytest

import tracejit
from benchmarks.contenders import CONTENDERS
from benchmarks.held_out import HELD_OUT
from benchmarks.measure import checked_call
from benchmarks.respellings import SPELLINGS, respelled, respelled_source
from benchmarks.workloads import WORKLOADS
from tracejit.comparison import arrays, difference

PROGRAMS = WORKLOADS | HELD_OUT


def assert_compiles_and_agrees(function, args):
    runner = CONTENDERS["tracejit"](function, args)
    checked_call(False, runner, function, args)
    assert runner.fallback() is None


@pytest.mark.parametrize("size", os.environ.get("WORKLOAD_SIZES", "small").split())
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_numpys_results(name, size):
    assert_compiles_and_agrees(PROGRAMS[name].function, PROGRAMS[name].arguments(size))


def test_the_medium_size_reaches_threads_and_blocking(monkeypatch):
    workload = WORKLOADS["thomas_columns"]
    lowered = tracejit.jit(workload.function).lower(*workload.arguments("medium"))
    usual = lowered.compile()
    assert "tracejit_parallel_for" in usual.assembly()
    monkeypatch.setenv("TRACEJIT_DISABLE_PASSES", "blocking")
    assert lowered.compile().as_text() != usual.as_text()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_new_seed_gives_a_new_finite_result_from_the_same_shapes(name):
    workload = PROGRAMS[name]
    inputs = [workload.arguments("small", seed) for seed in (0, 1)]
    assert len({tuple(array.shape for array in arrays(args)) for args in inputs}) == 1
    results = (arrays(args) if (r := workload.function(*args)) is None else r for args in inputs)
    first, second = (np.concatenate(r if type(r) in (tuple, list) else [r], axis=None) for r in results)
    assert np.isfinite([first, second]).all()
    assert (first != second).any()


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_spelling_is_the_same_computation(name):
    workload = WORKLOADS[name]

    def outcome(function):
        args = workload.arguments("small")
        return function(*args), args

    want = outcome(workload.function)
    variants = [variant for each in SPELLINGS if (variant := respelled(workload.function, each))]
    assert len(variants) >= 2
    assert [difference(outcome(variant), want) for variant in variants] == [None] * len(variants)


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_respelled_program_gives_numpys_results(name):
    workload = WORKLOADS[name]
    assert_compiles_and_agrees(respelled(workload.function, "mixed"), workload.arguments("small"))


def sample(x, n):
    for i in range(n):
        y = x[i * 2].sum()
        x[i] += y**2 - 1


@pytest.mark.parametrize(
    ("spelling", "body"),
    [
        ("while", "i = 0; while i < n:; y = x[i * 2].sum(); x[i] += y ** 2 - 1; i += 1"),
        ("swapped", "for i in range(n):; y = x[2 * i].sum(); x[i] += y ** 2 - 1"),
        ("synonyms", "for i in range(n):; y = np.sum(x[i * 2]); x[i] = x[i] + (y * y - 1)"),
        ("inlined", "for i in range(n):; x[i] += x[i * 2].sum() ** 2 - 1"),
        ("named", "for i in range(n):; y = x[i * 2].sum(); temporary1 = y ** 2; x[i] += temporary1 - 1"),
    ],
)
def test_what_each_spelling_changes(spelling, body):
    source = respelled_source(sample, spelling)
    assert "; ".join(line.strip() for line in source.splitlines()[1:]) == body
