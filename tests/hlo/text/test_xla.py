"""XLA, where JAX is installed, reads our text and means the same by it."""

import numpy as np
import pytest
from hypothesis import assume, given, note, settings

from tests.hlo.text.test_text import SAMPLE, returning
from tests.ops.arrays import assert_same, special_values
from tests.ops.graphs import random_program, steps_and_seeds
from tracejit import ops
from tracejit.hlo import ELEMENT_TYPES, Location
from tracejit.hlo.text.parser import parse_module
from tracejit.hlo.text.printer import module_text
from tracejit.passes.pipeline import optimise

xla = pytest.importorskip("jaxlib.xla_client").hlo


def through_xla(module):
    """The module as XLA prints it after reading our text."""
    options = xla.HloPrintOptions()
    options.print_large_constants = True
    return parse_module(xla.hlo_module_from_text(module_text(module)).to_string(options))


def test_sample():
    module, echoed = parse_module(SAMPLE), through_xla(parse_module(SAMPLE))
    assert (echoed.aliases, echoed.layouts, echoed.failure) == (
        module.aliases,
        module.layouts,
        module.failure,
    )
    assert {(i.key(), i.source) for i in echoed.entry.instructions} == {
        (i.key(), i.source) for i in module.entry.instructions
    }


@settings(max_examples=3 * settings().max_examples)
@given(steps_and_seeds)
def test_random_modules(program):
    traced, arguments = random_program(*program[::-1])
    assume(not any(i.op is ops.pad and not i.dims for i in traced.entry.instructions))  # XLA cannot spell it.
    for module in (traced, optimise(traced)):
        note(module_text(module))
        echoed = through_xla(module)
        assert (echoed.aliases, echoed.layouts, echoed.failure) == (
            module.aliases,
            module.layouts,
            module.failure,
        )
        for got, want in zip(ops.evaluate(echoed.entry, *arguments), ops.evaluate(module.entry, *arguments)):
            assert_same(got, want)


@pytest.mark.parametrize("dtype", ELEMENT_TYPES, ids=str)
def test_special_values(dtype):
    if dtype.kind == "c":
        values = special_values(np.finfo(dtype).dtype)[1:].view(dtype)
    else:
        with np.errstate(over="ignore"):
            values = special_values(dtype)
    assert (
        through_xla(returning(ops.literal(values))).entry.root.attrs["literal"].tobytes() == values.tobytes()
    )


@pytest.mark.parametrize(
    "name", ["<lambda>", "f32", "inf", "ROOT", "token", "1st", "é", "unknown", "tuple", ""]
)
def test_odd_names(name):
    root = ops.literal(1)
    root.source = Location(f'{name}\\"\n', 2)
    assert through_xla(returning(root, name)).entry.root.source == root.source
