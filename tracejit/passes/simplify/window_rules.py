"""Rules for reading and writing parts of arrays: slices, pads, concatenations and updates."""

from bisect import bisect_left
from collections.abc import Iterable

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.ops.building.scalar_computations import spread
from tracejit.ops.building.updates import is_of_all
from tracejit.passes.rewriting.bodies import is_in_place
from tracejit.passes.rewriting.patterns import Box, contains, fixed_window
from tracejit.passes.simplify.movement_rules import place_among, sorting_order
from tracejit.passes.simplify.rule_table import simplifies

# These bound the search for where a slice's elements come from, which keeps long traces linear.
MAX_DEPTH = 16
MAX_PARTS = 64


def _bounds(window: Iterable[range]) -> tuple[tuple[int, int, int], ...]:
    """A window's canonical bounds, so that equal slices have equal attributes."""
    return tuple((r[0], r[-1] + 1, r.step if len(r) > 1 else 1) for r in window)


def _sliced(x: Instruction, window: Iterable[range]) -> Instruction:
    return ops.slice_(x, slice=_bounds(window))


def _window(slice_: Instruction) -> Box:
    return tuple(range(*bounds) for bounds in slice_.attrs["slice"])


def _relative(window: Box, block: Box) -> Box:
    return tuple(range(r.start - b.start, r.stop - b.start, r.step) for r, b in zip(window, block))


def _disjoint(block: Box, window: Box) -> bool:
    return any(bisect_left(r, b.start) == bisect_left(r, b.stop) for b, r in zip(block, window))


def _padded_block(pad: Instruction) -> Box | None:
    """Where a pad puts its operand, if that stays in one piece."""
    padding = pad.attrs["padding"]
    if any(gap for _, _, gap in padding):
        return None
    return tuple(range(low, low + size) for (low, _, _), size in zip(padding, pad.operands[0].dims))


def _step_back(x: Instruction, window: Box) -> tuple[Instruction, Box] | None:
    """The one operand that this window of `x` is copied from, and the window there."""
    if x.op is ops.dynamic_update_slice and (block := fixed_window(x)) is not None:
        if contains(block, window):
            return x.operands[1], _relative(window, block)
        return (x.operands[0], window) if _disjoint(block, window) else None
    if x.op is ops.pad and (block := _padded_block(x)) is not None:
        if contains(block, window):
            return x.operands[0], _relative(window, block)
        return (spread(x.operands[1], x.dims), window) if _disjoint(block, window) else None
    if x.op is ops.concatenate and len(x.operands) <= MAX_PARTS:
        (axis,) = x.attrs["dimensions"]
        wanted, start = window[axis], 0
        for part in x.operands:
            stop = start + part.shape.dims[axis]
            if start <= wanted[0] and wanted[-1] < stop:
                inside = range(wanted.start - start, wanted.stop - start, wanted.step)
                return part, (*window[:axis], inside, *window[axis + 1 :])
            start = stop
    return None


def _origin(x: Instruction, window: Box) -> tuple[Instruction, Box]:
    """The earliest value that holds this window of `x`, or `x` if that lies too far back."""
    best = found = x, window
    for _ in range(MAX_DEPTH):
        if (earlier := _step_back(*found)) is None:
            return best
        # Reading from the middle of a chain of updates would keep the rest from running in place.
        in_chain = (
            found[0].op is earlier[0].op is ops.dynamic_update_slice and earlier[0] is found[0].operands[0]
        )
        found = earlier
        best = best if in_chain else found
    return x, window


@simplifies(ops.slice_)
def slice_earlier(instruction: Instruction) -> Instruction | None:
    (x,), window = instruction.operands, _window(instruction)
    if x.op is ops.slice_:
        return _sliced(x.operands[0], (o[r.start : r.stop : r.step] for o, r in zip(_window(x), window)))
    if x.op is ops.broadcast:
        axes = x.attrs["dimensions"]
        part = _sliced(x.operands[0], (window[axis] for axis in axes))
        return ops.broadcast(part, sizes=instruction.dims, dimensions=axes)
    if x.op is ops.transpose:
        part = _sliced(x.operands[0], (window[axis] for axis in sorting_order(x.attrs["dimensions"])))
        return ops.transpose(part, **x.attrs)
    if x.op is ops.reverse:
        mirrored = [
            range(size - 1 - r[-1], size - r[0], r.step) if axis in x.attrs["dimensions"] else r
            for axis, (r, size) in enumerate(zip(window, x.dims))
        ]
        return ops.reverse(_sliced(x.operands[0], mirrored), **x.attrs)
    if x.op is ops.reshape and (places := place_among(x.dims, x.operands[0].dims)) is not None:
        ranges = dict(zip(places, window))
        part = _sliced(
            x.operands[0], (ranges.get(axis, range(1)) for axis in range(x.operands[0].shape.rank))
        )
        return ops.reshape(part, sizes=instruction.dims)
    return None


@simplifies(ops.slice_)
def forward_slice(instruction: Instruction) -> Instruction | None:
    (x,) = instruction.operands
    source, window = _origin(x, _window(instruction))
    return None if source is x and _bounds(window) == instruction.attrs["slice"] else _sliced(source, window)


@simplifies(ops.dynamic_slice)
def fix_dynamic_slice(instruction: Instruction) -> Instruction | None:
    window = fixed_window(instruction)
    return None if window is None else _sliced(instruction.operands[0], window)


def _last_written(x: Instruction, starts: list[Instruction], dims: tuple[int, ...]) -> Instruction | None:
    """What `x` has just put at these very starts."""
    if x.op is ops.dynamic_update_slice and list(x.operands[2:]) == starts and x.operands[1].dims == dims:
        return x.operands[1]
    return None


@simplifies(ops.dynamic_slice)
def forward_dynamic_slice(instruction: Instruction) -> Instruction | None:
    x, *starts = instruction.operands
    return _last_written(x, starts, instruction.dims)


@simplifies(ops.dynamic_update_slice)
def replace_whole(instruction: Instruction) -> Instruction | None:
    return instruction.operands[1] if is_of_all(instruction) and not is_in_place(instruction) else None


@simplifies(ops.dynamic_update_slice)
def drop_write_back(instruction: Instruction) -> Instruction | None:
    """An update with what is there already, such as the store that ends `x[1:] += y`."""
    x, update, *starts = instruction.operands
    if update.op is ops.dynamic_slice and update.operands == (x, *starts):
        return x
    if update is _last_written(x, starts, update.dims):
        return x
    if 0 in update.dims or (window := fixed_window(instruction)) is None:
        return None
    if update.op is ops.slice_:
        return x if _origin(x, window) == (update.operands[0], _window(update)) else None
    return x if _step_back(x, window) == (update, tuple(map(range, update.dims))) else None


@simplifies(ops.pad)
def slice_for_pad_that_adds_nothing(instruction: Instruction) -> Instruction | None:
    block, window = _padded_block(instruction), tuple(map(range, instruction.dims))
    if block is None or not contains(block, window):
        return None
    return _sliced(instruction.operands[0], _relative(window, block))
