"""Each whole-array workload in idiomatic JAX, under the same name and in a module of the same name."""

from benchmarks.jax_ports import elementwise, indexing, linear, loop, network, reduction, stencil  # noqa: F401
from benchmarks.jax_ports.registry import PORTS

__all__ = ["PORTS"]
