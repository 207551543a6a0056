"""What is asked of the driver, and what becomes of its failures."""

import ctypes
import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tracejit
from tests.cuda.doubles import headers, stand_in
from tests.cuda.gpu import get, placed, put
from tests.cuda.test_programs import smooth, whole
from tracejit.device_arrays import borrow
from tracejit.runtime.cuda import libraries
from tracejit.runtime.cuda.result_arrays import Exported

pytest.importorskip("numba_cuda")


def bump(x):
    x += 1
    return x * 2


def test_prototypes_and_constants_are_those_of_the_headers():
    for name, parameters in {**libraries.DRIVER, **libraries.CUBLAS}.items():
        assert list(map(ctypes.sizeof, parameters)) == list(map(ctypes.sizeof, headers.parameters(name))), (
            name
        )
    constants = {
        name: value
        for name, value in vars(libraries).items()
        if name.startswith(("CU_", "CUDA_E", "CUBLAS_"))
    }
    assert len(constants) > 10 and constants == {name: headers.constant(name) for name in constants}
    assert (headers.constant("CUBLAS_OP_N"), headers.constant("CUBLAS_OP_T")) == (False, True)


def test_the_real_cublas_has_every_function():
    assert len(vars(libraries.cublas())) == len(libraries.CUBLAS)


def test_the_cpu_path_never_touches_cuda():
    program = "import sys, numpy, tracejit; tracejit.jit(lambda x: x + 1)(numpy.ones(3)); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[2], text=True
    )
    assert not {"cuda.bindings", "numba.cuda", "tracejit.runtime.cuda"}.intersection(loaded.split())


def test_a_warm_call_on_gpu_arrays_neither_waits_nor_copies(driver):
    jitted, x = tracejit.jit(lambda x: np.exp(x - x.sum(axis=0)) @ x.T), put(whole(30, 20))
    jitted(x)
    driver.calls.clear()
    result = jitted(x)
    assert not [name for name in driver.calls if "Synchronize" in name or "Memcpy" in name]
    assert driver.calls["cuMemAllocFromPoolAsync"] == 2  # the arena and the result
    assert get(result).shape == (30, 30)


def test_a_call_on_numpy_arrays_waits_once(driver):
    jitted, x = tracejit.jit(lambda x, a: (bump(x), (x * a).sum()), device="cuda"), whole(50)
    jitted(x, 2.0)
    driver.calls.clear()
    jitted(x, 2.0)
    assert (driver.calls["cuStreamSynchronize"], driver.calls["cuMemAllocFromPoolAsync"]) == (1, 1)


@pytest.mark.parametrize("steps", [40, 1001])
def test_a_counted_loop_becomes_graphs_and_never_waits(driver, separate_launches, steps):
    jitted, x = tracejit.jit(smooth, strict=True), whole(100)
    given = put(x)
    for _ in range(5):
        driver.calls.clear()
        jitted(given, steps)
    assert driver.calls["cuGraphLaunch"] and driver.calls["cuLaunchKernel"] < 100
    assert not driver.calls["cuStreamSynchronize"] and not driver.calls["cuStreamBeginCapture"]
    np.testing.assert_array_equal(get(jitted(given, steps)), smooth(x, steps))
    np.testing.assert_array_equal(get(jitted(put(x + 1), steps)), smooth(x + 1, steps))


def test_all_memory_is_given_back(driver):
    jitted, x = tracejit.jit(lambda x, i: (x[i] + 1)[1:], strict=True), put(whole(9))
    result = jitted(x, np.arange(3))
    with pytest.raises(IndexError):
        jitted(x, np.arange(20, 23))
    del jitted, x, result
    gc.collect()
    tracejit.release_memory()
    assert not driver.allocated and not driver.resident


def test_a_dropped_result_serves_the_next_call(driver):
    jitted, x = tracejit.jit(bump, strict=True), put(whole(9))
    assert len({borrow(jitted(x)).pointer for _ in range(5)}) == 1


def no_driver():
    return ctypes.CDLL("libcuda.so.absent")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (None, "no NVIDIA driver"),
        ({"devices": 0}, "no GPU can be used.*CUDA_ERROR_NO_DEVICE"),
        ({"version": 11080}, "driver is too old: it supports CUDA 11.8"),
        ({"capability": (6, 1)}, "GPU 0 is too old"),
    ],
)
def test_a_machine_that_cannot_run_it(monkeypatch, options, message):
    stand_in.install(monkeypatch, **options or {})
    if options is None:
        monkeypatch.setattr(libraries, "open_driver", no_driver)
    with pytest.raises(tracejit.DeviceError, match=message):
        tracejit.jit(bump, device="cuda")(x := np.zeros(3))
    assert not x.any()


def test_arrays_on_different_devices(driver):
    add, x = tracejit.jit(lambda x, y: x + y), whole(3)
    first, second = (Exported(placed(x, ordinal, stream=ordinal + 1)) for ordinal in (0, 1))
    with pytest.raises(tracejit.DeviceError, match="GPU 0 and GPU 1"):
        add(first, second)
    assert add(second, second).__dlpack_device__() == (2, 1)
    with pytest.raises(tracejit.DeviceError, match="device='cpu'"):
        tracejit.jit(bump, device="cpu")(first)


def test_running_out_of_memory_loses_nothing(driver):
    def noisy(x, rng):
        return bump(x) + rng.random(1000)

    jitted, x, rng = tracejit.jit(noisy, strict=True), put(np.zeros(1000)), np.random.default_rng(0)
    driver.capacity = 20_000
    with pytest.raises(MemoryError, match="GPU 0 is out of memory: 8,000 more bytes"):
        jitted(x, rng)
    driver.capacity = 1 << 20
    np.testing.assert_array_equal(get(jitted(x, rng)), noisy(np.zeros(1000), np.random.default_rng(0)))


@pytest.mark.parametrize("name", ["cuModuleLoadData", "cuMemcpyHtoDAsync", "cuLaunchKernel", "cuGraphLaunch"])
def test_a_failed_status_raises_and_the_next_call_works(driver, separate_launches, name):
    jitted, x = tracejit.jit(smooth, device="cuda"), whole(100)
    driver.failing[name] = stand_in.UNKNOWN
    with pytest.raises(tracejit.DeviceError, match=f"{name} failed"):
        jitted(x, 1001)
    driver.failing.clear()
    np.testing.assert_array_equal(jitted(x, 1001), smooth(x, 1001))


def test_a_second_compilation_comes_from_disk(driver, monkeypatch, tmp_path):
    monkeypatch.setenv("TRACEJIT_CACHE_MB", "16")
    monkeypatch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path))
    for hits in (0, 1):
        jitted = tracejit.jit(bump, device="cuda")
        assert jitted(np.zeros(2)).tolist() == [2, 2] and jitted.cache_info().disk_hits == hits


def test_compiling_for_an_architecture_needs_no_driver(monkeypatch):
    monkeypatch.setattr(libraries, "driver", no_driver)
    lowered = tracejit.jit(bump).lower(tracejit.ShapedArray(1000, "f4"))
    compiled = lowered.compile(arch="sm_80")
    assert ".target sm_80" in compiled.assembly()
    assert compiled.memory_analysis() == (4000, 4000, 0)
    with pytest.raises(ValueError, match="such as 'sm_90'"):
        lowered.compile(arch="hopper")
