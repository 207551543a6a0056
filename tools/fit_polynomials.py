"""Fits the math functions' polynomials by Remez exchange.

python tools/fit_polynomials.py > tracejit/codegen/math/coefficients.py
"""

from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 60
GRID_POINTS = 600
Curve = Callable[[mp.mpf], mp.mpf]


class Fit(NamedTuple):
    """`target` is the function that P stands for; `weight` turns P's error into the result's, relatively."""

    formula: str
    target: Curve
    weight: Curve
    low: float
    high: float
    terms: dict[int, int]  # for each width


def in_squares(
    formula: str, function: Curve, head: Curve, power: int, limit: float, terms: dict[int, int]
) -> Fit:
    """For `function(x) = head(x) + x**power * P(x * x)` with `|x| <= limit`."""

    def target(square: mp.mpf) -> mp.mpf:
        x = mp.sqrt(square)
        return (function(x) - head(x)) / x**power

    return Fit(formula, target, lambda z: mp.sqrt(z) ** power / function(mp.sqrt(z)), 0, limit**2, terms)


def log_ratio(s: mp.mpf) -> mp.mpf:
    return 2 * mp.atanh(s)


HALF_LN2, RATIO_LIMIT = 0.3467, 0.1716
OCTANT = 0.8  # pi / 4, and what rounding the number of quadrants can add to it
FITS = {
    # An ulp is twice as large above 1 as below it.
    "EXP": Fit(
        "exp(r) = 1 + r P(r)",
        lambda r: mp.expm1(r) / r,
        lambda r: abs(r) / (2 if r > 0 else 1),
        -HALF_LN2,
        HALF_LN2,
        {32: 5, 64: 11},
    ),
    "EXPM1": Fit(
        "expm1(r) = r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: abs(r**2 / mp.expm1(r)),
        -HALF_LN2,
        HALF_LN2,
        {32: 5, 64: 11},
    ),
    "LOG1P": Fit(
        "log1p(f) = f + f^2 P(f)",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: abs(f**2 / mp.log1p(f)),
        -0.293,
        0.4143,
        {32: 8},
    ),
    "LOG_RATIO": in_squares(
        "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)",
        log_ratio,
        lambda s: 2 * s,
        3,
        RATIO_LIMIT,
        {32: 3, 64: 7},
    ),
    "LOG_RATIO_TAIL": in_squares(
        "log((1 + s) / (1 - s)) = 2 s + 2/3 s^3 + s^5 P(s^2)",
        log_ratio,
        lambda s: 2 * s + 2 * s**3 / 3,
        5,
        RATIO_LIMIT,
        {32: 3, 64: 7},
    ),
    "SIN": in_squares("sin(r) = r + r^3 P(r^2)", mp.sin, lambda r: r, 3, OCTANT, {32: 3, 64: 6}),
    "COS": in_squares("cos(r) = 1 + r^2 P(r^2)", mp.cos, lambda r: 1, 2, OCTANT, {32: 4, 64: 7}),
    "ATAN": in_squares("atan(t) = t + t^3 P(t^2)", mp.atan, lambda t: t, 3, 1, {32: 8, 64: 20}),
    "INVERSE_CBRT": Fit(
        "1 / cbrt(g) = P(1 - g)",
        lambda h: 1 / mp.cbrt(1 - h),
        lambda h: mp.cbrt(1 - h),
        -0.105,
        0.105,
        {32: 4, 64: 7},
    ),
}


def remez(fit: Fit, terms: int) -> tuple[list[mp.mpf], mp.mpf]:
    """The coefficients, lowest first, that minimise the largest weighted error, and that error."""
    middle, radius = mp.mpf(fit.high + fit.low) / 2, mp.mpf(fit.high - fit.low) / 2
    grid = [middle - radius * mp.cospi((index + 0.5) / GRID_POINTS) for index in range(GRID_POINTS)]
    points = [(x, fit.target(x), fit.weight(x)) for x in grid]
    nodes = [(2 * index + 1) * GRID_POINTS // (2 * terms + 2) for index in range(terms + 1)]
    while True:
        chosen = [points[node] for node in nodes]
        rows = [[x**k for k in range(terms)] + [(-1) ** i / w] for i, (x, _, w) in enumerate(chosen)]
        *coefficients, level = mp.lu_solve(rows, [y for _, y, _ in chosen])
        errors = [(mp.fdot((c, x**k) for k, c in enumerate(coefficients)) - y) * w for x, y, w in points]
        worst = max(map(abs, errors))
        if worst < abs(level) * 1.001:
            return coefficients, worst
        nodes = alternating_peaks(errors)


def alternating_peaks(errors: list[mp.mpf]) -> list[int]:
    """Where each run of errors of one sign is largest."""
    runs = groupby(range(len(errors)), key=lambda index: errors[index] > 0)
    return [max(run, key=lambda index: abs(errors[index])) for _, run in runs]


def main() -> None:
    print('"""Minimax polynomials for each width, lowest term first. Written by tools/fit_polynomials.py."""')
    for name, fit in FITS.items():
        print(f"\n# {fit.formula}\n{name} = {{")
        for bits, terms in fit.terms.items():
            coefficients, error = remez(fit, terms)
            print(f"    {bits}: (  # relative error 2^{float(mp.log(error, 2)):.1f}")
            for coefficient in coefficients:
                print(f"        {np.dtype(f'f{bits // 8}').type(float(coefficient))!s},")
            print("    ),")
        print("}")


if __name__ == "__main__":
    main()
