"""The exact remainder of floating-point division."""

from tracejit.codegen.llvm import Value
from tracejit.codegen.math import libm
from tracejit.codegen.math.real import Real, magnitude


def fmod(real: Real, x: Value, y: Value) -> Value:
    if not real.fma:
        return x % y
    a, b = magnitude(x), magnitude(y)
    # A rounded quotient is right or one too large, and either way the difference is representable.
    quotient = (a / b).intrinsic("floor")
    rest = real.residual(-quotient, b, a)
    rest = (a < b).select(a, (rest < 0).select(rest + b, rest))
    # Division by zero gives NaN by itself.
    too_long = (b > 0).select(quotient, 0) >= 2.0**real.fraction_bits
    return libm.patch(rest.intrinsic("copysign", x), too_long, "fmod", x, y)
