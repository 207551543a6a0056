"""The records as functions, and the operations that are defined by others, against their definitions."""

import functools
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracejit
from tests.ops.arrays import special_values
from tests.ops.both_ways import assert_gives, both_ways
from tools import ops_page
from tracejit import ops
from tracejit.hlo import Shape, ShapeError
from tracejit.passes.pipeline import passes_by_name

few = settings(max_examples=settings.default.max_examples // 4)
seeds = st.integers(0, 2**32).map(np.random.default_rng)
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_the_page_is_made_from_the_docstrings():
    assert ops_page.PAGE.read_text(encoding="utf-8") == ops_page.page(), "run python -m tools.ops_page"


def test_the_page_s_examples_run():
    space = {}
    for block in ops_page.PAGE.read_text(encoding="utf-8").split("```python\n")[1:]:
        exec(block.partition("```")[0], space)
    assert space["result"].flags.f_contiguous


def test_every_pass_is_in_the_manual():
    manual = ops_page.PAGE.with_name("hlo.md").read_text(encoding="utf-8")
    names = passes_by_name().keys()
    assert not {name for name in names if f"\n| `{name}` |" not in manual}


def test_numbers_take_their_partners_types():
    def function(x, small, number):
        return (
            ops.add(x, ops.convert(ops.clamp(0, number, 1.5), dtype=x.dtype)),
            ops.add(x, number),
            ops.select(x > 2, 0, x),
            ops.reduce(x, small, 0, 1, dimensions=[0, 1], to_apply=lambda a, b, c, d: (a + c, b * d)),
            ops.dynamic_slice(small, 300, number, dynamic_slice_sizes=np.array([1, 2])),
            ops.xor(small.astype(np.uint64), 2**63),
        )

    small = X.astype(np.int8) + 1
    wanted = [
        X + 1,
        X + 1,
        X * (X <= 2),
        X.sum(),
        small.prod(dtype="b"),
        small[1:, 1:],
        small.astype("L") + 2**63,
    ]
    assert_gives(wanted, function, X, small, 1)


def test_results_are_new_arrays_in_c_order():
    for result in both_ways(lambda x: ops.transpose(x, dimensions=[1, 0]), X):
        assert result.flags.c_contiguous and result.flags.writeable and not np.shares_memory(result, X)


def test_what_a_computation_reads_from_outside_is_guarded():
    factor = 2.0
    compiled = tracejit.jit(lambda x: ops.map_(x, to_apply=lambda a: a * factor), strict=True)
    for factor in (2.0, 3.0):
        np.testing.assert_array_equal(compiled(X), X * factor, strict=True)


def test_a_computation_that_reads_an_array_falls_back():
    with pytest.warns(tracejit.FallbackWarning, match="reads an array that is not among its arguments"):
        result = tracejit.jit(lambda x: ops.map_(x, to_apply=lambda a: a + x.sum()))(X)
    np.testing.assert_array_equal(result, X + 15, strict=True)


@pytest.mark.parametrize(
    "effect", [lambda seen, a: seen.append(a), lambda seen, a: seen.pop(), lambda seen, a: print(a)]
)
@pytest.mark.parametrize("wrap", [lambda f: f, functools.partial(tracejit.jit, strict=True)])
@pytest.mark.parametrize("is_local", [False, True])
def test_a_computation_has_no_effects(effect, wrap, is_local):
    def function(x, given):
        seen = [1] if is_local else given
        return ops.map_(x, to_apply=lambda a: (effect(seen, a), a)[1]), seen

    with pytest.raises(tracejit.CompileError, match="has effects"):
        wrap(function)(X, [1])


def test_a_computation_may_read_containers():
    table = {"weights": [2, 3]}
    assert_gives([X * 5], lambda x: ops.map_(x, to_apply=lambda a: a * sum(table["weights"]) * len(table)), X)


def test_pickles_keep_records():
    assert pickle.loads(pickle.dumps([ops.add, ops.collapse])) == [ops.add, ops.collapse]


def _halvings(n, base):
    count = n * 0
    while n > 1:
        n, count = n // base, count + 1
    return count


def test_computations_may_branch_loop_and_return_tuples():
    def function(n):
        return (
            ops.map_(n, 2, to_apply=_halvings),
            ops.reduce(n, 0, dimensions=[1], to_apply=lambda a, b: a if a > b else b),
            ops.call((n, 1), n, to_apply=lambda pair, m: (pair[0].T, (m + pair[1],))),
            ops.conditional(
                n.sum() > 0, n, true_computation=lambda m: (m,), false_computation=lambda m: (-m,)
            ),
        )

    n = np.array([[1, 2, 9], [64, 5, 0]])
    assert_gives([np.array([[0, 1, 3], [6, 2, 0]]), n.max(1), n.T, n + 1, n], function, n)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.add(X, X.T), ShapeError, "dimensions differ"),
        (lambda: ops.add(X.astype(int), 0.5), ShapeError, "element types differ"),
        (lambda: ops.add(X.astype(np.int8), 300), OverflowError, "300"),
        (lambda: ops.negate("a"), ShapeError, "not an HLO element type"),
        (lambda: ops.reverse(X), TypeError, "needs the attribute dimensions"),
        (lambda: ops.reverse(X, axis=[0]), TypeError, "has no attribute axis"),
        (lambda: ops.reverse(X, dimensions=0), TypeError, "dimensions must be a sequence of integers"),
        (lambda: ops.collapse(X, dimensions=[1, 0]), ShapeError, "not consecutive"),
        (lambda: ops.topk(X, k=4), ShapeError, "does not have 4 elements"),
        (lambda: ops.sort(X, dimensions=[0], to_apply=ops.add), ShapeError, "must return pred"),
        (lambda: ops.map_(X, to_apply=3), TypeError, "needs a function"),
        (lambda: ops.map_(X, to_apply=lambda a, b: a), TypeError, "argument"),
        (lambda: ops.map_(X, to_apply=lambda a: int(a)), tracejit.CompileError, "may raise"),
        (lambda: ops.reduce(1, 0, dimensions=[], to_apply=np.gcd), ShapeError, "must be elementwise"),
        (lambda: ops.pad(X, 0, padding=[(1, 1)] * 2), TypeError, "three integers for each dimension"),
        (lambda: ops.cholesky(X), ShapeError, "square"),
        (lambda: ops.rng_normal(0.5, 0.0, 1.0, sizes=[2]), ShapeError, "the key must be"),
        (lambda: tracejit.build(ops.negate, X), TypeError, "parameter 0 must be a Shape"),
        (
            lambda: tracejit.build(ops.negate, Shape.array("f", [2]), layouts={0: [1]}),
            ValueError,
            "permutation",
        ),
    ],
)
def test_bad_calls_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", "efd")
def test_formulas(dtype):
    x = np.concatenate(
        [special_values(np.dtype(dtype)), np.linspace(-7, 7, 4001), [0.5, -1.5, 2.5]], dtype=dtype
    )
    with np.errstate(all="ignore"):
        wide = x.astype(np.longdouble)
        exact = [np.vectorize(math.erf)(x.astype(float)), 1 / np.sqrt(wide), 1 / (1 + np.exp(-wide))]
        rounded = np.where(abs(wide - np.trunc(wide)) == 0.5, wide + np.sign(wide) / 2, np.rint(wide)).astype(
            dtype
        )
    for *results, away in both_ways(
        lambda x: (ops.erf(x), ops.rsqrt(x), ops.logistic(x), ops.round_nearest_afz(x)), x
    ):
        np.testing.assert_array_equal(away, rounded, strict=True)
        for got, want in zip(results, exact, strict=True):
            np.testing.assert_allclose(got, want, rtol=3 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)


