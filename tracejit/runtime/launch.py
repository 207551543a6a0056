"""Makes a compiled program callable from Python.

One native entry serves every program, guided by its descriptor, so compiling a program compiles
nothing but its kernels.
"""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_char, c_char_p, c_int32, c_int64, c_void_p, py_object
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit import hlo
from tracejit.codegen import llvm
from tracejit.codegen.llvm import I8, I32, I64, POINTER, WORD, Function, Value
from tracejit.runtime import memory_pool, support
from tracejit.runtime.descriptor import ANY, Descriptor, Parameter, Passing, ProgramRecord, Result
from tracejit.runtime.signature import Refusal, Signature
from tracejit.runtime.support import Record, null

# A larger frame comes from the memory pool.
MAX_STACK_BYTES = 16384
# Arrays that np.shares_memory cannot tell apart in this many steps count as overlapping.
MAX_OVERLAP_WORK = 10_000

_METH_FASTCALL = 0x80
_OWNDATA, _WRITEABLE = 0x4, 0x400
_NUMPY_API = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182}
# Where the contents of these objects begin, which varies between builds of Python.
_SCALAR_VALUE, _TUPLE_ITEMS, _BYTES_DATA = object.__basicsize__, tuple.__basicsize__, bytes.__basicsize__ - 1


class _Object(ctypes.Structure):
    _fields_ = [("references", c_char * (object.__basicsize__ - WORD)), ("type", c_void_p)]


class ArrayObject(ctypes.Structure):
    """NumPy's PyArrayObject_fields."""

    _fields_ = [
        ("header", _Object),
        ("data", c_void_p),
        ("rank", c_int32),
        ("dims", c_void_p),
        ("strides", c_void_p),
        ("base", c_void_p),
        ("dtype", c_void_p),
        ("flags", c_int32),
        ("weak_references", c_void_p),
        ("buffer_info", c_void_p),
        ("handler", c_void_p),
    ]


class _DType(ctypes.Structure):
    """The start of NumPy's PyArray_Descr."""

    _fields_ = [
        ("header", _Object),
        ("scalar_type", c_void_p),
        ("codes", c_int32 * 2),
        ("flags_and_sizes", c_int64 * 3),
        ("metadata", c_void_p),
    ]


class _Method(ctypes.Structure):
    """Python's PyMethodDef."""

    _fields_ = [("name", c_char_p), ("function", c_void_p), ("flags", c_int32), ("doc", c_char_p)]


def launcher(
    module: hlo.Module,
    signature: Signature,
    main: int,
    temp_bytes: int,
    keep_alive: object,
    release_gil: bool = True,
    sites: Sequence[int] = (0,),
) -> Callable[..., tuple[Any, ...] | Refusal | int]:
    """A builtin that checks its arguments, runs `main` and returns all results, or a `Refusal`.

    `main` is the address of `i32 main(ptr buffers)`, which is 0 unless it has set an exception.
    The buffers point to the first element of each parameter, then of each result, then to an
    aligned arena of `temp_bytes`. `keep_alive` lives as long as the builtin does.
    A check that fails stores some n in the failure result, and has the sites `sites[n - 1]`.

    A program that runs for only microseconds should keep the
    GIL: getting it back from a busy thread takes milliseconds.
    """
    descriptor = Descriptor(module, signature, main, temp_bytes, release_gil, sites)
    return builtin(_method(), (bytes(descriptor.program), descriptor, keep_alive))


def method(address: int) -> _Method:
    """Describes `ptr function(ptr owner, ptr arguments, i64 count)` to Python, for ever."""
    support.immortal(described := _Method(b"call", address, _METH_FASTCALL))
    return described


