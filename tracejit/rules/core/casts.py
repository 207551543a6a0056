"""Conversions between dtypes, as NumPy makes them."""

import platform
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import Warns
from tracejit.hlo import Instruction
from tracejit.reasons import Reason
from tracejit.rules.core.abstract_values import Array, Number, Value, supported
from tracejit.rules.core.context import Errors
from tracejit.rules.core.traced_terms import Term, fail_if, select
from tracejit.rules.float_errors.error_tests import check, check_cast
from tracejit.rules.float_errors.watching import on_constants

DType = np.dtype[Any]
# NumPy leaves floats that do not fit an integer to the processor: Arm saturates, and x86 gives the
# lowest integer.
_SATURATES = platform.machine().lower() not in ("x86_64", "amd64")


def _truncated(x: Term, dtype: DType) -> Term:
    """Floats as integers. Those that do not fit get the values that this processor gives them."""
    if _SATURATES:
        return x.to(np.int32 if dtype.itemsize < 4 else dtype).to(dtype)
    if dtype == np.uint64:
        high = x >= 2.0**63
        low_bits = _truncated(select(high, x - 2.0**63, x), np.dtype(np.int64)).to(dtype)
        return select(high, low_bits ^ 2**63, low_bits)
    register = np.iinfo(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
    return select(abs(x) < -float(register.min), x.to(register.dtype), register.min).to(dtype)


def widened(x: Term) -> Term:
    """float16 as float32, in which NumPy computes with it. Other dtypes stay as they are."""
    return x.to(np.float32) if x.dtype == np.float16 else x


def _require_imaginary_part_kept(source: DType, target: DType) -> None:
    if source.kind == "c" and target.kind not in "bc":
        raise Warns(f"casting {source} to {target} discards the imaginary part")


def cast(x: Instruction, dtype: DType) -> Instruction:
    """`astype`."""
    if x.dtype.num == supported(dtype).num:
        return x
    _require_imaginary_part_kept(x.dtype, dtype)
    if x.dtype.kind == "f" and dtype.kind in "iu":
        register = dtype if dtype.itemsize >= 4 or _SATURATES else np.dtype(np.int32)
        check({Errors.INVALID: lambda: out_of_range(Term(x), register)})
        return _truncated(widened(Term(x)), dtype).value
    result = ops.convert(x, dtype=dtype)
    if dtype.kind in "fc":
        check_cast(x, result)
    return result


def out_of_range(x: Term, dtype: DType) -> Term:
    """Where numbers, rounded towards zero, are not values of an integer dtype."""
    x, limits = widened(x), np.iinfo(dtype)
    if x.dtype.kind == "f":
        return ~(((x > limits.min - 1.0) | x.eq(float(limits.min))) & (x < limits.max + 1.0))
    own = np.iinfo(x.dtype)
    return (x < max(limits.min, own.min)) | (x > min(limits.max, own.max))


def packed(item: Any, dtype: DType) -> Instruction:
    """An operand as `x[...] = item` converts it: a scalar must fit, and an array is cast."""
    if isinstance(item, Value | np.generic):
        _require_imaginary_part_kept(item.dtype, dtype)
    if not isinstance(item, Value):
        cell = np.empty((), supported(dtype))
        with on_constants():
            cell[()] = item
        return ops.constant(literal=cell)
    x = item.read()
    if isinstance(item, Array) or np.can_cast(x.dtype, dtype):
        return cast(x, dtype)
    if dtype.kind in "iu":
        fail_if(out_of_range(Term(x), dtype), Reason.INTEGER_OVERFLOW)
        return ops.convert(x, dtype=dtype)
    if isinstance(item, Number) and x.dtype.kind == "i" and dtype.kind != "b":
        x = cast(x, np.dtype(np.float64))  # Python's ints round twice
    return cast(x, dtype)


def converted(operand: Any, dtype: DType) -> Instruction:
    """An operand as a ufunc converts it: a Python number must fit, and all else is cast."""
    if isinstance(operand, np.generic):
        _require_imaginary_part_kept(operand.dtype, dtype)
        with on_constants():
            return ops.literal(operand.astype(supported(dtype)))
    if isinstance(operand, Value) and not isinstance(operand, Number):
        return cast(operand.read(), dtype)
    return packed(operand, dtype)
