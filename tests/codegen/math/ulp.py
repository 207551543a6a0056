"""Measures the math functions' errors.

`python -m tests.codegen.math.ulp` prints the table in docs/accuracy.md.
"""

import itertools

import numpy as np

from tests.codegen.lanes import compile_loop

FUNCTIONS = {
    "exponential": np.exp,
    "exponential-minus-one": np.expm1,
    "log": np.log,
    "log-plus-one": np.log1p,
    "power": np.power,
    "sine": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "cbrt": np.cbrt,
    "atan2": np.arctan2,
}
WHOLE_EXPONENTS = [0, 1, 2, 3, 4, 5, 12, 61, 65, -1, -2, -3, -59, -64]
CONSTANT_EXPONENTS = [*WHOLE_EXPONENTS, 0.5, -0.5, 1.5, -1.5, 1 / 3, 2.4, 7.9, -7.9, 8.5]
WIDER = {np.float32: np.float64, np.float64: np.longdouble}


def any_floats(rng, dtype, count):
    """Every bit pattern is equally likely."""
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def arguments(rng, dtype, count):
    """Every magnitude, with more where the functions change, overflow, underflow and cancel."""
    info = np.finfo(dtype)
    signs = rng.choice([-1, 1], count)
    turns = np.rint(2 ** rng.uniform(0, 42 if dtype is np.float64 else 18, count)).astype(np.longdouble)
    regions = [
        any_floats(rng, dtype, count),
        rng.uniform(-2, 2, count),
        rng.uniform(-20, 20, count),
        rng.uniform(-1.1, 1.1, count) * -np.log(info.smallest_subnormal),
        signs * 2 ** rng.uniform(-30, 45, count),
        rng.choice([-1, 1], count) + signs * 2 ** rng.uniform(-info.nmant, 0, count),
        signs * info.smallest_subnormal * 2 ** rng.uniform(0, info.nmant + 4, count),
        turns * np.arccos(np.longdouble(0)),
        turns * np.pi / 2 + signs * rng.uniform(0.7, 0.8, count),
    ]
    return np.concatenate([region.astype(dtype) for region in regions])


def bases(rng, dtype, count, exponent):
    """Adds to `arguments` the neighbours of where the power overflows, turns subnormal and vanishes."""
    info = np.finfo(dtype)
    edges = np.longdouble([info.max, info.smallest_normal, info.smallest_subnormal]) ** (
        1 / np.longdouble(exponent)
    )
    near = np.outer(edges, 1 + np.arange(-50, 50) * info.eps / 2).astype(dtype)
    return np.append(arguments(rng, dtype, count), near)


def operands(opcode, rng, dtype, count):
    x = arguments(rng, dtype, count)
    if opcode == "atan2":
        return np.tile(x, 2), np.concatenate(
            [rng.permutation(x), x * rng.uniform(-3, 3, x.size).astype(dtype)]
        )
    if opcode == "power":
        # These exponents spread the results over the whole range, where the logarithm's error counts most.
        y = rng.uniform(-1.05, 1.05, x.size) * np.log(np.finfo(dtype).smallest_subnormal) / np.log(np.abs(x))
        return np.concatenate([np.abs(x), x, x]), np.concatenate([y, np.rint(y), rng.permutation(x)]).astype(
            dtype
        )
    return (x,)


def worst_error(opcode, compiled, *operands):
    """In units of the spacing of floats at the true value. A wrong NaN is an infinite error."""
    actual = compiled(*operands)
    info, wider = np.finfo(actual.dtype), WIDER[actual.dtype.type]
    # Infinity counts as the number after the largest.
    end = np.ldexp(wider(1), info.maxexp)
    true = np.clip(FUNCTIONS[opcode](*(operand.astype(wider) for operand in operands)), -end, end)
    _, exponent = np.frexp(np.clip(np.abs(true), info.smallest_normal, info.max))
    errors = np.ldexp(np.abs(np.clip(actual.astype(wider), -end, end) - true), info.nmant + 1 - exponent)
    errors = np.where(np.isnan(true) & np.isnan(actual), 0, np.where(np.isnan(errors), np.inf, errors))
    return float(errors.max())


@np.errstate(all="ignore")
def sweep(opcode, dtype, fma, rounds, exponent=None):
    """The worst error over `rounds` batches of at least 90,000 arguments."""
    rng = np.random.default_rng(0)

    def draw():
        if exponent is None:
            return operands(opcode, rng, dtype, 10_000)
        return bases(rng, dtype, 10_000, exponent), exponent

    compiled = compile_loop(opcode, draw(), fma=fma)
    return max(worst_error(opcode, compiled, *draw()) for _ in range(rounds))


def main(rounds=50):
    columns = list(itertools.product(WIDER, [True, False]))
    for opcode, function in FUNCTIONS.items():
        errors = [sweep(opcode, dtype, fma, rounds) for dtype, fma in columns]
        print(f"| `{function.__name__}` |", *(f"{error:.2f} |" for error in errors), flush=True)
    errors = [
        max(sweep("power", dtype, fma, rounds // 10, dtype(y)) for y in CONSTANT_EXPONENTS)
        for dtype, fma in columns
    ]
    print("| `power`, constant exponent |", *(f"{error:.2f} |" for error in errors))


if __name__ == "__main__":
    main()
