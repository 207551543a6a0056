"""XLA's custom-call of the user's own machine code."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit.errors import a_or_an
from tracejit.ops.building.result_forms import Form, forms_of, numeric, shaped_like

_Prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
_FunctionPointer: Any = _Prototype.__mro__[1]


def c_call(function: Any, *operands: Any, like: Any) -> Any:
    """Calls `void function(void* out, void** in)`, a Numba cfunc or a ctypes pointer, on C-ordered arrays.

    The result has the shape and dtype of `like`. If that is a tuple, `out` is an array of pointers.
    """
    arrays = [numeric(operand, "c_call") for operand in operands]
    return shaped_like(like, run(function, forms_of(like, "c_call"), type(like) is tuple, False, *arrays))


def address_of(function: Any) -> int:
    pointer = getattr(function, "ctypes", function)
    if not isinstance(pointer, _FunctionPointer | ctypes.c_void_p):
        raise TypeError(f"c_call takes a Numba cfunc or a ctypes pointer, not {a_or_an(type(function))}")
    if (parameters := getattr(pointer, "argtypes", None)) is not None:
        are_pointers = [x is ctypes.c_void_p or hasattr(x, "contents") for x in parameters]
        if are_pointers != [True, True]:
            raise TypeError("c_call takes a function with the signature void(void* out, void** in)")
    if not (address := ctypes.cast(pointer, ctypes.c_void_p).value):
        raise ValueError("c_call was given a null pointer")
    return address


def run(
    function: Any, forms: Sequence[Form], is_tuple: bool, has_failed: bool, *operands: NDArray[Any]
) -> list[NDArray[Any]]:
    """Call the function, unless the program `has_failed` and its operands are meaningless."""
    call = _Prototype(address_of(function))
    arrays = [np.require(operand, requirements=("C", "A")) for operand in operands]
    results = [np.zeros(dims, dtype) for dtype, dims in forms]
    ins, outs = ((ctypes.c_void_p * len(x))(*(each.ctypes.data for each in x)) for x in (arrays, results))
    if not has_failed:
        call(outs if is_tuple else outs[0], ins)
    return results
