import numpy as np
import pytest

from tests.ops.builders import combiner
from tests.ops.compiled import assert_matches_evaluator, compile_module
from tests.ops.primitives.test_ops import module_of
from tests.passes.text import after
from tracejit import ops
from tracejit.hlo import Shape, ShapeError
from tracejit.passes.lowering import complex_expansion
from tracejit.passes.rewriting.patterns import full_like

DTYPE = np.dtype(np.complex128)
UNITS = np.random.default_rng(0).choice([1, 1j, -1, -1j, 1 + 1j], (3, 41))


def parameter(number, array):
    return ops.parameter(number=number, shape=Shape.array(array.dtype, array.shape))


def test_parts_are_not_joined_between_operations():
    body = "x = c64[9] parameter(0)  a = c64[9] negate(x)  b = c64[9] add(a, x)  c = f32[9] imag(b)"
    assert after(complex_expansion.run, body) == "add(negate(imag(x)), imag(x))"


@pytest.mark.parametrize(("op", "identity", "reductions"), [(ops.add, 0, 2), (ops.multiply, 1, 1)])
def test_parts_that_never_meet_are_reduced_apart(op, identity, reductions):
    x = parameter(0, UNITS)
    total = ops.reduce(x, ops.literal(identity, DTYPE), dimensions=(1,), to_apply=combiner(op, DTYPE))
    # The signs of a product's zeros depend on the order.
    module = module_of([x], [ops.add(total, full_like(total, 0))])
    assert sum(i.op is ops.reduce for i in complex_expansion.run(module).entry.instructions) == reductions
    assert_matches_evaluator(compile_module(module), module, [UNITS])


def scatter_module(op, arguments):
    parameters = [parameter(*each) for each in enumerate(arguments)]
    numbers = {"inserted_window_dims": (0,), "scatter_dims_to_operand_dims": (0,), "index_vector_dim": 1}
    scatter = ops.scatter(*parameters, update_window_dims=(), to_apply=combiner(op, DTYPE), **numbers)
    return module_of(parameters, [scatter])


@pytest.mark.parametrize("op", [ops.multiply, ops.divide])
def test_a_scatter_combines_both_parts_at_once(op):
    arguments = [UNITS[0], np.arange(41) % 5, UNITS[1]]
    module = scatter_module(op, arguments)
    assert_matches_evaluator(compile_module(module), module, arguments)


def test_a_combiner_cannot_call_a_library():
    with pytest.raises(ShapeError, match=r"combiner power needs numpy\.power"):
        compile_module(scatter_module(ops.power, [UNITS[0], np.arange(41), UNITS[1]]))


@pytest.mark.parametrize("op", [ops.multiply, ops.tanh])
def test_a_loop_carries_a_complex_scalar(op):
    start = np.array(0.3 - 0.2j)

    def step(count, z):
        following = ops.add(op(*[z] * op.arity), full_like(z, 0.1 + 0.4j))
        return ops.add(count, full_like(count, 1)), following

    z, shapes = parameter(0, start), [Shape.array(np.int64), Shape(DTYPE)]
    more = ops.computation("more", shapes, lambda n, _: ops.compare(n, full_like(n, 50), direction="LT"))
    loop = ops.while_(ops.literal(0, np.int64), z, condition=more, body=ops.computation("step", shapes, step))
    module = module_of([z], [ops.get_tuple_element(loop, index=1)])
    assert_matches_evaluator(compile_module(module), module, [start])
