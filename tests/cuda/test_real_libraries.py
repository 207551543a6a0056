"""What `imitations.py` takes on trust, with PyTorch, CuPy, Numba and JAX themselves. It needs a GPU."""

import contextlib
import gc
import os
import threading

import numpy as np
import pytest

import tracejit
from tests.cuda.gpu import IS_REAL, get, put
from tests.cuda.test_captures import step
from tests.cuda.test_interchange import VALUES, bump
from tests.cuda.test_libraries import RESULT_CASES, awkward
from tests.cuda.test_programs import CASES, smooth, whole
from tracejit.comparison import difference, snapshot

pytestmark = pytest.mark.skipif(not IS_REAL, reason="it needs TRACEJIT_TEST_GPU=1")


class Torch:
    def __init__(self):
        self.module = pytest.importorskip("torch")

    def put(self, array):
        return self.module.from_numpy(array).cuda()

    def new_stream(self):
        return self.module.cuda.stream(self.module.cuda.Stream())

    @contextlib.contextmanager
    def capturing(self):
        with self.module.cuda.graph(graph := self.module.cuda.CUDAGraph()):
            yield graph.replay


class Cupy:
    def __init__(self):
        self.module = pytest.importorskip("cupy")

    def put(self, array):
        return self.module.asarray(array)

    def new_stream(self):
        return self.module.cuda.Stream(non_blocking=True)

    @contextlib.contextmanager
    def capturing(self):
        graphs = []
        self.module.cuda.Device().synchronize()
        with self.new_stream() as stream:
            stream.begin_capture()
            try:
                yield lambda: graphs[0].launch()
            finally:
                graphs.append(stream.end_capture())


class Numba:
    def __init__(self):
        self.module = pytest.importorskip("numba.cuda")

    def put(self, array):
        return self.module.to_device(np.ascontiguousarray(array))


@pytest.fixture(params=[Torch, Cupy])
def real(request):
    return request.param()


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("kind", [Torch, Cupy, Numba])
@pytest.mark.parametrize(("function", "args"), RESULT_CASES)
def test_results_are_numpys_and_belong_to_the_library(kind, function, args):
    given, expected = [kind().put(x) for x in args], snapshot(args)
    jitted = tracejit.jit(function, strict=True)
    for _ in range(2):
        results = jitted(*given)
        assert isinstance(results[0], type(given[0]))
        assert difference(get((results, given)), (function(*expected), list(expected))) is None


@pytest.mark.parametrize("name", [name for name in CASES if name != "growing lists"])
def test_programs_on_a_stream_of_the_users(real, name):
    function, *expected = snapshot(CASES[name])
    jitted = tracejit.jit(function, strict=True)
    with real.new_stream():
        given = [real.put(x) if type(x) is np.ndarray else x for x in expected]
        for _ in range(4):
            assert difference(get((jitted(*given), given)), (function(*expected), expected)) is None


@pytest.mark.parametrize("dtype", "?bBhHiIlLefdFD")
def test_each_dtype(real, dtype):
    x = (VALUES % 3).astype(dtype)
    assert difference(get(tracejit.jit(lambda x: x * x + x, strict=True)(real.put(x))), x * x + x) is None


def test_a_call_keeps_its_place_among_the_librarys_own_work(real):
    jitted = tracejit.jit(lambda x: x - x.min() + x[::-1], strict=True)
    with real.new_stream():
        x = real.put(np.zeros(1 << 24))
        for _ in range(20):
            x = jitted(x + 1) + 1
        assert float(x.min()) == float(x.max()) == 40


def test_numbers_are_taken_at_the_call(real):
    jitted, x = tracejit.jit(lambda x, a: smooth(x + a, 30), strict=True), real.put(np.zeros(1 << 22))
    totals = [jitted(x, float(number))[0:1] * 1 for number in range(50)]
    assert [float(total[0]) for total in totals] == list(range(50))


def test_threads_on_streams_of_their_own(real):
    jitted, results = tracejit.jit(lambda x: (y := smooth(x, 100)) - y.max(), strict=True), {}

    def work(number):
        with real.new_stream():
            x = real.put(whole(5000) * number)
            results[number] = get([jitted(x) for _ in range(20)])

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    for number in range(4):
        np.testing.assert_array_equal(results[number], [jitted.__wrapped__(whole(5000) * number)] * 20)


def test_a_call_is_recorded_in_the_users_graph_which_outlives_the_function(real):
    jitted, expected, numbers = tracejit.jit(step, strict=True), whole(17, 18), (0.5, np.int8(-3))
    jitted(real.put(expected), *numbers)
    x = real.put(expected)
    with real.capturing() as replay:
        result = jitted(x, *numbers)
    np.testing.assert_array_equal(get(x), expected)
    del jitted
    gc.collect()
    tracejit.release_memory()
    tracejit.jit(bump)(real.put(VALUES))
    for _ in range(2):
        replay()
        np.testing.assert_array_equal(get(result), step(expected, *numbers))
        np.testing.assert_array_equal(get(x), expected)


