"""NumPy's API, `math` and the numeric builtins, written in HLO operations on abstract values.

core: abstract values, the registry of rules, and what all rules share. Read it first.
ufuncs, scalars: elementwise arithmetic on arrays, and on single numbers.
arrays, indexing, numerics, linalg: NumPy's other functions and methods.
bounded: arrays whose length depends on data. host: routines that are called, having no kernel.
float_errors: the checks that `np.errstate` asks for.
"""

# Importing a module registers its rules. The other names are what the tracer uses.
# ruff: noqa: F401
# mypy: implicit-reexport
from tracejit.rules.arrays import bits, concatenation, creation, dtype_views, reshaping, where_clip_round
from tracejit.rules.bounded import bounded_combinations, bounded_functions, bounded_shapes
from tracejit.rules.core.abstract_values import Array, Number, Scalar
from tracejit.rules.core.array_attributes import get_attribute, iterate, set_attribute
from tracejit.rules.core.boundary import Boundary, ShapedArray
from tracejit.rules.core.context import CURRENT, Abstract, Trace
from tracejit.rules.core.partial_evaluation import concrete, is_constant
from tracejit.rules.core.registry import BoundRule, find_rule
from tracejit.rules.indexing import choose, flat, nonzero, subscripts, take_put
from tracejit.rules.linalg import einsum, lapack_and_fft, matmul
from tracejit.rules.numerics import (
    accumulating,
    correlation,
    histograms,
    order_statistics,
    polynomial,
    reducing,
    searching,
    statistics,
)
from tracejit.rules.scalars import builtins_and_math, numpy_types
from tracejit.rules.ufuncs import complex_loops, operators
