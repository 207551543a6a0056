"""Calls of a ufunc's own inner loop, which give BLAS and NumPy's long tail at native speed."""

import sys
from typing import Any

import numpy as np

from tracejit.hlo import Kind, Op, Shape, ShapeError


def find_ufunc(target: str) -> np.ufunc:
    """The ufunc called `module.name`. Naming a module never imports it."""
    module, _, name = target.rpartition(".")
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if not isinstance(found, np.ufunc):
        raise ShapeError(f"custom-call target {target!r} is not a ufunc of an imported module")
    return found


def loop_number(ufunc: np.ufunc, inputs: tuple[Shape, ...], outputs: tuple[Shape, ...]) -> int:
    """The position in `ufunc.types` of the loop for exactly these element types."""
    wanted = [shape.dtype for shape in inputs + outputs]
    for number, types in enumerate(ufunc.types):
        if len(inputs) == ufunc.nin and [np.dtype(char) for char in types.replace("->", "")] == wanted:
            return number
    raise ShapeError(f"{ufunc.__name__} has no loop for these element types")


def _custom_call_shape(*operands: Shape, custom_call_target: str, shape: Shape) -> Shape:
    """Operands are broadcast already: all but their core dimensions are the results'."""
    loop_number(find_ufunc(custom_call_target), operands, shape.arrays)
    return shape


def _custom_call(*operands: Any, custom_call_target: str, shape: Shape) -> Any:
    outputs = tuple(np.empty(result.dims, result.dtype) for result in shape.arrays)
    find_ufunc(custom_call_target)(*operands, out=outputs)
    return outputs[0] if shape.elements is None else outputs


custom_call = Op("custom-call", Kind.OPAQUE, _custom_call_shape, _custom_call)
