"""Unpacking bytes into bits. NumPy's own packing is faster than a kernel, so it stays a host call."""

from typing import Any

import numpy as np

from tracejit import ops
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_axis
from tracejit.rules.core.registry import rule


@rule(np.unpackbits)
def _unpackbits(a: Any, /, axis: Any = None, count: Any = None, bitorder: Any = "big") -> Any:
    if not isinstance(a, Array) or a.dtype != np.uint8 or not a.size or not a.ndim:
        return NotImplemented
    is_last = axis is None or as_axis(axis, a.ndim) == a.ndim - 1
    in_order = a.ndim == 1 or a.is_contiguous("C")
    if not (is_last and in_order) or count is not None or bitorder not in ("big", "little"):
        return NotImplemented
    rows: Any = a.ravel() if axis is None else a
    weights = [1 << place for place in range(8)][:: -1 if bitorder == "big" else 1]
    bits = (rows[..., None] & Array.holding(ops.literal(weights, np.uint8)) != 0).astype(np.uint8)
    return Array.holding(moves.reshape(bits.read(), (*rows.shape[:-1], 8 * rows.shape[-1])))
