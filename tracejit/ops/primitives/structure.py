"""Tuples and nested computations."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tracejit.hlo import Computation, Instruction, Kind, Op, Shape
from tracejit.ops.building.shape_checks import alone, require
from tracejit.ops.evaluator import evaluate
from tracejit.ops.primitives.leaves import parameter


def require_signature(computation: Computation, operands: Sequence[Shape]) -> None:
    wanted = [p.shape.without_layout() for p in computation.parameters]
    found = [shape.without_layout() for shape in operands]
    require(wanted == found, f"{computation.name} takes ({', '.join(map(str, wanted))})")


def _element_shape(x: Shape, *, index: int) -> Shape:
    elements = x.elements or ()
    require(0 <= index < len(elements), f"has no element {index}")
    return elements[index]


def _fusion_shape(*operands: Shape, kind: str, calls: Computation, row_rank: int = 0) -> Shape:
    require(kind in ("kLoop", "kInput", "kOutput", "kCustom"), f"{kind} is not a kind of fusion")
    require_signature(calls, operands)
    return calls.root.shape


tuple_ = Op(
    "tuple",
    Kind.STRUCTURE,
    lambda *xs: Shape.tuple_of(xs).without_layout(),
    lambda *xs: xs,
    doc="A tuple of the operands.",
    partners=alone,
)
get_tuple_element = Op(
    "get-tuple-element",
    Kind.STRUCTURE,
    _element_shape,
    lambda x, *, index: x[index],
    1,
    doc="One element of a tuple.",
)
# kLoop is one loop nest, kInput one that reduces, and kOutput one that updates part of its first
# operand in place. kCustom is a row fusion: it runs the fusions inside it on one block of their
# first `row_rank` dimensions at a time.
fusion = Op("fusion", Kind.STRUCTURE, _fusion_shape, lambda *xs, calls, **_: evaluate(calls, *xs))


def computation(name: str, shapes: Iterable[Shape], body: Callable[..., Any]) -> Computation:
    """The computation that `body` builds from its parameters. Several results become a tuple."""
    parameters = [parameter(number=number, shape=shape) for number, shape in enumerate(shapes)]
    root = body(*parameters)
    return Computation(name, parameters, root if isinstance(root, Instruction) else tuple_(*root))


def together(results: Sequence[Instruction]) -> Instruction:
    """The one result, or a tuple of several."""
    return results[0] if len(results) == 1 else tuple_(*results)
