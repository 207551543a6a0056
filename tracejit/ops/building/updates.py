"""Builds the updates that an argument is written by. They are `in_place`, and store no other element."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tracejit.hlo import Computation, Instruction
from tracejit.ops.building.scalar_computations import spread
from tracejit.ops.primitives.control import build_conditional
from tracejit.ops.primitives.elementwise import bitcast_convert, compare, imag, or_, real, select
from tracejit.ops.primitives.gather_scatter import replacing, scatter
from tracejit.ops.primitives.leaves import iota, literal
from tracejit.ops.primitives.movement import concatenate, dynamic_update_slice, reshape

_INDEX = np.dtype(np.int64)


def marked(update: Instruction) -> Instruction:
    """The same update, made `in_place`."""
    return dataclasses.replace(update, attrs={**update.attrs, "in_place": True})


def is_of_all(node: Instruction) -> bool:
    return node.op is dynamic_update_slice and node.operands[1].dims == node.dims


def of_all(array: Instruction, value: Instruction) -> Instruction:
    """The update that overwrites every element."""
    return dynamic_update_slice(array, value, *[literal(0, _INDEX)] * len(array.dims), in_place=True)


def of_elements(
    array: Instruction,
    positions: Sequence[Instruction],
    values: Instruction,
    mask: Instruction | None = None,
    combine: Computation | None = None,
    unique: bool = True,
) -> Instruction:
    """Scatters values to `positions`, which has an array for each axis. All have the mask's shape."""
    first, *others = positions
    if mask is not None:
        first = select(mask, first, spread(literal(-1, first.dtype), first.dims))  # a scatter skips these
    columns = [reshape(position, sizes=(*values.dims, 1)) for position in (first, *others)]
    axes = tuple(range(len(array.dims)))
    return scatter(
        array,
        concatenate(*columns, dimensions=(len(values.dims),)) if others else first,
        values,
        update_window_dims=(),
        inserted_window_dims=axes,
        scatter_dims_to_operand_dims=axes,
        index_vector_dim=len(values.dims),
        to_apply=combine or replacing(array.dtype),
        unique_indices=unique,
        in_place=True,
    )


def of_changes(array: Instruction, before: Instruction, after: Instruction) -> Instruction:
    """Stores the elements whose bits differ between two versions. It reads them all, so it comes last."""
    differs = _differs(before, after)
    if array.dims:
        return of_elements(array, positions_in(array), after, differs)
    stored = of_all(array, after)
    return build_conditional(differs, [stored], [array], lambda node: node is stored)[0]


def positions_in(array: Instruction) -> list[Instruction]:
    return [iota(dtype=_INDEX, sizes=array.dims, iota_dimension=axis) for axis in range(len(array.dims))]


def _differs(a: Instruction, b: Instruction) -> Instruction:
    if a.dtype.kind == "c":
        return or_(_differs(real(a), real(b)), _differs(imag(a), imag(b)))
    if a.dtype.kind == "f":
        a, b = (bitcast_convert(x, dtype=np.dtype(f"u{x.dtype.itemsize}")) for x in (a, b))
    return compare(a, b, direction="NE")
