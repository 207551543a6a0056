"""Arrays that are pieced together or apart: concatenate, split, roll, pad, repeat and tile."""

import inspect
import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tracejit import ops
from tracejit.errors import numpy_error
from tracejit.hlo import Instruction
from tracejit.reasons import Reason
from tracejit.rules.core import arguments, indexed, memory_order, moves, overlap
from tracejit.rules.core.abstract_values import Array, Value
from tracejit.rules.core.arguments import as_array, dtype_of, is_scalar, result
from tracejit.rules.core.casts import converted, packed
from tracejit.rules.core.partial_evaluation import static, steers, work_out
from tracejit.rules.core.registry import call, invalid, method, no_rule, rule
from tracejit.rules.host import sample_inputs
from tracejit.rules.indexing.tables import totals_at
from tracejit.rules.numerics.searching import require_all


@rule(np.concatenate, inspect.unwrap(np.concatenate))
def _concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    if not isinstance(arrays, tuple | list | Array) or (out is not None and dtype is not None):
        raise invalid("np.concatenate with these arguments")
    items = list(arrays)
    parts = [as_array(item) for item in items]
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    if not parts or not parts[0].shape:
        arguments.ask_numpy(np.concatenate, parts)  # raises
    axis = arguments.as_axis(axis, rank := parts[0].ndim)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        arguments.ask_numpy(np.concatenate, parts, axis)  # raises
    operands = [item if is_scalar(item) else part for item, part in zip(items, parts)]
    overlap.require_apart(out := arguments.as_output(out), *parts)
    dtype = arguments.as_dtype(dtype, arguments.common_dtype(*operands) if out is None else out.dtype)
    samples = [arguments.stand_in(x) if is_scalar(x) else np.empty(0, x.dtype) for x in operands]
    np.concatenate(samples, None, dtype=dtype, casting=casting)  # checks the casts
    values = [moves.reshape(converted(x, dtype), part.shape) for x, part in zip(operands, parts)]
    order = memory_order.joined_order(rank, [(part.shape, part.strides) for part in parts])
    return result(moves.concatenate(values, axis), order, out)


@rule(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if not isinstance(ary, Array) or not is_scalar(indices_or_sections):
        return NotImplemented
    pieces = arguments.ask_numpy(np.array_split, ary, static(indices_or_sections), static(axis))
    axis = arguments.as_axis(axis, ary.ndim)
    ends = itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0)
    return [ary[(slice(None),) * axis + (slice(*span),)] for span in itertools.pairwise(ends)]


def _rolled(x: Instruction, axis: int, shift: Any) -> Instruction:
    size = x.dims[axis]
    cut = -int(static(shift)) % size if size else 0
    parts = [moves.slice_along(x, axis, cut, size), moves.slice_along(x, axis, 0, cut)]
    return moves.concatenate(parts, axis)


def _varies(shift: Any) -> bool:
    """Whether a shift is left to run time. One from a short table, as in a stencil, fuses better if known."""
    return isinstance(shift, Value) and work_out(shift.read(), lambda x: bool(x.dims) and steers(x)) is None


def _rolled_at_run_time(x: Instruction, axis: int, shift: Value) -> Instruction:
    size = x.dims[axis]
    cut: Any = size - call(np.int64, shift) % size
    starts = [cut.read() if other == axis else ops.literal(0, np.int64) for other in range(len(x.dims))]
    return ops.dynamic_slice(moves.concatenate([x, x], axis), *starts, dynamic_slice_sizes=x.dims)


@rule(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Array:
    a = as_array(a)
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape)
    axes = arguments.ask_numpy(normalize_axis_tuple, static(axis), a.ndim, allow_duplicate=True)
    shifts = shift if type(shift) in (tuple, list) else [shift]
    are_ints = all(is_scalar(each) and dtype_of(each).kind == "i" for each in shifts)
    pairs: Any = zip(shifts, axes)
    if not (len(shifts) == len(axes) and a.size and are_ints and any(map(_varies, shifts))):
        pairs = np.broadcast(static(shift), axes)
        if pairs.ndim > 1:
            raise numpy_error(ValueError("'shift' and 'axis' should be scalars or 1D sequences"))
    x = a.read()
    for distance, along in pairs:
        x = (_rolled_at_run_time if _varies(distance) else _rolled)(x, int(along), distance)
    return Array.holding(x, arguments.order_like(a))


