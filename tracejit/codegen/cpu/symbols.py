"""What a program is linked with. Code holds no addresses, only symbols that recipes stand behind.

A recipe is plain data, so it can be kept on disk and followed in another process: the name of a maker, and
that maker's arguments. A new kind of symbol needs a function that writes its recipe, and a maker.
"""

import ctypes
from collections.abc import Callable, Iterable
from ctypes import POINTER as ArrayOf
from ctypes import c_char, c_int, c_void_p
from typing import Any

import numpy as np

from tracejit.codegen.cpu.emitting import host_call_records
from tracejit.hlo import Instruction, Location, Shape
from tracejit.ops.host import effects, host_call
from tracejit.ops.primitives import safepoint
from tracejit.ops.primitives.custom_calls import find_ufunc, loop_number, loop_results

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
    ufunc = find_ufunc(target := call.attrs["custom_call_target"])
    inputs = tuple(operand.shape for operand in call.operands)
    return "ufunc loop", target, ufunc.types[loop_number(ufunc, inputs, loop_results(ufunc, call.shape))]


def _make_ufunc_loop(target: str, types: str) -> tuple[int, object]:
    ufunc = find_ufunc(target)
    record, number = _UFunc.from_address(id(ufunc)), ufunc.types.index(types)
    pair = (c_void_p * 2)(record.functions[number], record.data[number] if record.data else None)
    return ctypes.addressof(pair), (pair, ufunc)


def call_record(call: Instruction, arrays: Iterable[tuple[Shape, Iterable[int]]]) -> Recipe:
    """A host call's `Call`, given the shape and strides of its operands and then its results."""
    target, config = call.attrs["custom_call_target"], call.attrs["backend_config"]
    layouts = tuple((*_plain(shape), tuple(map(int, strides))) for shape, strides in arrays)
    results, source = tuple(map(_plain, call.shape.arrays)), call.source and tuple(call.source)
    return "call record", target, config, len(call.operands), layouts, results, source


def _plain(shape: Shape) -> tuple[str, tuple[int, ...]]:
    return shape.dtype.char, tuple(map(int, shape.dims))


def _make_call_record(
    target: str, config: str, count: int, layouts: Any, results: Any, source: tuple[str, int] | None
) -> tuple[int, object]:
    shape = Shape.tuple_of(Shape.array(*result) for result in results)
    callback = host_call.callback(target, config, count, shape, Location(*source) if source else None)
    call = host_call_records.describe(callback, count, layouts)
    return ctypes.addressof(call), call


def look_record(site: int, arrays: Iterable[tuple[Shape, Iterable[int]]], idle: Iterable[int]) -> Recipe:
    """The `Call` of a safepoint, given the shape and strides of its values."""
    layouts = tuple((*_plain(shape), tuple(map(int, strides))) for shape, strides in arrays)
    return "look record", site, layouts, tuple(idle)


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
