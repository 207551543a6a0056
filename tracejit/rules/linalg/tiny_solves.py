"""Batches of tiny inverses, solves and determinants, by Gaussian elimination with partial pivoting.

LAPACK takes many times longer to set up each such problem than to solve it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tracejit.hlo import Instruction
from tracejit.rules.core import moves
from tracejit.rules.core.traced_terms import Term, select

MAX_SIDE = 4
MIN_BATCH = 16
# A matrix is doubtful if its pivots have, in all, kept less than this share of the terms that they came
# from. Rounding then shows in the result, and may decide whether LAPACK finds it singular.
MIN_KEPT = 2.0**-40
# Products of four pivots within this factor of 1 neither overflow nor underflow.
MAX_PIVOT = 2.0**250

Matrix = list[list[Term]]


class Attempt(NamedTuple):
    """The result of elimination, which holds for the matrices that are not doubtful."""

    value: Instruction
    doubtful: Term  # for each matrix, whether it has to be left to LAPACK


def attempt(name: str, inputs: Sequence[Instruction]) -> Attempt | None:
    """The result of the LAPACK loop of this name, or None if that is better called."""
    a, b = inputs[0], inputs[-1]
    batch, side = a.dims[:-2], a.dims[-1]
    columns = 1 if name == "solve1" else b.dims[-1]
    tiny = max(side, columns) <= MAX_SIDE and math.prod(batch) >= MIN_BATCH
    if name not in ("inv", "solve", "solve1", "det") or a.dtype.kind != "f" or not tiny:
        return None
    rows = _entries(a)
    if name == "inv":
        rows = [row + [row[0].filled(1 if i == j else 0) for j in range(side)] for i, row in enumerate(rows)]
    elif name != "det":
        rows = [row + more for row, more in zip(rows, _entries(moves.reshape(b, (*batch, side, columns))))]
    determinant, doubtful = _eliminate(rows)
    if name == "det":
        return Attempt(determinant.value, doubtful)
    solution = [
        moves.concatenate([moves.reshape(x.value, (*batch, 1, 1)) for x in row], len(batch) + 1)
        for row in _substitute(rows)
    ]
    return Attempt(moves.reshape(moves.concatenate(solution, len(batch)), b.dims), doubtful)


def _entries(x: Instruction) -> Matrix:
    *batch, height, width = x.dims
    whole = [(0, size, 1) for size in batch]

    def entry(i: int, j: int) -> Term:
        return Term(moves.reshape(moves.slice_(x, [*whole, (i, i + 1, 1), (j, j + 1, 1)]), tuple(batch)))

    return [[entry(i, j) for j in range(width)] for i in range(height)]


def _eliminate(rows: Matrix) -> tuple[Term, Term]:
    """Makes the square at the left upper triangular. Gives its determinant, and whether it is doubtful."""
    side = len(rows)
    # For each entry of the square, the sum of the magnitudes of the terms that it came from.
    terms = [[abs(x) for x in row[:side]] for row in rows]
    kept = determinant = rows[0][0].filled(1)
    for k in range(side):
        for other in range(k + 1, side):
            larger = abs(rows[other][k]) > abs(rows[k][k])
            determinant = select(larger, -determinant, determinant)
            for table in (rows, terms):
                pairs = list(zip(table[k][k:], table[other][k:]))
                table[k][k:] = [select(larger, y, x) for x, y in pairs]
                table[other][k:] = [select(larger, x, y) for x, y in pairs]
        pivot, size = rows[k][k], abs(rows[k][k])
        determinant = determinant * pivot
        kept = select((size < MAX_PIVOT) & (size > 1 / MAX_PIVOT), kept * (size / terms[k][k]), 0)
        for other in range(k + 1, side):
            factor = rows[other][k] / pivot
            # The factor is as uncertain as the terms that its numerator came from.
            reach = terms[other][k] / size
            rows[other][k + 1 :] = [x - factor * y for x, y in zip(rows[other][k + 1 :], rows[k][k + 1 :])]
            terms[other][k + 1 :] = [x + reach * y for x, y in zip(terms[other][k + 1 :], terms[k][k + 1 :])]
    return determinant, ~(kept >= MIN_KEPT)


def _substitute(rows: Matrix) -> Matrix:
    """Back substitution: the solutions of an upper triangular system with its right-hand sides."""
    side, solution = len(rows), dict[int, list[Term]]()
    for k in reversed(range(side)):
        sums = rows[k][side:]
        for later, known in solution.items():
            sums = [x - rows[k][later] * y for x, y in zip(sums, known)]
        solution[k] = [x / rows[k][k] for x in sums]
    return [solution[k] for k in range(side)]