def _runs(x: Instruction, axis: int, positions: list[int]) -> list[Instruction]:
    """The elements at these positions along an axis, as slices, reversed slices and broadcasts."""
    runs: list[list[int]] = []  # first position, step, length
    for position in positions:
        first, step, length = runs[-1] if runs else (0, 0, 0)
        if length == 1 and abs(position - first) <= 1:
            runs[-1] = [first, position - first, 2]
        elif length > 1 and position == first + step * length:
            runs[-1][2] += 1
        else:
            runs.append([position, 0, 1])
    pieces = []
    for first, step, length in runs:
        low, high = sorted((first, first + step * (length - 1)))
        piece = moves.reverse(moves.slice_along(x, axis, low, high + 1), [axis] if step < 0 else [])
        pieces.append(moves.broadcast(piece, (*x.dims[:axis], length, *x.dims[axis + 1 :])))
    return pieces


@rule(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    a = as_array(array)
    copies = mode in ("edge", "reflect", "symmetric", "wrap") and not options and a.size
    if not (copies or (mode == "constant" and options.keys() <= {"constant_values"})) or not a.shape:
        return NotImplemented
    widths = np.asarray(static(pad_width))
    if widths.dtype.kind != "i" or widths.ndim > 2 or (widths < 0).any():
        return NotImplemented
    x, fill = a.read(), options.get("constant_values", 0)
    padding = np.broadcast_to(widths, (a.ndim, 2)).tolist()
    if copies:
        for axis, (low, high) in enumerate(padding):
            sources = np.pad(np.arange(a.shape[axis]), (low, high), mode)
            before, after = sources[:low].tolist(), sources[low + a.shape[axis] :].tolist()
            x = moves.concatenate([*_runs(x, axis, before), x, *_runs(x, axis, after)], axis)
    elif is_scalar(fill):
        x = ops.pad(x, packed(fill, a.dtype), padding=tuple((low, high, 0) for low, high in padding))
    else:
        for axis, (low, high) in enumerate(padding):
            values = np.broadcast_to(as_array(fill), (a.ndim, 2))[axis]
            for value, sides in zip(values, [(low, 0, 0), (0, high, 0)]):
                edges = tuple(sides if other == axis else (0, 0, 0) for other in range(a.ndim))
                x = ops.pad(x, packed(value, a.dtype), padding=edges)
    return Array.holding(x, arguments.order_like(a, "A"))


def _repeat_each(a: Array, counts: Any, axis: int) -> Array:
    """The result's length is that of the call being traced. Calls that need another one run plainly."""
    if counts.size != a.shape[axis] or not counts.size:
        raise invalid(f"repeat with {counts.size} counts for {a.shape[axis]} elements")
    ends = counts.cumsum()
    if (total := int(sample_inputs.likely(ends[-1].read()))) <= 0:
        raise no_rule("repeat with counts whose total is not known to be positive")
    require_all(counts.min() >= 0, Reason.INVALID_VALUE)
    require_all((counts.max() <= total) & (ends[-1] == total), Reason.LENGTH_CHANGED)
    return Array.holding(indexed.gathered(a.read(), [axis], [totals_at(ends, total).cumsum().read()], axis))


@method("repeat")
def _repeat(a: Array, repeats: Any, axis: Any = None) -> Array:
    counts = as_array(repeats)
    if counts.ndim > 1 or counts.dtype.kind not in "iu" or counts.dtype == np.uint64:
        raise invalid(f"repeat with counts of shape {counts.shape} and dtype {counts.dtype}")
    a = a.ravel() if axis is None or not a.shape else a
    axis = arguments.as_axis(0 if axis is None else axis, a.ndim)
    if counts.size != 1:
        return _repeat_each(a, counts.astype(np.intp), axis)
    if (count := np.asarray(static(repeats)).item()) < 0:
        raise invalid("repeat with a negative count")
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    spaced = moves.reshape(a.read(), (*before, size, 1, *after))
    copies = moves.broadcast(spaced, (*before, size, count, *after))
    return Array.holding(moves.reshape(copies, (*before, size * count, *after)))


@rule(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    a, counts = as_array(A), tuple(map(operator.index, np.atleast_1d(static(reps))))
    if all(count == 1 for count in counts) or min(counts) < 0:
        return NotImplemented
    rank = max(a.ndim, len(counts))
    pairs = list(zip((1,) * (rank - len(counts)) + counts, (1,) * (rank - a.ndim) + a.shape))
    spaced = moves.reshape(a.read(), tuple(n for _, size in pairs for n in (1, size)))
    copies = moves.broadcast(spaced, tuple(n for pair in pairs for n in pair))
    return Array.holding(moves.reshape(copies, tuple(count * size for count, size in pairs)))
