"""Runs the very IR that NVVM gets, on the host.

Each thread is a coroutine that parks at barriers and shuffles. A warp runs as far as it can before
the next one starts, so a missing barrier shows in one of the two orders. Shared memory starts
poisoned and ends at a page that cannot be touched, and every access is checked for its alignment.
"""

import ctypes
import itertools
import re
import threading
from functools import cache

import numpy as np

from tests.ops.arrays import guarded
from tracejit.codegen import llvm
from tracejit.codegen.cpu import native
from tracejit.codegen.llvm import I32, I64, POINTER, Variable

WARP, MAX_THREADS, MAX_SHARED_BYTES = 32, 1024, 48 << 10
STACK_BYTES, CONTEXT_BYTES = 256 << 10, 8 << 10
# Where glibc's ucontext_t keeps the context to return to, and its stack.
LINK, STACK, STACK_SIZE = 8, 16, 32
# A thread stops at its end, or at a numbered site: a shuffle's is positive and a barrier's negative.
FINISHED = 0
FAULTS = {
    1: "a misaligned access",
    2: "the threads of a warp are not at the same shuffle or barrier",
    3: "the warps of a block are not at the same barrier",
}
_INTRINSICS = ("floor", "ceil", "rint", "sqrt", "fma")
_SERVICES = ("tid", "ctaid", "barrier", "shuffle", "check")
_lock = threading.Lock()


class KernelFault(AssertionError):  # noqa: N818
    pass


class _Scheduler:
    """Builds the native code that runs a grid."""

    def __init__(self):
        self.module = llvm.Module()
        words = {"thread": 1, "block": 1, "fault": 1, "entry": 1, "arguments": 1}
        words |= dict.fromkeys(("sites", "offered", "exchanged"), MAX_THREADS)
        words |= {"home": CONTEXT_BYTES // 8, "contexts": MAX_THREADS * CONTEXT_BYTES // 8}
        for name, count in words.items():
            self.module.globals[name] = f"internal global [{count} x i64] zeroinitializer, align 64"
        self._services()
        self._run()

    def define(self, name, result, parameters):
        self.function = self.module.function(name, result, parameters, exported=True)
        return self.function.parameters

    def cell(self, name, number=0, size=8):
        return self.function.symbol(name).offset(number * size)

    def get(self, name, number=0, type=I64):
        return self.cell(name, number).load(type)

    def word(self, number):
        return self.function.constant(I64, number)

    def context(self, thread):
        return self.cell("contexts", thread, CONTEXT_BYTES)

    def park(self, site):
        thread = self.get("thread")
        self.cell("sites", thread).store(site)
        self.function.call(I32, "swapcontext", self.context(thread), self.cell("home"))

    def fail_if(self, condition, fault):
        with self.function.if_(condition):
            self.function.return_(self.word(fault))

    def _services(self):
        for name, source in (("tid", "thread"), ("ctaid", "block")):
            self.define(f"emulated_{name}", I32, [])
            self.function.return_(self.get(source).convert(I32))
        self.park(*self.define("emulated_barrier", None, [I64]))
        site, _, value, lane, _ = self.define("emulated_shuffle", I32, [I64, I32, I32, I32, I32])
        thread = self.get("thread")
        self.cell("offered", thread).store(value)
        self.park(site)
        self.function.return_(self.get("exchanged", thread & -WARP | lane.convert(I64) & (WARP - 1), I32))
        pointer, alignment = self.define("emulated_check", None, [POINTER, I64])
        with self.function.if_((pointer.cast("ptrtoint", I64) & (alignment - 1)).ne(0)):
            self.cell("fault").store(self.word(1))
        self.define("start", None, [])
        self.function.call_void(self.get("entry", type=POINTER), self.get("arguments", type=POINTER))
        self.cell("sites", self.get("thread")).store(self.word(FINISHED))

    def _run(self):
        parameters = self.define("run", I64, [POINTER] * 4 + [I64] * 5)
        entry, arguments, stacks, shared, shared_bytes, grid, threads, reverse, meets = parameters
        function = self.function
        self.ordered = lambda number, count: reverse.ne(0).select(count - 1 - number, number)
        for name, value in (("entry", entry), ("arguments", arguments), ("fault", self.word(0))):
            self.cell(name).store(value)
        with function.for_(0, grid) as block:
            self.cell("block").store(self.ordered(block, grid))
            function.call(POINTER, "memset", shared, function.constant(I32, 0xFF), shared_bytes)
            with function.if_else(meets.ne(0)) as (together, alone):
                with together:
                    self._block(stacks, threads)
                with alone, function.for_(0, threads) as thread:
                    self.cell("thread").store(self.ordered(thread, threads))
                    function.call_void(entry, arguments)
        function.return_(self.get("fault"))

    def _block(self, stacks, threads):
        function = self.function
        with function.for_(0, threads) as thread:
            context = self.context(thread)
            function.call(I32, "getcontext", context)
            context.offset(LINK).store(self.cell("home"))
            context.offset(STACK).store(stacks.offset(thread * STACK_BYTES))
            context.offset(STACK_SIZE).store(self.word(STACK_BYTES))
            function.call_void("makecontext", context, function.symbol("start"), function.constant(I32, 0))
        with function.repeat() as end:
            with function.for_(0, threads / WARP) as warp:
                self._warp(self.ordered(warp, threads / WARP) * WARP)
            with function.for_(0, threads, WARP) as first:
                self.fail_if(self.get("sites", first).ne(self.get("sites")), 3)
            function.leave_unless(self.get("sites").ne(FINISHED), end)

    def _warp(self, first):
        function = self.function
        with function.repeat() as end:
            with function.for_(0, WARP) as lane:
                thread = Variable(first + self.ordered(lane, self.word(WARP)))
                self.cell("thread").store(thread.get())
                function.call(I32, "swapcontext", self.cell("home"), self.context(thread.get()))
            with function.for_(first, first + WARP) as thread:
                self.fail_if(self.get("sites", thread).ne(self.get("sites", first)), 2)
                self.cell("exchanged", thread).store(self.get("offered", thread))
            function.leave_unless(self.get("sites", first) > 0, end)


@cache
def _scheduler():
    exports = ["run", *(f"emulated_{name}" for name in _SERVICES)]
    code = native.load(native.object_code(str(_Scheduler().module)), exports, {})
    run = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_size_t] * 9)(code["run"])
    return code, run, np.empty(MAX_THREADS * STACK_BYTES, np.uint8)


