"""The functions of `cmath`. Each takes the same steps on the C library's functions, and so has the same bits.

Near the ends of the range `cmath` takes other steps, so there the call runs plainly.
"""

import math
from collections.abc import Callable

from tracejit import ops
from tracejit.reasons import Reason
from tracejit.rules.core.traced_terms import Term, emit, fail_if, select
from tracejit.rules.scalars.libm_math import c_math

# A complex function, from the real and imaginary parts of its argument to those of its result.
Formula = Callable[[Term, Term], tuple[Term, Term]]

_HUGE, _TINY = 1e150, 1e-300
_LARGEST_EXPONENT = 708


def _require_moderate(x: Term, y: Term) -> None:
    size = abs(x) + abs(y)
    fail_if((size > _HUGE) | ((size < _TINY) & (size > 0)), Reason.EXTREME_VALUE)


def _turned(formula: Formula) -> Formula:
    """-i f(i z), which makes a circular function of a hyperbolic one."""

    def circular(x: Term, y: Term) -> tuple[Term, Term]:
        real, imag = formula(-y, x)
        return imag, -real

    return circular


def _by_angle(with_cosine: str, with_sine: str) -> Formula:
    """`f(x) cos y + i g(x) sin y`, where f and g are the C functions of these names."""

    def formula(x: Term, y: Term) -> tuple[Term, Term]:
        fail_if((x if with_cosine == "exp" else abs(x)) > _LARGEST_EXPONENT, Reason.EXTREME_VALUE)
        return c_math(with_cosine, x) * c_math("cos", y), c_math(with_sine, x) * c_math("sin", y)

    return formula


def _tanh(x: Term, y: Term) -> tuple[Term, Term]:
    fail_if(abs(x) > _LARGEST_EXPONENT, Reason.EXTREME_VALUE)
    rise, slope, secant = c_math("tanh", x), c_math("tan", y), 1 / c_math("cosh", x)
    denominator = 1 + (rise * slope) * (rise * slope)
    return rise * (1 + slope * slope) / denominator, slope / denominator * secant * secant


def _sqrt(x: Term, y: Term) -> tuple[Term, Term]:
    _require_moderate(x, y)
    eighth = abs(x) / 8
    large = 2 * emit(ops.sqrt, eighth + c_math("hypot", eighth, abs(y) / 8))
    small = select(large.eq(0), 0, abs(y) / (2 * large))
    return select(x >= 0, large, small), select(x >= 0, small, large).copysign(y)


def _log(x: Term, y: Term) -> tuple[Term, Term]:
    _require_moderate(x, y)
    modulus = c_math("hypot", abs(x), abs(y))
    large, small = emit(ops.maximum, abs(x), abs(y)), emit(ops.minimum, abs(x), abs(y))
    near_one = (modulus >= 0.71) & (modulus <= 1.73)
    excess = select(near_one, (large - 1) * (large + 1) + small * small, 0)
    return select(near_one, c_math("log1p", excess) / 2, c_math("log", modulus)), c_math("atan2", y, x)


def _log10(x: Term, y: Term) -> tuple[Term, Term]:
    real, imag = _log(x, y)
    return real / math.log(10), imag / math.log(10)


# The inverse functions follow Kahan's "Branch cuts for complex elementary functions".


def _acos(x: Term, y: Term) -> tuple[Term, Term]:
    (a, b), (c, d) = _sqrt(1 - x, -y), _sqrt(1 + x, y)
    return 2 * c_math("atan2", a, c), c_math("asinh", c * b - d * a)


def _acosh(x: Term, y: Term) -> tuple[Term, Term]:
    (a, b), (c, d) = _sqrt(x - 1, y), _sqrt(x + 1, y)
    return c_math("asinh", a * c + b * d), 2 * c_math("atan2", b, c)


def _asinh(x: Term, y: Term) -> tuple[Term, Term]:
    (a, b), (c, d) = _sqrt(1 + y, -x), _sqrt(1 - y, x)
    return c_math("asinh", a * d - c * b), c_math("atan2", y, a * c - b * d)


def _atanh(x: Term, y: Term) -> tuple[Term, Term]:
    _require_moderate(x, y)
    sign = select(x < 0, -1, x.filled(1))
    x, y = x * sign, y * sign
    fail_if(x.eq(1) & (abs(y) < 1 / _HUGE), Reason.EXTREME_VALUE)
    real = c_math("log1p", 4 * x / ((1 - x) * (1 - x) + y * y)) / 4
    imag = -c_math("atan2", -2 * y, (1 - x) * (1 + x) - y * y) / 2
    return real * sign, imag * sign


_cosh, _sinh = _by_angle("cosh", "sinh"), _by_angle("sinh", "cosh")
FORMULAS: dict[str, Formula] = {
    "exp": _by_angle("exp", "exp"),
    "sqrt": _sqrt,
    "log": _log,
    "log10": _log10,
    "cosh": _cosh,
    "sinh": _sinh,
    "tanh": _tanh,
    "cos": lambda x, y: _cosh(-y, x),
    "sin": _turned(_sinh),
    "tan": _turned(_tanh),
    "acos": _acos,
    "acosh": _acosh,
    "asinh": _asinh,
    "atanh": _atanh,
    "asin": _turned(_asinh),
    "atan": _turned(_atanh),
}