def builtin(described: _Method, owner: object) -> Callable[..., Any]:
    """A Python callable for that function, bound to `owner`."""
    new_builtin = support.python_function("PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p)
    return new_builtin(ctypes.addressof(described), owner, None)


def overlap_refusal(first: NDArray[Any], second: NDArray[Any]) -> Refusal | None:
    try:
        shared = np.shares_memory(first, second, max_work=MAX_OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        shared = True
    return Refusal.OVERLAP if shared else None


@support.once
def _method() -> _Method:
    module = llvm.Module()
    for define in (_call, _check_arguments, _check_overlap, _run, _new_array, _new_scalar):
        define(module)
    objects = {
        "none": None,
        "ndarray": np.ndarray,
        "mismatch": Refusal.MISMATCH,
        "overlap_refusal": overlap_refusal,
    }
    imports = {name: support.immortal(thing) for name, thing in objects.items()}
    imports |= {name: support.numpy_api(number) for name, number in _NUMPY_API.items()}
    library = support.load_forever(module, imports | memory_pool.imports())
    return method(library["call"])


def _item(words: Value, index: Value | int) -> Value:
    """The address of an element in an array of pointers or of 64-bit integers."""
    return words.offset(index * WORD)


def _new_reference(thing: Value) -> Value:
    thing.function.call_void("Py_IncRef", thing)
    return thing


def _drop(thing: Value) -> None:
    thing.function.call_void("Py_DecRef", thing)


def _call_python(f: Function, callee: Value, *arguments: Value) -> Value:
    vector = f.words(arguments)
    return f.call(POINTER, "PyObject_Vectorcall", callee, vector, f.constant(I64, len(arguments)), null(f))


def _unbox_integer(f: Function, argument: Value) -> tuple[Value, Value]:
    """Its value, and whether that overflowed."""
    overflow = f.allocate("i32")
    value = f.call(I64, "PyLong_AsLongLongAndOverflow", argument, overflow)
    return value, overflow.load(I32).ne(0)


def _call(module: llvm.Module) -> None:
    """The builtin. It checks everything before it allocates anything, so that a refusal is cheap."""
    f = module.function("call", POINTER, [POINTER, POINTER, I64], exported=True)
    owner, arguments, count = f.parameters
    program = Record(ProgramRecord, owner.offset(_TUPLE_ITEMS).load(POINTER).offset(_BYTES_DATA))
    with f.if_(~f.call(llvm.BOOL, "check_arguments", program.address(), arguments, count), rare=True):
        f.return_(_new_reference(f.symbol("mismatch")))
    with f.for_(0, count) as number, f.if_(Record.at(Parameter, program.parameters, number).written.ne(0)):
        refusal = f.call(POINTER, "check_overlap", program.address(), arguments, number)
        with f.if_(refusal.ne(f.symbol("none")), rare=True):
            f.return_(refusal)

    stack = f.allocate(f"[{MAX_STACK_BYTES} x i8]", memory_pool.ALIGNMENT)
    with f.if_(program.frame_bytes <= MAX_STACK_BYTES):
        f.return_(f.call(POINTER, "run", program.address(), arguments, stack))
    frame = _allocate(f, program.frame_bytes)
    outcome = f.call(POINTER, "run", program.address(), arguments, frame)
    f.call_void(f.symbol("pool_handler_free"), null(f), frame, program.frame_bytes)
    f.return_(outcome)


def _allocate(f: Function, nbytes: Value) -> Value:
    """Memory from the pool. If there is none, `f` raises MemoryError."""
    data = f.call(POINTER, f.symbol("pool_handler_malloc"), null(f), nbytes)
    with f.if_(data.eq(0), rare=True):
        f.return_(f.call(POINTER, "PyErr_NoMemory"))
    return data


def _check_arguments(module: llvm.Module) -> None:
    """`ParameterSpec.accepts` for each argument, in machine code."""
    f = module.function("check_arguments", llvm.BOOL, [POINTER, POINTER, I64])
    program, arguments, count = Record(ProgramRecord, f.parameters[0]), *f.parameters[1:]

    def refuse_if(condition: Value) -> None:
        with f.if_(condition, rare=True):
            f.return_(f.constant(llvm.BOOL, False))

    refuse_if(count.ne(program.parameter_count))
    with f.for_(0, count) as number:
        wanted = Record.at(Parameter, program.parameters, number)
        argument = _item(arguments, number).load(POINTER)
        refuse_if(Record(_Object, argument).type.ne(wanted.type))
        with f.if_(wanted.form.eq(Passing.INTEGER)):
            refuse_if(_unbox_integer(f, argument)[1])
        with f.if_(wanted.form.eq(Passing.ARRAY)):
            array = Record(ArrayObject, argument)
            refuse_if(array.rank.ne(wanted.rank))
            refuse_if(wanted.written.ne(0) & (array.flags & _WRITEABLE).eq(0))
            with f.if_(array.dtype.ne(wanted.dtype), rare=True):
                refuse_if(f.call(I8, f.symbol("PyArray_EquivTypes"), array.dtype, wanted.dtype).eq(0))
                # NumPy calls `long` and `longlong` equivalent, and overlooks metadata.
                given = Record(_DType, array.dtype)
                refuse_if(given.scalar_type.ne(Record(_DType, wanted.dtype).scalar_type))
                refuse_if(given.metadata.ne(0))
            with f.for_(0, array.rank.convert(I64)) as axis:
                for found, required in (array.dims, wanted.dims), (array.strides, wanted.strides):
                    value = _item(required, axis).load(I64)
                    with f.if_(_item(found, axis).load(I64).ne(value), rare=True):
                        refuse_if(value.ne(ANY))
    f.return_(f.constant(llvm.BOOL, True))


def _check_overlap(module: llvm.Module) -> None:
    """A borrowed None if the written argument shares no memory, or else what the call returns."""
    f = module.function("check_overlap", POINTER, [POINTER, POINTER, I64])
    program, arguments, written = Record(ProgramRecord, f.parameters[0]), *f.parameters[1:]

    def bounds(number: Value) -> tuple[Value, Value, Value]:
        parameter = Record.at(Parameter, program.parameters, number)
        array = _item(arguments, number).load(POINTER)
        first = Record(ArrayObject, array).data.cast("ptrtoint", I64)
        return array, first + parameter.low, first + parameter.high

    array, low, high = bounds(written)
    with f.for_(0, program.parameter_count, empty=False) as number:
        is_array = Record.at(Parameter, program.parameters, number).form.eq(Passing.ARRAY)
        with f.if_(is_array & number.ne(written)):
            other, other_low, other_high = bounds(number)
            with f.if_((low < other_high) & (other_low < high), rare=True):
                refusal = _call_python(f, f.symbol("overlap_refusal"), array, other)
                with f.if_(refusal.ne(f.symbol("none"))):
                    f.return_(refusal)
                _drop(refusal)
    f.return_(f.symbol("none"))


def _run(module: llvm.Module) -> None:
    """Fills in the frame, runs the program and boxes its scalars."""
    f = module.function("run", POINTER, [POINTER, POINTER, POINTER])
    program, arguments, frame = Record(ProgramRecord, f.parameters[0]), *f.parameters[1:]
    result_buffers = _item(frame, program.parameter_count)
    results = f.call(POINTER, "PyTuple_New", program.result_count)

    def require(thing: Value) -> Value:
        with f.if_(thing.eq(0), rare=True):
            _drop(results)
            f.return_(null(f))
        return thing

    items = require(results).offset(_TUPLE_ITEMS)
    _bind_parameters(f, program, arguments, frame)
    with f.for_(0, program.result_count) as number:
        result, buffer = Record.at(Result, program.results, number), _item(result_buffers, number)
        is_array, alias = result.form.ne(Passing.SCALAR), result.alias
        buffer.store(frame.offset(result.cell))
        with f.if_(alias >= 0):
            buffer.store(_item(frame, alias).load(POINTER))
            with f.if_(is_array):
                _item(items, number).store(_new_reference(_item(arguments, alias).load(POINTER)))
        with f.if_(is_array & (alias < 0)):
            array = require(f.call(POINTER, "new_array", result.address()))
            _item(items, number).store(array)
            buffer.store(Record(ArrayObject, array).data)
    _item(result_buffers, program.result_count).store(frame.offset(program.arena))

    _call_main(f, program, frame, results)

    with f.if_(program.failure >= 0):
        failure = _item(result_buffers, program.failure).load(POINTER).load(I8)
        with f.if_(failure.ne(0), rare=True):
            _drop(results)
            f.return_(_new_reference(_item(program.refusals, failure.cast("zext", I64)).load(POINTER)))
    with f.for_(0, program.result_count) as number:
        result = Record.at(Result, program.results, number)
        with f.if_(result.form.eq(Passing.SCALAR)):
            data = _item(result_buffers, number).load(POINTER)
            _item(items, number).store(require(f.call(POINTER, "new_scalar", result.address(), data)))
    f.return_(results)


def _bind_parameters(f: Function, program: Record, arguments: Value, frame: Value) -> None:
    with f.for_(0, program.parameter_count) as number:
        parameter, buffer = Record.at(Parameter, program.parameters, number), _item(frame, number)
        argument = _item(arguments, number).load(POINTER)
        buffer.store(argument.offset(_SCALAR_VALUE))
        with f.if_(parameter.form.eq(Passing.ARRAY)):
            buffer.store(Record(ArrayObject, argument).data)
        with f.if_(parameter.form.eq(Passing.INTEGER)):
            # Little-endian, so a bool's byte is the first of these eight.
            cell = frame.offset(parameter.cell)
            cell.store(_unbox_integer(f, argument)[0])
            buffer.store(cell)


def _call_main(f: Function, program: Record, frame: Value, results: Value) -> None:
    release_gil = program.release_gil.ne(0)
    thread = llvm.Variable(null(f))
    with f.if_(release_gil):
        # Other threads must not find the unfinished tuple through the garbage collector.
        f.call_void("PyObject_GC_UnTrack", results)
        thread.set(f.call(POINTER, "PyEval_SaveThread"))
    status = f.call(I32, program.main, frame)
    with f.if_(release_gil):
        f.call_void("PyEval_RestoreThread", thread.get())
    # A ufunc's inner loop has no status, and just leaves its exception set.
    with f.if_(status.ne(0) | f.call(POINTER, "PyErr_Occurred").ne(0), rare=True):
        _drop(results)
        f.return_(null(f))


def _new_array(module: llvm.Module) -> None:
    f = module.function("new_array", POINTER, [POINTER])
    result = Record(Result, f.parameters[0])

    def construct(data: Value, flags: int) -> Value:
        layout = _new_reference(result.dtype), result.rank, result.dims, result.strides
        new = f.symbol("PyArray_NewFromDescr")
        return f.call(POINTER, new, f.symbol("ndarray"), *layout, data, f.constant(I32, flags), null(f))

    with f.if_(result.form.eq(Passing.ARRAY)):
        f.return_(construct(null(f), 0))
    # Handing over the memory saves two writes to NumPy's context variable for the current handler.
    data = _allocate(f, result.nbytes)
    array = Record(ArrayObject, construct(data, _WRITEABLE))
    with f.if_(array.address().eq(0), rare=True):
        f.call_void(f.symbol("pool_handler_free"), null(f), data, result.nbytes)
        f.return_(null(f))
    array.flags |= _OWNDATA
    array.handler = _new_reference(f.symbol("pool_capsule"))
    f.call(I32, "PyTraceMalloc_Track", f.constant(I32, np.lib.tracemalloc_domain), data, result.nbytes)
    f.return_(array.address())


def _new_scalar(module: llvm.Module) -> None:
    f = module.function("new_scalar", POINTER, [POINTER, POINTER])
    result, data = Record(Result, f.parameters[0]), f.parameters[1]
    scalar = f.call(POINTER, f.symbol("PyArray_Scalar"), data, result.dtype, null(f))
    with f.if_(scalar.eq(0) | result.convert.eq(0)):
        f.return_(scalar)
    converted = _call_python(f, result.convert, scalar)
    _drop(scalar)
    f.return_(converted)
