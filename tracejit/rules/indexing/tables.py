"""Reads and updates of a table's rows, at positions that need no check."""

from typing import Any

import numpy as np

from tracejit.hlo import Instruction
from tracejit.rules.core import indexed, moves
from tracejit.rules.core.abstract_values import Array, Value
from tracejit.rules.numerics.reducing import combiner


def looked_up(table: Instruction, positions: Value) -> Any:
    """`table[positions]`, where a position that is out of range counts as the nearest end."""
    return Array.holding(indexed.gathered(table, [0], [positions.read()], 0))


def tallied(ufunc: np.ufunc, table: Instruction, positions: Any, rows: Instruction) -> Instruction:
    """The table after `ufunc.at(table, positions, rows)`. Positions that are out of range are skipped."""
    return indexed.scattered(table, [0], [positions.read()], 0, rows, combiner(ufunc, table.dtype))


def totals_at(positions: Any, size: int, weights: Instruction | None = None) -> Any:
    """As `np.bincount`, with this many bins. Positions that are out of range are skipped."""
    terms = weights or moves.full(positions.shape, 1, np.intp)
    return Array.holding(tallied(np.add, moves.full((size,), 0, terms.dtype), positions, terms))
