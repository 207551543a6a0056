"""Plain NumPy programs from finance, climate, CFD, ML, imaging, statistics and physics.

They are written as a user would write them, and know nothing of tracejit. A module is a family.
"""

from benchmarks.workloads import (  # noqa: F401
    elementwise,
    indexing,
    linear,
    loop,
    network,
    reduction,
    scalar,
    slices,
    stencil,
    varied,
)
from benchmarks.workloads.registry import HUGE, SIZES, WORKLOADS, Args, Workload

__all__ = ["HUGE", "SIZES", "WORKLOADS", "Args", "Workload"]
