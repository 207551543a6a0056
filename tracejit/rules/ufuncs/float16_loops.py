"""The ufuncs' float16 loops, which compute in float32 and round their results."""

from typing import Any

import numpy as np

from tracejit.rules.core.casts import DType, widened
from tracejit.rules.core.traced_terms import Term, select
from tracejit.rules.ufuncs.exact_loops import CLIP, LOOPS, Loop
from tracejit.rules.ufuncs.transcendental import plain_power


def _maximum(a: Term, b: Term) -> Term:
    return select((a >= b) | a.is_nan(), a, b)


def _minimum(a: Term, b: Term) -> Term:
    return select((a <= b) | a.is_nan(), a, b)


# Unlike in float32, of two zeros the first wins, and no exponent is a square root.
_DIFFERENT: dict[np.ufunc, Loop] = {
    np.maximum: _maximum,
    np.minimum: _minimum,
    np.fmax: lambda a, b: select((a >= b) | b.is_nan(), a, b),
    np.fmin: lambda a, b: select((a <= b) | b.is_nan(), a, b),
    CLIP: lambda x, low, high: _minimum(_maximum(x, low), high),
    np.power: plain_power,
}


def _rounded(x: Term) -> Term:
    return x.to(np.float16) if x.dtype.kind == "f" else x


def formula_for(ufunc: np.ufunc, dtype: DType) -> Loop:
    """The loop of a ufunc that is in `LOOPS`, for operands of this dtype."""
    formula = LOOPS[ufunc, dtype.kind]

    def in_float32(*operands: Term) -> Any:
        found = _DIFFERENT.get(ufunc, formula)(*map(widened, operands))
        return tuple(map(_rounded, found)) if ufunc.nout > 1 else _rounded(found)

    return in_float32 if dtype == np.float16 else formula
