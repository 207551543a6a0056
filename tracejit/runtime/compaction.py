"""Builtins that give a result exactly the elements that a mask chooses, once the program has run.

They check nothing: the tracer uses them only for a C-ordered mask, and for an array whose shape begins with
the mask's and that is C-ordered or a vector.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.codegen import llvm
from tracejit.codegen.cpu.emitting.mask_loops import count_true, store_true_places, true_places
from tracejit.codegen.llvm import I32, I64, POINTER, WORD, Function, Value, Variable, copy_bytes
from tracejit.runtime import launch, support
from tracejit.runtime.launch import ArrayObject
from tracejit.runtime.support import Record, null

_MAX_RANK = 64
# Rows of these many bytes are moved without a call.
_INLINED_ROWS = (1, 2, 4, 8, 12, 16, 24)


@support.once
def builtins() -> dict[str, Callable[..., Any]]:
    """`true_places(mask)` is `np.flatnonzero(mask)`, and `chosen_rows(array, mask)` is `array[mask]`."""
    module = llvm.Module()
    for define in (_true_places, _chosen_rows):
        define(module)
    imports = {"ndarray": support.immortal(np.ndarray), "int64": support.immortal(np.dtype(np.int64))}
    imports["new_array"] = support.numpy_api(support.NEW_FROM_DESCR)
    library = support.load_forever(module, imports, quick=False)
    return {name: launch.builtin(launch.method(library[name]), None) for name in library}


def _argument(f: Function, number: int) -> Record:
    return Record(ArrayObject, f.parameters[1].offset(WORD * number).load(POINTER))


def _size(f: Function, array: Record) -> Value:
    size = Variable(f.constant(I64, 1))
    with f.for_(0, array.rank.convert(I64)) as axis:
        size.set(size.get() * array.dims.offset(axis * WORD).load(I64))
    return size.get()


def _new_array(f: Function, dtype: Value, rank: Value, dims: Value) -> Record:
    f.call_void("Py_IncRef", dtype)
    defaults = null(f), null(f), f.constant(I32, 0), null(f)
    array = f.call(POINTER, f.symbol("new_array"), f.symbol("ndarray"), dtype, rank, dims, *defaults)
    with f.if_(array.eq(0), rare=True):
        f.return_(array)
    return Record(ArrayObject, array)


def _true_places(module: llvm.Module) -> None:
    f = module.function("true_places", POINTER, [POINTER, POINTER, I64], exported=True)
    mask = _argument(f, 0)
    count = count_true(mask.data, size := _size(f, mask))
    result = _new_array(f, f.symbol("int64"), f.constant(I32, 1), f.words([count]))
    store_true_places(result.data, mask.data, size, count)
    f.return_(result.address())


def _chosen_rows(module: llvm.Module) -> None:
    f = module.function("chosen_rows", POINTER, [POINTER, POINTER, I64], exported=True)
    array, mask = _argument(f, 0), _argument(f, 1)
    count = count_true(mask.data, size := _size(f, mask))
    dims, others = f.allocate(f"[{_MAX_RANK} x i64]"), array.rank - mask.rank
    dims.store(count)
    trailing = array.dims.offset(mask.rank.convert(I64) * WORD)
    copy_bytes(dims.offset(WORD), trailing, others.convert(I64) * WORD)
    result = _new_array(f, array.dtype, others + 1, dims)
    with f.if_(_size(f, result).eq(0)):
        f.return_(result.address())
    source, target, row = array.data, result.data, result.strides.load(I64)
    step = array.rank.eq(1).select(array.strides.load(I64), row)
    for nbytes in (*map(row.like, _INLINED_ROWS), row):
        with f.if_(row.eq(nbytes)):
            with true_places(mask.data, size, count) as (place, number):
                copy_bytes(target.offset(number * nbytes), source.offset(place * step), nbytes)
            f.return_(result.address())
