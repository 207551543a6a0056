"""The passes keep every bit of random graphs' results."""

import pytest
from hypothesis import given, note, settings

from tests.ops.arrays import assert_same
from tests.ops.graphs import random_program, steps_and_seeds
from tracejit import ops
from tracejit.hlo.text.printer import module_text
from tracejit.hlo.verifier import verify
from tracejit.passes.lowering import flatten, zero_sized
from tracejit.passes.pipeline import PIPELINE, Fixpoint, optimise
from tracejit.passes.simplify import algebraic, constant_folding, cse, dce, dead_stores

SIMPLIFYING = [dce, zero_sized, flatten, cse, algebraic, constant_folding, dead_stores]


def assert_same_results(changed, module, arguments):
    verify(changed)
    got, want = ops.evaluate(changed.entry, *arguments), ops.evaluate(module.entry, *arguments)
    for a, b in zip(got, want, strict=True):
        assert_same(a, b)


def drawn(program):
    steps, seed = program
    module, arguments = random_program(seed, steps)
    note(module_text(module))
    return module, arguments


@settings(max_examples=10 * settings().max_examples)
@given(steps_and_seeds)
def test_simplifying_passes_in_turn(program):
    module, arguments = drawn(program)
    changed = module
    for each in SIMPLIFYING * 2:
        changed = each.run(changed)
    assert_same_results(changed, module, arguments)


@pytest.mark.parametrize("each", SIMPLIFYING, ids=lambda each: each.__name__.rpartition(".")[2])
@given(steps_and_seeds)
def test_one_pass_alone_and_then_it_has_nothing_to_do(each, program):
    module, arguments = drawn(program)
    changed = each.run(module)
    assert_same_results(changed, module, arguments)
    assert each.run(changed) is changed


@given(steps_and_seeds)
def test_whole_pipeline(program):
    module, arguments = drawn(program)
    assert_same_results(optimise(module), module, arguments)


@settings(max_examples=3 * settings().max_examples)
@given(steps_and_seeds)
def test_no_pass_undoes_the_work_of_another(program):
    (simplifying,) = {stage for stage in PIPELINE if isinstance(stage, Fixpoint)}
    module = optimise(drawn(program)[0], PIPELINE[: PIPELINE.index(simplifying) + 1])
    assert [each.name for each in simplifying.passes if each.run(module) is not module] == []
