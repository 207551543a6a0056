"""Every operation three ways: an independent reference, the evaluator and compiled code."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

from tests.ops.arrays import DTYPES, assert_same, dtypes_of, special_values
from tests.ops.builders import PRIMITIVES, Graph, builder_of, combiner, directions_for, unpacked
from tests.ops.compiled import assert_matches_evaluator, compile_module
from tests.ops.references import reference, ulp_of
from tracejit import ops
from tracejit.hlo import Computation, Kind, Module, Shape
from tracejit.hlo.attributes import declared
from tracejit.hlo.text.printer import module_text
from tracejit.passes.rewriting.patterns import full_like

ELEMENTWISE = [op for op in PRIMITIVES if op.kind is Kind.ELEMENTWISE and op.arity]
# The evaluator's functions are NumPy's, which keep to this bound instead of ours.
NUMPY_ULP = 4

# Long axes end at, just before and just after whole 64-byte vectors.
_long = st.sampled_from([67, 7, 16, 33, 63, 64, 129, 261])
_short = st.lists(st.sampled_from([3, 2, 1, 5, 8]), min_size=1, max_size=2)
shapes = st.one_of(
    st.builds(lambda short, long: (*short[:1], long), _short, _long),
    st.builds(lambda short, long: (long, *short[:1]), _short, _long),
    st.builds(lambda a, b: (*a, *b), _short, _short),
    st.tuples(_long),
    st.sampled_from([(), (), (1,), (0,), (3, 0), (0, 2, 5)]),
)


def module_of(parameters, results):
    return Module("op", Computation("main", parameters, ops.tuple_(*results)))


def check(instructions, parameters, arguments):
    module = module_of(parameters, [array for each in instructions for array in unpacked(each)])
    wanted = []
    for each in instructions:
        operands = ops.evaluate(Computation("operands", parameters, ops.tuple_(*each.operands)), *arguments)
        value = arguments[each.attrs["number"]] if each.op is ops.parameter else reference(each, operands)
        wanted += [(array, ulp_of(each)) for array in (value if isinstance(value, tuple) else [value])]
    for got, (want, ulp) in zip(ops.evaluate(module.entry, *arguments), wanted, strict=True):
        assert_same(got, want, ulp and NUMPY_ULP)
    executable = compile_module(module)
    if not any(ulp for _, ulp in wanted):
        assert_matches_evaluator(executable, module, arguments)
        return
    for got, (want, ulp) in zip(executable.call(*arguments), wanted, strict=True):
        assert_same(got, want, ulp)


@pytest.mark.parametrize("op", PRIMITIVES, ids=repr)
@given(data=st.data(), dims=shapes, seed=st.integers(0, 2**32), specials=st.sampled_from([0.3, 0]))
def test_op(op, data, dims, seed, specials):
    graph = Graph(random.Random(seed), specials)
    dtype = data.draw(st.sampled_from(dtypes_of(op.domain)))
    instruction = builder_of(op)(graph, graph.value(dtype, dims))
    assert instruction.op.is_call if op is ops.custom_call else instruction.op is op
    note(module_text(module_of(graph.parameters, unpacked(instruction))))
    check([instruction], graph.parameters, graph.arguments)


def _attribute_choices(op, dtype):
    if "direction" in declared(op):
        return [{"direction": direction} for direction in directions_for(dtype)]
    if op is ops.bitcast_convert:
        return [{"dtype": to} for to in dtypes_of("iuf") if to.itemsize == dtype.itemsize]
    return [{"dtype": to} for to in DTYPES] if "dtype" in declared(op) else [{}]


@pytest.mark.parametrize("op", [op for op in ELEMENTWISE if op is not ops.select], ids=repr)
def test_every_combination_of_special_values(op):
    parameters, arguments, instructions = [], [], []
    for dtype in DTYPES[:2] if op is ops.complex_ else dtypes_of(op.domain):
        for column in np.array(list(itertools.product(special_values(dtype), repeat=op.arity)), dtype).T:
            parameters.append(ops.parameter(number=len(parameters), shape=Shape.array(dtype, column.shape)))
            arguments.append(column.copy())
        instructions += [op(*parameters[-op.arity :], **attrs) for attrs in _attribute_choices(op, dtype)]
    check(instructions, parameters, arguments)


@pytest.mark.parametrize("op", [op for op in ELEMENTWISE if op.arity == 2 and not declared(op)], ids=repr)
@given(data=st.data())
def test_constant_operand(op, data):
    """Constants take paths of their own, through the simplifier and the back end."""
    dtype = data.draw(st.sampled_from(DTYPES[:2] if op is ops.complex_ else dtypes_of(op.domain)))
    values = special_values(dtype)
    x = ops.parameter(number=0, shape=Shape.array(dtype, values.shape))
    constant = full_like(x, data.draw(st.sampled_from(list(values))))
    check([op(x, constant), op(constant, x)], [x], [values])


@pytest.mark.parametrize("dtype", [*DTYPES[:2], *dtypes_of("c")], ids=str)
@pytest.mark.parametrize(("dims", "axes"), [((1_000_003,), (0,)), ((3, 200_001), (1,)), ((2001, 37), (0,))])
def test_float_sums_are_as_accurate_as_numpy(dtype, dims, axes):
    values = np.random.default_rng(0).uniform(0.5, 1.5, dims).astype(dtype)
    x = ops.parameter(number=0, shape=Shape.array(dtype, dims))
    module = module_of(
        [x], [ops.reduce(x, ops.literal(0, dtype), dimensions=axes, to_apply=combiner(ops.add, dtype))]
    )
    exact = values.astype(np.clongdouble).sum(axes)
    # One lucky rounding in NumPy's sum should not set the bar.
    allowed = max(abs(values.sum(axes) / exact - 1).max(), 2 * np.finfo(dtype).eps)
    for (got,) in (ops.evaluate(module.entry, values), compile_module(module).call(values)):
        assert abs(got / exact - 1).max() <= allowed
