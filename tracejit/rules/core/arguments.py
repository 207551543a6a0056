"""The arguments that many of NumPy's functions share."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tracejit.errors import Unsupported, a_or_an, numpy_error
from tracejit.hlo import Dims, Instruction
from tracejit.reasons import Reason
from tracejit.rules.core import memory_order, moves
from tracejit.rules.core.abstract_values import NUMBER_DTYPES, Array, Number, Scalar, Value, supported
from tracejit.rules.core.casts import DType, cast, converted, packed
from tracejit.rules.core.context import Abstract
from tracejit.rules.core.partial_evaluation import fold, has_abstract, static
from tracejit.rules.core.registry import invalid, no_rule
from tracejit.rules.float_errors.watching import only_where

NO_VALUE: Any = np._NoValue


def is_scalar(obj: Any) -> bool:
    """Whether this is a Python number or a NumPy scalar, real or abstract."""
    return type(obj) in NUMBER_DTYPES or isinstance(obj, Scalar | Number | np.number | np.bool_)


def is_python_number(obj: Any) -> bool:
    return type(obj) in NUMBER_DTYPES or isinstance(obj, Number)


def type_of(obj: Any) -> type:
    """The type of an object, or of the real one that it stands for."""
    return obj.python_type if isinstance(obj, Abstract) else type(obj)


def shape_of(operand: Any) -> Dims:
    return operand.shape if isinstance(operand, Value) else ()


def dtype_of(operand: Any) -> DType:
    return operand.dtype if isinstance(operand, Value) else np.asarray(operand).dtype


def as_operand(obj: Any) -> Any:
    """An abstract value or a real scalar. Unlike `as_array`, it leaves Python's numbers weakly typed."""
    return obj if isinstance(obj, Value) or is_scalar(obj) else as_array(obj)


def as_array(obj: Any, dtype: DType | None = None) -> Array:
    """`np.asarray`."""
    if isinstance(obj, Array):
        if dtype is None or dtype == obj.dtype:
            return obj
        return Array.holding(cast(obj.read(), dtype), order_like(obj))
    if isinstance(obj, Value):
        return Array.holding(obj.read() if dtype is None else converted(obj, dtype))
    if not has_abstract(obj):
        return fold(np.array, obj, dtype)
    if not isinstance(obj, tuple | list):
        raise Unsupported(Reason.OBJECT_TYPE, f"an array is made from {a_or_an(type_of(obj))} object")
    if dtype is None:
        dtype = functools.reduce(np.promote_types, _dtypes(obj))
    return Array.holding(_stacked(obj, supported(dtype)))


def _dtypes(nest: Any) -> list[DType]:
    if isinstance(nest, tuple | list):
        return [dtype for item in nest for dtype in _dtypes(item)]
    return [dtype_of(as_operand(nest))]


def _stacked(nest: Any, dtype: DType) -> Instruction:
    if not (isinstance(nest, tuple | list) and has_abstract(nest)):
        return packed(nest, dtype) if is_scalar(nest) else cast(as_array(nest, dtype).read(), dtype)
    rows = [_stacked(item, dtype) for item in nest]
    if any(row.dims != rows[0].dims for row in rows):
        raise numpy_error(ValueError("setting an array element with a sequence."))
    return moves.concatenate([moves.reshape(row, (1, *row.dims)) for row in rows], 0)


def as_dtype(dtype: Any, default: Any = None) -> DType:
    return supported(np.dtype(default if dtype is None else static(dtype)))


def as_shape(shape: Any) -> Dims:
    dims = static(shape)
    if any(operator.index(size) < 0 for size in (dims if np.iterable(dims) else [dims])):
        raise numpy_error(ValueError("negative dimensions are not allowed"))
    return np.broadcast_to(False, dims).shape


def as_axis(axis: Any, rank: int) -> int:
    if type_of(axis) is bool:
        raise invalid("a bool as an axis")
    return normalize_axis_index(static(axis), rank)


def as_axes(axis: Any, rank: int) -> Dims:
    """A reduction's `axis`, in ascending order."""
    axis = static(axis)
    if axis is None or (rank == 0 and axis in (0, -1)):
        return tuple(range(rank))
    given = axis if isinstance(axis, tuple) else (axis,)
    if any(isinstance(item, bool) for item in given):
        raise numpy_error(TypeError("an integer is required"))
    axes = [normalize_axis_index(operator.index(item), rank) for item in given]
    if len(set(axes)) < len(axes):
        raise numpy_error(ValueError("duplicate value in 'axis'"))
    return tuple(sorted(axes))


