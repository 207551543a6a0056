"""A compiler for unchanged NumPy programs."""

from tracejit.errors import CompileError, DeviceError, FallbackWarning, RecompileWarning
from tracejit.jitted import jit
from tracejit.rules import ShapedArray
from tracejit.runtime import release_memory

__all__ = [
    "CompileError",
    "DeviceError",
    "FallbackWarning",
    "RecompileWarning",
    "ShapedArray",
    "jit",
    "release_memory",
]
