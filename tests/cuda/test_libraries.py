"""The arrays of PyTorch, CuPy and Numba, as arguments and as results."""

import gc

import numpy as np
import pytest

import tracejit
from tests.cuda.doubles import imitations
from tests.cuda.gpu import get, new_stream, put
from tests.cuda.test_interchange import VALUES, ByInterface, bump
from tests.cuda.test_programs import chosen, update, views, whole
from tracejit.comparison import difference, snapshot
from tracejit.device_arrays import borrow


def awkward(x):
    """Falls back."""
    return eval("bump(x)")


def retyped(x):
    y = x + 1
    return x.real[1:], y[1, 1:].real, y.imag.T, x.view(np.float64)[:, 1:], x[:0], y[0, 0, ...]


RESULT_CASES = [
    (update, (whole(6, 5), whole(6, 5, dtype="f4"))),
    (views, (whole(4, 5),)),
    (chosen, (whole(6, 5),)),
    (retyped, (whole(3, 4) * (1 + 2j),)),
    (lambda x: (x + 1, x.T, x.sum(axis=0)), (whole(0, 3),)),
    (lambda x: (x > 0, x * 2), (whole(3, 4, 5).transpose(1, 2, 0),)),
]


@pytest.mark.parametrize(("function", "args"), RESULT_CASES)
def test_results_are_numpys_and_belong_to_the_library(library, function, args):
    given, expected = [library.put(x) for x in args], snapshot(args)
    results = tracejit.jit(function, strict=True)(*given)
    assert isinstance(results[0], type(given[0]))
    assert difference(get((results, given)), (function(*expected), list(expected))) is None


def test_the_librarys_stream_does_the_work_and_its_allocator_holds_the_result(driver, library):
    jitted, x = tracejit.jit(bump, strict=True), library.put(VALUES)
    jitted(x)
    driver.calls.clear()
    result = jitted(x)
    assert type(result) is type(x) and driver.is_idle(1) and not driver.is_idle(library.stream)
    assert not [name for name in driver.calls if "Synchronize" in name or "Memcpy" in name or "Alloc" in name]
    np.testing.assert_array_equal(get(result), 2 * VALUES + 4)


@pytest.mark.filterwarnings("ignore:__int__ returned non-int")  # Numba's, for its stream 0
@pytest.mark.parametrize("stream", [0, 2], ids=["legacy", "per thread"])
def test_the_default_streams(library, stream):
    library.stream = stream
    np.testing.assert_array_equal(get(tracejit.jit(bump, strict=True)(library.put(VALUES))), 2 * VALUES + 2)


def test_arrays_that_are_not_on_the_current_gpu(library):
    result = tracejit.jit(bump, strict=True)(library.put(VALUES, ordinal=1))
    assert library.driver.allocated[borrow(result).pointer][1] == 1
    np.testing.assert_array_equal(get(result), 2 * VALUES + 2)


def test_a_view_shares_its_bases_memory_and_keeps_it(library):
    row = tracejit.jit(lambda x: x[1], strict=True)(x := library.put(VALUES))
    tracejit.jit(bump, strict=True)(x)
    del x
    gc.collect()
    np.testing.assert_array_equal(get(row), VALUES[1] + 1)


def test_a_view_is_of_its_bases_library(torch, monkeypatch):
    cupy = imitations.install("cupy", torch.driver, monkeypatch, new_stream())
    total, row = tracejit.jit(lambda x, y: (x + y, y[1]), strict=True)(torch.put(VALUES), cupy.put(VALUES))
    assert (type(total), type(row)) == (imitations.Tensor, cupy.ndarray)
    np.testing.assert_equal(get((total, row)), (2 * VALUES, VALUES[1]))


def test_a_broadcast_result_tells_other_libraries_its_strides(driver, monkeypatch):
    numba = imitations.install("numba", driver, monkeypatch, new_stream())
    result = tracejit.jit(lambda x: np.broadcast_to(x + 1, (5, 3, 4)), strict=True)(numba.put(VALUES))
    assert result.__cuda_array_interface__["strides"] == (0, 32, 8)
    np.testing.assert_array_equal(get(ByInterface(borrow(result))), np.broadcast_to(VALUES + 1, (5, 3, 4)))


def test_a_broadcast_numba_argument_is_read_with_its_strides(driver, monkeypatch):
    x = imitations.install("numba", driver, monkeypatch, new_stream()).put(VALUES)
    spread = type(x)((50, 3, 4), (0, 32, 8), x.dtype, x.stream, x.gpu_data)
    np.testing.assert_array_equal(get(tracejit.jit(lambda x: x.sum(axis=0))(spread)), 50 * VALUES)


def test_a_library_that_is_out_of_memory_loses_nothing(driver, library):
    def noisy(x, rng):
        return bump(x) + rng.random(1000)

    jitted, x, rng = tracejit.jit(noisy, strict=True), library.put(np.zeros(1000)), np.random.default_rng(0)
    driver.capacity = 20_000
    with pytest.raises(tracejit.DeviceError, match="GPU 0 is out of memory: 8,000 more bytes") as raised:
        jitted(x, rng)
    assert isinstance(raised.value, MemoryError)
    driver.capacity = 1 << 20
    np.testing.assert_array_equal(get(jitted(x, rng)), noisy(np.zeros(1000), np.random.default_rng(0)))


