"""Compiles one elementwise operation into a loop over arrays, without the rest of the compiler."""

import ctypes

import numpy as np

from tracejit.codegen.cpu import native
from tracejit.codegen.elementwise_emitters import emit
from tracejit.codegen.llvm import I64, POINTER, Module, Type


def loop_ir(opcode, operands, lanes, fma, attrs):
    """An operand is a dtype, for an array, or a NumPy scalar, for a constant."""
    module = Module()
    function = module.function("loop", None, [I64, *[POINTER] * (len(operands) + 1)], exported=True)
    count, out, *pointers = function.parameters
    with function.for_(0, count, lanes) as index:

        def read(operand, pointer):
            if isinstance(operand, np.generic):
                return function.constant(Type.of(operand.dtype, lanes), operand.item())
            address = pointer.offset(index * operand.itemsize)
            if operand.kind == "b":
                return address.load(Type("u", 8, lanes)).ne(0)
            return address.load(Type.of(operand, lanes))

        result = emit(opcode, list(map(read, operands, pointers)), attrs, fma)
        stored = result.convert(Type("u", 8, lanes)) if result.type.kind == "b" else result
        out.offset(index * (stored.type.bits // 8)).store(stored)
    return str(module), np.dtype(f"{result.type.kind}{stored.type.bits // 8}")


def compile_loop(opcode, operands, lanes=8, fma=True, **attrs):
    """A function of operands like these: arrays of one length, and NumPy scalars as constants."""
    kinds = [operand if isinstance(operand, np.generic) else operand.dtype for operand in operands]
    ir, dtype = loop_ir(opcode, kinds, lanes, fma, attrs)
    library = native.load(native.object_code(ir), ["loop"], {})
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (len(operands) + 1))

    def call(*operands):
        size = max(operand.size for operand in operands)
        padded = [np.append(operand, np.ones(lanes, operand.dtype)) for operand in operands]
        out = np.empty(size + lanes, dtype)
        signature(library["loop"])(size, out.ctypes.data, *(array.ctypes.data for array in padded))
        return out[:size]

    return call


def run(opcode, *operands, **options):
    return compile_loop(opcode, operands, **options)(*operands)
