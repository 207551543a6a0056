"""NumPy's API, `math` and the numeric builtins, written in HLO operations on abstract values."""

from tracejit.rules.arrays import (  # noqa: F401 (importing a module registers its rules)
    bits,
    complex_views,
    concatenation,
    creation,
    piecewise,
    reshaping,
    where_clip_round,
)
from tracejit.rules.bounded import bounded_combinations, bounded_functions, bounded_shapes  # noqa: F401 (importing a module registers its rules)
from tracejit.rules.core.abstract_values import Array, Number, Scalar
from tracejit.rules.core.array_attributes import get_attribute, iterate, set_attribute
from tracejit.rules.core.boundary import Boundary, Output, ShapedArray
from tracejit.rules.core.context import CURRENT, Abstract, Trace
from tracejit.rules.core.partial_evaluation import concrete, is_constant
from tracejit.rules.core.registry import BoundRule, find_rule
from tracejit.rules.indexing import choose, flat, nonzero, subscripts, take_put  # noqa: F401 (importing a module registers its rules)
from tracejit.rules.linalg import einsum, lapack_and_fft, matmul  # noqa: F401 (importing a module registers its rules)
from tracejit.rules.numerics import (  # noqa: F401 (importing a module registers its rules)
    accumulating,
    correlation,
    histograms,
    order_statistics,
    polynomial,
    reducing,
    searching,
    statistics,
)
from tracejit.rules.scalars import builtins_and_math, numpy_types  # noqa: F401 (importing a module registers its rules)
from tracejit.rules.ufuncs import complex_loops, operators  # noqa: F401 (importing a module registers its rules)

__all__ = [
    "CURRENT",
    "Abstract",
    "Array",
    "BoundRule",
    "Boundary",
    "Number",
    "Output",
    "Scalar",
    "ShapedArray",
    "Trace",
    "concrete",
    "find_rule",
    "get_attribute",
    "is_constant",
    "iterate",
    "set_attribute",
]
