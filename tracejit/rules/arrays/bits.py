"""`unpackbits` and `byteswap`. NumPy's own `packbits` is faster than a kernel, so it stays a host call."""

import functools
import operator
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_axis, order_like
from tracejit.rules.core.partial_evaluation import static
from tracejit.rules.core.registry import method, no_rule, rule
from tracejit.rules.core.traced_terms import Term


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


@method("byteswap")
def _byteswap(a: Array, inplace: Any = False) -> Array:
    if a.dtype.kind in "bc" or static(inplace):
        raise no_rule("byteswap in place, or of bools or complex numbers")
    bits, top = Term(a.read()).bits("u"), 8 * a.dtype.itemsize - 8
    octets = (((bits >> at) & 255) << (top - at) for at in range(0, top + 1, 8))
    swapped = functools.reduce(operator.or_, octets).value
    return Array.holding(ops.bitcast_convert(swapped, dtype=a.dtype), order_like(a, "A"))
