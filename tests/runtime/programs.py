"""Hand-built programs, so that the runtime is tested without the compiler."""

import ctypes
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from tracejit import hlo, ops
from tracejit.codegen import llvm
from tracejit.codegen.cpu import native
from tracejit.runtime import threads
from tracejit.runtime.launch import launcher
from tracejit.runtime.signature import Signature

MAIN = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))


def shape_of(value):
    return (
        value if isinstance(value, hlo.Shape) else hlo.Shape.array(np.asarray(value).dtype, np.shape(value))
    )


def type_of(value):
    return np.ndarray if isinstance(value, hlo.Shape) else type(value)


def interface(arguments, results, **options):
    """A module and a signature for values like these. A shape stands for an array."""
    parameters = [
        ops.parameter(number=number, shape=shape_of(value), strides=np.asarray(value).strides)
        for number, value in enumerate(arguments)
    ]
    roots = tuple(ops.parameter(number=0, shape=shape_of(value)) for value in results)
    root = hlo.Instruction(hlo.OPS["tuple"], hlo.Shape.tuple_of(r.shape for r in roots), roots, {})
    module = hlo.Module("test", hlo.Computation("main", parameters, root), **options)
    return module, Signature(tuple(map(type, arguments)), tuple(map(type_of, results)))


def program(arguments, results=(), main=lambda buffers: None, temp_bytes=0, release_gil=True, **options):
    """A launcher whose `main` is a Python function of the buffers' addresses."""
    callback = MAIN(lambda buffers: main(buffers) or 0)
    address = ctypes.cast(callback, ctypes.c_void_p).value
    return launcher(*interface(arguments, results, **options), address, temp_bytes, callback, release_gil)


def load(module, *exports):
    return native.load(native.object_code(str(module)), exports, threads.imports())


def doubling(size):
    """A launcher for `2 * x` on float64, in machine code."""
    module = llvm.Module()
    f = module.function("main", llvm.I32, [llvm.POINTER], exported=True)
    source, target = (f.parameters[0].offset(8 * number).load(llvm.POINTER) for number in range(2))
    with f.for_(0, 8 * size, 8) as offset:
        target.offset(offset).store(source.offset(offset).load(llvm.F64) * 2.0)
    f.return_(f.constant(llvm.I32, 0))
    code = load(module, "main")
    return launcher(*interface([np.empty(size)], [np.empty(size)]), code["main"], 0, code)


def run_python(source):
    """The output of a new interpreter, which must end cleanly."""
    root = Path(__file__).parents[2]
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(source)]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
