"""A compiler for unchanged NumPy programs."""

from tracejit.errors import CompileError, FallbackWarning
from tracejit.jitted import jit
from tracejit.rules import ShapedArray
from tracejit.runtime import release_memory

__all__ = ["CompileError", "FallbackWarning", "ShapedArray", "jit", "release_memory"]
