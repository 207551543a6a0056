"""A kernel that overwrites chosen bytes and no others, which no copy of the driver's can do."""

from tracejit.codegen import llvm
from tracejit.codegen.cuda import dialect
from tracejit.codegen.cuda.thread_builder import BLOCK, special_register
from tracejit.codegen.llvm import I8, POINTER

NAME = "patch"


def ir() -> str:
    """It takes the target, the new bytes and their flags. Each thread has one byte, and needs a flag."""
    module = llvm.Module(dialect.Nvvm())
    function = module.function(NAME, None, [POINTER] * 3, exported=True)
    target, contents, flags = function.parameters
    place = special_register(function, "ctaid") * BLOCK + special_register(function, "tid")
    with function.if_(flags.offset(place).load(I8).ne(0)):
        target.offset(place).store(contents.offset(place).load(I8))
    return dialect.text(module, {NAME: dialect.KernelEntry(read_only=(1, 2), shared_bytes=0)})
