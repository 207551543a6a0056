"""What is fused into one loop nest or one row kernel, and what must not be."""

import pytest

from tests.passes.kernels import kernels

X = "x = f32[64,32] parameter(0)  zero = f32[] constant(0)"
XY = f"{X}  y = f32[64,32] parameter(1)"


def total(name, operand, axis, dims=(64, 32)):
    """The sums along an axis as `name`s, and broadcast again as `name`."""
    return f"""
        {name}s = f32[{dims[1 - axis]}] reduce({operand}, zero), dimensions={{{axis}}}, to_apply=sum
        {name} = f32[{dims[0]},{dims[1]}] broadcast({name}s), dimensions={{{1 - axis}}}"""


def centred(dims, axis):
    shape = f"f32[{dims[0]},{dims[1]}]"
    start = f"x = {shape} parameter(0)  zero = f32[] constant(0)"
    return f"{start} {total('t', 'x', axis, dims)}  r = {shape} subtract(x, t)"


def test_producers_fuse_through_views_into_a_reduction():
    assert kernels(f"""{X}  y = f32[32,64] parameter(1)
        t = f32[64,32] transpose(y), dimensions={{1,0}}  p = f32[64,32] multiply(x, t)
        r = f32[64] reduce(p, zero), dimensions={{1}}, to_apply=sum""") == [
        "reduce(multiply(x, transpose(y)), 0)"
    ]


def test_siblings_that_read_the_same_array_share_a_nest():
    assert kernels(f"""{X}  low = f32[] constant(-inf)
        a = f32[64] reduce(x, zero), dimensions={{1}}, to_apply=sum
        b = f32[64] reduce(x, low), dimensions={{1}}, to_apply=max
        r = (f32[64], f32[64]) tuple(a, b)""") == ["reduce(x, 0); reduce(x, -inf)"]


def test_unrelated_results_do_not_share_a_nest():
    assert kernels(f"""{XY}  a = f32[64,32] negate(x)  b = f32[64,32] abs(y)
        r = (f32[64,32], f32[64,32]) tuple(a, b)""") == ["negate(x)", "abs(x)"]


def test_reductions_along_different_axes_do_not_share_a_nest():
    body = f"{X} {total('a', 'x', 0)} {total('b', 'x', 1)}  r = (f32[32], f32[64]) tuple(as, bs)"
    assert kernels(body) == ["reduce(x, 0)"] * 2


def test_a_result_is_written_by_the_nest_that_reduces_it():
    body = f"{XY}  p = f32[64,32] multiply(x, y) {total('t', 'p', 1)}  r = (f32[64,32], f32[64]) tuple(p, ts)"
    assert kernels(body) == ["multiply(x, y); reduce(multiply(x, y), 0)"]


@pytest.mark.parametrize(
    ("opcode", "wanted"),
    [
        ("negate", ["multiply(slice(negate(x)), slice(negate(x)))"]),
        ("sine", ["sine(x)", "multiply(slice(x), slice(x))"]),
    ],
)
def test_only_cheap_values_are_computed_twice(opcode, wanted):
    body = f"""x = f32[1000] parameter(0)  v = f32[1000] {opcode}(x)
        a = f32[999] slice(v), slice={{[0:999]}}  b = f32[999] slice(v), slice={{[1:1000]}}
        p = f32[999] multiply(a, b)  r = pred[999] is-finite(p)"""
    assert kernels(body) == [*wanted[:-1], f"is-finite({wanted[-1]})"]


def test_a_costly_value_is_not_recomputed_for_each_row():
    assert kernels(f"""{X}  y = f32[32] parameter(1)  q = f32[32] sqrt(y)  d = f32[32] divide(q, y)
        b = f32[64,32] broadcast(d), dimensions={{1}}  r = f32[64,32] multiply(x, b)""") == [
        "divide(sqrt(x), x)",
        "multiply(x, broadcast(y))",
    ]


def test_siblings_do_not_share_a_nest_around_a_library_call():
    assert kernels("""x = f32[32,32] parameter(0)  a = f32[32,32] abs(x)
        p = f32[32,32] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        r = f32[32,32] subtract(p, a)""") == ["abs(x)", "numpy.matmul", "subtract(x, y)"]


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "dtype", "blas"),
    [
        (32, 32, 32, "f32", True),
        (32, 32, 32, "s32", True),
        (32, 32, 32, "pred", False),
        (1, 64, 64, "f32", False),
        (64, 3, 64, "f32", False),
        (8, 8, 8, "f32", False),
    ],
)
def test_thin_tiny_and_boolean_products_are_fused(rows, depth, columns, dtype, blas):
    (kernel,) = (
        kernels(f"""x = {dtype}[{rows},{depth}] parameter(0)  y = {dtype}[{depth},{columns}] parameter(1)
        r = {dtype}[{rows},{columns}] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}""")
    )
    assert (kernel == "numpy.matmul") == blas


@pytest.mark.parametrize(("step", "wanted"), [(1, ["numpy.matmul"]), (2, ["copy(slice(x))", "numpy.matmul"])])
def test_blas_is_given_a_copy_only_where_strides_will_not_do(step, wanted):
    body = f"""x = f32[40,80] parameter(0)  y = f32[32,32] parameter(1)
        s = f32[32,32] slice(x), slice={{[3:35], [5:{5 + 32 * step}:{step}]}}
        r = f32[32,32] dot(s, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}"""
    assert kernels(body) == wanted


@pytest.mark.parametrize(("length", "unrolled"), [(3, True), (8, False)])
def test_short_reductions_are_spelled_out(length, unrolled):
    assert ("reduce" not in str(kernels(centred((64, length), 1)))) == unrolled


def test_stages_that_keep_to_their_rows_become_one_kernel():
    assert kernels(centred((64, 32), 1)) == [["reduce(x, 0)", "subtract(x, broadcast(y))"]]


def test_a_total_over_all_rows_may_end_a_row_kernel():
    body = f"{centred((64, 32), 1)}  u = f32[32] reduce(r, zero), dimensions={{0}}, to_apply=sum"
    assert kernels(body) == [["reduce(x, 0)", "reduce(subtract(x, broadcast(y)), 0)"]]


@pytest.mark.parametrize(
    ("dims", "axis"), [((64, 32), 0), ((8, 20000), 1), ((2, 10000), 1)], ids=["columns", "long", "few"]
)
def test_rows_that_do_not_fuse(dims, axis):
    assert kernels(centred(dims, axis)) == ["reduce(x, 0)", "subtract(x, broadcast(y))"]


def test_a_stage_that_needs_other_rows_stays_apart():
    assert kernels(f"""{X} {total("t", "x", 1)}  v = f32[64] reverse(ts), dimensions={{0}}
        b = f32[64,32] broadcast(v), dimensions={{0}}  r = f32[64,32] subtract(x, b)""") == [
        "reduce(x, 0)",
        "subtract(x, broadcast(reverse(y)))",
    ]
