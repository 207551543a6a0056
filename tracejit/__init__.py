"""A compiler for unchanged NumPy programs."""

from tracejit.errors import CompileError, DeviceError, FallbackWarning, RankError, RecompileWarning
from tracejit.hlo.text.scanner import ParseError
from tracejit.importing import build, from_hlo
from tracejit.jitted import jit
from tracejit.rules import ShapedArray
from tracejit.runtime import release_memory

__all__ = [
    "CompileError",
    "DeviceError",
    "FallbackWarning",
    "ParseError",
    "RankError",
    "RecompileWarning",
    "ShapedArray",
    "build",
    "from_hlo",
    "jit",
    "release_memory",
]
