"""The C library's math functions, which Python's `math` and the operators of scalars are made of."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit.hlo import Instruction, Kind, Op, Shape, Spelling
from tracejit.ops.building.shape_checks import require

_OF_ONE = (
    "acos acosh asin asinh atan atanh cbrt cos cosh exp exp2 expm1 log log10 log1p log2 sin sinh tan tanh"
)
ARITIES = {**dict.fromkeys(_OF_ONE.split(), 1), "atan2": 2, "hypot": 2, "pow": 2}
# XLA's opcodes for those that it has too.
_XLA_OPCODES = {
    **{name: name for name in ("atan2", "cbrt", "log", "tan", "tanh")},
    **{"exp": "exponential", "expm1": "exponential-minus-one", "log1p": "log-plus-one"},
    **{"sin": "sine", "cos": "cosine", "pow": "power"},
}


def symbol(name: str, bits: int) -> str:
    return f"{name}f" if bits == 32 else name


@cache
def _by_element(name: str, dtype: np.dtype[Any]) -> Callable[..., Any]:
    number = np.ctypeslib.as_ctypes_type(dtype)
    function = ctypes.PYFUNCTYPE(number, *[number] * ARITIES[name])
    return np.frompyfunc(function((symbol(name, 8 * dtype.itemsize), ctypes.CDLL(None))), ARITIES[name], 1)


def _shape(first: Shape, *others: Shape, c_function: str) -> Shape:
    """Applies a function of the C library, such as "sin", to each element."""
    require(ARITIES.get(c_function) == 1 + len(others), f"the C library has no such {c_function}")
    require(first.dtype.char in "fd", "is not defined for this element type")
    require(all(x.without_layout() == first.without_layout() for x in others), "shapes differ")
    return first.without_layout()


def _evaluate(*operands: NDArray[Any], c_function: str) -> NDArray[Any]:
    return np.asarray(_by_element(c_function, operands[0].dtype)(*operands), operands[0].dtype)


def _spell(node: Instruction) -> Spelling:
    if (name := node.attrs["c_function"]) in _XLA_OPCODES:
        return Spelling(_XLA_OPCODES[name], node.operands, node.attrs)
    return Spelling("custom-call", node.operands, {"custom_call_target": f"libm.{name}", **node.attrs})


libm = Op("libm", Kind.ELEMENTWISE, _shape, _evaluate, domain="f", cost=40, spell=_spell)
