"""Operations that run a computation once, or once for each element."""

import math

from tracejit.hlo import Computation, Dims, Instruction, Kind, Shape
from tracejit.ops.building.scalar_computations import is_elementwise, spread, vectorised
from tracejit.ops.building.shape_checks import alone, require, scalars_of
from tracejit.ops.composites.composite import composite, shorthand
from tracejit.ops.evaluator import evaluate
from tracejit.ops.primitives.control import copies
from tracejit.ops.primitives.leaves import literal
from tracejit.ops.primitives.loops import repeated
from tracejit.ops.primitives.movement import dynamic_slice, dynamic_update_slice, reshape
from tracejit.ops.primitives.structure import require_signature


def _call_shape(*operands: Shape, to_apply: Computation) -> Shape:
    """`to_apply(*operands)`."""
    require_signature(to_apply, operands)
    return to_apply.root.shape.without_layout()


def _inlined(*operands: Instruction, to_apply: Computation) -> Instruction:
    return copies(to_apply, operands)[to_apply.root]


def _map_shape(*operands: Shape, to_apply: Computation, dimensions: Dims | None = None) -> Shape:
    """Applies a function of scalars to corresponding elements. A scalar operand goes to every call."""
    require(operands, "needs operands")
    dims = max((x.dims for x in operands), key=len)
    require(all(x.dims in ((), dims) for x in operands), "dimensions differ")
    require(dimensions in (None, (), tuple(range(len(dims)))), "dimensions must be all of the operands'")
    require_signature(to_apply, scalars_of(operands))
    require(to_apply.root.shape == Shape(to_apply.root.dtype), f"{to_apply.name} must return a scalar")
    return Shape(to_apply.root.dtype, dims)


def mapped(*operands: Instruction, to_apply: Computation, dimensions: Dims | None = None) -> Instruction:
    """The expansion of `map`: array operations if the function is elementwise, and otherwise a loop."""
    dims = max((x.dims for x in operands), key=len)
    operands = tuple(x if x.dims else spread(x, dims) for x in operands)
    if is_elementwise(to_apply):
        return vectorised(to_apply, operands, dims)
    size = math.prod(dims)
    flat = [reshape(x, sizes=(size,)) for x in operands]

    def step(at: Instruction, results: Instruction) -> list[Instruction]:
        items = [reshape(dynamic_slice(x, at, dynamic_slice_sizes=(1,)), sizes=()) for x in flat]
        return [dynamic_update_slice(results, spread(_inlined(*items, to_apply=to_apply), (1,)), at)]

    (results,) = repeated(size, [spread(literal(0, to_apply.root.dtype), (size,))], step)
    return reshape(results, sizes=dims)


def _collapse_shape(x: Shape, *, dimensions: Dims) -> Shape:
    """Joins consecutive dimensions into one."""
    first, end = (dimensions[0], dimensions[-1] + 1) if dimensions else (0, 0)
    is_run = dimensions == tuple(range(first, end)) and 0 <= first < end <= x.rank
    require(is_run, f"{dimensions} are not consecutive dimensions of it, in order")
    return Shape(x.dtype, (*x.dims[:first], math.prod(x.dims[first:end]), *x.dims[end:]))


call = composite(
    "call",
    _call_shape,
    _inlined,
    lambda *xs, to_apply: evaluate(to_apply, *xs),
    kind=Kind.STRUCTURE,
    passes=list,
    partners=alone,
)
map_ = composite("map", _map_shape, mapped, passes=scalars_of, partners=alone)
collapse = shorthand(
    "collapse",
    _collapse_shape,
    lambda x, dimensions: reshape(x, sizes=_collapse_shape(x.shape, dimensions=dimensions).dims),
    arity=1,
)
