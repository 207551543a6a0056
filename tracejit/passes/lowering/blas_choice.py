"""Which matrix products are better generated than left to BLAS."""

import math

from tracejit.hlo import Instruction
from tracejit.ops.primitives.ufunc_calls import matmul
from tracejit.passes.target import Target

# BLAS blocks for the outer caches too, which pays when a product has this volume and no short side.
MIN_BLAS_VOLUME = 1 << 31
MIN_BLAS_SIDE = 768
# So it does when a block's rows on the left are too long for the cache, and many panels read them.
MIN_REREAD_SIDE = 256


def is_generated(node: Instruction, target: Target) -> bool:
    """Whether this is a matrix product that gets a kernel of our own."""
    if node.op is not matmul or not target.generates_products or any(not x.shape.size for x in node.operands):
        return False
    sides = (*node.dims[-2:], node.operands[0].dims[-1])
    is_huge = math.prod(sides) >= MIN_BLAS_VOLUME and min(sides) >= MIN_BLAS_SIDE
    is_deep = sides[-1] * node.dtype.itemsize >= target.first_cache_bytes and min(sides) >= MIN_REREAD_SIDE
    prefers_blas = target.has_blas and (is_huge or is_deep)
    return min(sides) > 1 and (node.dtype.kind in "iu" or (node.dtype.char in "fd" and not prefers_blas))
