"""The functions of `tracejit.ops`, outside `jit` and inside, against `jax.lax`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ops.both_ways import both_ways, leaves
from tracejit import ops

jax = pytest.importorskip("jax")
lax = jax.lax

# Each example is compiled twice.
few = settings(max_examples=settings.default.max_examples // 4)
seeds = st.integers(0, 2**32).map(np.random.default_rng)
shapes = st.lists(st.sampled_from([3, 1, 2, 5, 17]), min_size=1, max_size=3).map(tuple)
floats, integers = st.sampled_from("fd"), st.sampled_from("ilbBIL")
reals = floats | integers
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, np.inf, -np.inf, np.nan, -np.nan, 1e30, 70000]


@pytest.fixture(autouse=True, scope="module")
def wide_types():
    with jax.enable_x64():
        yield


def values(rng, dims, dtype, special=False):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        bits = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, dims, dtype, endpoint=True)
        return np.asarray(bits >> rng.integers(0, 8 * dtype.itemsize, dims, dtype))
    x = rng.normal(0, 2, dims) + (1j * rng.normal(size=dims) if dtype.kind == "c" else 0)
    return np.where(special & (rng.random(dims) < 0.3), rng.choice(SPECIAL, dims), x).astype(dtype)


def agree(ours, theirs, *arguments, ulp=0, scale=0):
    wanted = leaves(jax.jit(theirs)(*arguments))
    for results in both_ways(ours, *arguments):
        for got, want in zip(leaves(results), map(np.asarray, wanted), strict=True):
            bound = ulp * np.finfo(want.dtype).eps if ulp and want.dtype.kind in "fc" else 0
            if bound:
                np.testing.assert_allclose(got, want, rtol=bound, atol=bound * scale, strict=True)
            else:
                np.testing.assert_array_equal(got, want, strict=True)
            if not scale:  # or else a zero may be the rounding error of larger terms
                assert_same_zeros(got, want)


def assert_same_zeros(got, want):
    """NumPy's own assertions take 0.0 and -0.0 as equal."""
    zeros = (got == 0) & (want == 0)
    np.testing.assert_array_equal(np.signbit(got) & zeros, np.signbit(want) & zeros, "a zero's sign differs")


SAME_NAMES = "ceil floor sqrt rsqrt logistic erf log tan tanh cbrt sign is_finite"
ON_FLOATS = {name: name for name in SAME_NAMES.split()} | {
    **{"absolute": "abs", "negate": "neg", "sine": "sin", "cosine": "cos", "exponential": "exp"},
    **{"exponential_minus_one": "expm1", "round_nearest_afz": "round", "atan2": "atan2", "power": "pow"},
}
ON_REALS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "remainder": "rem"} | {
    "maximum": "max",
    "minimum": "min",
}
ON_INTEGERS = {name: name for name in ("shift_left", "shift_right_arithmetic", "shift_right_logical")} | {
    **{name + "_" * (name != "xor"): f"bitwise_{name}" for name in ("and", "or", "xor", "not")},
    **{"popcnt": "population_count", "count_leading_zeros": "clz"},
}


def reference(name):
    """The function of `lax`, but for the one difference that is meant: of two zeros, the second wins."""
    function = getattr(lax, name)
    if name in ("max", "min"):
        return lambda a, b: lax.select((a == 0) & (b == 0), b, function(a, b))
    return function


def agree_elementwise(names, *operands):
    pairs = [(getattr(ops, ours), reference(theirs)) for ours, theirs in names.items()]
    records = [(op, op.arity) for op, _ in pairs]
    agree(
        lambda *xs: [op(*xs[:arity]) for op, arity in records],
        lambda *xs: [theirs(*xs[: op.arity]) for op, theirs in pairs],
        *operands,
        ulp=8,
    )


@pytest.mark.parametrize("dtype", "fd")
def test_of_two_zeros_the_second_wins_as_in_numpy_where_xla_orders_them(dtype):
    a, b = np.array([[0.0, -0.0], [-0.0, 0.0]], dtype)
    for results in both_ways(lambda a, b: (ops.maximum(a, b), ops.minimum(a, b)), a, b):
        assert np.signbit(results).tolist() == [[True, False], [True, False]]
    assert np.signbit([lax.max(a, b), lax.min(a, b)]).tolist() == [[False, False], [True, True]]


@pytest.mark.parametrize("dtype", "fd")
def test_every_pair_of_special_values(dtype):
    agree_elementwise(ON_FLOATS | ON_REALS, *np.meshgrid(np.array(SPECIAL, dtype), np.array(SPECIAL, dtype)))


