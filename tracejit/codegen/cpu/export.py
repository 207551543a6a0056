"""Writes a module as an object file and a C header, which need only libc and libm."""

import ctypes
import ctypes.util
import os
import platform
from collections.abc import Sequence
from pathlib import Path

import llvmlite.binding as binding

from tracejit.codegen import llvm
from tracejit.codegen.cpu import c_header, native, program
from tracejit.codegen.cpu.swap import define_swap
from tracejit.codegen.llvm import I8, I32, I64, POINTER
from tracejit.errors import CompileError
from tracejit.hlo import Module, computations
from tracejit.locks import COMPILING
from tracejit.ops.primitives.custom_calls import call_site
from tracejit.passes.lowering.blas_choice import is_generated
from tracejit.passes.memory import buffer_assignment
from tracejit.passes.target import Target
from tracejit.signals import uninterrupted

# What each processor has, of the features that decide how loops are written. LLVM knows the rest.
_AVX2, _AVX512 = "+avx2,+fma", "+avx2,+fma,+avx512bw"
_X86 = {
    **dict.fromkeys(("x86-64", "x86-64-v2", "nehalem", "sandybridge", "ivybridge"), ""),
    **dict.fromkeys(("x86-64-v3", "haswell", "skylake", "alderlake", "znver1", "znver2", "znver3"), _AVX2),
    **dict.fromkeys(("x86-64-v4", "skylake-avx512", "icelake-server", "sapphirerapids", "znver4"), _AVX512),
}
_ARM = dict.fromkeys(("generic", "cortex-a72", "neoverse-n1", "neoverse-v1", "apple-m1"), "+neon")
PROCESSORS = {"x86_64": _X86, "aarch64": _ARM, "arm64": _ARM}.get(platform.machine(), {})


def export(
    module: Module,
    inputs: Sequence[str],
    outputs: Sequence[str],
    path: str | os.PathLike[str],
    cpu: str | None,
) -> None:
    """`inputs` and `outputs` describe the parameters and results. The module has no aliases."""
    stem = Path(path)
    c_header.check_name(stem.name)
    if hasattr(ctypes.CDLL(ctypes.util.find_library("m")), stem.name):
        raise ValueError(f"{stem.name!r} cannot name the function, since the C library has that name")
    if cpu is not None and cpu not in PROCESSORS:
        raise ValueError(f"{cpu!r} is not one of the processors {', '.join(PROCESSORS)}")
    processor = native.host() if cpu is None else Target(cpu, PROCESSORS[cpu])
    target = processor._replace(has_blas=False, can_call_python=False)
    made = program.generate(module, target)
    _refuse_calls(made.prepared.optimised, target)
    if made.temp_bytes >= 1 << 62:
        raise CompileError("the function cannot be exported: no memory could hold its temporaries")
    code = native.object_code("", _linked(made, _entry(module, made), stem.name), target)
    header = c_header.text(stem.name, module, inputs, outputs, target.processor, made.temp_bytes)
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".o").write_bytes(code)
    stem.with_suffix(".h").write_text(header, encoding="ascii")


def _refuse_calls(module: Module, target: Target) -> None:
    nodes = (node for computation in computations(module.entry) for node in computation.instructions)
    calls = dict.fromkeys(call_site(x) for x in nodes if x.op.is_call and not is_generated(x, target))
    if calls:
        raise CompileError(
            f"the function cannot be exported: it needs Python or NumPy for {', '.join(calls)}"
        )


def _entry(module: Module, made: program.Program) -> llvm.Module:
    """The function that C calls, the constants, and a runtime of one thread that never looks for Ctrl-C."""
    library, parameters, results = llvm.Module(), len(module.entry.parameters), len(module.entry.results)
    count = parameters + (results if module.failure is None else results - 1)
    f = library.function("entry", I32, [POINTER] * count, exported=True)
    pointers, flag = list(f.parameters), f.allocate("i64")
    flag.store(f.constant(I64, 0))
    if module.failure is not None:
        pointers.insert(parameters + module.failure, flag)
    memory = f.constant(POINTER, 0)
    if made.temp_bytes:
        memory = f.call(POINTER, "malloc", f.constant(I64, made.temp_bytes + buffer_assignment.ALIGNMENT))
        with f.if_(memory.eq(0), rare=True):
            f.return_(f.constant(I32, c_header.OUT_OF_MEMORY))
    arena = memory.offset((memory.cast("ptrtoint", I64) * -1) & (buffer_assignment.ALIGNMENT - 1))
    f.call(I32, "main", f.words([*pointers, arena]))
    f.call_void("free", memory)
    if made.prepared.optimised.failure is not None:
        with f.if_(flag.load(I8).ne(0), rare=True):
            f.return_(f.constant(I32, c_header.FAILED))
    f.return_(f.constant(I32, 0))

    for name in ("tracejit_parallel_for", "tracejit_watched_for"):
        f = library.function(name, None, [POINTER, POINTER, I64], exported=True)
        task, arguments, pieces = f.parameters
        with f.if_(pieces > 0):
            f.call_void(task, arguments, f.constant(I64, 0), pieces)
    f = library.function("tracejit_interrupted", I32, [POINTER], exported=True)
    f.return_(f.constant(I32, 0))
    define_swap(library)
    for name, (_, contents) in made.imports.items():
        escaped = contents and "\\" + contents.hex("\\")
        library.globals[name] = (
            f'constant [{len(contents)} x i8] c"{escaped or ""}", align {buffer_assignment.ALIGNMENT}'
        )
    return library


def _linked(made: program.Program, entry: llvm.Module, name: str) -> str:
    """One module that shows only `name`, so that several fit in one program."""
    with COMPILING, uninterrupted():
        whole = binding.parse_assembly(str(entry))
        for ir in (made.ir, made.control_ir):
            whole.link_in(binding.parse_assembly(ir))
        function = whole.get_function("entry")
        for value in (*whole.functions, *whole.global_variables):
            if not value.is_declaration:
                value.name, value.linkage = f"tracejit.{value.name}", "internal"
        function.name, function.linkage = name, "external"
        return str(whole)
