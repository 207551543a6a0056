"""What the runtime's native libraries are written with: C structures, atomics, libc and NumPy's C API."""

import ctypes
from collections.abc import Callable, Mapping
from functools import cache, wraps
from typing import Any, TypeVar

import numpy as np

from tracejit.codegen import llvm
from tracejit.codegen.cpu import native
from tracejit.codegen.llvm import I32, I64, POINTER, Function, Type, Value
from tracejit.locks import COMPILING
from tracejit.runtime import disk_cache

_Result = TypeVar("_Result")
_FIELD_TYPES = {ctypes.c_void_p: POINTER, ctypes.c_int64: I64, ctypes.c_int32: I32}
# Entries of NumPy's C API table. The numbers are part of NumPy 2's ABI.
NEW_FROM_DESCR, DEFAULT_HANDLER = 94, 306


class Record:
    """The structure at a pointer in generated code. Its fields are loaded and stored as attributes."""

    def __init__(self, structure: type[ctypes.Structure], pointer: Value) -> None:
        vars(self).update(_structure=structure, _pointer=pointer)

    @staticmethod
    def at(structure: type[ctypes.Structure], first: Value, index: Value) -> "Record":
        """An element of an array of structures."""
        return Record(structure, first.offset(index * ctypes.sizeof(structure)))

    def address(self, name: str | None = None) -> Value:
        pointer, structure = vars(self)["_pointer"], vars(self)["_structure"]
        return pointer.offset(getattr(structure, name).offset) if name else pointer

    def _type(self, name: str) -> Type:
        return _FIELD_TYPES[dict(vars(self)["_structure"]._fields_)[name]]

    def __getattr__(self, name: str) -> Value:
        return self.address(name).load(self._type(name))

    def __setattr__(self, name: str, value: Value | int) -> None:
        address = self.address(name)
        address.store(address.function.constant(self._type(name), value) if isinstance(value, int) else value)


def null(function: Function) -> Value:
    return function.constant(POINTER, 0)


def move_bytes(target: Value, source: Value, nbytes: Value) -> None:
    target.function.call(POINTER, "memmove", target, source, nbytes)


def fill_bytes(target: Value, byte: int, nbytes: Value) -> None:
    target.function.call(POINTER, "memset", target, target.function.constant(I32, byte), nbytes)


def atomic_load(address: Value) -> Value:
    return address.function.compute(I64, f"load atomic i64, {address} seq_cst, align 8")


def atomic_store(address: Value, value: Value | int) -> None:
    """A thread that loads `value` also sees everything that this one wrote before."""
    address.function.do(f"store atomic {_word(value)}, {address} release, align 8")


def atomic_add(address: Value, value: Value) -> None:
    address.function.compute(I64, f"atomicrmw add {address}, {value} seq_cst")


def atomic_replace(address: Value, old: Value | int, new: Value | int) -> Value:
    """Stores `new` if `old` is still there, and says whether it was."""
    function = address.function
    pair = function.compute(I64, f"cmpxchg {address}, {_word(old)}, {_word(new)} seq_cst seq_cst")
    return function.compute(llvm.BOOL, f"extractvalue {{i64, i1}} {pair.name}, 1")


def _word(value: Value | int) -> str:
    return f"i64 {value}" if isinstance(value, int) else str(value)


def zeroed_global(module: llvm.Module, name: str, nbytes: int) -> None:
    """State lives in the library, not in Python objects, because it is still used during exit."""
    module.globals[name] = f"global [{nbytes} x i8] zeroinitializer, align 128"


def once(build: Callable[..., _Result]) -> Callable[..., _Result]:
    """Like `functools.cache`, but threads that race for the first call share one result."""
    cached = cache(build)

    @wraps(build)
    def locked(*arguments: Any) -> _Result:
        with COMPILING:
            return cached(*arguments)

    return locked


def load_forever(module: llvm.Module, imports: Mapping[str, int], quick: bool = True) -> dict[str, int]:
    """The addresses of a module's exported functions and its globals.

    The module reaches each of its `imports`, whether function or data, through `Function.symbol`.
    """
    names = [*module.globals, *(name for name, function in module.functions.items() if function.exported)]
    module.globals |= dict.fromkeys(imports, "external global i8")
    ir = str(module)
    key = disk_cache.key("runtime", native.toolchain(native.host()), ir)
    code = native.load(disk_cache.fetch(key, lambda: native.object_code(ir, quick=quick)), names, imports)
    immortal(code)
    return code


def immortal(thing: object) -> int:
    """The address of an object that from now on is never freed."""
    python_function("Py_IncRef", None, ctypes.py_object)(thing)
    return id(thing)


def python_function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """A function of Python's C API, with a prototype that other users of ctypes do not share."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def capsule_pointer(capsule: object, name: bytes | None) -> int:
    get = python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return get(capsule, name)


def numpy_api(number: int) -> int:
    """The address in an entry of NumPy's C API table."""
    table = capsule_pointer(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    return ctypes.cast(table, ctypes.POINTER(ctypes.c_size_t))[number]
