"""The LLVM 7 that NVVM reads: typed pointers, few intrinsics, and libdevice in place of the C library."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

from tracejit.codegen import llvm
from tracejit.codegen.cuda.thread_builder import BLOCK, VECTOR_BYTES
from tracejit.codegen.llvm import F64, POINTER, Function, Type, Value
from tracejit.codegen.math.real import from_bits, to_bits
from tracejit.ops.libm_functions import symbol

_LIBDEVICE = ("floor", "ceil", "rint", "sqrt", "fma")
_EXTREMA = {"smax": ("i", "GT"), "smin": ("i", "LT"), "umax": ("u", "GT"), "umin": ("u", "LT")}
_SHARED = "%shared"


class Nvvm(llvm.Dialect):
    """A pointer is an `i8*`, which is cast for each access.

    Signs are changed in the bits, since the GPU's own instructions leave that of a NaN unspecified.
    """

    poison = "undef"

    def pointer_to(self, pointee: Type) -> str:
        return f"{pointee}*"

    def address(self, pointer: Value, pointee: Type) -> str:
        return f"{pointee}* {pointer.function.compute(POINTER, f'bitcast {pointer} to {pointee}*').name}"

    def negate(self, x: Value) -> Value:
        return from_bits(to_bits(x) ^ _sign_bit(x))

    def intrinsic(self, name: str, x: Value, *others: Value) -> Value:
        if name in _LIBDEVICE:
            return self.libm(name, x, *others)
        if name in _EXTREMA:
            # Inline, these would be rewritten before NVVM has seen the loops whose bounds they are.
            return x.function.outlined(f"{name}_{x.type.suffix}", partial(_extremum, name), x, *others)
        if name in ("fabs", "copysign"):
            size = to_bits(x) & ~_sign_bit(x)
            return from_bits(size if name == "fabs" else size | to_bits(*others) & _sign_bit(x))
        return super().intrinsic(name, x, *others)

    def libm(self, name: str, x: Value, *others: Value) -> Value:
        if name == "tan" and x.type != F64:  # libdevice's float32 tangent may be off by 4 ulp
            return self.libm(name, x.convert(F64)).convert(x.type)
        return x.function.call(x.type, f"__nv_{symbol(name, x.type.bits)}", x, *others, pure=True)


def _extremum(name: str, a: Value, b: Value) -> Value:
    kind, direction = _EXTREMA[name]
    return a.bitcast(a.type.with_kind(kind)).compare(direction, b).select(a, b)


def _sign_bit(x: Value) -> int:
    return 1 << x.type.bits - 1


class KernelEntry(NamedTuple):
    """What is known of a kernel once its body is written."""

    read_only: Collection[int]  # others must not be `noalias`, which lets accesses move past barriers
    shared_bytes: int


def shared_memory(kernel: Function) -> Value:
    """The address of a block's shared memory. `text` defines it, once its size is known."""
    return Value(kernel, POINTER, _SHARED)


def text(module: llvm.Module, kernels: Mapping[str, KernelEntry]) -> str:
    """The module's IR, with the attributes, shared memory and metadata of its kernels."""
    addresses = []
    for name, (read_only, shared_bytes) in kernels.items():
        kernel, array = module.functions[name], f"[{shared_bytes} x i8]"
        kernel.attributes = dict.fromkeys(read_only, "noalias readonly")
        if shared_bytes:
            shared = f"{name}_shared"
            module.globals[shared] = f"internal addrspace(3) global {array} undef, align {VECTOR_BYTES}"
            kernel.prologue[_SHARED] = f"addrspacecast {array} addrspace(3)* @{shared} to i8*"
        types = ", ".join(kernel.dialect.spell(parameter.type) for parameter in kernel.parameters)
        addresses.append(f"void ({types})* @{name}")
    # Metadata nodes 0 and 1 are the builder's, and 2 is the version.
    nodes = {f"!{number}": address for number, address in enumerate(addresses, 3)}
    used = ", ".join(f"i8* bitcast ({address} to i8*)" for address in addresses)
    annotations = [
        f'@llvm.used = appending global [{len(addresses)} x i8*] [{used}], section "llvm.metadata"',
        f"!nvvm.annotations = !{{{', '.join(nodes)}}}",
        *(f'{n} = !{{{each}, !"kernel", i32 1, !"maxntidx", i32 {BLOCK}}}' for n, each in nodes.items()),
    ]
    return "\n".join([str(module), *annotations]) if kernels else str(module)
