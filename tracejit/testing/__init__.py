"""Checks your own function against NumPy with Hypothesis. It needs the `testing` extra."""

from tracejit.testing.checking import check
from tracejit.testing.strategies import arrays, dtypes, numbers, numpy_scalars, shapes

__all__ = ["arrays", "check", "dtypes", "numbers", "numpy_scalars", "shapes"]
