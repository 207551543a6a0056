"""Calls of a ufunc's own inner loop, which give BLAS, LAPACK and NumPy's long tail at native speed.

Operands are broadcast already: all but their core dimensions are the results'. One more result than the
ufunc has, a pred[], says whether the loop set the floating-point invalid flag.
"""

import enum
import re
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from tracejit.hlo import Instruction, Kind, Op, Shape, ShapeError, Spelling
from tracejit.ops.building.shape_checks import require
from tracejit.ops.primitives.control import PRED

# The members' values are the names of NumPy's generalised ufuncs.
Transform = enum.StrEnum("Transform", "FFT IFFT RFFT_N_EVEN RFFT_N_ODD IRFFT")
Lapack = enum.StrEnum(
    "Lapack",
    "DET SLOGDET INV SOLVE SOLVE1 CHOLESKY_LO CHOLESKY_UP EIGH_LO EIGH_UP EIGVALSH_LO EIGVALSH_UP"
    " SVD SVD_S SVD_F",
)


def find_ufunc(target: str) -> np.ufunc:
    """The ufunc called `module.name`. Naming a module never imports it."""
    module, _, name = target.rpartition(".")
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if not isinstance(found, np.ufunc):
        raise ShapeError(f"custom-call target {target!r} is not a ufunc of an imported module")
    return found


def ufunc_of(call: Instruction) -> np.ufunc:
    return find_ufunc(call.op.routine(**call.attrs))


def core_dimensions(ufunc: np.ufunc) -> list[list[str]]:
    """For each operand and each result, the labels that the ufunc's signature gives its last dimensions."""
    groups = re.findall(r"\((.*?)\)", ufunc.signature or "()" * ufunc.nargs)
    return [re.findall(r"\w+", labels) for labels in groups]


def loop_types(ufunc: np.ufunc, operands: Sequence[Shape], shape: Shape) -> str:
    """The entry of `ufunc.types` for exactly these element types."""
    require(shape.arrays[ufunc.nout :] in ((), (PRED,)), f"{ufunc.__name__} has {ufunc.nout} results")
    wanted = [each.dtype for each in (*operands, *shape.arrays[: ufunc.nout])]
    for types in ufunc.types:
        if len(operands) == ufunc.nin and [np.dtype(char) for char in types.replace("->", "")] == wanted:
            return types
    raise ShapeError(f"{ufunc.__name__} has no loop for these element types")


def has_flag(call: Instruction) -> bool:
    return len(call.shape.arrays) > ufunc_of(call).nout


def _loop_call(opcode: str, infer: Callable[..., Shape], routine: Callable[..., str]) -> Op:
    def checked(*operands: Shape, **attrs: Any) -> Shape:
        loop_types(find_ufunc(routine(**attrs)), operands, shape := infer(*operands, **attrs))
        return shape

    def evaluate(*operands: Any, **attrs: Any) -> Any:
        ufunc = find_ufunc(routine(**attrs))
        shape = infer(*(Shape(x.dtype, x.shape) for x in operands), **attrs)
        outputs = tuple(np.zeros(result.dims, result.dtype) for result in shape.arrays)
        flag = outputs[-1] if len(outputs) > ufunc.nout else np.zeros((), bool)
        with np.errstate(invalid="call", call=lambda *_: flag.fill(True)):
            ufunc(*operands, out=outputs[: ufunc.nout])
        return outputs[0] if shape.elements is None else outputs

    def spell(call: Instruction) -> Spelling:
        return Spelling("custom-call", call.operands, {"custom_call_target": routine(**call.attrs)})

    return Op(
        opcode, Kind.OPAQUE, wraps(infer)(checked), evaluate, is_call=True, routine=routine, spell=spell
    )


def product_shape(*operands: Shape) -> Shape | None:
    """None unless these are two stacks of matrices that can be multiplied without broadcasting."""
    if len(operands) != 2 or any(x.rank < 2 for x in operands):
        return None
    a, b = operands
    fits = a.dims[:-2] == b.dims[:-2] and a.dims[-1] == b.dims[-2]
    return Shape(a.dtype, (*a.dims[:-1], b.dims[-1])) if fits else None


def _matmul_shape(a: Shape, b: Shape) -> Shape:
    """Multiplies the matrices in the last two dimensions."""
    if (shape := product_shape(a, b)) is None:
        raise ShapeError("the matrices do not fit")
    return shape


def _ufunc_shape(*operands: Shape, ufunc: str, shape: Shape) -> Shape:
    """Any ufunc that has no record of its own, by its `module.name`."""
    return shape


def _fft_shape(x: Shape, factor: Shape, *, transform: Transform, shape: Shape) -> Shape:
    """Transforms the last dimension to the result's length, and multiplies by `factor`."""
    return shape


def _linalg_shape(*operands: Shape, routine: Lapack, shape: Shape) -> Shape:
    """A LAPACK routine on stacks of matrices. The flag says whether any could not be factorised."""
    return shape


matmul = _loop_call("matmul", _matmul_shape, lambda: "numpy.matmul")
fft = _loop_call("fft", _fft_shape, lambda transform, **_: f"numpy.fft._pocketfft_umath.{transform}")
linalg = _loop_call("linalg", _linalg_shape, lambda routine, **_: f"numpy.linalg._umath_linalg.{routine}")
ufunc_call = _loop_call("ufunc-call", _ufunc_shape, lambda ufunc, **_: ufunc)
