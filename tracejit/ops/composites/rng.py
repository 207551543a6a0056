"""Random numbers as a function of a key and each element's position, by the Threefry-2x32 cipher.

Only exactly rounded arithmetic follows it, so every device, the evaluator included, gives the same bits.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from tracejit.hlo import Dims, Instruction, Shape
from tracejit.ops.building.scalar_computations import spread
from tracejit.ops.building.shape_checks import require, require_same_dtype
from tracejit.ops.building.terms import Term
from tracejit.ops.composites.composite import shorthand
from tracejit.ops.composites.formulas import polynomial
from tracejit.ops.primitives import elementwise, leaves, movement

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def _halves(x: Term) -> list[Term]:
    return [(x >> 32).to(np.uint32), x.to(np.uint32)]


def _joined(high: Term, low: Term) -> Term:
    return (high.to(np.uint64) << 32) | low.to(np.uint64)


def _words(key: Instruction, sizes: Dims, stream: int = 0) -> tuple[Term, Term]:
    """Two random u32 for each element. The counter's top bit tells the two streams apart."""
    if key.dims:
        halves = [movement.reshape(movement.slice_(key, slice=((n, n + 1, 1),)), sizes=()) for n in range(2)]
    else:
        halves = [half.value for half in _halves(Term(key).to(np.uint64))]
    keys = [Term(spread(half, sizes)) for half in halves]
    keys.append(keys[0] ^ keys[1] ^ _PARITY)
    count, is_long = math.prod(sizes), math.prod(sizes) > 2**32
    flat = leaves.iota(dtype=np.dtype(np.uint64 if is_long else np.uint32), sizes=(count,), iota_dimension=0)
    counter = Term(movement.reshape(flat, sizes=sizes))
    a, b = _halves(counter) if is_long else (counter.filled(0), counter)
    a, b = (a | stream << 31) + keys[0], b + keys[1]
    for block in range(1, 6):
        for rotation in _ROTATIONS[(block - 1) % 2]:
            a += b
            b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        a, b = a + keys[block % 3], b + keys[(block + 1) % 3] + block
    return a, b


def _unit(word: Term) -> Term:
    """From the top bits of an unsigned word, a float of the same width in [0, 1)."""
    format = np.finfo(np.dtype(f"f{word.dtype.itemsize}"))
    return ((word >> (format.bits - format.nmant)) | ((format.maxexp - 1) << format.nmant)).bits("f") - 1


def _bits(key: Instruction, sizes: Dims, width: int) -> Term:
    a, b = _words(key, sizes)
    return _joined(a, b) if width == 8 else (a ^ b).to(f"u{width}")


def _high_product(a: Term, b: Term) -> Term:
    """The top half of the product of two u64."""
    (a_high, a_low), (b_high, b_low) = ((x >> 32, x & 0xFFFFFFFF) for x in (a, b))
    middle = a_high * b_low + ((a_low * b_low) >> 32)
    return a_high * b_high + (middle >> 32) + ((a_low * b_high + (middle & 0xFFFFFFFF)) >> 32)


def _require_draw(key: Shape, parameters: Iterable[Shape], sizes: Dims, kinds: str) -> None:
    is_key = key.without_layout() == Shape.array(np.uint32, [2]) or (not key.dims and key.dtype.kind in "iu")
    require(is_key, "the key must be an integer or a u32[2]")
    require_same_dtype(*parameters)
    for parameter in parameters:
        require(parameter.dtype.kind in kinds, "is not defined for this element type")
        require(parameter.dims in ((), sizes), f"its parameters must be scalars or have dimensions {sizes}")


def _over(x: Instruction, sizes: Dims) -> Term:
    return Term(x if x.dims else spread(x, sizes))


def _uniform_shape(key: Shape, low: Shape, high: Shape, *, sizes: Dims) -> Shape:
    """Integers or floats in `[low, high)`, of the bounds' type. If that is empty, `low`."""
    _require_draw(key, [low, high], sizes, "iuf")
    return Shape.array(low.dtype, sizes)


def _uniform(key: Instruction, start: Instruction, end: Instruction, *, sizes: Dims) -> Instruction:
    low, high = _over(start, sizes), _over(end, sizes)
    if low.dtype.kind == "f":
        unit = _unit(_bits(key, sizes, low.dtype.itemsize))
        # The span can overflow where its half does not.
        half = unit * (high * 0.5 - low * 0.5)
        drawn = (high - low).apply(elementwise.is_finite).select(low + unit * (high - low), low + half + half)
    else:
        span = high.to(np.uint64) - low.to(np.uint64)
        drawn = low + _high_product(_bits(key, sizes, 8), span).to(low.dtype)
    return ((drawn >= high) | (high <= low)).select(low, drawn).value


def _logarithm(x: Term, terms: int) -> Term:
    """Of a positive normal number, by the series of the inverse hyperbolic tangent."""
    digits, bits = np.finfo(x.dtype).nmant, x.bits("i")
    exponent = (bits - x.filled(math.sqrt(0.5)).bits("i")) >> digits
    near_one = (bits - (exponent << digits)).bits("f")
    s = (near_one - 1) / (near_one + 1)
    series = polynomial(s * s, [2 / (2 * n + 1) for n in range(terms)])
    return exponent.to(np.int32).to(x.dtype) * math.log(2) + s * series


def _normal_shape(key: Shape, mean: Shape, deviation: Shape, *, sizes: Dims) -> Shape:
    """Normally distributed floats, of the parameters' type."""
    _require_draw(key, [mean, deviation], sizes, "f")
    return Shape.array(mean.dtype, sizes)


def _normal(key: Instruction, mean: Instruction, deviation: Instruction, *, sizes: Dims) -> Instruction:
    """By Box and Muller's method."""
    is_wide = mean.dtype == np.float64
    first, second = [_joined(*_words(key, sizes, n)) for n in range(2)] if is_wide else _words(key, sizes)
    terms = 11 if is_wide else 6
    radius = abs(2 * _logarithm(1 - _unit(first), terms)).apply(elementwise.sqrt)
    angle = (_unit(second) - 0.5) * math.pi
    sine = angle * polynomial(angle * angle, [(-1) ** n / math.factorial(2 * n + 1) for n in range(terms)])
    return (_over(mean, sizes) + _over(deviation, sizes) * (radius * sine).to(mean.dtype)).value


def _bernoulli_shape(key: Shape, mean: Shape, *, sizes: Dims, dtype: DTypeLike = bool) -> Shape:
    """True, or 1 of another `dtype`, with probability `mean`."""
    _require_draw(key, [mean], sizes, "f")
    return Shape.array(dtype, sizes)


def _bernoulli(key: Instruction, mean: Instruction, *, sizes: Dims, dtype: DTypeLike = bool) -> Instruction:
    unit = _unit(_bits(key, sizes, max(mean.dtype.itemsize, 4)))
    return (unit < _over(mean, sizes).to(unit.dtype)).to(dtype).value


def _parameters(at: int, count: int) -> range:
    """A number takes its type from the distribution's other parameters, and the key keeps its own."""
    return range(1, count if at else 0)


rng_uniform = shorthand("rng-uniform", _uniform_shape, _uniform, arity=3, partners=_parameters)
rng_normal = shorthand("rng-normal", _normal_shape, _normal, arity=3, partners=_parameters)
rng_bernoulli = shorthand("rng-bernoulli", _bernoulli_shape, _bernoulli, arity=2, partners=_parameters)
