"""The way from compiled code back into Python."""

import numpy as np

from tracejit.codegen import llvm
from tracejit.codegen.cpu.emitting.host_call_records import Call, Operand
from tracejit.codegen.llvm import I32, I64, POINTER, WORD
from tracejit.runtime import support
from tracejit.runtime.support import Record, null


@support.once
def imports() -> dict[str, int]:
    module = llvm.Module()
    _with_gil(module)
    _call_back(module)
    new_array = support.numpy_api(support.NEW_FROM_DESCR)
    return support.load_forever(module, {"ndarray": support.immortal(np.ndarray), "new_array": new_array})


def _with_gil(module: llvm.Module) -> None:
    f = module.function("tracejit_host_call", I32, [POINTER, POINTER], exported=True)
    state = f.call(I32, "PyGILState_Ensure")
    result = f.call(POINTER, "call_back", *f.parameters)
    f.call_void("Py_DecRef", result)
    f.call_void("PyGILState_Release", state)
    f.return_(result.eq(0).convert(I32))


def _call_back(module: llvm.Module) -> None:
    f = module.function("call_back", POINTER, [POINTER, POINTER])
    call, data = Record(Call, f.parameters[0]), f.parameters[1]

    def require(thing: llvm.Value, owned: llvm.Value) -> llvm.Value:
        with f.if_(thing.eq(0), rare=True):
            f.call_void("Py_DecRef", owned)
            f.return_(null(f))
        return thing

    # An inner loop that ran earlier may have raised.
    with f.if_(f.call(POINTER, "PyErr_Occurred").ne(0), rare=True):
        f.return_(null(f))
    arrays = require(f.call(POINTER, "PyTuple_New", call.count), null(f))
    with f.for_(f.constant(I64, 0), call.count) as number:
        operand = Record.at(Operand, call.operands, number)
        f.call_void("Py_IncRef", operand.dtype)
        layout = operand.dtype, operand.rank, operand.dims, operand.strides
        memory = data.offset(number * WORD).load(POINTER), operand.flags, null(f)
        array = f.call(POINTER, f.symbol("new_array"), f.symbol("ndarray"), *layout, *memory)
        f.call(I32, "PyTuple_SetItem", arrays, number, require(array, arrays))
    result = f.call(POINTER, "PyObject_CallObject", call.callback, arrays)
    f.call_void("Py_DecRef", arrays)
    f.return_(result)
