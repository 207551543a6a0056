"""Factors and solves with triangular matrices, a row at a time. Leading dimensions are batches."""

import numpy as np

from tracejit.hlo import Instruction, Shape
from tracejit.ops.building.shape_checks import require, require_kind, require_same_dtype
from tracejit.ops.building.terms import Term
from tracejit.ops.composites.composite import composite
from tracejit.ops.primitives import elementwise, leaves, movement
from tracejit.ops.primitives.loops import repeated
from tracejit.ops.primitives.reduction import dot

TRANSPOSITIONS = ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")


def _require_square(a: Shape) -> None:
    require_kind(a, "fc")
    require(a.rank >= 2 and a.dims[-1] == a.dims[-2], "needs square matrices")


def _transposed(x: Term, flipped: bool = True) -> Term:
    *batch, row, column = range(len(x.value.dims))
    return x.apply(movement.transpose, dimensions=(*batch, column, row)) if flipped else x


def _conjugate(x: Term) -> Term:
    return x.parts[0].with_imag(-x.parts[1]) if x.dtype.kind == "c" else x


def _counting(like: Term, axis: int) -> Term:
    dims = like.value.dims
    return Term(leaves.iota(dtype=np.dtype(np.int64), sizes=dims, iota_dimension=axis % len(dims)))


def _spread(x: Instruction, like: Term) -> Term:
    """Over the dimensions that follow its own."""
    return Term(movement.broadcast(x, sizes=like.value.dims, dimensions=tuple(range(len(x.dims)))))


def _starts(x: Term, axis: int, at: Instruction) -> list[Instruction]:
    return [at if each == axis else leaves.literal(0, np.int64) for each in range(len(x.value.dims))]


def _line(x: Term, axis: int, at: Instruction) -> Term:
    """The row or column at a run-time position along an axis."""
    before, after = x.value.dims[:axis], x.value.dims[axis + 1 :]
    line = movement.dynamic_slice(x.value, *_starts(x, axis, at), dynamic_slice_sizes=(*before, 1, *after))
    return Term(movement.reshape(line, sizes=(*before, *after)))


def _with_row(x: Term, at: Instruction, row: Term) -> Instruction:
    *batch, _, width = x.value.dims
    return movement.dynamic_update_slice(
        x.value, movement.reshape(row.value, sizes=(*batch, 1, width)), *_starts(x, len(batch), at)
    )


def _combination(weights: Term, rows: Term) -> Term:
    """The weighted sum of the rows."""
    batch, summed = tuple(range(len(weights.value.dims) - 1)), (len(weights.value.dims) - 1,)
    paired = {"lhs_batch_dims": batch, "rhs_batch_dims": batch}
    return weights.apply(dot, rows, lhs_contracting_dims=summed, rhs_contracting_dims=summed, **paired)


def _cholesky_shape(a: Shape, *, lower: bool = False) -> Shape:
    """The factor U of `a = Uᴴ U`, or if `lower`, L of `a = L Lᴴ`. It reads only that triangle of `a`, and
    fills it with NaN if `a` is not positive definite."""
    _require_square(a)
    return Shape(a.dtype, a.dims)


def _cholesky(matrix: Instruction, *, lower: bool = False) -> Instruction:
    if not matrix.shape.size:
        return matrix
    a, axis = _transposed(Term(matrix), lower), len(matrix.dims) - 2

    def step(at: Instruction, done: Instruction) -> list[Instruction]:
        factor = Term(done)
        rest = _line(a, axis, at) - _combination(_conjugate(_line(factor, axis + 1, at)), factor)
        pivot = _line(rest.parts[0] if a.dtype.kind == "c" else rest, axis, at)
        root = _spread((pivot > 0).select(pivot, np.nan).apply(elementwise.sqrt).to(a.dtype).value, rest)
        column, diagonal = _counting(rest, -1), _spread(at, rest)
        row = (column > diagonal).select(rest / root, column.eq(diagonal).select(root, 0))
        return [_with_row(factor, at, row)]

    factor = Term(*repeated(matrix.dims[-1], [a.filled(0).value], step))
    # A failure spreads to every later pivot.
    last = leaves.literal(matrix.dims[-1] - 1, np.int64)
    failed = _spread(_line(_line(factor, axis, last), axis, last).is_nan().value, factor)
    return _transposed((failed & (_counting(a, -2) <= _counting(a, -1))).select(np.nan, factor), lower).value


def _solve_shape(
    a: Shape,
    b: Shape,
    *,
    left_side: bool = False,
    lower: bool = False,
    unit_diagonal: bool = False,
    transpose_a: str = "NO_TRANSPOSE",
) -> Shape:
    """Solves `x a = b`, or if `left_side`, `a x = b`, reading one triangle of `a`. `transpose_a` may be
    "TRANSPOSE" or "ADJOINT"."""
    _require_square(a)
    require_same_dtype(a, b)
    require(transpose_a in TRANSPOSITIONS, f"transpose_a must be one of {', '.join(TRANSPOSITIONS)}")
    fits = a.rank == b.rank and a.dims[:-2] == b.dims[:-2] and a.dims[-1] == b.dims[-2 if left_side else -1]
    require(fits, "dimensions differ")
    return Shape(b.dtype, b.dims)


def _solve(
    matrix: Instruction,
    sides: Instruction,
    *,
    left_side: bool = False,
    lower: bool = False,
    unit_diagonal: bool = False,
    transpose_a: str = "NO_TRANSPOSE",
) -> Instruction:
    if not sides.shape.size:
        return sides
    flipped, size, axis = (transpose_a != "NO_TRANSPOSE") == left_side, matrix.dims[-1], len(matrix.dims) - 2
    a = _transposed(_conjugate(Term(matrix)) if transpose_a == "ADJOINT" else Term(matrix), flipped)
    b, forwards = _transposed(Term(sides), not left_side), lower != flipped

    def step(count: Instruction, done: Instruction) -> list[Instruction]:
        at = count if forwards else (size - 1 - Term(count)).value
        row = _line(a, axis, at)
        column, diagonal = _counting(row, -1), _spread(at, row)
        known = column < diagonal if forwards else column > diagonal
        rest = _line(b, axis, at) - _combination(known.select(row, 0), Term(done))
        solved = rest if unit_diagonal else rest / _spread(_line(row, axis, at).value, rest)
        return [_with_row(Term(done), at, solved)]

    return _transposed(Term(*repeated(size, [b.filled(0).value], step)), not left_side).value


cholesky = composite("cholesky", _cholesky_shape, _cholesky, arity=1)
triangular_solve = composite("triangular-solve", _solve_shape, _solve, arity=2)
