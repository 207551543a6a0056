"""Each kind of kernel, at sizes that take it through its edges, and faults that must not go unnoticed."""

import math
import re

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from cuda.core import Linker, LinkerOptions, ObjectCode

import tracejit
from benchmarks.workloads import WORKLOADS
from benchmarks.workloads.registry import SIZES
from tests.codegen import test_lengths
from tests.cuda.doubles import emulator
from tests.cuda.doubles.emulator_steps import ARCHES, Emulated, Kernels, assemble
from tests.cuda.test_kernels_graphs import IS_SWEEP, thresholds
from tests.ops.arrays import assert_same, dtypes_of, guarded, special_values
from tests.ops.compiled import assert_matches_evaluator
from tracejit.codegen.cuda import nvvm
from tracejit.hlo import Shape
from tracejit.passes.memory.buffer_assignment import Allocation, BufferSlice


def whole(dims, dtype="f4", low=-9, high=10):
    """Their sums are exact in any order."""
    return np.random.default_rng(np.prod(dims)).integers(low, high, dims).astype(dtype)


def real(dims, dtype="f4"):
    return np.random.default_rng(np.prod(dims)).normal(size=dims).astype(dtype)


def module_of(function, *arguments):
    return tracejit.jit(function, strict=True).lower(*arguments)._program.module


def check(function, *arguments, eager=False, **options):
    module = module_of(function, *arguments)
    with thresholds(eager):
        program = Emulated(module, **options)
    assert_matches_evaluator(program, module, [guarded(a) for a in arguments])
    return program


def test_elementwise_kernels_use_vectors_only_where_they_are_aligned():
    x, y = real(40_003), real(40_003)
    module = module_of(lambda x, y: x * y + x, x, y)
    program = Emulated(module)
    for shift in (0, 1):
        (result,) = program.call(np.concatenate([x[:shift], x])[shift:], y.copy())
        assert_same(result, x * y + x)
    text = nvvm.ptx(program.ir, "sm_90")
    assert "ld.global.nc.v4" in text and "st.global.v4" in text


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_arithmetic_is_rounded_as_on_the_host(dtype):
    """The emulator cannot see which instructions NVVM picks."""
    x = real(9, dtype)
    text = nvvm.ptx(Emulated(module_of(lambda x, y: np.sqrt(-x) / abs(y) * x + y, x, x + 1)).ir, "sm_90")
    used = set(re.findall(r"\b(?:add|mul|div|sqrt|rcp|fma|neg|abs)[.\w]*\.f\d+", text))
    assert used == {f"{name}.rn.f{8 * x.itemsize}" for name in ("add", "mul", "div", "sqrt")}


def normalised(x):
    shifted = x - x.max(axis=1, keepdims=True)
    return shifted * shifted.sum(axis=1, keepdims=True)


def spread(x):
    squares = (x - x.min(axis=1, keepdims=True)) ** 2
    return squares.cumsum(axis=1) - squares.max(axis=1, keepdims=True), squares.sum(axis=0)


def nearest(x, centres):
    distances = ((x[:, None] - centres) ** 2).sum(axis=2)
    return distances.argmin(axis=1), distances - distances.min(axis=1, keepdims=True)


def accumulate(x, at, values):
    np.add.at(x, at, values)


