"""Runs Python bytecode over abstract arrays, to get an HLO module and the guards under which it holds."""

from tracejit.tracing import communication, folding, operations, vectorize  # noqa: F401 (importing them registers their models)
from tracejit.tracing.capture import Program, Refused, capture
from tracejit.tracing.values import Wrapper

__all__ = ["Program", "Refused", "Wrapper", "capture"]
