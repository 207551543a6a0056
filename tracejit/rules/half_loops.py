"""The float16 loops that are not the float32 loop with a rounded result. They take float32 terms."""

import numpy as np

from tracejit.rules.loops import CLIP, Loop
from tracejit.rules.terms import Term, select
from tracejit.rules.transcendental import c_power


def _maximum(a: Term, b: Term) -> Term:
    return select((a >= b) | a.is_nan(), a, b)


def _minimum(a: Term, b: Term) -> Term:
    return select((a <= b) | a.is_nan(), a, b)


# Of two zeros the first wins, and no exponent is a square root.
HALF_LOOPS: dict[np.ufunc, Loop] = {
    np.maximum: _maximum,
    np.minimum: _minimum,
    np.fmax: lambda a, b: select((a >= b) | b.is_nan(), a, b),
    np.fmin: lambda a, b: select((a <= b) | b.is_nan(), a, b),
    CLIP: lambda x, low, high: _minimum(_maximum(x, low), high),
    np.power: c_power,
}
