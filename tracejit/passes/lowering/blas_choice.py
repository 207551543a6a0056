"""Which calls of `numpy.matmul` are better generated than left to BLAS."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tracejit import ops
from tracejit.hlo import Instruction

# BLAS blocks for the outer caches too, which pays when a product has this volume and no short side.
MIN_BLAS_VOLUME = 1 << 31
MIN_BLAS_SIDE = 768
# So it does when a block's rows on the left are too long for the cache, and many panels read them.
MIN_BLAS_ROW_BYTES = 32 << 10
MIN_REREAD_SIDE = 256

HAS_BLAS = ContextVar("tracejit_has_blas", default=True)


@contextmanager
def without_blas() -> Iterator[None]:
    """Code that is made in this context will run without NumPy."""
    token = HAS_BLAS.set(False)
    try:
        yield
    finally:
        HAS_BLAS.reset(token)


def is_generated(node: Instruction) -> bool:
    if node.op is not ops.custom_call or node.attrs["custom_call_target"] != "numpy.matmul":
        return False
    if node.attrs.get("backend_config") is not None or node.shape.elements is not None:
        return False
    if any(len(x.dims) != len(node.dims) or len(x.dims) < 2 or not x.shape.size for x in node.operands):
        return False
    sides = (*node.dims[-2:], node.operands[0].dims[-1])
    is_huge = math.prod(sides) >= MIN_BLAS_VOLUME and min(sides) >= MIN_BLAS_SIDE
    is_deep = sides[-1] * node.dtype.itemsize >= MIN_BLAS_ROW_BYTES and min(sides) >= MIN_REREAD_SIDE
    return min(sides) > 1 and (
        node.dtype.kind in "iu" or (node.dtype.char in "fd" and not ((is_huge or is_deep) and HAS_BLAS.get()))
    )
