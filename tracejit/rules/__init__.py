"""NumPy's API, `math` and the numeric builtins, written in HLO operations on abstract values."""

from tracejit.rules import (  # noqa: F401 (importing a module registers its rules)
    bits,
    bounded_combinations,
    bounded_functions,
    bounded_shapes,
    complex_loops,
    complex_views,
    convolution,
    counting,
    creation,
    einsum,
    elementwise,
    flat,
    helpers,
    indexing,
    joining,
    linalg,
    nonzero,
    operators,
    piecewise,
    products,
    python,
    reductions,
    scans,
    searching,
    selection,
    series,
    shapes,
    sorting,
    statistics,
    taking,
)
from tracejit.rules.attributes import get_attribute, iterate, set_attribute
from tracejit.rules.boundary import Boundary, Output, ShapedArray
from tracejit.rules.known import concrete, is_constant
from tracejit.rules.registry import BoundRule, find_rule
from tracejit.rules.trace import CURRENT, Abstract, Trace
from tracejit.rules.values import Array, Number, Scalar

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