@pytest.mark.parametrize(
    ("names", "dtypes"), [(ON_FLOATS, floats), (ON_REALS, reals), (ON_INTEGERS, integers)]
)
@few
@given(data=st.data(), rng=seeds, dims=shapes)
def test_elementwise(names, dtypes, data, rng, dims):
    dtype = data.draw(dtypes)
    agree_elementwise(names, *(values(rng, dims, dtype, special=True) for _ in range(2)))


@few
@given(seeds, shapes, reals, st.sampled_from(["EQ", "LT", "LE"]))
def test_comparing_and_choosing(rng, dims, dtype, direction):
    total = {"EQ": lax.eq_to_p, "LT": lax.lt_to_p, "LE": lax.le_to_p}[direction]
    agree(
        lambda a, b, c: (
            ops.select(ops.compare(a, b, direction=direction), a, c),
            ops.compare(a, b, direction=direction, type="TOTALORDER"),
            ops.clamp(c, a, b),
            ops.convert(a, dtype=np.int16),
        ),
        lambda a, b, c: (
            lax.select(getattr(lax, direction.lower())(a, b), a, lax.broadcast(c, dims)),
            total.bind(a, b),
            reference("min")(reference("max")(lax.broadcast(c, dims), a), b),
            lax.convert_element_type(a, np.int16),
        ),
        *(values(rng, each, dtype, special=True) for each in (dims, dims, ())),
    )


@few
@given(seeds, floats, st.lists(st.tuples(st.integers(1, 12), st.integers(0, 54)), min_size=6, max_size=6))
def test_reduce_precision(rng, dtype, formats):
    formats = [*formats, (5, 10), (8, 7), (4, 0)]
    agree(
        lambda x: [ops.reduce_precision(x, exponent_bits=e, mantissa_bits=m) for e, m in formats],
        lambda x: [lax.reduce_precision(x, e, m) for e, m in formats],
        values(rng, 300, dtype, special=True) * (2.0 ** rng.integers(-20, 20, 300)).astype(dtype),
    )


@few
@given(seeds, shapes, reals)
def test_movement(rng, dims, dtype):
    rank = len(dims)
    order, sizes = rng.permutation(rank).tolist(), [int(rng.integers(1, n + 1)) for n in dims]
    padding = [(int(rng.integers(-1, 3)), int(rng.integers(0, 3)), int(rng.integers(3))) for _ in dims]
    bounds = [(n - size, n, int(rng.integers(1, 3))) for n, size in zip(dims, sizes)]
    first = order[0]
    agree(
        lambda x, y, *at: (
            ops.broadcast(x, sizes=[2, *dims], dimensions=range(1, rank + 1)),
            ops.collapse(x, dimensions=range(first, rank)),
            ops.concatenate(x, x, dimensions=[first]),
            ops.pad(x, 7, padding=padding),
            ops.reshape(ops.transpose(x, dimensions=order), sizes=dims),
            ops.reverse(x, dimensions=order[1:]),
            ops.slice_(x, slice=bounds),
            ops.dynamic_slice(x, *at, dynamic_slice_sizes=sizes),
            ops.dynamic_update_slice(x, y, *at),
        ),
        lambda x, y, *at: (
            lax.broadcast(x, [2]),
            lax.collapse(x, first, rank),
            lax.concatenate([x, x], first),
            lax.pad(x, x.dtype.type(7), padding),
            lax.reshape(x, dims, order),
            lax.rev(x, order[1:]),
            lax.slice(x, *zip(*bounds)),
            lax.dynamic_slice(x, at, sizes, allow_negative_indices=False),
            lax.dynamic_update_slice(x, y, at, allow_negative_indices=False),
        ),
        values(rng, dims, dtype),
        values(rng, sizes, dtype),
        *rng.integers(-2, 6, rank),
    )


@few
@given(seeds, shapes, st.sampled_from("il"))
def test_reduce_and_dot(rng, dims, dtype):
    axes = rng.permutation(len(dims)).tolist()
    summed, batch = axes[:1], axes[1:2]
    numbers = {"lhs_contracting_dims": summed, "rhs_contracting_dims": summed}
    numbers |= {"lhs_batch_dims": batch, "rhs_batch_dims": batch}
    agree(
        lambda x, y: (
            ops.reduce(x, y, 0, 1, dimensions=axes[:2], to_apply=lambda a, b, c, d: (a ^ c, b * d)),
            ops.dot(x, y, **numbers),
        ),
        lambda x, y: (
            lax.reduce(
                (x, y), (x.dtype.type(0), x.dtype.type(1)), lambda a, b: (a[0] ^ b[0], a[1] * b[1]), axes[:2]
            ),
            lax.dot_general(x, y, ((summed, summed), (batch, batch))),
        ),
        *(values(rng, dims, dtype) for _ in range(2)),
    )


