"""Exchanges two blocks of memory, for loops whose arrays have changed places. Exported code has it too."""

from tracejit.codegen import llvm
from tracejit.codegen.llvm import I64, POINTER, copy_bytes

_CHUNK_BYTES = 8192


def define_swap(module: llvm.Module) -> None:
    f = module.function("tracejit_swap", None, [POINTER, POINTER, I64], exported=True)
    first, second, nbytes = f.parameters
    spare = f.allocate(f"[{_CHUNK_BYTES} x i8]", 64)
    with f.for_(0, nbytes, _CHUNK_BYTES) as start:
        a, b = first.offset(start), second.offset(start)
        count = (nbytes - start).intrinsic("smin", _CHUNK_BYTES)
        for target, source in ((spare, a), (a, b), (b, spare)):
            copy_bytes(target, source, count)
