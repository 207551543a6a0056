"""Describes a program's parameters and results in C structures, for the native entry to read.

A call works in one frame of memory: the pointers that `main` is given, then a cell for each
scalar that has no other home, then the arena.
"""

import ctypes
import enum
from collections.abc import Sequence
from ctypes import c_int32, c_int64, c_void_p
from typing import Any

import numpy as np

from tracejit import hlo
from tracejit.codegen.llvm import WORD
from tracejit.device_arrays import reach
from tracejit.errors import a_or_an
from tracejit.hlo.parameter_spec import ParameterSpec, used_strides
from tracejit.runtime import memory_pool
from tracejit.runtime.signature import Refusal, Signature

ANY = -(2**63)  # in place of a size or a stride that need not match
_CELL_BYTES = 16


class Passing(enum.IntEnum):
    """How a value crosses between Python and the program."""

    ARRAY = enum.auto()
    POOLED_ARRAY = enum.auto()
    SCALAR = enum.auto()
    INTEGER = enum.auto()  # a Python int or bool argument; other scalars are read where they lie


class Parameter(ctypes.Structure):
    """A `ParameterSpec`, and where the argument goes in the frame."""

    _fields_ = [
        ("form", c_int64),
        ("type", c_void_p),
        ("dtype", c_void_p),
        ("rank", c_int32),
        ("written", c_int32),
        ("dims", c_void_p),
        ("strides", c_void_p),
        ("low", c_int64),  # an array's bytes lie in [low, high), counted from its first element
        ("high", c_int64),
        ("cell", c_int64),
    ]


class Result(ctypes.Structure):
    """How to make the Python object for one result."""

    _fields_ = [
        ("form", c_int64),
        ("alias", c_int64),  # a parameter's number, or -1
        ("dtype", c_void_p),
        ("rank", c_int32),
        ("dims", c_void_p),
        ("strides", c_void_p),  # null for C order
        ("nbytes", c_int64),
        ("cell", c_int64),
        ("convert", c_void_p),  # the type that a NumPy scalar is turned into, or null
    ]


class ProgramRecord(ctypes.Structure):
    """All that the native entry knows of a program."""

    _fields_ = [
        ("main", c_void_p),
        ("release_gil", c_int64),
        ("parameter_count", c_int64),
        ("parameters", c_void_p),
        ("result_count", c_int64),
        ("results", c_void_p),
        ("failure", c_int64),  # a result's number, or -1
        ("refusals", c_void_p),  # what the call returns, by the byte in that result
        ("arena", c_int64),
        ("frame_bytes", c_int64),
    ]


class Descriptor:
    """Owns `program` and everything that it points to."""

    def __init__(
        self,
        module: hlo.Module,
        signature: Signature,
        main: int,
        temp_bytes: int,
        release_gil: bool,
        sites: Sequence[int],
    ) -> None:
        parameters, results = module.entry.parameters, module.entry.results
        if (len(parameters), len(results)) != (len(signature.arguments), len(signature.results)):
            raise ValueError(f"{module.name} needs one type for each parameter and each result")
        self._referents: list[object] = []
        self._frame_bytes = (len(parameters) + len(results) + 1) * WORD
        parameter_table = [self._parameter(spec) for spec in signature.parameters(module)]
        result_table = [
            self._result(result.shape, kind, module.aliases.get(number, -1), module.layouts.get(number))
            for number, (result, kind) in enumerate(zip(results, signature.results))
        ]
        arena = self._frame_bytes + -self._frame_bytes % memory_pool.ALIGNMENT
        self.program = ProgramRecord(
            main=main,
            release_gil=release_gil,
            parameter_count=len(parameters),
            parameters=self._table(Parameter, parameter_table),
            result_count=len(results),
            results=self._table(Result, result_table),
            failure=-1 if module.failure is None else module.failure,
            refusals=self._table(c_void_p, [None, *(self._object(each or Refusal.FAILED) for each in sites)]),
            arena=arena,
            frame_bytes=_size(arena + temp_bytes),
        )

    def _parameter(self, spec: ParameterSpec) -> Parameter:
        kind = spec.kind
        if kind is not np.ndarray:
            if spec.writeable or spec.dims or np.dtype(kind) != spec.dtype:
                role = "written parameter" if spec.writeable else "parameter"
                shape = hlo.Shape(spec.dtype, spec.dims)
                raise ValueError(f"{a_or_an(kind)} cannot be passed as the {role} {shape}")
            if kind in (bool, int):
                return Parameter(Passing.INTEGER, self._object(kind), cell=self._cell())
            return Parameter(Passing.SCALAR, self._object(kind))
        low, high = reach(spec.dims, spec.strides, spec.dtype.itemsize)
        strides = [ANY if stride is None else stride for stride in used_strides(spec.dims, spec.strides)]
        return Parameter(
            form=Passing.ARRAY,
            type=self._object(kind),
            dtype=self._object(spec.dtype),
            rank=len(spec.dims),
            written=bool(spec.writeable),
            dims=self._table(c_int64, spec.dims),
            strides=self._table(c_int64, strides),
            low=low,
            high=high,
        )

    def _result(self, shape: hlo.Shape, kind: type, alias: int, layout: tuple[int, ...] | None) -> Result:
        if kind is not np.ndarray:
            if shape.dims:
                raise ValueError(f"the result {shape} cannot be returned as {a_or_an(kind)}")
            direct = issubclass(kind, np.generic) and np.dtype(kind) == shape.dtype
            return Result(
                form=Passing.SCALAR,
                alias=alias,
                dtype=self._object(np.dtype(kind) if direct else shape.dtype),
                cell=self._cell(),
                convert=None if direct else self._object(kind),
            )
        strides = shape._replace(layout=layout).strides if layout and shape.size else None
        return Result(
            form=Passing.POOLED_ARRAY if shape.nbytes >= memory_pool.MIN_POOLED_BYTES else Passing.ARRAY,
            alias=alias,
            dtype=self._object(shape.dtype),
            rank=shape.rank,
            dims=self._table(c_int64, shape.dims),
            strides=strides and self._table(c_int64, strides),
            nbytes=_size(shape.nbytes),
        )

    def _cell(self) -> int:
        self._frame_bytes += _CELL_BYTES
        return self._frame_bytes - _CELL_BYTES

    def _object(self, thing: object) -> int:
        self._referents.append(thing)
        return id(thing)

    def _table(self, element: Any, values: Any) -> int:
        table = (element * len(values))(*values)
        self._referents.append(table)
        return ctypes.addressof(table)


def _size(nbytes: int) -> int:
    """ctypes would wrap an impossible size round to a small one. This one fails to allocate."""
    return min(nbytes, 1 << 62)
