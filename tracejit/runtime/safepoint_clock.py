"""What a safepoint calls: the clock that says when to look at the world outside, and the look itself."""

from tracejit.codegen import llvm
from tracejit.codegen.llvm import I8, I32, I64, POINTER, WORD
from tracejit.ops.primitives.safepoint import postpone
from tracejit.runtime import host_calls, support
from tracejit.runtime.loop_support import LOOK_NANOSECONDS
from tracejit.runtime.support import null
from tracejit.runtime.threads import nanoseconds

# The first look comes this early, since signal handlers may cut host calls short until then.
FIRST_LOOK_NANOSECONDS = 2_000_000
# The time to the next look is at most this many times that since the start.
_GROWTH = 4


@support.once
def imports() -> dict[str, int]:
    module = llvm.Module()
    _is_due(module)
    _look(module)
    needs = {"host_call": host_calls.imports()["tracejit_host_call"], "postpone": support.immortal(postpone)}
    return support.load_forever(module, needs)


def _is_due(module: llvm.Module) -> None:
    """It is given two words that start as 0: the time of the first such call, and that of the next look."""
    f = module.function("tracejit_is_due", I32, [POINTER], exported=True)
    start, following, now = f.parameters[0], f.parameters[0].offset(WORD), nanoseconds(f)
    with f.if_(start.load(I64).eq(0)):
        start.store(now)
        following.store(now + FIRST_LOOK_NANOSECONDS)
    with f.if_(now >= following.load(I64)):
        following.store(now + ((now - start.load(I64)) * _GROWTH).intrinsic("smin", LOOK_NANOSECONDS))
        f.return_(f.constant(I32, 1))
    f.return_(f.constant(I32, 0))


def _look(module: llvm.Module) -> None:
    """A host call. Until a call's first look has put them off, signal handlers run as soon as it begins."""
    f = module.function("tracejit_look", I32, [POINTER] * 3, exported=True)
    call, data, verdict = f.parameters
    state = f.call(I32, "PyGILState_Ensure")
    status = llvm.Variable(f.call(I32, f.symbol("host_call"), call, data))
    with f.if_(status.get().ne(0) & verdict.load(I8).eq(0)):
        parts = [f.words([null(f)]) for _ in range(3)]
        f.call_void("PyErr_Fetch", *parts)
        f.call_void("PyErr_NormalizeException", *parts)
        kind, error, trace = (part.load(POINTER) for part in parts)
        with f.if_(trace.ne(0)):
            f.call(I32, "PyException_SetTraceback", error, trace)
        result = f.call(POINTER, "PyObject_CallOneArg", f.symbol("postpone"), error)
        with f.if_(result.ne(0)):
            status.set(f.call(I32, f.symbol("host_call"), call, data))
        for thing in (kind, error, trace, result):
            f.call_void("Py_DecRef", thing)
    f.call_void("PyGILState_Release", state)
    f.return_(status.get())
