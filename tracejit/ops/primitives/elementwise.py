"""Operations on corresponding elements of equally shaped operands, with XLA's semantics."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tracejit.hlo import Kind, Op, Shape
from tracejit.hlo.shape import kind_of
from tracejit.ops.building.shape_checks import require, require_kind, require_same_dtype

Array = NDArray[Any]
DIRECTIONS: dict[str, np.ufunc] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
COMPARISONS = ("FLOAT", "SIGNED", "UNSIGNED", "TOTALORDER")


def _elementwise(
    opcode: str,
    evaluate: Callable[..., Any],
    arity: int,
    domain: str,
    cost: int = 1,
    ulp: int = 0,
    result: Callable[..., DTypeLike] = lambda dtype: dtype,
    doc: str | None = None,
) -> Op:
    """`result` gives the dtype from the operands' and the attributes. The `doc` may be `evaluate`'s."""

    def infer(first: Shape, *others: Shape, **attrs: Any) -> Shape:
        for other in others:
            require(other.dims == first.dims, "dimensions differ")
            require(other.dtype == first.dtype, "element types differ")
        require_kind(first, domain)
        return Shape(np.dtype(result(first.dtype, **attrs)), first.dims)

    return Op(
        opcode, Kind.ELEMENTWISE, infer, evaluate, arity, domain, cost, ulp, doc=doc or evaluate.__doc__
    )


def _math(
    opcode: str, evaluate: Callable[..., Any], cost: int, arity: int = 1, domain: str = "fc", *, doc: str
) -> Op:
    return _elementwise(opcode, evaluate, arity, domain, cost, ulp=3, doc=doc)


def part_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type of a complex number's parts. Any other type is its own."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _complex_dtype(part: np.dtype[Any]) -> DTypeLike:
    require(part.itemsize >= 4, "no complex type has such parts")
    return f"c{2 * part.itemsize}"


def _complex(real: Array, imag: Array) -> Array:
    real, imag = np.broadcast_arrays(real, imag)
    return np.stack([real, imag], -1).view(_complex_dtype(real.dtype))[..., 0]


def _forwards(ufunc: np.ufunc) -> Callable[..., Array]:
    """NumPy rounds a complex array's moduli and products differently if it runs backwards in memory."""
    return lambda *arrays: ufunc(*(a.copy() if a.dtype.kind == "c" else a for a in arrays))


def _divide(a: Array, b: Array) -> Array:
    """`a / b`. Integers round towards zero, and `a / 0` has all bits set."""
    if a.dtype.kind in "fc":
        return np.divide(a, b)
    return np.where(b == 0, ~np.zeros_like(a), np.floor_divide(np.subtract(a, np.fmod(a, b)), b))


def _remainder(a: Array, b: Array) -> Array:
    """What `divide` leaves, with the sign of `a`. For integers, `a % 0` is `a`."""
    return np.fmod(a, b) if a.dtype.kind == "f" else np.where(b == 0, a, np.fmod(a, b))


def _power(a: Array, b: Array) -> Array:
    """`a ** b`. An integer's negative power rounds towards zero."""
    if a.dtype.kind in "fc":
        # A fresh exponent array keeps NumPy from substituting sqrt or square.
        return np.power(a.flatten(), b.flatten()).reshape(a.shape)
    reciprocal = np.where(np.abs(a) == 1, np.power(a, b & 1), 0)
    return np.where(b < 0, reciprocal, np.power(a, np.maximum(b, 0)))


def _as_kind(a: Array, kind: str) -> Array:
    return a.view(f"{kind}{a.itemsize}")


def _shift_right(kind: str) -> Callable[[Array, Array], Array]:
    return lambda a, b: np.right_shift(_as_kind(a, kind), _as_kind(b, kind)).view(a.dtype)


def _convert(a: Array, *, dtype: DTypeLike) -> Array:
    """To another element type. Floats saturate on their way to integers, and NaN becomes 0."""
    target: np.dtype[Any] = np.dtype(dtype)
    if a.dtype.kind == "c" and target.kind not in "bc":
        a = a.real
    if a.dtype.kind != "f" or target.kind not in "iu":
        return a.astype(target)
    limits, wide = np.iinfo(target), a.astype(np.float64)
    inside = np.where((wide > limits.min) & (wide < limits.max), wide, 0).astype(target)
    return np.where(wide >= limits.max, limits.max, np.where(wide <= limits.min, limits.min, inside))


def _bitcast_dtype(source: np.dtype[Any], *, dtype: DTypeLike) -> DTypeLike:
    target = np.dtype(dtype)
    require(kind_of(target) in "iuf" and target.itemsize == source.itemsize, f"cannot be viewed as {target}")
    return target


def _compare_dtype(dtype: np.dtype[Any], *, direction: str, type: str | None = None) -> DTypeLike:
    require(type in (None, *COMPARISONS), f"type {type!r} is not one of {', '.join(COMPARISONS)}")
    require(direction in DIRECTIONS, f"direction {direction!r} is not one of {', '.join(DIRECTIONS)}")
    require(dtype.kind != "c" or direction in ("EQ", "NE"), "complex numbers have no order")
    return np.bool_


def _compare(a: Array, b: Array, *, direction: str, type: str | None = None) -> Array:
    """Compares by `direction`: "EQ", "NE", "LT", "LE", "GT" or "GE". With `type="TOTALORDER"`,
    -NaN < -inf < -0 < 0 < inf < NaN.
    """
    if type == "TOTALORDER" and a.dtype.kind == "f":
        a, b = (np.where(np.signbit(x), ~_as_kind(np.abs(x), "i"), _as_kind(x, "i")) for x in (a, b))
    return DIRECTIONS[direction](a, b)


