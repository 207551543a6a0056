"""Runs Python bytecode over abstract arrays, to get an HLO module and the guards under which it holds.

capture, traced: one call from start to end, and what comes of it; standalone: the same for export
state: what a trace has done so far; interpreter: what models may ask of it; tracer: how it makes calls
patches: when no trace may start
python/: the bytecode interpreter; models/: what stands in for the standard library
outside/: reads and guards of what existed before the call, and the stores to it
control/, lists/: branches on data and rolled loops, and the lists that grow in them
effects/: prints, draws and exchanges; safepoints/: where a long loop can be stopped
"""

from tracejit.tracing.capture import capture
from tracejit.tracing.effects import exchanges  # noqa: F401 (importing them registers their models)
from tracejit.tracing.models import hlo_ops, vectorize  # noqa: F401 (importing them registers their models)
from tracejit.tracing.python import generator_reductions  # noqa: F401 (importing them registers their models)
from tracejit.tracing.python.kinds import Wrapper
from tracejit.tracing.traced import Cause, HostCode, Refused, Traced

__all__ = ["Cause", "HostCode", "Refused", "Traced", "Wrapper", "capture"]
