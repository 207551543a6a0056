"""A compiler for unchanged NumPy programs.

jitted, cache, call_function: `jit`, the search for a specialisation, and the Python that serves its calls
stages, importing, cli: `lower` and `compile`, modules that were not traced, and the command line
tracing, rules: from Python to HLO. hlo, ops, analysis: HLO, its operations, and facts about its values
passes, codegen, runtime: from HLO to machine code, and running it
explaining, testing, comparison, perturbation: reports, and checks against NumPy
errors, reasons, settings: what is raised, why a call is not compiled, and the environment variables
device_arrays, locks, signals, reloading: living beside GPU libraries, threads, signal handlers and IPython
"""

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
