"""Runs one math function on constants as machine code, so that they and data get the same answers."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit import ops
from tracejit.codegen import elementwise_emitters, llvm
from tracejit.codegen.cpu import native
from tracejit.codegen.llvm import I64, POINTER, Type
from tracejit.hlo import Instruction, Module, Op, Shape
from tracejit.ops.costs import factor_count
from tracejit.passes.lowering import complex_expansion
from tracejit.runtime import support


def run(instruction: Instruction, operands: Sequence[NDArray[Any]]) -> NDArray[Any]:
    op, dtype = instruction.op, instruction.dtype
    arrays = [np.array(x, dtype, order="C") for x in np.broadcast_arrays(*operands)]
    if dtype.kind == "c":
        whole = ops.computation("main", [Shape(dtype, arrays[0].shape)], op)
        return ops.evaluate(complex_expansion.run(Module("parts", whole)).entry, *arrays)
    result = np.empty_like(arrays[0])
    exponent = _fixed_exponent(arrays[1]) if op is ops.power else None
    loop = _loop(op, dtype, native.host().has_fma, exponent)
    loop(result.size, result.ctypes.data, *(array.ctypes.data for array in arrays))
    return result


def _fixed_exponent(exponents: NDArray[Any]) -> float | None:
    """The one exponent, if it is among those that have code of their own."""
    first = float(exponents.flat[0]) if exponents.size else math.nan
    return first if factor_count(first) is not None and (exponents == first).all() else None


@support.once
def _loop(op: Op, dtype: np.dtype[Any], fma: bool, exponent: float | None) -> Callable[..., None]:
    """`void loop(i64 count, ptr result, ptr operands...)`."""
    module, element, pointers = llvm.Module(), Type.of(dtype), 1 + (op.arity or 0)
    function = module.function("loop", None, [I64, *[POINTER] * pointers], exported=True)
    count, result, *arrays = function.parameters
    with function.for_(0, count * dtype.itemsize, dtype.itemsize) as offset:
        operands = [array.offset(offset).load(element) for array in arrays]
        if exponent is not None:
            operands[1] = function.constant(element, exponent)
        result.offset(offset).store(elementwise_emitters.emit(op.opcode, operands, {}, fma))
    address = support.load_forever(module, {})["loop"]
    return ctypes.PYFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * pointers)(address)