def crowd(x, at, values):
    for ufunc in (np.add, np.maximum, np.bitwise_xor, np.minimum, np.bitwise_and, np.bitwise_or):
        ufunc.at(x[:, 1], at // 2, values)
        values = values + x[at, 1]


def assign(x, at, values):
    x[at] = values


def windows(x, at):
    part = x[at[0] : at[1], at[2] :]
    x[at[0] : at[1], at[2] :] = part.cumsum(axis=1) + part.sum(axis=0) - part.max(initial=0)


def scalar_math(x):
    t = abs(float(x[0]))
    return x * math.log(t, 10) + math.asinh(t) + math.hypot(t, 2) + t**2 + t**0.3 + np.float32(t) ** 3


def places(count, limit):
    return whole(count, "i8", -limit, limit)


# A function, its arguments, and how many launches it takes if that is the point.
CASES = {
    "full sum": (np.sum, [whole(70_001)], 2),
    "full argmax": (np.argmax, [whole(9001, "f8")], None),
    "row sums": (lambda x: x.sum(axis=1), [whole((37, 1028))], 1),
    "column sums": (lambda x: x.sum(axis=0), [whole((700, 45), "i1")], 2),
    "few columns": (lambda x: (x > 8).any(axis=0), [whole((5001, 5))], 2),
    "math of scalars": (scalar_math, [real(3, "f8")], None),
    "full product": (lambda x: np.prod(1 + x / 64), [real(40_003)], 1),
    "ordered totals": (
        lambda x: (x.prod(axis=0), x / x.prod(axis=1)[:, None], sum(x)),
        [real((70, 33))],
        None,
    ),
    "short rows": (normalised, [whole((301, 19))], 1),
    "long rows": (normalised, [whole((17, 2052))], 1),
    "rows and columns": (spread, [whole((70, 90))], None),
    "distances": (nearest, [whole((90, 9)), whole((11, 9))], None),
    "narrow elements": (lambda x, y: (x > y, x + y), [whole(40_005, "i1"), whole(40_005, "f2")], 1),
    "transpose": (lambda x, y: x.transpose(0, 2, 1) + y, [real((2, 45, 70)), real((2, 70, 45))], 1),
    "join": (lambda x, y: np.concatenate([x * x, y + 1, -x]), [real(3001), real(2000)], 1),
    "integer scan": (np.cumsum, [whole(20_011, "i8")], 3),
    "float scan": (np.cumsum, [real(1500)], 1),
    "column scan": (lambda x: np.maximum.accumulate(x, axis=0), [real((41, 300))], 3),
    "gather": (lambda x, at: x[at], [real((50, 64)), places(600, 50)], None),
    "integer scatter": (accumulate, [whole(40, "i8"), places(900, 40), whole(900, "i8")], None),
    "crowded scatter": (crowd, [whole((7, 2), "i4"), places(8000, 7), whole(8000, "i4")], None),
    "float scatter": (accumulate, [real(40), places(2500, 40), real(2500)], None),
    "last assignment": (assign, [real(300, "c8"), places(700, 300), real(700, "c8")], None),
    "sparse assignment": (assign, [real(9000), places(40, 5), real(40)], None),
    "run-time lengths": (windows, [whole((300, 40), "i8"), np.array([7, 290, 3])], None),
    "small products": (np.matmul, [whole((9, 12, 16)), whole((9, 16, 11))], 1),
    "independent kernels": (lambda x, y: (x + 1, y.sum(axis=1), y[:3] * 2), [real(300), whole((9, 70))], 1),
}


@pytest.mark.parametrize("name", CASES)
def test_kernel(name):
    function, arguments, launches = CASES[name]
    program = check(function, *arguments)
    assert launches in (None, len(program.launches))
    assert not re.search(r"atomicrmw \w+ (half|float|double)", program.ir)
    if IS_SWEEP:
        check(function, *arguments, eager=True)


def scanned_rows(x):
    total = np.maximum.accumulate(x, axis=-1).sum(axis=-1, keepdims=True)
    x[...] = (x - total).cumsum(axis=1)


def sums(x):
    return [(x * x).sum(axis) for axis in (0, 1, -1, (0, -1))], x.argmin(axis=0), x.T + 1


def running(x):
    return [(x + 1).cumsum(axis) for axis in (0, -1, None)], x.sum(axis=-1)


def shifted(x):
    return np.roll(x, 3, -1) + np.pad(x, 1)[(slice(2, None),) * x.ndim], np.concatenate([x, -x], axis=1)


@pytest.mark.parametrize("seed", range(180 if IS_SWEEP else 1))
def test_random_shapes(seed):
    rng, sizes = np.random.default_rng(seed), [1, 2, 3, 5, 8, 16, 31, 32, 33, 64, 100, 257, 1024, 2051]
    while np.prod(dims := tuple(rng.choice(sizes, rng.integers(2, 4)).tolist())) > 40_000:
        pass
    x = whole(dims, rng.choice(["f8", "i8", "i4", "i2", "u1"]))
    function = [normalised, spread, scanned_rows, sums, running, shifted][seed % 6]
    check(function, np.asfortranarray(x) if rng.random() < 0.25 else x, eager=rng.random() < 0.6)


@pytest.mark.parametrize("function", test_lengths.FUNCTIONS[0 if IS_SWEEP else -1 :])
def test_run_time_lengths(function):
    x, at = np.arange(20_000) % 5.0, np.zeros(100, int)
    module = module_of(function, x, at)
    with thresholds(eager=True):
        program = Emulated(module)
    for bounds in [(3, 19_001), (7, 7), (-50, -3), (199, 99)]:
        assert_matches_evaluator(program, module, [guarded(x), guarded(np.resize(bounds, 100))])


@pytest.mark.parametrize(("dims", "axis"), [((300_001,), 0), ((20_001, 7), 0)])
def test_float_sums_are_accurate(dims, axis):
    x = np.random.default_rng(0).uniform(0.5, 1.5, dims).astype("f4")
    (got,) = Emulated(module_of(lambda x: x.sum(axis), x)).call(x)
    assert abs(got / x.sum(axis, dtype="f8") - 1).max() <= 2 * np.finfo("f4").eps


SORTS = [("f4", (2500,), 0), ("f2", (3, 37, 11), 1), ("i8", (1, 4), 0)]
SORTS += [(d, dims, 0) for d in dtypes_of("biuf") for dims in [(5000, 2), (1024,), (5, 300)] if IS_SWEEP]


@pytest.mark.parametrize(("dtype", "dims", "axis"), SORTS, ids=str)
def test_sort(dtype, dims, axis):
    pool = np.concatenate([special_values(np.dtype(dtype)), whole(90, dtype, -99, 99)])
    x, kernels = guarded(np.random.default_rng(0).choice(pool, dims)), Kernels()
    wanted = np.sort(x, axis, kind="stable"), np.argsort(x, axis, kind="stable")
    source, *targets = (BufferSlice(Allocation(), Shape(a.dtype, dims), a.strides) for a in (x, *wanted))
    made = [
        kernels.launches(kernels.scheduler.sort(source, target, axis, indices))
        for target, indices in zip(targets, (False, True))
    ]
    assemble(kernels.ir())
    loaded = emulator.load(kernels.ir())
    for kernel, target, want in zip(made, targets, wanted):
        for reverse in (False, True):
            got = guarded(np.ones_like(want), reverse)
            addresses = {source.allocation: x.ctypes.data, target.allocation: got.ctypes.data}
            kernels.run(loaded, kernel, addresses.get, reverse)
            assert_same(got, want)


def replacing(pattern, replacement):
    def plant(ir):
        faulty = re.sub(pattern, replacement, ir, count=1, flags=re.MULTILINE)
        if faulty == ir:
            raise LookupError(pattern)
        return faulty

    return plant


BARRIER = r"^call void @llvm.nvvm.barrier0\(\)$"


@pytest.mark.parametrize(
    ("name", "pattern", "replacement"),
    [
        ("full sum", BARRIER, ""),
        ("transpose", BARRIER, ""),
        ("float scan", BARRIER, ""),
        ("long rows", BARRIER, ""),
        ("transpose", r"(icmp sle i64 %\w+), 69$", r"\1, 68"),
        ("row sums", r"(xor i64 %\w+), 2$", r"\1, 1"),
        ("row sums", r"(load <4 x float>.*), align 16$", r"\1, align 32"),
    ],
)
def test_planted_fault_is_caught(name, pattern, replacement):
    function, arguments, _ = CASES[name]
    with pytest.raises(AssertionError, match="differ|misaligned"):
        check(function, *arguments, assembles=False, plant=replacing(pattern, replacement))


def test_barrier_that_some_threads_miss_is_caught():
    ir = """declare void @llvm.nvvm.barrier0()
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
define void @kernel(i8* %p) {
%me = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
%comes = icmp ult i32 %me, 64
br i1 %comes, label %meet, label %end
meet:
call void @llvm.nvvm.barrier0()
br label %end
end:
ret void
}
attributes #0 = { nounwind }
"""
    emulator.load(ir).launch("kernel", 2, 64, [0])
    with pytest.raises(emulator.KernelFault, match="not at the same barrier"):
        emulator.load(ir).launch("kernel", 2, 96, [0])


@pytest.mark.parametrize("arch", ["sm_35", "sm_999", "hopper"])
def test_unknown_architecture_is_named(arch):
    with pytest.raises(ValueError, match=f"no arch '{arch}'.*sm_90"):
        nvvm.cubin(Kernels().ir(), arch)


def assembler_log(ir, arch):
    options = LinkerOptions(arch=arch, ptxas_options="-v", verbose=True, no_cache=True)
    linker = Linker(ObjectCode.from_ptx(nvvm.ptx(ir, arch).encode()), options=options)
    linker.link("cubin")
    return linker.get_info_log()


@pytest.mark.parametrize("name", list(WORKLOADS)[:: 1 if IS_SWEEP else 7])
def test_workload_has_no_spills(name):
    workload = WORKLOADS[name]
    for size in SIZES if IS_SWEEP else ["medium"]:
        ir = Emulated(module_of(workload.function, *workload.arguments(size)), assembles=False).ir
        for arch in ARCHES:
            assert set(re.findall(r"(\d+) bytes spill", assembler_log(ir, arch))) == {"0"}
