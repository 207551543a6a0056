"""`numpy.linalg` and `numpy.fft`, through NumPy's own inner loops."""

import numpy as np
import pytest
import scipy.special

import tracejit
from tests.ops.compiled import compiled
from tests.rules.harness import check, program


def normal(*dims, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=dims) + (1j * rng.normal(size=dims) if np.dtype(dtype).kind == "c" else 0)
    return (values * (10 if np.dtype(dtype).kind == "i" else 1)).astype(dtype)


# `a` is any matrix, `b` a positive definite one, and `c` a vector.
SAME_BITS = """
    inv(a); solve(a, c); solve(a.mT, b[..., :2]); det(a); slogdet(a); cholesky(b); cholesky(b, upper=True)
    eigh(b); eigvalsh(b, 'U'); svd(a[..., :3, :]); svd(a[..., :3], False); svdvals(a); matrix_rank(a)
    qr(a[..., :3] * 2); qr(a * 2, 'r'); eig(a * 2); inv(a[..., :0, :0]), a + 1
"""
SAME_SUMS = """
    pinv(a); matrix_power(a, -2); norm(a); norm(a, axis=-1); norm(a, 2, (-2, -1)); norm(c, 1); cond(a * 2)
"""


def calls(text):
    return [f"np.linalg.{call.strip()}" for line in text.strip().splitlines() for call in line.split(";")]


@pytest.mark.parametrize(("dtype", "batch"), [("f8", ()), ("f4", (2, 3)), ("c16", (2,)), ("i8", ())])
@pytest.mark.parametrize("source", calls(SAME_BITS) + calls(SAME_SUMS))
def test_linalg(source, dtype, batch):
    a = normal(*batch, 5, 5, dtype=dtype)
    b, c = a @ a.conj().mT + np.eye(5, dtype=dtype), normal(5, dtype=dtype, seed=1)
    check(program(source), a, b, c, slack=source in calls(SAME_SUMS), compiled=dtype == "f4")


def test_least_squares():
    check(program("np.linalg.lstsq(a * 2, b), np.polyfit(b, a, 2)"), normal(9, 3), normal(9), compiled=True)


@pytest.mark.parametrize("batch", [(), (40,), (700,)])
@pytest.mark.parametrize("side", [2, 3, 9])
@pytest.mark.parametrize("source", ["np.linalg.inv(a)", "np.linalg.cholesky(a)"])
def test_a_singular_matrix_raises_and_nan_does_not(source, side, batch):
    function = program(source)
    jitted, a = tracejit.jit(function, strict=True), np.tile(2 * np.eye(side), (*batch, 1, 1))
    last = a.reshape(-1, side, side)[-1]
    last[...] = 1
    with pytest.raises(np.linalg.LinAlgError):
        jitted(a)
    last[...] = np.eye(side)
    last[0, 0] = np.nan if "inv" in source else 1
    np.testing.assert_array_equal(jitted(a), function(a))
    assert jitted.cache_info()[1:4] == (1, 0, 0)


def test_an_earlier_invalid_operation_is_no_failure():
    check(program("np.linalg.inv(np.fmax(np.sqrt(a), 0.5) + np.eye(5))"), normal(5, 5), compiled=True)


@pytest.mark.parametrize("side", [1, 2, 3, 4])
def test_tiny_systems_are_as_accurate_as_lapacks(side):
    a, b = normal(300, side, side), normal(side, seed=1)
    a[::3, 0, 0] *= 1e-14 if side > 1 else 1  # these need pivoting
    function = program("np.linalg.inv(a), np.linalg.solve(a, b), np.linalg.det(a)")
    (inverse, x, det), (their_inverse, their_x, their_det) = compiled(function, a, b)(a, b), function(a, b)

    def residual(x, b):
        return np.mean(abs(a.astype(np.longdouble) @ x - b).max((1, 2)) / abs(x).max((1, 2)))

    assert residual(inverse, np.eye(side)) <= 1.5 * residual(their_inverse, np.eye(side))
    assert residual(x[..., None], b[:, None]) <= 1.5 * residual(their_x[..., None], b[:, None])
    np.testing.assert_allclose(det, their_det, rtol=1e-11)


@pytest.mark.parametrize("odd", [np.arange(9.0).reshape(3, 3) / 10, np.diag([1e200, 1e200, 1e-200])])
def test_doubtful_tiny_systems_get_lapacks_bits(odd):
    a = normal(20, 3, 3)
    a[7] = odd
    check(program("np.linalg.det(a), np.linalg.inv(a)"), a, compiled=True)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
@pytest.mark.parametrize(
    "source",
    [
        "np.fft.fft(a), np.fft.ifft(a.T, 4)",
        "np.fft.rfft(a, axis=0, norm='ortho'), np.fft.rfft(a[::-1], 12)",
        "np.fft.irfft(np.fft.rfft(a), 7), np.fft.hfft(a)",
        "np.fft.fftshift(np.fft.fft2(a)), np.fft.irfftn(np.fft.rfftn(a, norm='forward'))",
    ],
)
def test_fft(source, dtype):
    check(program(source), normal(6, 7, dtype=dtype), compiled=dtype == "f4")


def test_batches_in_pieces():
    function = program("np.fft.rfft(a), np.linalg.eigvalsh(a), np.linalg.solve(a, a[0])")
    check(function, normal(2, 70, 12, 12)[:, 1:], compiled=True)


def test_private_ufuncs_of_scipy_run_natively():
    def function(x):
        return scipy.special.zeta(x * x + 2), scipy.special.sici(x), scipy.special.jn(1, x)

    assert compiled(function, normal(9)).cost_analysis().host_calls == 0
    check(function, normal(9), compiled=True)


def test_an_error_that_a_loop_sets_is_raised():
    jitted = tracejit.jit(lambda x: scipy.special.gammaln(x) + 1, strict=True)
    assert jitted(np.zeros(3))[0] == np.inf
    with scipy.special.errstate(singular="raise"), pytest.raises(scipy.special.SpecialFunctionError):
        jitted(np.zeros(3))