def as_order(order: Any, default: str, allowed: str = "CFAK") -> str:
    """An `order=` argument, as one of the allowed letters."""
    letter = default if order is None else order.upper()
    if len(letter) != 1 or letter not in allowed:
        raise invalid(f"order={order!r} in this call")
    return letter


def order_like(a: Array, order: Any = "K", rank: int | None = None) -> Dims:
    """The memory order of a copy of `a`, or of an array of another rank made like it."""
    letter, axes = as_order(order, "K"), tuple(range(a.ndim if rank is None else rank))
    if letter == "C" or (letter != "F" and a.is_contiguous("C")) or (letter == "K" and len(axes) != a.ndim):
        return axes
    if letter == "F" or a.is_contiguous("F"):
        return axes[::-1]
    return axes if letter == "A" else memory_order.stride_order(a.strides)


def result_order(rank: int, operands: Iterable[Any]) -> Dims:
    """The memory order of an elementwise result."""
    return memory_order.agreed_order(rank, [(x.shape, x.strides) for x in operands if isinstance(x, Array)])


def common_shape(operands: Iterable[Any]) -> Dims:
    shapes = dict.fromkeys(shape for shape in map(shape_of, operands) if shape)
    if len(shapes) < 2:
        return next(iter(shapes), ())
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise numpy_error(ValueError(f"the shapes {list(shapes)} could not be broadcast together")) from None


def stretched(x: Instruction, shape: Dims) -> Instruction:
    """A value broadcast as in an assignment, which also drops its leading axes of size 1."""
    extra = max(len(x.dims) - len(shape), 0)
    pairs = zip(x.dims[::-1], (*shape[::-1], *[1] * extra))
    if any(size not in (1, wanted) for size, wanted in pairs):
        raise numpy_error(ValueError(f"could not broadcast an array of shape {x.dims} into shape {shape}"))
    return moves.broadcast(moves.reshape(x, x.dims[extra:]), shape)


def as_mask(where: Any) -> Array | None:
    """A `where=` argument, or None if it chooses everything."""
    if where is True or where is NO_VALUE:
        return None
    if isinstance(where, Array) and where.dtype != bool:
        raise numpy_error(TypeError(f"where= has the dtype {where.dtype}, and not bool"))
    return as_array(where, np.dtype(bool))


def as_output(out: Any) -> Array | None:
    """An `out=` argument."""
    if out is None or isinstance(out, Array):
        return out
    if is_scalar(out) or isinstance(out, list):
        raise numpy_error(TypeError("return arrays must be of ArrayType"))
    raise invalid(f"{a_or_an(type_of(out))} object as out=")


def store(out: Array, value: Instruction, mask: Array | None = None) -> Array:
    """Write a value that broadcasts to `out`, where `mask` is true."""
    with only_where(None if mask is None else mask.read()):
        value = stretched(cast(value, out.dtype), out.shape)
    out.write(value, None if mask is None else stretched(mask.read(), out.shape))
    return out


def result(value: Instruction, order: Sequence[int] | None = None, out: Any = None) -> Any:
    """What NumPy returns for a computed value: `out` if there is one, a scalar if it has no axes."""
    if (out := as_output(out)) is None:
        return Array.holding(value, order) if value.dims else Scalar(value)
    if out.shape != value.dims:
        raise invalid(f"an out= of shape {out.shape} for a result of shape {value.dims}")
    return store(out, value)


def stand_in(obj: Any) -> Any:
    """An argument whose abstract values are real ones of the same type and shape, holding zeros."""

    def zeros(abstract: Abstract) -> Any:
        if not isinstance(abstract, Value):
            raise no_rule(f"passing {a_or_an(abstract.python_type)} object to NumPy")
        if isinstance(abstract, Array):
            return np.ndarray(abstract.shape, abstract.dtype, bytes(16), strides=(0,) * abstract.ndim)
        return abstract.python_type(0)

    return static(obj, zeros)


def ask_numpy(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the real function on stand-ins, and pass on its error as NumPy's own.

    The caller vouches that the outcome depends on types and shapes alone: stand-ins are read-only zeros.
    """
    args, kwargs = stand_in(args), stand_in(kwargs)
    try:
        return function(*args, **kwargs)
    except (TypeError, ValueError, IndexError) as error:
        raise numpy_error(error.with_traceback(None)) from None


def common_dtype(*operands: Any) -> DType:
    return supported(np.result_type(*stand_in(operands)))
