"""Checks your own function against NumPy with Hypothesis. It needs the `testing` extra.

`checking` has `check`, `strategies` draws its arguments, and `sample_values` makes their values and layouts.
"""

from tracejit.testing.checking import check
from tracejit.testing.strategies import arrays, dtypes, numbers, numpy_scalars, shapes

__all__ = ["arrays", "check", "dtypes", "numbers", "numpy_scalars", "shapes"]