def test_a_call_that_needs_the_host_leaves_the_capture_valid(real):
    jitted, x = tracejit.jit(lambda x: bump(x).sum()), real.put(VALUES)
    jitted(real.put(VALUES))
    with real.capturing() as replay:
        x += 2
        with pytest.raises(tracejit.DeviceError, match="captured"):
            jitted(x)
        tracejit.release_memory()
    replay()
    np.testing.assert_array_equal(get(x), VALUES + 2)


def test_a_fallback_gives_the_librarys_arrays(real):
    with pytest.warns(tracejit.FallbackWarning):
        result = tracejit.jit(awkward)(x := real.put(VALUES))
    assert type(result) is type(x)
    np.testing.assert_equal(get((result, x)), (2 * VALUES + 2, VALUES + 1))


@pytest.mark.parametrize("size", [lambda wide: wide, lambda wide: np.sort(wide)[0]], ids=["result", "arena"])
def test_running_out_of_memory_loses_nothing(real, size):
    jitted, x = tracejit.jit(lambda x: size(bump(x)[:, None] * x), strict=True), real.put(whole(1 << 19))
    with pytest.raises(MemoryError, match="GPU 0 is out of memory"):
        jitted(x)
    np.testing.assert_array_equal(get(x), whole(1 << 19))


def test_a_result_of_our_own_can_be_taken_through_dlpack(real):
    taken = real.module.from_dlpack(tracejit.jit(bump, strict=True)(put(VALUES)))
    np.testing.assert_array_equal(get(taken + 0), 2 * VALUES + 2)


def test_arrays_of_two_libraries_on_two_streams():
    torch, cupy = Torch(), Cupy()
    jitted = tracejit.jit(lambda x, y: (x + y, y[1:]), strict=True)
    with torch.new_stream(), cupy.new_stream():
        for number in range(3):
            total, rest = jitted(torch.put(np.zeros(1 << 22)) + 1, cupy.put(np.zeros(1 << 22)) + number)
            assert (float(total.min()), float(rest.min())) == (number + 1, number)
    assert (type(total), type(rest)) == (torch.module.Tensor, cupy.module.ndarray)


def test_a_parameter_is_taken_only_where_no_gradient_is_recorded(torch):
    jitted, x = tracejit.jit(bump), torch.nn.Parameter(Torch().put(VALUES))
    for count, context in enumerate((torch.no_grad, torch.inference_mode, torch.no_grad), 1):
        with context():
            np.testing.assert_array_equal(get(jitted(x)), 2 * (VALUES + count))
    with pytest.raises(tracejit.DeviceError, match="gradient"):
        jitted(x)


def test_an_inference_tensor_can_be_written(torch):
    with torch.inference_mode():
        np.testing.assert_array_equal(get(tracejit.jit(bump)(Torch().put(VALUES))), 2 * VALUES + 2)


def test_autograd_refuses_a_backward_pass_through_what_was_overwritten(torch):
    x = Torch().put(VALUES)
    loss = (torch.nn.Parameter(x.clone()) * x).sum()
    tracejit.jit(bump)(x)
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()


def test_a_tensor_that_is_more_than_its_memory(torch):
    jitted, x, forward = tracejit.jit(lambda x: x * 2), Torch().put(VALUES), torch.autograd.forward_ad
    jitted(x)
    with forward.dual_level(), pytest.raises(tracejit.DeviceError, match="tangent"):
        jitted(forward.make_dual(x, x))
    refused = {
        "sparse": lambda: jitted(x.to_sparse()),
        "nested": lambda: jitted(torch.nested.nested_tensor([x, x[1:]])),
        "no dtype": lambda: jitted(x.to(torch.float8_e5m2)),
        "no memory of its own": lambda: torch.func.vmap(jitted)(x[None]),
    }
    for message, call in refused.items():
        with pytest.raises(tracejit.DeviceError, match=message):
            call()


def test_a_pending_conjugation_is_read_and_cannot_be_written(torch):
    jitted, x = tracejit.jit(lambda x: x * 2, strict=True), Torch().put(values := VALUES * (1 + 2j))
    for given, meaning in ((x, values), (x.conj(), values.conj()), (x.conj().imag, -values.imag)):
        np.testing.assert_array_equal(get(jitted(given)), 2 * meaning)
    with pytest.raises(ValueError, match="read-only"):
        tracejit.jit(bump)(x.conj())


def test_a_tensor_on_the_cpu_is_not_taken_for_one_on_the_gpu(torch):
    jitted = tracejit.jit(lambda x: x * 2)
    assert jitted(Torch().put(VALUES)).is_cuda
    with pytest.warns(tracejit.FallbackWarning):
        assert not jitted(torch.from_numpy(VALUES)).is_cuda


def test_a_jax_array_is_read_and_never_written():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    x = pytest.importorskip("jax.numpy").asarray(values := VALUES.astype("f4"))
    result = tracejit.jit(lambda x: x * 2 + x[0], strict=True)(x)
    assert type(result) is type(x)
    np.testing.assert_array_equal(result, values * 2 + values[0])
    with pytest.raises(ValueError, match="read-only"):
        tracejit.jit(bump)(x)
    np.testing.assert_array_equal(x, values)