def _select_shape(pred: Shape, on_true: Shape, on_false: Shape) -> Shape:
    """`on_true` where `pred` holds, and `on_false` elsewhere."""
    require(pred.dtype.kind == "b", "the condition must be pred")
    require(pred.dims == on_true.dims == on_false.dims, "dimensions differ")
    require_same_dtype(on_true, on_false)
    return Shape(on_true.dtype, on_true.dims)


add = _elementwise("add", np.add, 2, "iufc", doc="`a + b`. Integers wrap around.")
subtract = _elementwise("subtract", np.subtract, 2, "iufc", doc="`a - b`. Integers wrap around.")
# For complex numbers, the products of the first one's real part are fused where the target can do that.
multiply = _elementwise("multiply", _forwards(np.multiply), 2, "iufc", doc="`a * b`. Integers wrap around.")
divide = _elementwise("divide", _divide, 2, "iufc", cost=8)
remainder = _elementwise("remainder", _remainder, 2, "iuf", cost=20)
power = _elementwise("power", _power, 2, "iufc", cost=70, ulp=3)
maximum = _elementwise(
    "maximum",
    lambda a, b: np.where((a > b) | (a != a), a, b),
    2,
    "iuf",
    doc="The larger. NaN wins; of two zeros, the second does.",
)
minimum = _elementwise(
    "minimum",
    lambda a, b: np.where((a < b) | (a != a), a, b),
    2,
    "iuf",
    doc="The smaller. NaN wins; of two zeros, the second does.",
)
negate = _elementwise("negate", np.negative, 1, "iufc", doc="`-a`.")
absolute = _elementwise("abs", _forwards(np.abs), 1, "ifc", result=part_dtype, doc="The magnitude.")
sign = _elementwise(
    "sign", lambda a: np.where(a == 0, a, np.sign(a)), 1, "if", cost=3, doc="-1 or 1. Zeros and NaN are kept."
)
floor = _elementwise("floor", np.floor, 1, "f", doc="Rounds down.")
ceil = _elementwise("ceil", np.ceil, 1, "f", doc="Rounds up.")
round_nearest_even = _elementwise(
    "round-nearest-even", np.rint, 1, "f", doc="Rounds to the nearest integer, and halves to even."
)
sqrt = _elementwise("sqrt", np.sqrt, 1, "fc", cost=12, doc="The square root.")
is_finite = _elementwise(
    "is-finite",
    np.isfinite,
    1,
    "f",
    result=lambda dtype: np.bool_,
    doc="Whether it is neither infinite nor NaN.",
)

complex_ = _elementwise("complex", _complex, 2, "f", cost=0, result=_complex_dtype, doc="Joins two parts.")
real = _elementwise("real", np.real, 1, "c", cost=0, result=part_dtype, doc="The real part.")
imag = _elementwise("imag", np.imag, 1, "c", cost=0, result=part_dtype, doc="The imaginary part.")

and_ = _elementwise("and", np.bitwise_and, 2, "biu", doc="`a & b`.")
or_ = _elementwise("or", np.bitwise_or, 2, "biu", doc="The bits set in either.")
xor = _elementwise("xor", np.bitwise_xor, 2, "biu", doc="`a ^ b`.")
not_ = _elementwise("not", np.invert, 1, "biu", doc="`~a`.")
shift_left = _elementwise(
    "shift-left",
    np.left_shift,
    2,
    "iu",
    doc="`a << b`. A count that is negative, or the width or more, shifts every bit out.",
)
shift_right_arithmetic = _elementwise(
    "shift-right-arithmetic", _shift_right("i"), 2, "iu", doc="`a >> b`, filled with the top bit."
)
shift_right_logical = _elementwise(
    "shift-right-logical", _shift_right("u"), 2, "iu", doc="`a >> b`, filled with zeros."
)
popcnt = _elementwise(
    "popcnt",
    lambda a: np.bitwise_count(_as_kind(a, "u")).astype(a.dtype),
    1,
    "iu",
    cost=2,
    doc="The number of bits that are set.",
)

exponential = _math("exponential", np.exp, 22, doc="`e ** a`.")
exponential_minus_one = _math("exponential-minus-one", np.expm1, 28, doc="`e ** a - 1`.")
log = _math("log", np.log, 30, doc="The natural logarithm.")
log_plus_one = _math("log-plus-one", np.log1p, 40, doc="`log(1 + a)`.")
sine = _math("sine", np.sin, 32, doc="The sine, of radians.")
cosine = _math("cosine", np.cos, 32, doc="The cosine, of radians.")
tan = _math("tan", np.tan, 45, doc="The tangent, of radians.")
tanh = _math("tanh", np.tanh, 35, doc="The hyperbolic tangent.")
cbrt = _math("cbrt", np.cbrt, 35, domain="f", doc="The cube root.")
atan2 = _math("atan2", np.arctan2, 50, arity=2, domain="f", doc="The angle of the point `(b, a)`.")

compare = _elementwise("compare", _compare, 2, "biufc", result=_compare_dtype)
select = Op(
    "select",
    Kind.ELEMENTWISE,
    _select_shape,
    np.where,
    3,
    cost=1,
    partners=lambda at, count: (1, 2) if at else (),
)
convert = _elementwise("convert", _convert, 1, "biufc", result=lambda _, *, dtype: Shape.array(dtype).dtype)
bitcast_convert = _elementwise(
    "bitcast-convert",
    lambda a, *, dtype: a.view(dtype),
    1,
    "iuf",
    cost=0,
    result=_bitcast_dtype,
    doc="The same bits, as another type of the same width.",
)
