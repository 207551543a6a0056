"""Respells the builder's IR in the LLVM 7 that NVVM reads: typed pointers, and few intrinsics."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from tracejit.codegen import llvm
from tracejit.codegen.cuda.thread_builder import BLOCK, VECTOR_BYTES
from tracejit.codegen.llvm import F32, F64, POINTER, Function, Type, Value
from tracejit.codegen.math.real import from_bits, to_bits
from tracejit.ops.libm_functions import ARITIES

_LIBDEVICE = ("floor", "ceil", "rint", "sqrt", "fma")
# These work on the bits, since the GPU's own instructions leave the sign of a NaN unspecified.
_SIGNS = ("fneg", "fabs", "copysign")
_EXTREMA = {"smax": ("i", "GT"), "smin": ("i", "LT"), "umax": ("u", "GT"), "umin": ("u", "LT")}
_LIBM = {**ARITIES, "fmod": 2}
_TYPE = r"<[^>]*>|\w+"
_REWRITES = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in (
        (r"\bpoison\b", "undef"),
        (rf"^(%\w+) = load ({_TYPE}), ptr (%s\d+)$", r"\1 = load \2, \2* \3"),
        (rf"^store ({_TYPE}) (\S+), ptr (%s\d+)$", r"store \1 \2, \1* \3"),
        (r"@lanewise\.(\w+)\.", r"@lanewise_\1_"),
    )
]
_ACCESS = re.compile(rf"^((?:%\w+ = )?(?:load|store|atomicrmw \w+)) ({_TYPE})?(.*?)ptr (%\w+)(.*)$", re.M)


class KernelEntry(NamedTuple):
    """What is known of a kernel once its body is written."""

    read_only: Collection[int]  # others must not be `noalias`, which lets accesses move past barriers
    shared_bytes: int


def shared_memory(kernel: Function) -> Value:
    return kernel.compute(POINTER, f"shared {kernel.name}")


def text(module: llvm.Module, kernels: Mapping[str, KernelEntry]) -> str:
    arrays = {name: f"[{each.shared_bytes} x i8]" for name, each in kernels.items() if each.shared_bytes}

    def shared(match: re.Match[str]) -> str:
        cast = f"{match[1]} = addrspacecast {arrays.get(match[2])} addrspace(3)* @{match[2]}_shared to ptr"
        return cast if match[2] in arrays else ""

    ir = re.sub(r"(%\w+) = shared (\w+)", shared, str(module))
    helpers = llvm.Module()
    for type in (F32, F64):
        ir = re.sub(rf"= fneg ({type} \S+)", rf"= call {type} @llvm.fneg.{type.suffix}(\1)", ir)
    for name, array in arrays.items():
        helpers.globals[f"{name}_shared"] = (
            f"internal addrspace(3) global {array} undef, align {VECTOR_BYTES}"
        )
    for name in dict.fromkeys(re.findall(r"@([\w.]+)\(", ir)):
        if _define(helpers, name):
            ir = re.sub(rf"^declare \S+ @{re.escape(name)}\(.*\n", "", ir, flags=re.MULTILINE)
            ir = ir.replace(f"@{name}(", f"@{_helper_name(name)}(")
    ir = "\n".join([*str(helpers).splitlines()[:-2], ir])
    for pattern, replacement in _REWRITES:
        ir = pattern.sub(replacement, ir)
    ir = re.sub(r"\bptr\b", "i8*", _ACCESS.sub(_typed_access, ir))

    def header(match: re.Match[str]) -> str:
        parameters = (
            each.replace("*", "* noalias readonly") if number in kernels[match[1]].read_only else each
            for number, each in enumerate(match[2].split(", "))
        )
        return f"define void @{match[1]}({', '.join(parameters)})"

    return re.sub(r"define  void @(\w+)\((.*)\)", header, ir) + _annotations(module, kernels)


def _typed_access(match: re.Match[str]) -> str:
    head, type, middle, pointer, rest = match.groups()
    if "atomicrmw" in head:
        type = rest.split()[1]
    typed, before = f"%t{match.start()}", "" if "atomicrmw" in head else f"{type}{middle}"
    return f"{typed} = bitcast ptr {pointer} to {type}*\n{head} {before}{type}* {typed}{rest}"


def _annotations(module: llvm.Module, kernels: Collection[str]) -> str:
    """Nodes 0 and 1 are the branch weights and the version."""
    typed = [f"void ({', '.join(['i8*'] * len(module.functions[k].parameters))})* @{k}" for k in kernels]
    nodes = [f'!{{{each}, !"kernel", i32 1, !"maxntidx", i32 {BLOCK}}}' for each in typed]
    used = ", ".join(f"i8* bitcast ({each} to i8*)" for each in typed)
    lines = [
        f'@llvm.used = appending global [{len(typed)} x i8*] [{used}], section "llvm.metadata"',
        f"!nvvm.annotations = !{{{', '.join(f'!{number + 2}' for number in range(len(nodes)))}}}",
        *(f"!{number + 2} = {node}" for number, node in enumerate(nodes)),
    ]
    return "\n" + "\n".join(lines) if kernels else ""


def _helper_name(name: str) -> str:
    return "gpu_" + name.replace(".", "_")


def _define(helpers: llvm.Module, name: str) -> bool:
    """Defines a stand-in for an intrinsic or a C function, if NVVM needs one."""
    if name.removesuffix("f") in _LIBM:
        stem, type = name.removesuffix("f"), F32 if name.endswith("f") else F64
        function = helpers.function(_helper_name(name), type, [type] * _LIBM[stem])
        # The float32 tangent of libdevice may be off by 4 ulp.
        working = F64 if stem == "tan" else type
        result = _libdevice(function, stem, [each.convert(working) for each in function.parameters])
        function.return_(result.convert(type))
        return True
    match = re.fullmatch(r"llvm\.(\w+)\.([if])(\d+)", name)
    if match is None or match[1] not in (*_LIBDEVICE, *_SIGNS, *_EXTREMA):
        return False
    stem, type = match[1], Type(_EXTREMA.get(match[1], "f")[0], int(match[3]))
    arity = 3 if stem == "fma" else 2 if stem in ("copysign", *_EXTREMA) else 1
    function = helpers.function(_helper_name(name), type, [type] * arity)
    if stem in _EXTREMA:
        a, b = function.parameters
        function.return_(a.compare(_EXTREMA[stem][1], b).select(a, b))
    elif stem in _SIGNS:
        bits, sign = [to_bits(each) for each in function.parameters], 1 << type.bits - 1
        result = bits[0] ^ sign if stem == "fneg" else bits[0] & ~sign
        function.return_(from_bits(result | bits[1] & sign if stem == "copysign" else result))
    else:
        function.return_(_libdevice(function, stem, function.parameters))
    return True


def _libdevice(function: Function, stem: str, operands: list[Value]) -> Value:
    return function.call(operands[0].type, f"__nv_{stem}{'f' * (operands[0].type == F32)}", *operands)
