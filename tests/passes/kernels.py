"""Compiles a few lines of HLO, and shows the kernels that they become."""

import random

import numpy as np

from tests.ops.arrays import guarded, random_values
from tests.ops.compiled import assert_matches_evaluator, compile_module
from tests.passes.text import expression, module_of
from tracejit import ops
from tracejit.hlo import Computation
from tracejit.ops.primitives.custom_calls import routine_name
from tracejit.passes.inspection.access import stages_of
from tracejit.passes.inspection.cost_analysis import is_kernel
from tracejit.passes.rewriting.rewrite import with_entry

FIRST_IN_PLACE = ", input_output_alias={ {0}: (0, {}, may-alias) }"


def checked(body, header=""):
    """The executable, once it is seen to be right. Arguments are small integers, so sums are exact."""
    module, rng = module_of(body, header), random.Random(0)
    entry = module.entry
    module = with_entry(module, Computation(entry.name, entry.parameters, ops.tuple_(*entry.results)))
    executable = compile_module(module)
    arguments = [random_values(rng, np.dtype("i1"), p.dims).astype(p.dtype) for p in module.entry.parameters]
    assert_matches_evaluator(executable, module, [guarded(np.asarray(a)) for a in arguments])
    return executable


def kernels(body, header=""):
    """Each kernel in its order, as an expression of its own operands. A row fusion is a list."""
    nodes = checked(body, header).optimised.entry.instructions
    return [_describe(node) for node in nodes if is_kernel(node)]


def _describe(node):
    if node.op.is_call:
        return routine_name(node)
    if node.attrs["kind"] == "kCustom":
        return [_describe(stage) for stage in stages_of(node)]
    return "; ".join(map(expression, node.attrs["calls"].results))