@few
@given(seeds, st.sampled_from([(7,), (3, 45), (200, 2), (1,), (2, 0)]), reals)
def test_sort_and_top_k(rng, dims, dtype):
    axis, k = int(rng.integers(len(dims))), int(rng.integers(dims[-1] + 1))
    # JAX's sort takes all zeros and all NaNs as equal.
    x = rng.choice(values(rng, 20, dtype, special=True), dims)
    agree(
        lambda x, tame, y: (
            ops.sort(tame, y, dimensions=[axis], to_apply=lambda a, b, *_: a < b),
            ops.sort(tame, y, dimensions=[axis], to_apply=lambda a, b, c, d: a < b or (a == b and c < d)),
            ops.topk(x, k=k),
        ),
        lambda x, tame, y: (
            lax.sort((tame, y), axis),
            lax.sort((tame, y), axis, num_keys=2),
            lax.top_k(x, k),
        ),
        x,
        np.nan_to_num(x),
        values(rng, dims, "h"),
    )


@few
@given(seeds, st.sampled_from("bil"), st.integers(0, 1), st.integers(1, 3))
def test_batched_gather_and_scatter(rng, dtype, batch, width):
    """The operand's dimensions are the indexed one, the batch and the window."""
    x, at = values(rng, (6, 4, 3), "i"), rng.integers(-2, 8, [(4, 5, 1), (5, 4, 1)][batch]).astype(dtype)
    gathering = lax.GatherDimensionNumbers((1,), (0,), (0,), (1,), (batch,))
    scattering = lax.ScatterDimensionNumbers((1,), (0,), (0,), (1,), (batch,))
    gather, scatter = gathering._asdict(), scattering._asdict()
    scatter["input_batching_dims"] = scatter.pop("operand_batching_dims")
    agree(
        lambda x, at, u: (
            ops.gather(x, at, slice_sizes=[1, 1, width], index_vector_dim=2, **gather),
            ops.scatter(x, at, u, to_apply=ops.add, index_vector_dim=2, **scatter),
        ),
        lambda x, at, u: (
            lax.gather(x, at, gathering, (1, 1, width), mode="clip"),
            lax.scatter_add(x, at, u, scattering, mode="drop"),
        ),
        x,
        at,
        values(rng, (at.shape[0], width, at.shape[1]), "i"),
    )


@few
@given(seeds, st.sampled_from([(), (2,), (2, 3)]), st.sampled_from([4, 1, 9]), st.sampled_from("dDfF"))
def test_cholesky_and_triangular_solve(rng, batch, size, dtype):
    left, lower, unit = (bool(flag) for flag in rng.integers(0, 2, 3))
    how = str(rng.choice(["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]))
    a = values(rng, (*batch, size, size), dtype) / 8 + 3 * np.eye(size, dtype=dtype)
    flags = {"left_side": left, "lower": lower, "unit_diagonal": unit}
    agree(
        lambda square, a, b: (
            ops.cholesky(np.tril(square), lower=True),
            ops.cholesky(np.triu(square)).mT.conj(),
            ops.triangular_solve(a, b, transpose_a=how, **flags),
        ),
        lambda square, a, b: (
            *[lax.linalg.cholesky(square)] * 2,
            lax.linalg.triangular_solve(
                a, b, transpose_a=how != "NO_TRANSPOSE", conjugate_a=how == "ADJOINT", **flags
            ),
        ),
        a @ a.mT.conj(),
        a,
        values(rng, (*batch, size, 3) if left else (*batch, 3, size), dtype),
        ulp=32,
        scale=1,
    )


@few
@given(st.integers(0, 2**63 - 1), shapes, floats)
def test_generators_share_threefry_with_jax(seed, dims, dtype):
    agree(
        lambda seed, key, p: (
            ops.rng_uniform(seed, p * 0, 1, sizes=dims),
            ops.rng_bernoulli(key, p, sizes=dims),
        ),
        lambda seed, key, p: (jax.random.uniform(key, dims, dtype), jax.random.bernoulli(key, p, dims)),
        np.int64(seed),
        np.array(jax.random.PRNGKey(seed)),
        np.dtype(dtype).type(0.3),
    )
