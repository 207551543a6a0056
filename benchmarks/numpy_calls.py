"""One typical call of each NumPy name, at any size and dtype.

    function, arguments = example("cumsum", 2000, np.float32)

A call is source text. Its variables are those of `_variables`, and `n` and `side` are constants.
"""

import ast
import math

import numpy as np

UFUNCS = {name: value for name, value in sorted(vars(np).items()) if isinstance(value, np.ufunc)}
_NAMES = {"np": np, "vectorized": np.vectorize(lambda x: x * 0.5 if x < 0 else x + 1.0)}


def _each(names, arguments, prefix=""):
    return {prefix + name: f"np.{prefix}{name}({arguments})" for name in names.split()}


def _spelled(text, prefix=""):
    """From `name(arguments)` items, separated by semicolons or lines."""
    calls = [call.strip() for line in text.splitlines() for call in line.split(";") if call.strip()]
    return {prefix + call.partition("(")[0]: f"np.{prefix}{call}" for call in calls}


def _ufunc_call(name, ufunc):
    is_whole = not any(loop.startswith("d") for loop in ufunc.types)
    return f"np.{name}({', '.join((('i', 'k') if is_whole else ('x', 'y'))[: ufunc.nin])})"


_UFUNCS = {
    **{name: _ufunc_call(name, ufunc) for name, ufunc in UFUNCS.items() if name != "isnat"},
    **_each("log log2 log10 log1p sqrt arccosh acosh", "p"),
    **_each("arcsin arccos arctanh asin acos atanh", "u"),
    **_each("power pow float_power", "p, abs(y)"),
    **_spelled("ldexp(x, k); matmul(A, B); matvec(A, v); vecmat(v, A); vecdot(A, B)"),
}
_UFUNC_METHODS = {
    "ufunc.reduce": "np.add.reduce(A)",
    "ufunc.accumulate": "np.maximum.accumulate(x)",
    "ufunc.reduceat": "np.add.reduceat(x, np.arange(0, n, 4))",
    "ufunc.outer": "np.subtract.outer(v, v)",
    "ufunc.at": "np.add.at(x, i, y)",
}
_FUNCTIONS = {
    **_each(
        """all any amax amin max min argmax argmin mean std var sum ptp median count_nonzero cumsum
        cumulative_sum nanargmax nanargmin nancumsum nanmax nanmin nanmean nanmedian nanstd nansum nanvar
        angle real imag real_if_close iscomplex isreal isneginf isposinf nan_to_num i0 sinc unwrap
        array asarray asanyarray asarray_chkfinite copy atleast_1d atleast_2d atleast_3d ones_like zeros_like
        sort argsort sort_complex diff ediff1d gradient trapezoid flip histogram histogram_bin_edges""",
        "x",
    ),
    **_each("prod nanprod cumprod nancumprod cumulative_prod", "np.sign(x)"),
    **_each("unique unique_all unique_counts unique_inverse unique_values trim_zeros", "q"),
    **_each("intersect1d setdiff1d setxor1d union1d isin", "q, q[:5] + 1"),
    **_each("nonzero flatnonzero packbits", "m"),
    **_each(
        """ravel transpose permute_dims matrix_transpose fliplr flipud rot90 tril triu diag diagonal trace
        asfortranarray cov corrcoef tril_indices_from triu_indices_from diag_indices_from""",
        "A",
    ),
    **_each("allclose isclose array_equal array_equiv append vdot inner", "x, y"),
    **_each("concatenate concat stack hstack vstack dstack column_stack block lexsort", "[x, y]"),
    **_each("zeros ones arange bartlett blackman hamming hanning", "n"),
    **_each("eye identity tri tril_indices triu_indices diag_indices", "side"),
    **_each("percentile nanpercentile", "x, 75"),
    **_each("quantile nanquantile", "x, 0.75"),
    **_each("polyadd polysub polymul convolve correlate", "x, c"),
    **_each("partition argpartition", "x, n // 2"),
    **_each("round around", "x, 2"),
    **_spelled("""
        apply_along_axis(np.sum, 1, A); apply_over_axes(np.sum, T, [0, 2]); argwhere(A > 0)
        array_split(x, 3); split(T, 2); hsplit(T, 2); vsplit(T, 2); dsplit(T, 2); unstack(P, axis=1)
        ascontiguousarray(A.T); require(A, requirements='F'); astype(x, np.float32); average(x, weights=p)
        bincount(k); digitize(x, [-1, 0, 2]); searchsorted(s, x); interp(x, s, y)
        histogram2d(x, y); histogramdd(P, 4); broadcast_arrays(A, v); broadcast_to(v, (side, side))
        choose(k % 2, [x, y]); select([x < 0, x > 1], [y, p]); where(m, x, y); clip(x, -1, 1)
        piecewise(x, [x < 0], [np.negative, np.square]); compress(m, x); extract(m, x)
        copyto(x, y, where=m); place(x, m, c); put(x, i, y); putmask(x, m, y); fill_diagonal(A, 0)
        put_along_axis(A, r[:, None], 0, 1); take(x, i); take_along_axis(A, r[:, None], 1)
        cross(P, P[::-1]); dot(A, B); einsum('ij,ij->i', A, B); kron(A, A[:2, :2]); outer(v, v)
        tensordot(A, B, 1); delete(x, 1); insert(x, 1, 0); diagflat(v); vander(x, 3)
        expand_dims(x, 0); squeeze(x[None]); reshape(A, -1); resize(x, n + 3)
        moveaxis(T, 0, -1); rollaxis(T, 2); swapaxes(T, 0, 1); roll(x, 3); pad(A, 1); tile(x, 2); repeat(x, 2)
        full(n, 1.5); full_like(x, 2); empty(n).fill(0); empty_like(x).fill(0); kaiser(n, 5.0)
        linspace(0, 1, n); logspace(0, 1, n); geomspace(1, 10, n); meshgrid(v, v); indices((side, side))
        fromfunction(np.add, (side, side)); ix_(r, r); mask_indices(side, np.triu)
        ravel_multi_index((r, r), (side, side)); unravel_index(i, (n, 2)); unpackbits(k.astype(np.uint8))
        poly(c); roots(c); polyder(x); polyint(x); polydiv(c, c[:2]); polyfit(x, y, 2); polyval(c, x)
    """),
    "vectorize": "vectorized(x)",
}
_LINALG = {
    **_each(
        """cholesky cond det eig eigh eigvals eigvalsh inv matrix_rank pinv qr slogdet svd svdvals""",
        "S",
        "linalg.",
    ),
    **_each("diagonal matrix_norm matrix_transpose norm trace vector_norm", "A", "linalg."),
    **_each("matmul vecdot", "A, B", "linalg."),
    **_spelled(
        """solve(S, v); lstsq(S, v); tensorsolve(S, v); tensorinv(S, 1); matrix_power(A, 3); outer(v, v)
        multi_dot([A, B, v]); cross(P, P[::-1]); tensordot(A, B, axes=1)""",
        "linalg.",
    ),
}
_FFT = {
    **_each("fft ifft rfft irfft hfft ihfft fftshift ifftshift", "x", "fft."),
    **_each("fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn", "A", "fft."),
    **_each("fftfreq rfftfreq", "n", "fft."),
}
_LIB = {
    **_spelled(
        "sliding_window_view(x, 3); as_strided(x, (n - 1, 2), x.strides * 2, writeable=False)",
        "lib.stride_tricks.",
    ),
    **_each("sqrt log log2 log10", "x", "emath."),
    **_each("arccos arcsin arctanh", "u", "emath."),
    **_spelled("logn(2, p); power(x, 2)", "emath."),
}
_POLYNOMIAL = {
    **_each("polyadd polysub polymul", "x, c", "polynomial.polynomial."),
    **_each("polymulx polyfromroots polyroots polycompanion polytrim", "c", "polynomial.polynomial."),
    **_spelled(
        """polyder(c); polyint(c); polydiv(c, c[:2]); polypow(c, 2); polyline(c[0], c[1]); polyfit(x, y, 2)
        polyval(x, c); polyvalfromroots(x, c); polyval2d(x, y, A[:2, :2]); polyval3d(x, y, p, T[:2, :2, :2])
        polygrid2d(v, v, A[:2, :2]); polygrid3d(v, v, c, T[:2, :2, :2]); polyvander(x, 3)
        polyvander2d(x, y, [1, 2]); polyvander3d(x, y, p, [1, 1, 1]); polyvalnd((x, y), A[:2, :2])""",
        "polynomial.polynomial.",
    ),
}
_METHODS = """
    x.all(); x.any(); x.argmax(); x.argmin(); x.argsort(); x.argpartition(n // 2); x.astype(np.float32)
    x.byteswap(); m.choose([x, y]); x.clip(-1, 1); x.compress(m); x.conj(); x.conjugate(); x.copy()
    np.sign(x).cumprod(); x.cumsum(); A.diagonal(); A.dot(B); x.fill(1); A.flatten(); x.item(0); x.max()
    x.mean(); x.min(); m.nonzero(); x.partition(n // 2); np.sign(x).prod(); x.put(i, y); A.ravel()
    x.repeat(2); A.reshape(-1); x.copy().resize(n + 3); x.round(2); s.searchsorted(x); x.sort()
    x[None].squeeze(); x.std(); x.sum(); T.swapaxes(0, 1); x.take(i); x.to_device('cpu'); c.tolist()
    A.trace(); A.transpose(); x.var(); x.view(np.uint8)
"""


