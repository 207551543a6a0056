"""What compiled loops call: a look for Ctrl-C, and an exchange of two blocks of memory."""

from tracejit.codegen import llvm
from tracejit.codegen.llvm import BOOL, I32, I64, POINTER
from tracejit.runtime import support
from tracejit.runtime.threads import nanoseconds

# Taking the GIL from a busy thread costs milliseconds, so it is done no more often than this.
LOOK_NANOSECONDS = 60_000_000
_CHUNK_BYTES = 8192


@support.once
def imports() -> dict[str, int]:
    module = llvm.Module()
    _interrupted(module)
    define_swap(module)
    return support.load_forever(module, {})


def _interrupted(module: llvm.Module) -> None:
    """Runs Python's signal handlers if that is due, and says whether one raised. `last` is when it did."""
    f = module.function("tracejit_interrupted", I32, [POINTER], exported=True)
    (last,), now = f.parameters, nanoseconds(f)
    with f.if_(now - last.load(I64) >= LOOK_NANOSECONDS):
        last.store(now)
        state = f.call(I32, "PyGILState_Ensure")
        raised = f.call(I32, "PyErr_CheckSignals")
        f.call_void("PyGILState_Release", state)
        f.return_(raised)
    f.return_(f.constant(I32, 0))


def define_swap(module: llvm.Module) -> None:
    f = module.function("tracejit_swap", None, [POINTER, POINTER, I64], exported=True)
    first, second, nbytes = f.parameters
    spare = f.allocate(f"[{_CHUNK_BYTES} x i8]", 64)
    with f.for_(0, nbytes, _CHUNK_BYTES) as start:
        a, b = first.offset(start), second.offset(start)
        count = (nbytes - start).intrinsic("smin", _CHUNK_BYTES)
        for target, source in ((spare, a), (a, b), (b, spare)):
            f.call_void("llvm.memcpy.p0.p0.i64", target, source, count, f.constant(BOOL, False))
