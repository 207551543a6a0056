"""What compiled loops call: a look for Ctrl-C, and an exchange of two blocks of memory."""

from tracejit.codegen import llvm
from tracejit.codegen.cpu.swap import define_swap
from tracejit.codegen.llvm import I32, I64, POINTER
from tracejit.runtime import support
from tracejit.runtime.threads import nanoseconds

# Taking the GIL from a busy thread costs milliseconds, so it is done no more often than this.
LOOK_NANOSECONDS = 60_000_000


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
