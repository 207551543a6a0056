"""Arrays that are views with gaps, or that run backwards, of memory that nothing else can reach."""

import itertools
from typing import Any

from tracejit.hlo import Instruction
from tracejit.rules.core import memory_order, moves
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.moves import Dims
from tracejit.rules.core.registry import no_rule


def holding_with_strides(value: Instruction, strides: Dims) -> Any:
    """A new array with these strides, which decide whether `ravel` copies, and so what a write reaches."""
    order, itemsize = memory_order.stride_order(strides), value.dtype.itemsize
    axes = [axis for axis in order if value.dims[axis] > 1]
    if memory_order.is_dense(value.dims, strides, itemsize, order):
        return Array.holding(value, None if axes == sorted(axes) else order)
    # The view is a slice of a dense array, each of whose rows holds a whole number of the next ones.
    pitches = [*(abs(strides[axis]) for axis in axes[:-1]), itemsize]
    steps = [*[1] * (len(axes) - 1), abs(strides[axes[-1]]) // itemsize]
    reaches = [(value.dims[axis] - 1) * step + 1 for axis, step in zip(axes, steps)]
    is_slice = all(strides[axis] and strides[axis] % itemsize == 0 for axis in axes) and all(
        outer % inner == 0 and outer >= inner * reach
        for (outer, inner), reach in zip(itertools.pairwise(pitches), reaches[1:])
    )
    if not is_slice:
        raise no_rule(f"a library call whose result has the strides {strides}")
    lengths = [reaches[0], *(outer // inner for outer, inner in itertools.pairwise(pitches))]
    view = Array.holding(moves.full(tuple(lengths), 0, value.dtype))[
        tuple(
            slice(0, reach, step) if strides[axis] > 0 else slice(reach - 1, None, -step)
            for axis, reach, step in zip(axes, reaches, steps)
        )
    ]
    view = view.transpose(moves.inverse([sorted(axes).index(axis) for axis in axes]))
    view = view[tuple(slice(None) if size > 1 else None for size in value.dims)]
    view.write(value)
    return view
