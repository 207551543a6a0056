"""Functions of SciPy and `numpy.polynomial` compile as they are."""

import numpy as np
import pytest
from numpy.polynomial import chebyshev, legendre, polynomial
from scipy import fft, integrate, linalg, ndimage, optimize, signal, special, stats
from scipy.spatial import distance

import tracejit
from tests.rules.harness import check

IMAGE, ROW = np.random.default_rng(0).random((12, 12)), np.random.default_rng(1).random(12)

FUSED = {
    "softmax": lambda a, v: special.softmax(a, axis=1),
    "logsumexp": lambda a, v: special.logsumexp(a, axis=1),
    "polygamma": lambda a, v: special.polygamma(1, a),
    "simpson": lambda a, v: integrate.simpson(a),
    "rosen_der": lambda a, v: optimize.rosen_der(v),
    "cosine": lambda a, v: distance.cosine(v, a[0]),
    "polyval": lambda a, v: (np.polyval(v, a), polynomial.polyval2d(v, v, a[:3, :3])),
    "chebval": lambda a, v: chebyshev.chebval(a, chebyshev.chebder(v[:5])),
    "leggauss": lambda a, v: legendre.leggauss(12)[1] @ v,
    "series": lambda a, v: np.polynomial.Chebyshev([1, 2, 3], domain=[0, 1])(a),
}
CALLED = {
    "expm": lambda a, v: linalg.expm(a / 2),
    "lu": lambda a, v: linalg.lu_solve(linalg.lu_factor(a), v),
    "cho": lambda a, v: linalg.cho_solve(linalg.cho_factor(a + 12 * np.eye(12)), v),
    "dct": lambda a, v: fft.dct(a * 2, norm="ortho"),
    "sosfilt": lambda a, v: signal.sosfilt(signal.butter(2, 0.2, output="sos"), v * 2),
    "label": lambda a, v: ndimage.label(a > 0.5),
    "filter": lambda a, v: ndimage.gaussian_filter(a, 1.5, output=np.empty((12, 12), np.float32)[::-1]),
    "cdist": lambda a, v: distance.cdist(a, a * 2),
    "skew": lambda a, v: stats.skew(a * 2),
    "density": lambda a, v: stats.gamma.logpdf(a * 2, 2.0),
    "polyfit": lambda a, v: polynomial.polyfit(v, v * v, 2),
}


@pytest.mark.parametrize("name", FUSED)
def test_fused(name):
    check(FUSED[name], IMAGE, ROW, slack=1)
    assert "backend_config" not in tracejit.jit(FUSED[name]).lower(IMAGE, ROW).as_text()


@pytest.mark.parametrize("name", CALLED)
def test_called(name):
    check(CALLED[name], IMAGE, ROW, slack=1, compiled=True)
