"""Writes whose result in NumPy depends on the order in which it visits the elements.

Ufuncs and most assignments copy an operand that overlaps their output. The rest are refused.
"""

from typing import Any

import numpy as np

from tracejit.errors import Unsupported
from tracejit.reasons import Reason
from tracejit.rules.core.abstract_values import Array


def require_apart(target: Any, *operands: Any) -> None:
    """Refuse operands that are views of the target's memory."""
    storages = [x.storage for x in operands if isinstance(x, Array)]
    if isinstance(target, Array) and target.storage in storages:
        raise Unsupported(Reason.OVERLAP, "it writes an array while reading another view of the same memory")


def require_safe_mask(target: Array, mask: Array | None) -> None:
    """A mask may share memory with its target only if it is the very same view."""
    if mask is not None and mask.steps != target.steps:
        require_apart(target, mask)


def require_safe_copy(target: Array, source: Any) -> None:
    """NumPy copies one vector to another in place if both run the same way, even at different paces."""
    if not (isinstance(source, Array) and source.storage is target.storage and target.ndim == 1):
        return
    if (
        source.size < 2
        or source.strides[-1] * target.strides[0] <= 0
        or source.strides[-1:] == target.strides
    ):
        return
    if source.offset is not None and target.offset is not None:
        turns = np.arange(target.size)
        written, read = target.offset + turns * target.strides[0], source.offset + turns * source.strides[-1]
        if not np.isin(read[read != written], written).any():
            return
    raise Unsupported(Reason.OVERLAP, "it assigns between overlapping slices that have different steps")
