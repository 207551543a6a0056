"""Other libraries' arrays. These are known only by the protocols that they keep to."""

import ctypes

import numpy as np
import pytest

import tracejit
from tests.cuda.gpu import get, new_stream, placed, put
from tracejit.device_arrays import borrow, opened
from tracejit.runtime.cuda.result_arrays import Exported

VALUES = np.arange(12.0).reshape(3, 4)


def bump(x):
    x += 1
    return x * 2


class ByInterface:
    def __init__(self, array, **changes):
        self.array = array
        self.interface = Exported(array).__cuda_array_interface__ | changes

    @property
    def __cuda_array_interface__(self):
        return self.interface


class ByDLPack:
    """From before the protocol had versions."""

    def __init__(self, array):
        self.exported = Exported(array)

    def __dlpack_device__(self):
        return self.exported.__dlpack_device__()

    def __dlpack__(self, stream=None):
        return self.exported.__dlpack__(stream=stream)


@pytest.mark.parametrize("kind", [ByInterface, ByDLPack])
def test_an_unknown_librarys_stream_is_waited_for_and_the_call_finishes(driver, kind):
    jitted = tracejit.jit(bump, strict=True)
    for _ in range(2):
        array = placed(VALUES.T, stream=new_stream())
        assert not driver.is_idle(array.stream)
        driver.calls.clear()
        result = jitted(kind(array))
        assert driver.calls["cuStreamSynchronize"]
        np.testing.assert_array_equal(get(result), 2 * VALUES.T + 2)
        np.testing.assert_array_equal(get(Exported(array)), VALUES.T + 1)


def test_later_work_on_an_arguments_stream_comes_after_the_call(driver):
    jitted = tracejit.jit(lambda x, y: bump(x) + bump(y), strict=True)
    for _ in range(2):
        arrays = [placed(VALUES, stream=new_stream()) for _ in range(2)]
        driver.calls.clear()
        jitted(*map(Exported, arrays))
    assert not driver.calls["cuStreamSynchronize"]
    for array in arrays:
        np.testing.assert_array_equal(get(Exported(array)), VALUES + 1)


def test_a_read_only_array_is_not_written(gpu):
    array = placed(VALUES)
    with pytest.raises(ValueError, match="read-only"):
        tracejit.jit(bump)(ByInterface(array, data=(array.pointer, True)))
    np.testing.assert_array_equal(get(Exported(array)), VALUES)


def test_a_copy_that_dlpack_made_is_not_written(gpu):
    class Copying(ByDLPack):
        def __dlpack__(self, stream, max_version):
            capsule = Exported(placed(VALUES)).__dlpack__(stream=stream, max_version=max_version)
            flags = ctypes.c_uint64.from_address(ctypes.addressof(opened(capsule)[0]) - 8)
            flags.value |= 2
            return capsule

    with pytest.raises(ValueError, match="read-only"):
        tracejit.jit(bump)(Copying(placed(VALUES)))


def test_a_misaligned_array_falls_back(gpu):
    array = placed(np.frombuffer(b"\0" + VALUES.tobytes(), np.uint8))
    given = ByInterface(array, data=(array.pointer + 1, False), shape=(3, 4), typestr="<f8")
    with pytest.warns(tracejit.FallbackWarning, match="misaligned"):
        np.testing.assert_array_equal(get(tracejit.jit(bump)(given)), 2 * VALUES + 2)


@pytest.mark.parametrize(("change", "message"), [({"mask": 1}, "has a mask"), ({"stream": 0}, "stream 0")])
def test_an_interface_that_cannot_be_followed(gpu, change, message):
    with pytest.raises(tracejit.DeviceError, match=message):
        tracejit.jit(bump)(ByInterface(placed(VALUES), **change))


@pytest.mark.parametrize("dtype", "?bHiqefdFD")
def test_dlpack_carries_each_dtype(gpu, dtype):
    array = placed(VALUES.astype(dtype)[::2, ::-1])
    found = borrow(ByDLPack(array))
    assert (found.dtype, found.pointer, found.strides) == (array.dtype, array.pointer, array.strides)


def test_a_shape_that_depends_on_a_gpu_arrays_contents_falls_back(gpu):
    with pytest.warns(tracejit.FallbackWarning):
        result = tracejit.jit(lambda x, dims: x.reshape(dims) + 1)(put(VALUES), put(np.array([2, 6])))
    np.testing.assert_array_equal(get(result), VALUES.reshape(2, 6) + 1)
