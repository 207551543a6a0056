"""Code for older processors runs here, and code for other ones compiles."""

import os
import platform

import numpy as np
import pytest

from tests.rules.harness import check, program
from tests.trust.processes import isolated, long_running
from tracejit import jit

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")

# LLVM is imported inside the functions, since it must not have chosen a processor before they do.
MIXED = program("""
for row in range(1, 37):
    b[row] += b[row - 1] % 3
x, half = a.ravel(), a.astype("e")
np.exp(a), np.floor(a / 3), a @ a.T, a.T.copy(), a.sum(0), b.argmax(1), x[c], x[1::3] + 1, half, b // 3
""")


def mixed_arguments():
    a, b = np.random.default_rng(0).integers(0, 7, (2, 37, 67))
    return a.astype(np.float32), b, np.arange(0, 900, 7)


def become(name, features=""):
    os.environ.update(NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)


@isolated
def test_the_first_x86_64_gives_numpys_results():
    become("x86-64")
    assert check(MIXED, *mixed_arguments(), ulp=7, compiled=True)
    assembly = jit(program("a * a + 1")).lower(np.ones(99)).compile().assembly()
    assert "mulpd" in assembly and "vmulpd" not in assembly


def check_widely():
    from tests.trust import test_buffers, test_programs

    assert check(MIXED, *mixed_arguments(), ulp=7, compiled=True)
    test_buffers.check_tails("float32", (37, 67))
    for seed in range(40):
        test_programs.check(*test_programs.drawn(seed)[:3], "cpu")


@long_running
@isolated
def test_random_programs_without_avx():
    become("x86-64")
    check_widely()


@long_running
@pytest.mark.skipif(not np._core._multiarray_umath.__cpu_features__["AVX2"], reason="needs AVX2")
@isolated
def test_random_programs_with_avx2():
    become("haswell", "+avx2,+fma")
    check_widely()


def assembly_for(triple, name, features, *texts):
    """LLVM aborts on what it cannot select. Numba's code generator knows only this machine's architecture."""
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(name, features)
    modules = [llvm.parse_assembly(text) for text in texts]
    for module in modules:
        module.triple = triple
        module.verify()
    return "".join(map(machine.emit_assembly, modules))


@isolated
def test_avx512_and_aarch64_compile():
    from tracejit.codegen.cpu import program
    from tracejit.passes.target import Target
    from tracejit.runtime import support, threads

    module = jit(MIXED).lower(*mixed_arguments())._program.module
    arm = "aarch64-linux-gnu", "neoverse-n1", "+neon"
    avx512 = "x86_64-linux-gnu", "skylake-avx512", "+avx2,+fma,+avx512bw"
    for target, register in ((avx512, "%zmm"), (arm, ".4s")):
        made = program.generate(module, Target(*target[1:]))
        assert register in assembly_for(*target, made.ir, made.control_ir)

    pools = []
    threads._X86, support.load_forever = False, lambda pool, _: pools.append(str(pool))
    threads._library(2)
    assert "fpcr" in assembly_for(*arm, *pools).lower()
