"""The GPU that the tests run on: a stand-in, or with TRACEJIT_TEST_GPU=1 a real one."""

import os
from dataclasses import replace

import numpy as np
import pytest

import tracejit
from tests.cuda.doubles import imitations, stand_in
from tracejit.codegen.cuda import plan
from tracejit.comparison import difference, snapshot
from tracejit.device_arrays import DeviceArray, borrow, is_on_device, items_of, reach
from tracejit.runtime.cuda import libraries, result_arrays
from tracejit.runtime.cuda.device import device
from tracejit.runtime.cuda.gpu_executable import GpuExecutable
from tracejit.runtime.cuda.queues import DeviceMemory, Queue
from tracejit.runtime.signature import Signature

IS_REAL = os.environ.get("TRACEJIT_TEST_GPU") == "1"


@pytest.fixture
def driver(monkeypatch):
    """Always the stand-in, for tests that watch the calls or make them fail."""
    pytest.importorskip("numba_cuda")
    yield (made := stand_in.install(monkeypatch))
    made.cuCtxSynchronize()
    if made.faults:
        raise made.faults[0]


@pytest.fixture
def gpu(request):
    return None if IS_REAL else request.getfixturevalue("driver")


@pytest.fixture
def separate_launches(monkeypatch):
    """Small arrays take the path of large ones: no steps share a kernel."""
    monkeypatch.setattr(plan, "MAX_SERIAL_BLOCKS", 0)


@pytest.fixture(params=["in one kernel", "separately"])
def either_way(request):
    if request.param == "separately":
        request.getfixturevalue("separate_launches")


@pytest.fixture(params=["torch", "cupy", "numba"])
def library(request, driver, monkeypatch):
    """Its current stream is not the default one."""
    return imitations.install(request.param, driver, monkeypatch, new_stream())


@pytest.fixture
def torch(driver, monkeypatch):
    return imitations.install("torch", driver, monkeypatch, new_stream())


def new_stream(is_blocking=False):
    with device(0):
        flags = 0 if is_blocking else libraries.CU_STREAM_NON_BLOCKING
        return libraries.made(libraries.driver().cuStreamCreate, flags)


def compile_module(module):
    """For the op suite: every argument and result is a NumPy array."""
    kinds = (np.ndarray,) * len(module.entry.parameters), (np.ndarray,) * len(module.entry.results)
    return GpuExecutable(module, Signature(*kinds))


def placed(array, ordinal=0, stream=1):
    """A copy on the GPU, with the same strides, whose contents arrive when that stream gets there."""
    where = DeviceArray(0, (0,), (1,), array.dtype, ordinal=ordinal, stream=stream, library="tracejit")
    low, high = reach(array.shape, array.strides, array.itemsize)
    with Queue([where]) as queue:
        memory = DeviceMemory(queue, high - low, stream)
        queue.device.order(queue.stream, stream)
        if high:
            queue.api.cuMemcpyHtoDAsync(memory.pointer, array.ctypes.data + low, high - low, stream)
    return replace(
        where, pointer=memory.pointer - low, shape=array.shape, strides=array.strides, owner=memory
    )


def put(value):
    if type(value) in (tuple, list):
        return type(value)(map(put, value))
    if type(value) is dict:
        return {key: put(item) for key, item in value.items()}
    return result_arrays.Exported(placed(value)) if type(value) is np.ndarray else value


def get(value, allow_host=False):
    if is_on_device(value):
        return result_arrays.to_host(borrow(value))
    assert allow_host or type(value) is not np.ndarray, "an array came back on the host"
    items = [get(item, allow_host) for item in items_of(value)]
    if type(value) is dict:
        return dict(zip(value, items))
    return getattr(value, "_make", type(value))(items) if items else value


def assert_like_numpy(function, *args, calls=1, slack=1, strict=True):
    """With NumPy arrays and then with GPU arrays, results and writes alike. Gives the jitted function."""
    jitted = tracejit.jit(function, device="cuda", strict=strict)
    for move, fetch in ((lambda x: x,) * 2, (put, get)):
        expected = snapshot(args)
        given = move(snapshot(args))
        for _ in range(calls):
            assert difference(fetch(jitted(*given)), function(*expected), slack) is None
            assert difference(get(given, allow_host=True), expected, slack) is None
    assert not (strict and jitted.cache_info().fallbacks)
    return jitted
