"""Choices among values that need no gather: choose, putmask, isin and piecewise."""

import inspect
from typing import Any

import numpy as np

from tracejit.errors import numpy_error
from tracejit.hlo import Dims
from tracejit.reasons import Reason
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_array, as_operand, common_dtype, dtype_of, result, store
from tracejit.rules.core.casts import DType, converted
from tracejit.rules.core.overlap import require_apart
from tracejit.rules.core.registry import call, invalid, method, no_rule, rule
from tracejit.rules.core.traced_terms import Term, fail_if
from tracejit.rules.indexing.subscripts import assigned
from tracejit.rules.numerics.searching import require_all

# The most values that each element is compared with, or chosen from.
MAX_CANDIDATES = 64
_PIECES_OF_I0 = [inspect.unwrap(np.i0).__globals__.get(name) for name in ("_i0_1", "_i0_2")]


def as_positions(x: Any) -> Any:
    """An array of indices as `np.intp`."""
    if not np.can_cast((a := as_array(x)).dtype, np.intp) or not a.size:
        raise invalid(f"using {a.size} values of dtype {a.dtype} as indices")
    return a.astype(np.intp)


def within(positions: Any, size: int, mode: Any) -> Any:
    """Positions that are brought into `range(size)`, as the argument `mode` says."""
    if mode == "wrap":
        return positions % size
    if mode == "clip":
        return positions.clip(0, size - 1)
    if mode != "raise":
        raise no_rule(f"mode={mode!r}")
    fail_if(Term(((positions < 0) | (positions >= size)).read()), Reason.INDEX_OUT_OF_RANGE)
    return positions


@method("choose")
def _choose(a: Array, choices: Any, *, out: Any = None, mode: Any = "raise") -> Any:
    if not isinstance(choices, tuple | list | Array) or not 0 < len(choices) < MAX_CANDIDATES:
        raise no_rule(f"choose with anything but a sequence of 1 to {MAX_CANDIDATES - 1} choices")
    operands = [as_operand(x) for x in choices]
    dtype, positions = common_dtype(*operands), within(as_positions(a), len(operands), mode)
    dtype = dtype_of(operands[0]) if dtype_of(operands[0]) == dtype else dtype  # `long` or `longlong`
    chosen: Any = Array.holding(converted(operands[0], dtype))
    for number, operand in enumerate(operands):
        chosen = np.where(positions == number, Array.holding(converted(operand, dtype)), chosen)
    return result(chosen.read(), out=out)


def repeated(values: Any, dtype: DType, shape: Dims) -> Array:
    """The values to put in an array, repeated to fill a shape. A single one is left to broadcast."""
    if not (given := Array.holding(assigned(values, dtype))).size:
        raise no_rule("putting no values in an array")
    return given.reshape(()) if given.size == 1 else call(np.resize, given, shape)


@rule(np.putmask)
def _put_masked(a: Any, mask: Any, values: Any, /) -> None:
    """The element at a position takes the value at that position, with the values repeated as needed."""
    mask = as_array(mask, np.dtype(bool))
    if not isinstance(a, Array) or mask.size != a.size:
        raise invalid("putting values under a mask whose size is not that of the array")
    if isinstance(values, Array) and not np.can_cast(values.dtype, a.dtype):
        raise numpy_error(TypeError(f"values of dtype {values.dtype} cannot be cast safely to {a.dtype}"))
    require_apart(a, mask, values)
    store(a, repeated(values, a.dtype, a.shape).read(), mask.reshape(a.shape))


@rule(np.isin)
def _isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    a, candidates = as_array(element), as_array(test_elements).ravel()
    if candidates.size > MAX_CANDIDATES or assume_unique:
        return NotImplemented
    found = (a[..., None] == candidates).any(axis=-1)
    return Array.holding((~found if invert else found).read())


@rule(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    """NumPy's own code branches on whether each piece is empty."""
    if not (isinstance(x, Array) and x.ndim and type(condlist) is list and type(funclist) in (list, tuple)):
        return NotImplemented
    if not condlist or not all(isinstance(each, Array) and each.shape == x.shape for each in condlist):
        return NotImplemented
    masks: list[Any] = [as_array(each, np.dtype(bool)).copy() for each in condlist]
    if len(funclist) == len(masks) + 1:
        masks.append(~sum(masks[1:], masks[0]))
    if len(funclist) != len(masks):
        return NotImplemented
    y = call(np.zeros_like, x)
    for mask, piece in zip(masks, funclist):
        is_pure = isinstance(piece, np.ufunc) or any(piece is each for each in _PIECES_OF_I0)
        if callable(piece) and not is_pure:
            require_all(mask.any(), Reason.EMPTY_ARRAY)  # NumPy would skip the function, and its effects
        y[mask] = call(piece, x[mask], *args, **kwargs) if callable(piece) else piece
    return y
