"""Reads and updates of a table's rows, at positions that need no check."""

from typing import Any

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.rules.reductions import combiner
from tracejit.rules.values import Array, Value


def looked_up(table: Instruction, positions: Value) -> Any:
    """`table[positions]`, where a position that is out of range counts as the nearest end."""
    rank = positions.ndim
    rows = ops.gather(
        table,
        positions.read(),
        offset_dims=tuple(range(rank, rank + len(table.dims) - 1)),
        collapsed_slice_dims=(0,),
        start_index_map=(0,),
        index_vector_dim=rank,
        slice_sizes=(1, *table.dims[1:]),
    )
    return Array.holding(rows)


def tallied(ufunc: np.ufunc, table: Instruction, positions: Any, rows: Instruction) -> Instruction:
    """The table after `ufunc.at(table, positions, rows)`. Positions that are out of range are skipped."""
    return ops.scatter(
        table,
        positions.read(),
        rows,
        update_window_dims=tuple(range(positions.ndim, len(rows.dims))),
        inserted_window_dims=(0,),
        scatter_dims_to_operand_dims=(0,),
        index_vector_dim=positions.ndim,
        to_apply=combiner(ufunc, table.dtype),
    )
