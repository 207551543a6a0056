"""What a program is linked with. Code holds no addresses, only symbols that recipes stand behind.

A recipe is plain data, so it can be kept on disk and followed in another process: the name of a maker, and
that maker's arguments. A new kind of symbol needs a function that writes its recipe, and a maker.
"""

import ctypes
import pickle
from collections.abc import Callable, Iterable
from ctypes import POINTER as ArrayOf
from ctypes import c_char, c_int, c_void_p
from typing import Any

import numpy as np

from tracejit.codegen.cpu.emitting import host_call_records
from tracejit.hlo import Instruction, Shape
from tracejit.ops.host import effects, host_call
from tracejit.ops.primitives import safepoint
from tracejit.ops.primitives.custom_calls import routine_name
from tracejit.ops.primitives.python_calls import spec_of
from tracejit.ops.primitives.ufunc_calls import find_ufunc, loop_types

Recipe = tuple[Any, ...]


class _UFunc(ctypes.Structure):
    """The start of NumPy's PyUFuncObject."""

    _fields_ = [
        ("header", c_char * object.__basicsize__),
        ("counts", c_int * 4),
        ("functions", ArrayOf(c_void_p)),
        ("data", ArrayOf(c_void_p)),
    ]


def follow(recipe: Recipe) -> tuple[int, object]:
    """The symbol's address, and what must live as long as that is used."""
    kind, *arguments = recipe
    return _MAKERS[kind](*arguments)


def constant(literal: np.ndarray[Any, Any]) -> Recipe:
    return "constant", literal.tobytes()


def _make_constant(contents: bytes) -> tuple[int, object]:
    array = np.require(np.frombuffer(contents, np.uint8), requirements="O")  # NumPy aligns its own memory
    return array.ctypes.data, array


def draw(name: str) -> Recipe:
    """NumPy's C function for a random draw."""
    return "draw", name


def _make_draw(name: str) -> tuple[int, object]:
    return effects.c_function(name) or 0, None


def ufunc_loop(call: Instruction) -> Recipe:
    """Two pointers: the inner loop's function, and the data that it is given."""
    target, inputs = routine_name(call), [operand.shape for operand in call.operands]
    return "ufunc loop", target, loop_types(find_ufunc(target), inputs, call.shape)


def _make_ufunc_loop(target: str, types: str) -> tuple[int, object]:
    ufunc = find_ufunc(target)
    record, number = _UFunc.from_address(id(ufunc)), ufunc.types.index(types)
    pair = (c_void_p * 2)(record.functions[number], record.data[number] if record.data else None)
    return ctypes.addressof(pair), (pair, ufunc)


def call_record(call: Instruction, arrays: Iterable[tuple[Shape, Iterable[int]]]) -> Recipe:
    """A host call's `Call`, given the shape and strides of its operands and then its results."""
    made = pickle.dumps((routine_name(call), spec_of(call), len(call.operands), call.source))
    return "call record", made, _layouts(arrays)


def _layouts(arrays: Iterable[tuple[Shape, Iterable[int]]]) -> tuple[host_call_records.Layout, ...]:
    return tuple((x.dtype.char, tuple(map(int, x.dims)), tuple(map(int, strides))) for x, strides in arrays)


def _make_call_record(made: bytes, layouts: Any) -> tuple[int, object]:
    routine, spec, count, source = pickle.loads(made)
    call = host_call_records.describe(host_call.callback(routine, spec, count, source), count, layouts)
    return ctypes.addressof(call), call


def look_record(site: int, arrays: Iterable[tuple[Shape, Iterable[int]]], idle: Iterable[int]) -> Recipe:
    """The `Call` of a safepoint, given the shape and strides of its values."""
    return "look record", site, _layouts(arrays), tuple(idle)


def _make_look_record(site: int, layouts: Any, idle: tuple[int, ...]) -> tuple[int, object]:
    call = host_call_records.describe(safepoint.callback(site, idle), len(layouts), [*layouts, ("B", (), ())])
    return ctypes.addressof(call), call


_MAKERS: dict[str, Callable[..., tuple[int, object]]] = {
    "constant": _make_constant,
    "draw": _make_draw,
    "ufunc loop": _make_ufunc_loop,
    "call record": _make_call_record,
    "look record": _make_look_record,
}
