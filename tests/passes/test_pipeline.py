"""The runner: fixpoints, verification, dumps and disabling."""

import dataclasses

import pytest

from tests.passes.text import expression, module_of
from tracejit import ops
from tracejit.hlo import Computation, Module, Shape
from tracejit.hlo.text.parser import parse_module
from tracejit.hlo.text.printer import module_text
from tracejit.hlo.verifier import VerificationError
from tracejit.passes.pipeline import MAX_ROUNDS, Fixpoint, Pass, optimise
from tracejit.passes.simplify import algebraic, constant_folding, cse, dce

SIMPLIFY, FOLD = Pass("simplify", algebraic.run), Pass("constant-folding", constant_folding.run)
PIPELINE = [Pass("dce", dce.run, required=True), Fixpoint((SIMPLIFY, FOLD))]
TIMES_ONE = "x = f32[] parameter(0)  k = f32[] constant(0)  one = f32[] cosine(k)  r = f32[] multiply(x, one)"


def test_a_fixpoint_repeats_until_nothing_changes():
    assert expression(optimise(module_of(TIMES_ONE), [SIMPLIFY, FOLD]).entry.root) == "multiply(x, 1)"
    assert expression(optimise(module_of(TIMES_ONE), PIPELINE).entry.root) == "x"


def test_a_fixpoint_that_never_settles_stops():
    unspecialisable = Pass(
        "unspecialisable", lambda module: dataclasses.replace(module, name=module.name + "!")
    )
    assert optimise(module_of(TIMES_ONE), [Fixpoint((unspecialisable,))]).name == "test" + "!" * MAX_ROUNDS


def test_verification_names_the_guilty_pass():
    vandal = Pass("vandal", lambda module: dataclasses.replace(module, failure=0))
    with pytest.raises(VerificationError, match="the pass vandal broke the module: the failure result"):
        optimise(module_of(TIMES_ONE), [FOLD, vandal, SIMPLIFY])


def test_disabling(monkeypatch):
    monkeypatch.setenv("TRACEJIT_DISABLE_PASSES", "simplify")
    assert expression(optimise(module_of(TIMES_ONE), PIPELINE).entry.root) == "multiply(x, 1)"


@pytest.mark.parametrize(
    ("name", "cause"), [("simplfy", "no such pass"), ("dce", "back end needs that pass")]
)
def test_disabling_what_cannot_be_disabled(monkeypatch, name, cause):
    monkeypatch.setenv("TRACEJIT_DISABLE_PASSES", f"simplify,{name}")
    with pytest.raises(ValueError, match=f"'{name}', but .*{cause}. It may name: simplify, constant-folding"):
        optimise(module_of(TIMES_ONE), PIPELINE)


def test_dumps_stay_in_their_directory_and_parse(monkeypatch, tmp_path):
    monkeypatch.setenv("TRACEJIT_DUMP_TO", str(tmp_path / "dumps"))
    module = dataclasses.replace(module_of(TIMES_ONE), name="/../../<f>")
    optimise(module, PIPELINE)
    optimise(module, PIPELINE)
    first, second = sorted((tmp_path / "dumps").iterdir())
    files = sorted(first.iterdir())
    assert [file.name for file in files] == ["00.input.hlo", "01.constant-folding.hlo", "02.simplify.hlo"]
    assert expression(parse_module(files[-1].read_text()).entry.root) == "x"
    assert len(list(second.iterdir())) == 3


def test_deep_graphs_need_no_recursion():
    x = parameter = ops.parameter(number=0, shape=Shape.array("float32", (2, 3)))
    for _ in range(1500):
        x = ops.sine(ops.transpose(x, dimensions=(1, 0)))
    module = parse_module(module_text(Module("deep", Computation("deep", [parameter], x))))
    assert len(optimise(module, [*PIPELINE, Pass("cse", cse.run)]).entry.instructions) == 1501
