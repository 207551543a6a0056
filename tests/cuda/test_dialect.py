"""NVVM accepts all that the builder writes in its dialect."""

import pytest

from tracejit.codegen import llvm
from tracejit.codegen.cuda import dialect
from tracejit.codegen.llvm import F64, I32, POINTER
from tracejit.codegen.math import libm
from tracejit.ops.libm_functions import ARITIES

nvvm = pytest.importorskip("tracejit.codegen.cuda.nvvm", exc_type=ImportError)


def kernel_ptx(type, compute):
    """Of a kernel that stores `compute` of two elements."""
    module = llvm.Module(dialect.Nvvm())
    source, target = module.function("kernel", None, [POINTER] * 2, exported=True).parameters
    size = type.bits // 8
    target.store(compute(source.load(type, size), source.offset(size).load(type, size)), size)
    return nvvm.ptx(dialect.text(module, {"kernel": dialect.KernelEntry([0], shared_bytes=0)}), "sm_90")


@pytest.mark.parametrize("type", [F64.with_kind("f", 32), F64], ids=str)
def test_libdevice_defines_every_c_function(type):
    def total(*operands):
        return sum(libm.call(name, *operands[:count]) for name, count in {**ARITIES, "fmod": 2}.items())

    text = kernel_ptx(type, total)
    assert "st.global" in text and ".extern" not in text


@pytest.mark.parametrize(
    ("name", "instruction"),
    [("smax", "max.s32"), ("smin", "min.s32"), ("umax", "max.u32"), ("umin", "min.u32")],
)
def test_the_name_of_an_extremum_decides_its_signedness(name, instruction):
    assert instruction in kernel_ptx(I32, lambda a, b: a.intrinsic(name, b))
