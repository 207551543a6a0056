"""Runs Python bytecode over abstract arrays, to get an HLO module and the guards under which it holds."""

from tracejit.tracing.capture import Refused, Traced, capture
from tracejit.tracing.effects import exchanges  # noqa: F401 (importing them registers their models)
from tracejit.tracing.models import hlo_ops, vectorize  # noqa: F401 (importing them registers their models)
from tracejit.tracing.python import generator_reductions  # noqa: F401 (importing them registers their models)
from tracejit.tracing.python.kinds import Wrapper

__all__ = ["Traced", "Refused", "Wrapper", "capture"]
