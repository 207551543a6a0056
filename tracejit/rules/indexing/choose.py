"""Choices among values that need no gather: choose, putmask and isin."""

from typing import Any

import numpy as np

from tracejit.errors import Unsupported
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_array, as_operand, common_dtype, dtype_of, result, store
from tracejit.rules.core.casts import converted
from tracejit.rules.core.overlap import require_apart
from tracejit.rules.core.registry import call, method, rule
from tracejit.rules.core.traced_terms import Term, fail_if
from tracejit.rules.indexing.subscripts import assigned

# The most values that each element is compared with, or chosen from.
MAX_CANDIDATES = 64


def as_positions(x: Any) -> Any:
    if not np.can_cast((a := as_array(x)).dtype, np.intp) or not a.size:
        raise Unsupported(f"{a.size} indices of dtype {a.dtype}")
    return a.astype(np.intp)


def within(positions: Any, size: int, mode: Any) -> Any:
    """Positions that are brought into `range(size)`, as the argument `mode` says."""
    if mode == "wrap":
        return positions % size
    if mode == "clip":
        return positions.clip(0, size - 1)
    if mode != "raise":
        raise Unsupported(f"mode={mode!r} is not compiled")
    fail_if(Term(((positions < 0) | (positions >= size)).read()))
    return positions


@method("choose")
def _choose(a: Array, choices: Any, *, out: Any = None, mode: Any = "raise") -> Any:
    if not isinstance(choices, tuple | list | Array) or not 0 < len(choices) < MAX_CANDIDATES:
        raise Unsupported(f"choose is compiled for a sequence of fewer than {MAX_CANDIDATES} choices")
    operands = [as_operand(x) for x in choices]
    dtype, positions = common_dtype(*operands), within(as_positions(a), len(operands), mode)
    dtype = dtype_of(operands[0]) if dtype_of(operands[0]) == dtype else dtype  # `long` or `longlong`
    chosen: Any = Array.holding(converted(operands[0], dtype))
    for number, operand in enumerate(operands):
        chosen = np.where(positions == number, Array.holding(converted(operand, dtype)), chosen)
    return result(chosen.read(), out=out)


@rule(np.putmask)
def _put_masked(a: Any, mask: Any, values: Any, /) -> None:
    """The element at a position takes the value at that position, with the values repeated as needed."""
    mask = as_array(mask, np.dtype(bool))
    if not isinstance(a, Array) or mask.size != a.size:
        raise Unsupported("a mask whose size is not that of the array")
    if isinstance(values, Array) and not np.can_cast(values.dtype, a.dtype):
        raise TypeError(f"Cannot cast array data from {values.dtype!r} to {a.dtype!r} safely")
    require_apart(a, mask, values)
    values = Array.holding(assigned(values, a.dtype))
    if not values.size:
        raise Unsupported("putting no values in an array")
    repeated = values.reshape(()) if values.size == 1 else call(np.resize, values, a.shape)
    store(a, repeated.read(), mask.reshape(a.shape))


@rule(np.isin)
def _isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    a, candidates = as_array(element), as_array(test_elements).ravel()
    if candidates.size > MAX_CANDIDATES or assume_unique:
        return NotImplemented
    found = (a[..., None] == candidates).any(axis=-1)
    return Array.holding((~found if invert else found).read())
