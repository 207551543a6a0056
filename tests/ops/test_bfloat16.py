"""bfloat16, evaluated and compiled, against ml_dtypes."""

import numpy as np
import pytest

import tracejit
from tests.ops.both_ways import leaves
from tracejit import ops
from tracejit.hlo import Shape

BF16 = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
EVERY = np.arange(2**16, dtype=np.uint16).view(BF16)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_built_gives(wanted, body, *arguments):
    module = tracejit.build(body, *(Shape.array(x.dtype, x.shape) for x in arguments))
    for results in (body(*arguments), tracejit.from_hlo(module.as_text()).compile()(*arguments)):
        for got, want in zip(leaves(results), wanted, strict=True):
            assert got.dtype == want.dtype
            np.testing.assert_array_equal(got.astype(float), want.astype(float), strict=True)


def test_each_result_is_rounded():
    rng = np.random.default_rng(0)
    a, b, wide = EVERY, rng.permutation(EVERY), rng.integers(0, 2**32, 2**16, np.uint32).view(np.float32)
    wanted = [
        a * b + a,
        np.sqrt(a),
        a < b,
        wide.astype(BF16),
        a.astype(float),
        a.view(np.int16),
        a * BF16.type(0.1),
    ]

    def body(a, b, wide):
        return (
            ops.add(ops.multiply(a, b), a),
            ops.sqrt(a),
            ops.compare(a, b, direction="LT"),
            ops.convert(wide, dtype=BF16),
            ops.convert(a, dtype=float),
            ops.bitcast_convert(a, dtype=np.int16),
            ops.multiply(a, 0.1),
        )

    assert_built_gives(wanted, body, a, b, wide)


def test_computations_loops_and_products():
    x = np.random.default_rng(0).integers(-4, 5, (3, 64)).astype(BF16)
    scalar, wide = Shape.array(BF16), x.astype(np.float32)
    less = ops.computation("less", [scalar] * 2, lambda a, b: ops.compare(a, b, direction="LT"))
    state = [Shape.array(BF16, x.shape), scalar]
    going = ops.computation("going", state, lambda x, n: ops.compare(n, 3, direction="LT"))
    step = ops.computation("step", state, lambda x, n: (ops.add(x, x), ops.add(n, 1)))
    wanted = [
        wide.sum(1),
        np.sort(wide),
        wide @ wide.T,
        np.pad(wide, 1),
        wide * 8,
        np.float32(3),
        np.sort(wide)[:, :-3:-1],
    ]

    def body(x):
        return (
            ops.reduce(x, 0, dimensions=[1], to_apply=ops.add),
            ops.sort(x, dimensions=[1], to_apply=less),
            ops.dot(x, x, lhs_contracting_dims=[1], rhs_contracting_dims=[1]),
            ops.pad(x, 0, padding=[(1, 1, 0)] * 2),
            ops.while_(x, BF16.type(0), condition=going, body=step),
            ops.get_tuple_element(ops.topk(x, k=2), index=0),
        )

    assert_built_gives([each.astype(BF16) for each in wanted], body, x)


def test_long_sums_do_not_stall():
    ones = np.ones(4096, BF16)
    assert_built_gives([BF16.type(4096)], lambda x: ops.reduce(x, 0, dimensions=[0], to_apply=ops.add), ones)


def test_jit_falls_back():
    with pytest.warns(tracejit.FallbackWarning, match="bfloat16"):
        assert tracejit.jit(lambda x: ops.add(x, 1))(np.ones(2, BF16)).tolist() == [2, 2]
