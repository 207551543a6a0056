"""The routines of NumPy and SciPy that are known to be pure, so that a program may call them.

Given only arrays, numbers and strings, each has no effect but warnings, and a result that depends on
nothing else. Those whose result's length nearly always depends on the data are left out, but for
those on the last line of `_NUMPY`, whose rules deal with that length.
"""

import sys
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from tracejit.hlo import ShapeError

_NUMPY = """
    all allclose amax amin angle any append argmax argmin argpartition argsort around array_equal array_equiv
    average bartlett bincount blackman block choose clip column_stack concatenate convolve corrcoef correlate
    count_nonzero cov cross cumprod cumsum cumulative_prod cumulative_sum delete diag diagflat diff digitize
    dot dstack ediff1d einsum fix geomspace gradient hamming hanning histogram histogram2d histogram_bin_edges
    histogramdd hstack i0 inner insert interp isclose iscomplex isin isneginf isposinf isreal kaiser kron
    lexsort linspace logspace max mean median meshgrid min nan_to_num nanargmax nanargmin nancumprod nancumsum
    nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar outer packbits pad
    partition percentile piecewise poly polyadd polyder polydiv polyfit polyint polymul polysub polyval prod
    ptp quantile ravel_multi_index repeat resize roll roots round searchsorted select sinc sort sort_complex
    stack std sum take take_along_axis tensordot tile trace trapezoid tri tril tril_indices tril_indices_from
    triu triu_indices triu_indices_from unpackbits unravel_index unwrap vander var vdot vstack
    flatnonzero intersect1d setxor1d unique_values
"""
_SIGNAL = """
    bessel bilinear butter cheby1 cheby2 coherence convolve convolve2d correlate correlate2d csd czt decimate
    detrend ellip fftconvolve filtfilt firwin freqz get_window hilbert iirnotch istft lfilter lfilter_zi
    lombscargle medfilt medfilt2d oaconvolve periodogram resample resample_poly savgol_coeffs savgol_filter
    sawtooth chirp sosfilt sosfilt_zi sosfiltfilt spectrogram square stft upfirdn welch wiener
"""
_STATS = """
    circmean circstd circvar entropy gmean gstd gzscore hmean iqr kurtosis median_abs_deviation mode moment
    percentileofscore pmean rankdata scoreatpercentile sem skew tmean trim_mean tstd tvar variation
    wasserstein_distance zmap zscore
"""
_DISTRIBUTION_METHODS = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")
_SERIES = ("polynomial", "chebyshev", "legendre", "laguerre", "hermite", "hermite_e")

# For each module, the names that are pure.
_ONLY = {
    "math": "erf erfc gamma lgamma",
    "numpy": _NUMPY,
    "scipy.signal": _SIGNAL,
    "scipy.stats": _STATS,
    "scipy.integrate": "cumulative_simpson cumulative_trapezoid romb simpson trapezoid",
    "scipy.interpolate": "griddata interpn krogh_interpolate pchip_interpolate",
    "scipy.optimize": "linear_sum_assignment nnls rosen rosen_der rosen_hess",
    "scipy.cluster.vq": "vq whiten",
}
# For each module, the public functions that are not.
_ALL_BUT = {
    **dict.fromkeys([f"numpy.polynomial.{series}" for series in _SERIES], ""),
    **dict.fromkeys(("numpy.linalg", "numpy.fft", "numpy.lib.scimath", "scipy.signal.windows"), ""),
    **dict.fromkeys(("scipy.ndimage", "scipy.spatial.distance"), ""),
    "scipy.special": "geterr seterr",
    "scipy.linalg": "clarkson_woodruff_transform find_best_blas_type get_blas_funcs get_lapack_funcs",
    "scipy.fft": "get_workers register_backend set_backend set_global_backend set_workers skip_backend",
}

# Where ufuncs are known to be pure, unlike those that `np.frompyfunc` makes.
UFUNC_LIBRARIES = ("numpy", "numpy._core.umath", "scipy.special", "scipy.special._ufuncs")

_ROUTINES: dict[str, Callable[..., Any]] = {}
_TARGETS: dict[Hashable, str] = {}
_unread = {*_ONLY, *_ALL_BUT}


def _identity(callee: Any) -> Hashable:
    """A key for a callee, which need not be hashable. `_ROUTINES` keeps its id in use."""
    return (id(callee.__self__), id(callee.__func__)) if type(callee) is MethodType else id(callee)


def _is_patch(routine: Any) -> bool:
    """Whether a test has put this in the place of the library's own."""
    function = routine.__func__ if type(routine) is MethodType else routine
    home = (
        function.__globals__.get("__name__") if type(function) is FunctionType else type(function).__module__
    )
    return not str(home).startswith(
        ("numpy", "scipy", "builtins", "contextlib", "functools", "uarray", "_cython")
    )


def _add(target: str, routine: Any) -> None:
    if callable(routine) and not isinstance(routine, type | np.ufunc) and not _is_patch(routine):
        _ROUTINES[target] = routine
        _TARGETS.setdefault(_identity(routine), target)


def _add_distributions(stats: dict[str, Any]) -> None:
    for name in stats["__all__"]:
        if isinstance(stats.get(name), stats["rv_continuous"] | stats["rv_discrete"]):
            for method in _DISTRIBUTION_METHODS:
                _add(f"scipy.stats.{name}.{method}", getattr(stats[name], method, None))


def _read_new_modules() -> None:
    """Add the routines of the modules that the user has imported since the last look."""
    for module in sorted(filter(sys.modules.__contains__, tuple(_unread))):
        members = vars(sys.modules[module])
        if "__all__" not in members and module != "math":
            continue  # it is still being imported
        public = set(members.get("__all__", ())) - set(_ALL_BUT.get(module, "").split())
        for name in _ONLY[module].split() if module in _ONLY else sorted(public):
            _add(f"{module}.{name}", members.get(name))
        if module == "scipy.stats":
            _add_distributions(members)
        _unread.discard(module)


def target_of(callee: Any) -> str | None:
    """The `module.name` of a pure routine, and None for any other callee."""
    _read_new_modules()
    return _TARGETS.get(_identity(callee))


def find_routine(target: str) -> Callable[..., Any]:
    _read_new_modules()
    library, _, name = target.rpartition(".")
    members = vars(sys.modules[library]) if library in UFUNC_LIBRARIES and library in sys.modules else {}
    if isinstance(ufunc := members.get(name), np.ufunc):
        return ufunc
    if target not in _ROUTINES:
        raise ShapeError(f"custom-call target {target!r} is not a pure routine of an imported module")
    return _ROUTINES[target]