def _for_the_host(ir):
    """Only NVVM's and libdevice's names change, and checks are added."""
    sites = itertools.count(1)

    def libdevice(match):
        if match[1] in _INTRINSICS:
            return f"@llvm.{match[1]}.{'f32' if match[2] else 'f64'}("
        return f"@{match[1]}{match[2]}("

    for pattern, replacement in (
        (r"^(@llvm\.used|!nvvm\.annotations|!\d+ = !\{void).*$", ""),
        (r"@llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x", r"@emulated_\1"),
        (r"declare void @llvm\.nvvm\.barrier0\(", "declare void @emulated_barrier(i64"),
        (r"declare i32 @llvm\.nvvm\.shfl\.sync\.idx\.i32\(", "declare i32 @emulated_shuffle(i64, "),
        (r"@llvm\.nvvm\.barrier0\(", lambda _: f"@emulated_barrier(i64 {-next(sites)}"),
        (r"@llvm\.nvvm\.shfl\.sync\.idx\.i32\(", lambda _: f"@emulated_shuffle(i64 {next(sites)}, "),
        (r"@__nv_(\w+?)(f?)\(", libdevice),
        (r"internal (addrspace\(3\) global \[\d+ x i8\]) undef", r"external \1"),
        (r"^(.*)\* (%v\d+), align (\d+)$", r"call void @emulated_check(ptr \2, i64 \3)\n\1* \2, align 1"),
    ):
        ir = re.sub(pattern, replacement, ir, flags=re.MULTILINE)
    return ir + "\ndeclare void @emulated_check(ptr, i64)\n"


def _entry(name, is_pointer):
    module = llvm.Module()
    function = module.function(f"{name}_entry", None, [POINTER], exported=True)
    words = (function.parameters[0].offset(8 * n) for n in range(len(is_pointer)))
    function.call_void(name, *(word.load(POINTER if x else I64) for word, x in zip(words, is_pointer)))
    return f"{function}\n"


class Loaded:
    def __init__(self, ir):
        kernels = re.findall(r"^define void @(\w+)\(([^\n]*?)\)(.*?)^}", ir, re.MULTILINE | re.DOTALL)
        self.parameters = {name: parameters.count("%") for name, parameters, _ in kernels}
        self.is_pointer = {name: ["*" in each for each in types.split(",")] for name, types, _ in kernels}
        self.meets = {name: bool(re.search(r"nvvm\.(barrier|shfl)", body)) for name, _, body in kernels}
        sizes = re.findall(r"^@(\w+)_shared = .*\[(\d+) x i8\]", ir, re.MULTILINE)
        self.shared = {name: guarded(np.empty(int(nbytes), np.uint8)) for name, nbytes in sizes}
        assert all(memory.size <= MAX_SHARED_BYTES for memory in self.shared.values())
        imports = {f"{name}_shared": memory.ctypes.data for name, memory in self.shared.items()}
        imports |= {f"emulated_{name}": _scheduler()[0][f"emulated_{name}"] for name in _SERVICES}
        host = _for_the_host(ir) + "".join(itertools.starmap(_entry, self.is_pointer.items()))
        exports = [f"{name}_entry" for name in self.parameters]
        self.code = native.load(native.object_code(host, quick=True), exports, imports) if exports else {}

    def launch(self, name, grid, block, pointers, reverse=False):
        assert 0 < grid < 1 << 31 and 0 < block <= MAX_THREADS and block % WARP == 0
        assert len(pointers) == self.parameters[name]
        arguments, shared = np.array(pointers, np.uint64), self.shared.get(name, np.empty(0, np.uint8))
        with _lock:
            _, run, stacks = _scheduler()
            memories = (array.ctypes.data for array in (arguments, stacks, shared))
            fault = run(
                self.code[f"{name}_entry"], *memories, shared.size, grid, block, reverse, self.meets[name]
            )
        if fault:
            raise KernelFault(f"{name}: {FAULTS[fault]}")


def load(ir):
    return Loaded(ir)
