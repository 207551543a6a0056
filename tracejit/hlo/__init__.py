"""The program representation: shapes, instructions, computations and modules, as in XLA."""

from tracejit.hlo.module import (
    OPS,
    SOURCE,
    Computation,
    Instruction,
    Kind,
    Module,
    Op,
    Source,
    post_order,
)
from tracejit.hlo.shape import ELEMENT_TYPES, Shape, ShapeError

__all__ = [
    "ELEMENT_TYPES",
    "OPS",
    "SOURCE",
    "Computation",
    "Instruction",
    "Kind",
    "Module",
    "Op",
    "Shape",
    "ShapeError",
    "Source",
    "post_order",
]
