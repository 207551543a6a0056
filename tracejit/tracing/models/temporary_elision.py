"""NumPy computes into a large operand that nothing else refers to, so the result has its memory order."""

import functools
import operator
from typing import Any

import numpy as np

from tracejit.rules import Array
from tracejit.rules.core.arguments import order_like
from tracejit.tracing.control.heap_snapshots import HeapSnapshot, mirror_copies
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.python import prelude
from tracejit.tracing.python.bytecode import VERSION

_MIN_BYTES = 256 * 1024
_SYMBOLS = {
    operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/", operator.floordiv: "//",
    operator.mod: "%", operator.lshift: "<<", operator.rshift: ">>",
    operator.and_: "&", operator.or_: "|", operator.xor: "^",
}  # fmt: skip


@functools.cache
def _is_reused(symbol: str, side: int, dtype: np.dtype[Any]) -> bool:
    """Whether a temporary on this side is written to. That varies between builds, so it is tried out."""
    other = np.ones((2, _MIN_BYTES // dtype.itemsize // 2), dtype)
    expression = f"other.copy('F') {symbol} other" if side == 0 else f"other {symbol} other.copy('F')"
    return eval(expression, {"other": other}).flags.f_contiguous


def _is_temporary(tracer: Interpreter, array: Array, other: Array, side: int) -> bool:
    storage, outside = array.storage, tracer.outside
    if array.owner is not None or storage.parameter is not None or storage.lender or not array.writeable:
        return False
    # Nothing but `sum` itself holds its running total. From Python 3.14 on, only the stack's values count.
    in_c = vars(prelude) if side == 0 and VERSION < (3, 14) else None
    frames = [frame for frame in tracer.frames if frame.function.__globals__ is not in_c]
    held = [other, *frames, *outside.stores.values(), *mirror_copies(outside)]
    return storage not in HeapSnapshot(outside, held).storages


def in_place_if_temporary(tracer: Interpreter, function: Any, operands: list[Any], result: Any) -> Any:
    """An operator's result, in the order that NumPy gives it. The operands have left the stack."""
    if type(result) is not Array or result.ndim < 2 or function not in _SYMBOLS:
        return result
    if result.size * result.dtype.itemsize < _MIN_BYTES:
        return result
    if not all(type(x) is Array and x.shape == result.shape and not x.is_memmap for x in operands):
        return result
    if all(x.strides == result.strides for x in operands):
        return result
    for side, (array, other) in enumerate((operands, operands[::-1])):
        fits = array.dtype == result.dtype and np.can_cast(other.dtype, array.dtype)
        may_reuse = fits and _is_reused(_SYMBOLS[function], side, array.dtype)
        if may_reuse and _is_temporary(tracer, array, other, side):
            return Array.holding(result.read(), order_like(array))
    return result