@pytest.mark.filterwarnings("ignore::tracejit.FallbackWarning")
@pytest.mark.parametrize("function", [bump, lambda x: bump(x)[:], lambda x: bump(x)[x > 0], awkward])
def test_a_result_outlives_a_reader_whose_stream_is_recorded(driver, torch, function):
    result, reader = tracejit.jit(function)(torch.put(VALUES)), new_stream()
    driver.cuStreamSynchronize(torch.stream)
    driver.cuMemcpyDtoHAsync((read := np.empty(12)).ctypes.data, result.data_ptr(), read.nbytes, reader)
    result.record_stream(reader)
    del result
    gc.collect()
    tracejit.release_memory()
    for stream in (torch.stream, reader):
        driver.cuStreamSynchronize(stream)
    np.testing.assert_array_equal(read, 2 * VALUES.ravel() + 2)


def test_a_result_of_our_own_can_be_taken_through_dlpack(torch):
    tensor = torch.from_dlpack(tracejit.jit(bump, strict=True)(put(VALUES)))
    np.testing.assert_array_equal(get(tensor), 2 * VALUES + 2)


def test_a_tensor_on_the_cpu_does_not_hide_one_on_the_gpu(torch):
    on_gpu, on_cpu = torch.put(VALUES), torch.put(VALUES)
    on_cpu.is_cuda = False
    jitted = tracejit.jit(lambda x: x is not None and hasattr(x, "T"), strict=True)
    assert (jitted(on_cpu), jitted(on_gpu)) == (False, True)


def test_a_tensor_that_needs_a_gradient_is_taken_only_where_none_is_recorded(torch):
    jitted, x = tracejit.jit(lambda x: (bump(x), x[1])), torch.put(VALUES)
    x.requires_grad, torch.grad_is_enabled = True, False
    np.testing.assert_equal(get(jitted(x)), (2 * VALUES + 2, VALUES[1] + 1))
    torch.grad_is_enabled = True
    with pytest.raises(tracejit.DeviceError, match=r"gradient.*detach\(\).*no_grad\(\)"):
        jitted(x)
    np.testing.assert_array_equal(get(x.detach()), VALUES + 1)
    assert not jitted.cache_info().fallbacks


def test_an_attribute_that_needs_a_gradient_is_left_to_the_plain_function(torch):
    class Model:
        @tracejit.jit
        def kind(self):
            return type(self.weight)

    model = Model()
    model.weight = torch.put(VALUES)
    model.weight.requires_grad = True
    with pytest.warns(tracejit.FallbackWarning, match="requires a gradient"):
        assert {model.kind() for _ in range(100)} == {imitations.Tensor}
    torch.grad_is_enabled = False
    assert model.kind() is np.ndarray


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tangent": 1.0}, "tangent"),
        ({"layout": "sparse_coo"}, "sparse or nested"),
        ({"is_nested": True}, "sparse or nested"),
        ({"data_ptr": lambda: 0}, "no memory of its own"),
    ],
)
def test_a_tensor_that_is_more_than_its_memory(torch, change, message):
    jitted = tracejit.jit(bump)
    jitted(x := torch.put(VALUES))
    vars(x).update(change)
    with pytest.raises(tracejit.DeviceError, match=message):
        jitted(x)


@pytest.mark.filterwarnings("ignore::tracejit.FallbackWarning")
@pytest.mark.parametrize("function", [bump, awkward])
def test_autograd_hears_of_a_write_and_of_nothing_else(torch, function):
    written, read = torch.put(VALUES), torch.put(VALUES)
    view = tracejit.jit(lambda x: x[1:], strict=True)(written)
    assert written._version == 0
    tracejit.jit(lambda x, y: function(x) + y[0])(view, read)
    assert (written._version, read._version) == (1, 0)


@pytest.mark.parametrize(("pending", "meaning"), [("conj", np.conj), ("_neg_view", np.negative)])
def test_a_pending_conjugation_or_negation_is_read_and_cannot_be_written(torch, pending, meaning):
    values, jitted = VALUES * (1 + 2j), tracejit.jit(lambda x: (x * 2, x[1], x), strict=True)
    jitted(base := torch.put(values))
    results = jitted(x := getattr(base, pending)())
    assert results[2] is x and not jitted.cache_info().fallbacks
    np.testing.assert_equal(get(results[:2]), (2 * meaning(values), meaning(values)[1]))
    with pytest.raises(ValueError, match="read-only"):
        tracejit.jit(bump)(x)
    np.testing.assert_array_equal(get(base), values)


def test_a_view_between_a_tensors_elements_has_the_right_values(torch):
    def shifted(x):
        return eval("x[1:9].view(np.uint32)")

    with pytest.warns(tracejit.FallbackWarning):
        result = tracejit.jit(shifted)(torch.put(x := np.arange(12, dtype=np.uint8)))
    np.testing.assert_array_equal(get(result), shifted(x))
