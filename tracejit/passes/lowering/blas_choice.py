"""Which matrix products are better generated than left to BLAS."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tracejit.hlo import Instruction
from tracejit.ops.primitives.ufunc_calls import matmul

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
    """Whether this is a matrix product that gets a kernel of our own."""
    if node.op is not matmul or any(not x.shape.size for x in node.operands):
        return False
    sides = (*node.dims[-2:], node.operands[0].dims[-1])
    is_huge = math.prod(sides) >= MIN_BLAS_VOLUME and min(sides) >= MIN_BLAS_SIDE
    is_deep = sides[-1] * node.dtype.itemsize >= MIN_BLAS_ROW_BYTES and min(sides) >= MIN_REREAD_SIDE
    return min(sides) > 1 and (
        node.dtype.kind in "iu" or (node.dtype.char in "fd" and not ((is_huge or is_deep) and HAS_BLAS.get()))
    )
