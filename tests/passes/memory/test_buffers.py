"""Reuse of memory, updates in place, and the analyses that report them."""

import pytest

from tests.passes.kernels import FIRST_IN_PLACE, checked, kernels

SQUARE, SQUARE_BYTES = "f32[24,24]", 24 * 24 * 4
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def temp_bytes(body, header=", input_output_alias={ {}: (0, {}, may-alias) }"):
    return checked(body, header).memory_analysis().temp_bytes


def test_a_chain_of_products_alternates_between_two_temporaries():
    steps = [f"p{n + 1} = {SQUARE} dot(p{n}, eye), {DOT}" for n in range(8)]
    body = f"""p0 = {SQUARE} parameter(0)  i = s32[24,24] iota(), iota_dimension=0
        j = s32[24,24] iota(), iota_dimension=1  same = pred[24,24] compare(i, j), direction=EQ
        eye = {SQUARE} convert(same)  {" ".join(steps)}"""
    assert temp_bytes(body, "") <= 3 * SQUARE_BYTES


def test_a_nest_overwrites_the_value_that_dies_in_it():
    assert (
        temp_bytes(f"x = {SQUARE} parameter(0)  p = {SQUARE} dot(x, x), {DOT}  r = {SQUARE} abs(p)", "") == 0
    )


@pytest.mark.parametrize(
    ("value", "needed"),
    [
        ("abs(x)", 0),
        ("transpose(x), dimensions={1,0}", SQUARE_BYTES),
        ("reverse(x), dimensions={1}", SQUARE_BYTES),
        (f"dot(x, x), {DOT}", SQUARE_BYTES),
    ],
)
def test_an_argument_is_overwritten_directly_only_element_by_element(value, needed):
    assert temp_bytes(f"x = {SQUARE} parameter(0)  r = {SQUARE} {value}") == needed


def test_two_arguments_swap():
    body = f"x = {SQUARE} parameter(0)  y = {SQUARE} parameter(1)  r = ({SQUARE}, {SQUARE}) tuple(y, x)"
    header = ", input_output_alias={ {0}: (0, {}, may-alias), {1}: (1, {}, may-alias) }"
    assert temp_bytes(body, header) <= SQUARE_BYTES


@pytest.mark.parametrize(("source", "needed"), [(0, 0), (500, 0), (1, 256), (63, 256), (64, 0)])
def test_an_update_is_set_aside_only_if_it_overlaps_its_source(source, needed):
    body = f"""x = f32[1000] parameter(0)  s = f32[64] slice(x), slice={{[{source}:{source + 64}]}}
        n = f32[64] negate(s)  at = s32[] constant(0)  r = f32[1000] dynamic-update-slice(x, n, at)"""
    assert temp_bytes(body) == needed


def test_an_update_of_an_argument_that_must_survive_works_on_a_copy():
    executable = checked("""x = f32[1000] parameter(0)  u = f32[8] parameter(1)  at = s32[] parameter(2)
        r = f32[1000] dynamic-update-slice(x, u, at)""")
    assert (executable.cost_analysis().kernels, executable.memory_analysis().temp_bytes) == (2, 0)


def test_the_readers_of_an_argument_run_before_its_writer():
    body = f"""x = {SQUARE} parameter(0)  n = {SQUARE} negate(x)  p = {SQUARE} dot(x, x), {DOT}
        r = ({SQUARE}, {SQUARE}) tuple(n, p)"""
    assert kernels(body, FIRST_IN_PLACE) == ["numpy.matmul", "negate(x)"]
    assert temp_bytes(body, FIRST_IN_PLACE) == 0


@pytest.mark.parametrize("limit", [0, 1000], ids=["fails", "passes"])
def test_failure_is_decided_before_an_argument_is_written(limit):
    body = f"""x = f32[100] parameter(0)  n = f32[100] negate(x)  low = f32[] constant(-inf)
        top = f32[] reduce(n, low), dimensions={{0}}, to_apply=max  limit = f32[] constant({limit})
        bad = pred[] compare(top, limit), direction=GT  r = (f32[100], pred[]) tuple(n, bad)"""
    executable = checked(body, FIRST_IN_PLACE + ', frontend_attributes={failure="1"}')
    assert executable.memory_analysis().output_bytes == 0


def test_analyses_of_a_fused_kernel():
    executable = checked("""x = f32[100] parameter(0)  y = f32[100] parameter(1)  zero = f32[] constant(0)
        p = f32[100] multiply(x, y)  r = f32[] reduce(p, zero), dimensions={0}, to_apply=sum""")
    assert executable.cost_analysis()._asdict() == {
        "flops": 200,
        "bytes_accessed": 804,
        "kernels": 1,
        "host_calls": 0,
    }
    assert executable.memory_analysis()._asdict() == {
        "argument_bytes": 800,
        "output_bytes": 4,
        "temp_bytes": 0,
    }


def test_analyses_of_a_product():
    executable = checked(
        f"x = f32[20,30] parameter(0)  y = f32[30,40] parameter(1)  r = f32[20,40] dot(x, y), {DOT}"
    )
    assert executable.cost_analysis() == (2 * 20 * 30 * 40, 4 * (600 + 1200 + 800), 1, 0)
    assert executable.memory_analysis() == (4 * (600 + 1200), 4 * 800, 0)