def _methods(text):
    calls = [call.strip() for line in text.splitlines() for call in line.split(";") if call.strip()]
    return {f"ndarray.{ast.parse(call, mode='eval').body.func.attr}": call for call in calls}


GROUPS = {
    "Ufuncs": _UFUNCS,
    "Methods of ufuncs": _UFUNC_METHODS,
    "Functions": _FUNCTIONS,
    "Linear algebra": _LINALG,
    "Fourier transforms": _FFT,
    "Windows and complex domains": _LIB,
    "Polynomials": _POLYNOMIAL,
    "Methods of arrays": _methods(_METHODS),
}
CALLS = {name: call for group in GROUPS.values() for name, call in group.items()}


def _variables(n, side, dtype, rng):
    """For each variable, what makes it. Those that are not indices or masks have the dtype."""

    def signed(*shape):
        sizes = rng.uniform(1 if dtype.kind in "iu" else 0.25, 4, shape)
        return (sizes if dtype.kind == "u" else sizes * rng.choice([-1, 1], shape)).astype(dtype)

    def positive_definite():
        noise = rng.integers(0, 2, (side, side))
        return (noise + noise.T + np.diag(4 * side + 8 * np.arange(side))).astype(dtype)

    half = max(round(n ** (1 / 3) / 2), 1)
    return {
        **dict.fromkeys("xy", lambda: signed(n)),  # never zero
        **dict.fromkeys("AB", lambda: signed(side, side)),
        "p": lambda: rng.uniform(1, 4, n).astype(dtype),
        "u": lambda: rng.uniform(-0.9, 0.9, n).astype(dtype),
        "q": lambda: rng.integers(0, 50, n).astype(dtype),  # with repeats
        "s": lambda: np.sort(signed(n)),
        "c": lambda: signed(4),
        "v": lambda: signed(side),
        "P": lambda: signed(max(n // 3, 1), 3),
        "T": lambda: signed(*[2 * half] * 3),
        "S": positive_definite,
        "m": lambda: rng.random(n) < 0.5,
        "i": lambda: rng.integers(0, n, n),
        "k": lambda: rng.integers(0, 8, n),
        "r": lambda: rng.integers(0, side, side),
    }


def example(name, size, dtype, seed=0, template="{}"):
    """A function that returns the call, put in a template, and arguments of about `size` elements."""
    source, side = template.format(CALLS[name]), max(math.isqrt(size), 2)
    makers = _variables(size, side, np.dtype(dtype), np.random.default_rng(seed))
    used = sorted({node.id for node in ast.walk(ast.parse(source)) if type(node) is ast.Name} & set(makers))
    function = eval(f"lambda {', '.join(used)}: {source}", {**_NAMES, "n": size, "side": side})
    function.__doc__ = source
    return function, [makers[variable]() for variable in used]
