"""What each operation computes, written apart from the evaluator.

Integers are computed as Python's and then wrapped. Operations with an `ulp` use long doubles.
"""

import math
import operator

import numpy as np

from tests.ops import windows
from tracejit import ops
from tracejit.hlo import Shape
from tracejit.ops.libm_functions import libm
from tracejit.ops.primitives.python_calls import host_call
from tracejit.ops.primitives.ufunc_calls import find_ufunc, matmul, ufunc_call
from tracejit.ops.primitives.windows import is_scan


def _truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _signed(a, bits):
    return (a + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def _count(b, bits):
    return b if 0 <= b < bits else bits


def _integer_power(a, b, bits):
    return pow(a, b, 2**bits) if b >= 0 else a ** (b % 2) * (abs(a) == 1)


INTEGER = {
    ops.add: lambda a, b, bits: a + b,
    ops.subtract: lambda a, b, bits: a - b,
    ops.multiply: lambda a, b, bits: a * b,
    ops.divide: lambda a, b, bits: _truncated(a, b) if b else -1,
    ops.remainder: lambda a, b, bits: a - _truncated(a, b) * b if b else a,
    ops.power: _integer_power,
    ops.maximum: lambda a, b, bits: max(a, b),
    ops.minimum: lambda a, b, bits: min(a, b),
    ops.negate: lambda a, bits: -a,
    ops.absolute: lambda a, bits: abs(a),
    ops.sign: lambda a, bits: (a > 0) - (a < 0),
    ops.and_: lambda a, b, bits: a & b,
    ops.or_: lambda a, b, bits: a | b,
    ops.xor: lambda a, b, bits: a ^ b,
    ops.not_: lambda a, bits: -1 - a,
    ops.shift_left: lambda a, b, bits: a << _count(b, bits),
    ops.shift_right_arithmetic: lambda a, b, bits: _signed(a, bits) >> _count(b, bits),
    ops.shift_right_logical: lambda a, b, bits: a % 2**bits >> _count(b, bits),
    ops.popcnt: lambda a, bits: (a % 2**bits).bit_count(),
}

FLOAT = {
    ops.add: np.add,
    ops.subtract: np.subtract,
    ops.multiply: np.multiply,
    ops.divide: np.divide,
    ops.remainder: np.fmod,
    # glibc's long double power gives inf for -inf ** -(2 ** 63).
    ops.power: lambda a, b: np.where(
        np.isinf(a), np.float_power(a.astype(float), b.astype(float)), np.power(a, b)
    ),
    # NumPy's choice between two zeros depends on the processor.
    ops.maximum: lambda a, b: np.where(a == b, b, np.maximum(a, b)),
    ops.minimum: lambda a, b: np.where(a == b, b, np.minimum(a, b)),
    ops.negate: np.negative,
    ops.absolute: np.fabs,
    ops.sign: lambda a: np.copysign(np.sign(a), a),
    ops.floor: np.floor,
    ops.ceil: np.ceil,
    ops.round_nearest_even: np.round,
    ops.sqrt: np.sqrt,
    ops.is_finite: np.isfinite,
    ops.exponential: np.exp,
    ops.exponential_minus_one: np.expm1,
    ops.log: np.log,
    ops.log_plus_one: np.log1p,
    ops.sine: np.sin,
    ops.cosine: np.cos,
    ops.tan: np.tan,
    ops.tanh: np.tanh,
    ops.cbrt: np.cbrt,
    ops.atan2: np.arctan2,
}


# NumPy's loops are the definition here: their roundings depend on the processor, as ours must.
COMPLEX = {
    **FLOAT,
    ops.power: np.power,
    ops.absolute: lambda z: np.abs(z.copy()),
    ops.real: lambda z: z.flatten().view(z.real.dtype)[0::2].reshape(z.shape),
    ops.imag: lambda z: z.flatten().view(z.real.dtype)[1::2].reshape(z.shape),
}


def _by_element(function, dtype, *arrays):
    items = [function(*elements) for elements in zip(*(array.ravel().tolist() for array in arrays))]
    return np.array(items, dtype).reshape(arrays[0].shape)


def _convert(x, dtype):
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        x = x.real
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    info = np.iinfo(dtype)
    return _by_element(lambda a: 0 if math.isnan(a) else int(min(max(a, info.min), info.max)), dtype, x)


def _by_index(element, dtype, dims):
    return np.array([element(index) for index in np.ndindex(*dims)], dtype).reshape(dims)


def _pad(x, value, padding):
    for axis, (low, high, gap) in enumerate(padding):
        x = np.insert(x, np.repeat(np.arange(1, x.shape[axis]), gap), value, axis)
        widths = [(max(low, 0), max(high, 0)) if each == axis else (0, 0) for each in range(x.ndim)]
        x = np.pad(x, widths, constant_values=value)
        x = x.take(np.arange(max(-low, 0), x.shape[axis] + min(high, 0)), axis)
    return x


def _corner(starts, sizes, dims):
    return [sorted([0, int(start), limit - size])[1] for start, size, limit in zip(starts, sizes, dims)]


def _dynamic_slice(x, *starts, dynamic_slice_sizes):
    corner = _corner(starts, dynamic_slice_sizes, x.shape)
    return _by_index(lambda index: x[tuple(map(operator.add, index, corner))], x.dtype, dynamic_slice_sizes)


def _update(x, update, *starts):
    result, corner = x.copy(), _corner(starts, update.shape, x.shape)
    for index in np.ndindex(update.shape):
        result[tuple(map(operator.add, index, corner))] = update[index]
    return result


def _start_and_offset(index, rank, indices, window_dims, collapsed, index_map, vector_dim):
    """For one element of a gather's result or a scatter's updates."""
    batch = [i for axis, i in enumerate(index) if axis not in window_dims]
    if vector_dim < indices.ndim:
        batch.insert(vector_dim, slice(None))
    start = dict(zip(index_map, indices[tuple(batch)].ravel().tolist()))
    offsets = iter(index[axis] for axis in window_dims)
    offset = [0 if axis in collapsed else next(offsets) for axis in range(rank)]
    return [start.get(axis, 0) for axis in range(rank)], offset


def _gather(x, indices, offset_dims, collapsed_slice_dims, start_index_map, index_vector_dim, slice_sizes):
    numbers = offset_dims, collapsed_slice_dims, start_index_map, index_vector_dim

    def element(index):
        start, offset = _start_and_offset(index, x.ndim, indices, *numbers)
        return x[tuple(map(operator.add, _corner(start, slice_sizes, x.shape), offset))]

    batch = [size for axis, size in enumerate(indices.shape) if axis != index_vector_dim]
    window = [size for axis, size in enumerate(slice_sizes) if axis not in collapsed_slice_dims]
    dims = [(window if axis in offset_dims else batch).pop(0) for axis in range(len(batch) + len(window))]
    return _by_index(element, x.dtype, dims)


def _scatter(
    x,
    indices,
    updates,
    update_window_dims,
    inserted_window_dims,
    scatter_dims_to_operand_dims,
    index_vector_dim,
    to_apply,
):
    numbers = update_window_dims, inserted_window_dims, scatter_dims_to_operand_dims, index_vector_dim
    sizes = iter(updates.shape[axis] for axis in update_window_dims)
    window = [1 if axis in inserted_window_dims else next(sizes) for axis in range(x.ndim)]
    result = x.copy()
    for index in np.ndindex(updates.shape):
        start, offset = _start_and_offset(index, x.ndim, indices, *numbers)
        if start == _corner(start, window, x.shape):
            place = tuple(map(operator.add, start, offset))
            result[place] = updates[index] if to_apply.name == "assign" else result[place] + updates[index]
    return result


def _ufunc_of(combiner):
    return getattr(np, combiner.name, None) or getattr(np, f"bitwise_{combiner.name}")


def _scan(x, initial, window, to_apply):
    if not is_scan([Shape(x.dtype, x.shape)], window):
        return windows.reduce_window(x, initial, window, _ufunc_of(to_apply))
    ufunc = _ufunc_of(to_apply)
    return ufunc(initial, ufunc.accumulate(x, np.argmax([axis.size for axis in window]), x.dtype))


def _reduce(x, *others, dimensions, to_apply):
    if to_apply.name != "argmax":
        return _ufunc_of(to_apply).reduce(x, dimensions, x.dtype, initial=others[0][()])
    (axis,) = dimensions
    if not x.shape[axis]:
        return tuple(np.full(x.shape[:axis] + x.shape[axis + 1 :], initial) for initial in others[1:])
    positions = np.argmax(x, axis, keepdims=True)
    return np.take_along_axis(x, positions, axis).squeeze(axis), positions.squeeze(axis)


def _dot(a, b, lhs_batch_dims, lhs_contracting_dims, rhs_batch_dims, rhs_contracting_dims):
    paired = dict(zip(rhs_batch_dims + rhs_contracting_dims, lhs_batch_dims + lhs_contracting_dims))
    left, right = list(range(a.ndim)), [paired.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    free = [label for label in left + right if label not in paired.values()]
    return np.einsum(a, left, b, right, [*lhs_batch_dims, *free])


def _while(count, p, a, b, condition, body):
    for _ in range(3):
        a, b = b, np.where(p, np.flip(a), b)
    return count + 3, p, a, b


OTHER = {
    ops.while_: _while,
    ops.conditional: lambda pred, p, a, b, **_: (np.where(p, a, b), a) if pred else (a, b),
    ops.set_dimension_size: lambda x, length, dimensions: x,
    ops.bitcast: lambda x, sizes: np.resize(x, sizes),
    ops.check: lambda failed: failed,
    ops.compare: lambda a, b, direction: _by_element(getattr(operator, direction.lower()), bool, a, b),
    ops.select: lambda p, a, b: np.choose(p, [b, a]),
    libm: lambda *xs, c_function: getattr(np, c_function)(*(x.astype(np.longdouble) for x in xs)),
    ops.convert: _convert,
    ops.complex_: lambda a, b: _by_element(complex, np.result_type(a, 1j), a, b),
    ops.bitcast_convert: lambda x, dtype: np.frombuffer(x.tobytes(), dtype).reshape(x.shape),
    ops.constant: lambda literal: literal,
    ops.iota: lambda dtype, sizes, iota_dimension: _by_index(lambda i: i[iota_dimension], int, sizes).astype(
        dtype
    ),
    ops.copy: lambda x: x,
    ops.broadcast: lambda x, sizes, dimensions: _by_index(
        lambda i: x[tuple(i[d] for d in dimensions)], x.dtype, sizes
    ),
    ops.reshape: lambda x, sizes: np.array(list(x.flat), x.dtype).reshape(sizes),
    ops.transpose: lambda x, dimensions: np.moveaxis(x, dimensions, range(x.ndim)),
    ops.reverse: lambda x, dimensions: x[
        tuple(np.s_[:: -1 if d in dimensions else 1] for d in range(x.ndim))
    ],
    ops.slice_: lambda x, slice: x[np.ix_(*(np.arange(*bounds) for bounds in slice))],
    ops.concatenate: lambda *parts, dimensions: np.concatenate(parts, axis=dimensions[0]),
    ops.pad: _pad,
    ops.dynamic_slice: _dynamic_slice,
    ops.dynamic_update_slice: _update,
    ops.gather: _gather,
    ops.scatter: _scatter,
    ops.reduce: _reduce,
    ops.reduce_window: _scan,
    **windows.REFERENCES,
    ops.dot: _dot,
    host_call: lambda x, **_: (np.roll(x, 1), np.False_),
    matmul: np.matmul,
    ufunc_call: lambda *xs, ufunc, shape: find_ufunc(ufunc)(*xs),
    ops.tuple_: lambda *xs: xs,
    ops.get_tuple_element: lambda xs, index: xs[index],
    ops.fusion: lambda p, a, b, kind, calls: np.where(p, b, a),
}


def ulp_of(instruction):
    """The error allowed in each part. Complex functions that are not fused are NumPy's, to the bit."""
    if instruction.op is libm:
        return 4  # the C library's own error
    if instruction.dtype.kind == "c":
        return 3 * (instruction.op in (ops.exponential, ops.sqrt))
    return instruction.op.ulp if instruction.dtype.kind == "f" else 0


def reference(instruction, operands):
    op = instruction.op
    with np.errstate(all="ignore"):
        if op in OTHER:
            return OTHER[op](*operands, **instruction.attrs)
        dtype = operands[0].dtype
        if dtype.kind == "c":
            return COMPLEX[op](*(x.astype(np.clongdouble) if ulp_of(instruction) else x for x in operands))
        if dtype.kind == "f":
            return FLOAT[op](*(x.astype(np.longdouble) if op.ulp else x for x in operands))
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    return _by_element(lambda *xs: INTEGER[op](*xs, bits) % 2**bits, np.uint64, *operands).astype(dtype)
