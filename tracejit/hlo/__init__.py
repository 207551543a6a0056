"""The program representation: shapes, instructions, computations and modules, as in XLA."""

from tracejit.hlo.module import (
    LOCATION,
    OPS,
    Computation,
    Instruction,
    Kind,
    Location,
    Module,
    Op,
    post_order,
)
from tracejit.hlo.scope import Scope
from tracejit.hlo.shape import ELEMENT_TYPES, Shape, ShapeError

__all__ = [
    "ELEMENT_TYPES",
    "OPS",
    "LOCATION",
    "Computation",
    "Instruction",
    "Kind",
    "Module",
    "Op",
    "Scope",
    "Shape",
    "ShapeError",
    "Location",
    "post_order",
]
