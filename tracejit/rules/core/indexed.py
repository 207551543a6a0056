"""Reads and writes at computed positions along some axes."""

from collections.abc import Sequence

from tracejit import ops
from tracejit.hlo import Computation, Instruction
from tracejit.ops.primitives.gather_scatter import replacing
from tracejit.rules.core import moves

# A write at this position is skipped.
NOWHERE = -1


def _index_vectors(
    rank: int, axes: Sequence[int], positions: Sequence[Instruction], place: int
) -> tuple[Instruction, tuple[int, ...], int]:
    """The index vectors, the result's dimensions that are taken whole, and the vectors' dimension."""
    batch = positions[0].dims
    columns = [moves.reshape(position, (*batch, 1)) for position in positions]
    vectors = positions[0] if len(positions) == 1 else moves.concatenate(columns, len(batch))
    whole = (axis if axis < place else axis + len(batch) for axis in range(rank - len(axes)))
    return vectors, tuple(whole), len(batch)


def gathered(
    x: Instruction, axes: Sequence[int], positions: Sequence[Instruction], place: int
) -> Instruction:
    """`x[..., positions, ...]`, with an array of positions for each of `axes`.

    The positions have one shape, which goes after the first `place` of the axes that are left.
    """
    if not x.shape.size or not positions[0].shape.size:
        left = [size for axis, size in enumerate(x.dims) if axis not in axes]
        return moves.full((*left[:place], *positions[0].dims, *left[place:]), 0, x.dtype)
    vectors, whole, vector_dim = _index_vectors(len(x.dims), axes, positions, place)
    return ops.gather(
        x,
        vectors,
        offset_dims=whole,
        collapsed_slice_dims=tuple(axes),
        start_index_map=tuple(axes),
        index_vector_dim=vector_dim,
        slice_sizes=tuple(1 if axis in axes else size for axis, size in enumerate(x.dims)),
    )


def scattered(
    x: Instruction,
    axes: Sequence[int],
    positions: Sequence[Instruction],
    place: int,
    updates: Instruction,
    combine: Computation | None = None,
    unique: bool = False,
    mask: Instruction | None = None,
) -> Instruction:
    """Write what `gathered` reads, in C order. Without `combine`, the last write to a place wins.

    A `mask` has the shape of the positions, and says which of them are written.
    """
    if not x.shape.size or not updates.shape.size:
        return x
    if mask is not None:
        first, *others = positions
        positions = [ops.select(mask, first, moves.full(mask.dims, NOWHERE, first.dtype)), *others]
    vectors, whole, vector_dim = _index_vectors(len(x.dims), axes, positions, place)
    return ops.scatter(
        x,
        vectors,
        updates,
        update_window_dims=whole,
        inserted_window_dims=tuple(axes),
        scatter_dims_to_operand_dims=tuple(axes),
        index_vector_dim=vector_dim,
        to_apply=combine or replacing(x.dtype),
        **({"unique_indices": True} if unique else {}),
    )
