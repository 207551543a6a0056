"""Batches of tiny inverses and solves, as Gaussian elimination with partial pivoting that fuses.

LAPACK takes many times longer to set up each such problem than to solve it.
"""

import math
from collections.abc import Sequence

from tracejit.hlo import Instruction
from tracejit.rules import moves
from tracejit.rules.terms import Term, fail_if, select

MAX_SIDE = 4
MIN_BATCH = 16
# Rounding decides whether LAPACK finds a matrix singular once its pivots have, in all, kept less than this
# share of the terms that they came from. NumPy must then have the last word.
MIN_KEPT = 2.0**-46


def fused(name: str, inputs: Sequence[Instruction]) -> list[Instruction]:
    """The results of this LAPACK loop, or none if it is better called."""
    a, b = inputs[0], inputs[-1]
    batch, side = a.dims[:-2], a.dims[-1]
    columns = 1 if name == "solve1" else b.dims[-1]
    tiny = max(side, columns) <= MAX_SIDE and math.prod(batch) >= MIN_BATCH
    if name not in ("inv", "solve", "solve1") or a.dtype.kind != "f" or not tiny:
        return []
    left = _entries(a)
    if name == "inv":
        right = [[left[0][0].filled(row == column) for column in range(side)] for row in range(side)]
    else:
        right = _entries(moves.reshape(b, (*batch, side, columns)))
    entries = [moves.reshape(x.value, (*batch, 1)) for row in _solve(left, right) for x in row]
    return [moves.reshape(moves.concatenate(entries, len(batch)), b.dims)]


def _entries(x: Instruction) -> list[list[Term]]:
    def parts(whole: Instruction, axis: int) -> list[Instruction]:
        return [moves.slice_along(whole, axis, at, at + 1) for at in range(whole.dims[axis])]

    batch = x.dims[:-2]
    return [
        [Term(moves.reshape(e, batch)) for e in parts(row, len(batch) + 1)] for row in parts(x, len(batch))
    ]


def _solve(left: list[list[Term]], right: list[list[Term]]) -> list[list[Term]]:
    side = len(left)
    rows = [a + b for a, b in zip(left, right)]
    # For each entry of the matrix, the sum of the magnitudes of the terms that it came from.
    terms = [[abs(x) for x in row] for row in left]
    kept = left[0][0].filled(1)
    for k in range(side):
        for other in range(k + 1, side):
            larger = abs(rows[other][k]) > abs(rows[k][k])
            for table in (rows, terms):
                pairs = list(zip(table[k][k:], table[other][k:]))
                table[k][k:] = [select(larger, y, x) for x, y in pairs]
                table[other][k:] = [select(larger, x, y) for x, y in pairs]
        pivot = rows[k][k]
        kept = kept * (abs(pivot) / terms[k][k])
        for other in range(k + 1, side):
            factor = rows[other][k] / pivot
            # The factor is as uncertain as the terms that its numerator came from.
            reach = terms[other][k] / abs(pivot)
            rows[other][k + 1 :] = [x - factor * y for x, y in zip(rows[other][k + 1 :], rows[k][k + 1 :])]
            terms[other][k + 1 :] = [x + reach * y for x, y in zip(terms[other][k + 1 :], terms[k][k + 1 :])]
    fail_if(~(kept >= MIN_KEPT))
    solution: dict[int, list[Term]] = {}
    for k in reversed(range(side)):
        sums = rows[k][side:]
        for later, known in solution.items():
            sums = [x - rows[k][later] * y for x, y in zip(sums, known)]
        solution[k] = [x / rows[k][k] for x in sums]
    return [solution[k] for k in range(side)]
