"""A compiler that cannot serve the GPU is an error, and never a reason to run everything as plain NumPy."""

import re
import sys

import numpy as np
import pytest

import tracejit
from tests.cuda.doubles import stand_in
from tests.cuda.test_driver import bump
from tracejit.runtime.cuda import toolchain

nvvm = pytest.importorskip("tracejit.codegen.cuda.nvvm", exc_type=ImportError)


def assert_refused(message):
    with pytest.raises(tracejit.DeviceError, match=message):
        tracejit.jit(bump, device="cuda")(x := np.zeros(3))
    assert not x.any()


def test_a_missing_extra(driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "tracejit.codegen.cuda.nvvm", None)
    assert_refused(r"tracejit\[cuda\]")


@pytest.mark.parametrize(
    ("driver_version", "bindings"), [(12000, "12.9.4"), (13000, "12.9.4"), (13000, "13.5.1")]
)
def test_a_driver_runs_the_code_of_its_major_version_and_of_earlier_ones(
    monkeypatch, driver_version, bindings
):
    stand_in.install(monkeypatch, version=driver_version)
    monkeypatch.setitem(toolchain.versions(), "cuda-bindings", bindings)
    assert tracejit.jit(bump, device="cuda", strict=True)(np.zeros(2)).tolist() == [2, 2]


def test_a_driver_that_is_older_than_the_compiler(monkeypatch):
    stand_in.install(monkeypatch, version=12080)
    monkeypatch.setitem(toolchain.versions(), "cuda-bindings", "13.0.1")
    assert_refused("supports CUDA 12.*for CUDA 13.*cuda12 extra")


def test_nvvm_that_is_newer_than_the_linker(monkeypatch):
    from numba.cuda.cudadrv import nvvm as binding

    def from_the_future(*args, real=binding.compile_ir, **options):
        return re.sub(rb"\.version \S+", b".version 99.0", real(*args, **options))

    stand_in.install(monkeypatch, compiles=True)
    monkeypatch.setattr(binding, "compile_ir", from_the_future)
    assert_refused("(?s)no older than NVVM.*99.0")


def test_a_part_of_the_compiler_that_is_missing(monkeypatch):
    def missing():
        raise RuntimeError("libnvrtc is not found")

    stand_in.install(monkeypatch, compiles=True)
    monkeypatch.setattr(nvvm, "get_supported_ccs", missing)
    assert_refused("compiler does not work.*libnvrtc is not found")


def test_a_gpu_that_is_newer_than_the_compiler(monkeypatch):
    stand_in.install(monkeypatch, compiles=True, capability=(99, 0))
    assert_refused("no arch 'sm_990'")


def test_code_that_a_working_compiler_rejects_is_not_blamed_on_it():
    with pytest.raises(Exception, match="INVALID_IR") as raised:
        nvvm.cubin("this is no IR", "sm_90")
    assert not isinstance(raised.value, tracejit.DeviceError)