def test_bit_formulas():
    n = np.array([0, 1, -1, 255, 2**40, -(2**63)])
    x = np.random.default_rng(0).normal(0, 40000, 500).astype(np.float32)
    order = np.array([-np.nan, -np.inf, -1, -0.0, 0, 1, np.inf, np.nan])
    with np.errstate(over="ignore"):
        wanted = [
            np.array([64, 63, 0, 56, 23, 0]),
            x.astype("e").astype("f"),
            x.clip(-5, 9),
            ~np.tri(8, dtype=bool),
        ]
    assert_gives(
        wanted,
        lambda n, x, a: (
            ops.count_leading_zeros(n),
            ops.reduce_precision(x, exponent_bits=5, mantissa_bits=10),
            ops.clamp(-5, x, 9),
            ops.compare(a.T, a, direction="LT", type="TOTALORDER"),
        ),
        *(n, x, np.tile(order, (8, 1))),
    )


COMPARATORS = [
    lambda a, b, c, d: a < b,
    lambda a, b, c, d: b < a,
    lambda a, b, c, d: abs(a) > abs(b),
    lambda a, b, c, d: (c & 1 == 0) < (d & 1 == 0),
    lambda a, b, c, d: a < b or (a == b and c > d),
]


@pytest.mark.parametrize("before", COMPARATORS)
@settings(max_examples=settings.default.max_examples // 7)
@given(seeds, st.sampled_from([(131, 2), (5, 3), (1, 2), (0, 2), (33, 4)]), st.sampled_from("dfbL"))
def test_sorts_are_stable(before, rng, dims, dtype):
    x = rng.choice(np.nan_to_num(special_values(np.dtype(dtype))), dims)
    y, order = rng.integers(0, 9, dims), np.zeros(dims, int)
    for column, (a, b) in enumerate(zip(x.T, y.T)):

        def compare(i, j, a=a, b=b):
            return -int(before(a[i], a[j], b[i], b[j]))

        with np.errstate(over="ignore"):
            order[:, column] = sorted(range(len(a)), key=functools.cmp_to_key(compare))
    wanted = [np.take_along_axis(each, order, 0) for each in (x, y)]
    assert_gives(wanted, lambda x, y: ops.sort(x, y, dimensions=[0], to_apply=before), x, y)


def test_top_k_goes_to_numpy_s_sort():
    x = np.random.default_rng(0).integers(-9, 9, (3, 200)).astype(np.float32)
    order = np.argsort(x, stable=True)[:, :4].astype(np.int32)
    assert_gives([np.sort(x)[:, :4], order], function := lambda x: ops.topk(x, k=4, largest=False), x)
    text = tracejit.jit(function).lower(x).compile().as_text()
    assert "numpy.sort" in text and "while" not in text


@pytest.mark.parametrize(
    "combine", [lambda a, b, c, d: (a + c, d), lambda a, b, c, d: (c, d) if c > a else (a, b)]
)
@settings(max_examples=settings.default.max_examples // 7)
@given(seeds)
def test_scatter_of_two_batched_arrays(combine, rng):
    x, y, at = rng.random((2, 5)), rng.integers(0, 9, (2, 5)), rng.integers(-1, 6, (2, 7))
    u, v = rng.random((2, 7, 2)), rng.integers(0, 9, (2, 7, 2))
    a, b = x.copy(), y.copy()
    for row, number, offset in np.ndindex(u.shape):
        if 0 <= at[row, number] <= 3:
            place, update = (row, at[row, number] + offset), (row, number, offset)
            a[place], b[place] = combine(a[place], b[place], u[update], v[update])
    numbers = {"update_window_dims": [2], "inserted_window_dims": [], "scatter_dims_to_operand_dims": [1]}
    numbers |= {"index_vector_dim": 2, "input_batching_dims": [0], "scatter_indices_batching_dims": [0]}
    assert_gives([a, b], lambda *xs: ops.scatter(*xs, to_apply=combine, **numbers), x, y, at, u, v)


def test_triangular_matrices():
    rng = np.random.default_rng(0)
    lower, b = np.tril(rng.random((2, 6, 6))) + np.eye(6), rng.random((2, 6, 3))
    square = lower @ lower.mT
    square[1, 3, 3] = -1

    def function(square, a, b):
        return ops.cholesky(square, lower=True), ops.triangular_solve(a, b, left_side=True, lower=True)

    for factor, solution in both_ways(function, square, lower + np.triu(np.full((6, 6), np.nan), 1), b):
        np.testing.assert_allclose(factor, [lower[0], np.tril(np.full((6, 6), np.nan))], rtol=1e-12)
        np.testing.assert_allclose(lower @ solution, b, rtol=1e-12)


@pytest.mark.parametrize("dtype", "fd")
def test_generators_give_the_same_bits_everywhere_and_the_right_distributions(dtype):
    stats = pytest.importorskip("scipy.stats")

    def draw(key, one):
        return (
            ops.rng_uniform(key, -one, 3, sizes=[200, 500]),
            ops.rng_normal(key, one, 2, sizes=[100_000]),
            ops.rng_uniform(key, np.int8(-100), 100, sizes=[100_000]),
            ops.rng_bernoulli(key, one / 4, sizes=[100_000]),
        )

    outside, (uniform, normal, integers, coins) = both_ways(draw, np.int64(7), np.dtype(dtype).type(1))
    assert [x.tobytes() for x in outside] == [x.tobytes() for x in (uniform, normal, integers, coins)]
    assert stats.kstest(uniform.ravel(), "uniform", (-1, 4)).pvalue > 0.001
    assert stats.kstest((normal - 1) / 2, "norm").pvalue > 0.001
    assert (integers.min(), integers.max()) == (-100, 99)
    assert stats.chisquare(np.bincount(integers.astype(int) + 100)).pvalue > 0.001
    assert stats.binomtest(int(coins.sum()), coins.size, 0.25).pvalue > 0.001


def test_uniform_stays_inside_extreme_bounds():
    largest = np.finfo(float).max
    assert 0.4 < (ops.rng_uniform(0, -largest, largest, sizes=[999]) > 0).mean() < 0.6
    assert 0.4 < (ops.rng_uniform(0, -(2**63), 2**63 - 1, sizes=[999]) > 0).mean() < 0.6
    assert (ops.rng_uniform(0, 1.0, np.nextafter(1, 2), sizes=[99]) == 1).all()


@few
@given(st.permutations(range(3)), st.permutations(range(3)))
def test_a_built_module_honours_layouts(taken, given_back):
    x = np.arange(24.0).reshape(2, 3, 4)
    shape = Shape.array(float, x.shape, taken)
    module = tracejit.build(lambda x: (ops.add(x, 1), (x,)), shape, layouts={0: given_back})
    assert f"({shape})->" in module.as_text()
    more, (same,) = module.compile()(x)
    np.testing.assert_array_equal([more, same], [x + 1, x])
    assert more.strides == Shape.array(float, x.shape, given_back).strides and same.flags.c_contiguous
