"""Calls of a ufunc's own inner loop, which give BLAS and NumPy's long tail at native speed.

A custom-call with a `backend_config` is a host call instead.
"""

import sys
from typing import Any

import numpy as np

from tracejit.hlo import Instruction, Kind, Op, Shape, ShapeError
from tracejit.ops.building.shape_checks import require
from tracejit.ops.host import host_call

FLAG = Shape(np.dtype(np.bool_))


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


def is_host_call(node: Instruction) -> bool:
    return node.op is custom_call and node.attrs.get("backend_config") is not None


def routine_name(call: Instruction) -> str:
    """What users know the called routine as, such as "numpy.sort"."""
    return call.attrs["custom_call_target"]


def has_flag(call: Instruction) -> bool:
    return len(call.shape.arrays) > find_ufunc(call.attrs["custom_call_target"]).nout


def loop_results(ufunc: np.ufunc, shape: Shape) -> tuple[Shape, ...]:
    """One more result, a pred[], may follow these. It says whether the loop set the invalid flag."""
    require(shape.arrays[ufunc.nout :] in ((), (FLAG,)), f"{ufunc.__name__} has {ufunc.nout} results")
    return shape.arrays[: ufunc.nout]


def _custom_call_shape(
    *operands: Shape, custom_call_target: str, shape: Shape, backend_config: str | None = None
) -> Shape:
    """A ufunc's operands are broadcast already: all but their core dimensions are the results'."""
    if backend_config is None:
        ufunc = find_ufunc(custom_call_target)
        loop_number(ufunc, operands, loop_results(ufunc, shape))
    else:
        host_call.callback(custom_call_target, backend_config, len(operands), shape)
    return shape


def _custom_call(
    *operands: Any, custom_call_target: str, shape: Shape, backend_config: str | None = None
) -> Any:
    outputs = tuple(np.zeros(result.dims, result.dtype) for result in shape.arrays)
    if backend_config is not None:
        run = host_call.callback(custom_call_target, backend_config, len(operands), shape)
        run(*map(host_call.as_operand, operands), *outputs)
        return outputs
    ufunc = find_ufunc(custom_call_target)
    flag = outputs[-1] if len(outputs) > ufunc.nout else np.zeros((), bool)
    with np.errstate(invalid="call", call=lambda *_: flag.fill(True)):
        ufunc(*operands, out=outputs[: ufunc.nout])
    return outputs[0] if shape.elements is None else outputs


custom_call = Op("custom-call", Kind.OPAQUE, _custom_call_shape, _custom_call)
