"""Stream captures, ours and the user's, and the many calls that are illegal during one."""

import contextlib
import gc
import threading
from functools import partial

import numpy as np
import pytest

import tracejit
from tests.cuda.doubles import stand_in
from tests.cuda.gpu import get, new_stream, placed, put
from tests.cuda.test_interchange import VALUES, ByInterface, bump
from tests.cuda.test_programs import converge, smooth, whole
from tracejit.runtime.cuda import libraries
from tracejit.runtime.cuda.libraries import made

ON_HOST = whole(9)
pytestmark = pytest.mark.usefixtures("separate_launches")


def as_the_user(driver, name, *args):
    """Another library's call of the driver, in the capture mode that it has left its thread in."""
    driver.cuCtxPushCurrent(1)
    try:
        return made(lambda out: getattr(libraries.driver(), name)(*(out if x is ... else x for x in args)))
    finally:
        driver._contexts.pop()


@contextlib.contextmanager
def capturing(driver, stream):
    """Gives what replays the capture, once that has ended. It raises if the capture was ruined."""
    graphs = []
    as_the_user(driver, "cuStreamBeginCapture", stream, stand_in.GLOBAL)
    try:
        yield lambda: driver.cuGraphLaunch(graphs[0], stream)
    finally:
        graphs.append(as_the_user(driver, "cuStreamEndCapture", stream, ...))


def during_our_capture(driver, monkeypatch, action, launches=1):
    """The action comes once this many launches have been recorded. Gives the list of those recorded."""
    launch, recorded = driver.cuLaunchKernel, []

    def watched(*args):
        launch(*args)
        if driver.is_captured(args[8]):
            recorded.append(args)
            if len(recorded) == launches:
                action()

    monkeypatch.setattr(driver, "cuLaunchKernel", watched)
    return recorded


def garbage():
    """A function with a module, constants, graphs and a result, all of which go when the list is cleared."""
    jitted = tracejit.jit(lambda x: smooth(x, 401) + np.arange(100.0) ** 2, strict=True)
    return [jitted, jitted(put(whole(100)))]


def drop(things):
    things.clear()
    gc.collect()


def in_a_thread(action):
    (thread := threading.Thread(target=action)).start()
    thread.join()


@pytest.mark.parametrize("releases", [False, True])
def test_our_capture_survives_finalisers_and_release_memory(driver, monkeypatch, releases):
    things = garbage()
    during_our_capture(driver, monkeypatch, tracejit.release_memory if releases else lambda: drop(things))
    driver.calls.clear()
    result = tracejit.jit(smooth, strict=True)(put(whole(100)), 1001)
    assert driver.calls["cuGraphLaunch"]
    np.testing.assert_array_equal(get(result), smooth(whole(100), 1001))


@pytest.mark.parametrize("failure", ["cuStreamCreate", "cuStreamBeginCapture", "cuGraphInstantiateWithFlags"])
def test_a_graph_that_cannot_be_made_is_launched_plainly(driver, failure):
    x = put(whole(100))
    driver.failing[failure] = stand_in.OUT_OF_MEMORY
    driver.calls.clear()
    np.testing.assert_array_equal(get(tracejit.jit(smooth, strict=True)(x, 401)), smooth(whole(100), 401))
    assert driver.calls[failure] == 1 and not driver.calls["cuGraphLaunch"]


@pytest.mark.parametrize("launches", range(1, 5))
def test_a_capture_that_another_library_ruins_is_launched_plainly(driver, monkeypatch, launches):
    def synchronise():
        with pytest.raises(stand_in.StatusError):
            driver.cuCtxSynchronize()

    recorded = during_our_capture(driver, monkeypatch, synchronise, launches)
    result = tracejit.jit(smooth, strict=True)(put(whole(100)), 401)
    assert len(recorded) == launches
    np.testing.assert_array_equal(get(result), smooth(whole(100), 401))


def test_cublas_has_a_workspace_in_a_graph(driver):
    def power(a, x):
        for _ in range(400):
            x = a @ x
        return x

    a, x = np.roll(np.eye(17), 1, axis=0), whole(17, 17)
    np.testing.assert_array_equal(tracejit.jit(power, device="cuda", strict=True)(a, x), power(a, x))
    assert driver.calls["cuGraphLaunch"] and driver.calls["cublasDgemmStridedBatched_64"]


@pytest.mark.parametrize("is_blocking", [False, True])
@pytest.mark.parametrize("where", [lambda action: action(), in_a_thread], ids=["same thread", "other thread"])
def test_the_users_capture_survives_what_we_do_beside_it(driver, torch, where, is_blocking):
    things, results = garbage(), []

    def beside():
        drop(things)
        tracejit.release_memory()
        results.append(get(tracejit.jit(smooth, strict=True)(torch.put(whole(100)), 401)))

    with capturing(driver, new_stream(is_blocking)):
        where(beside)
    np.testing.assert_array_equal(results, [smooth(whole(100), 401)])
    gc.collect()
    tracejit.release_memory()
    assert not driver.allocated


def test_a_call_leaves_the_threads_capture_mode_as_it_was(driver):
    tracejit.jit(bump, device="cuda")(VALUES.copy())
    driver.cuThreadExchangeStreamCaptureMode((mode := np.array(stand_in.GLOBAL, "i4")).ctypes.data)
    assert mode == stand_in.GLOBAL


def step(x, scale, flag):
    x += np.array([1.0, 5.0, 2.0] * 6) * scale + flag
    return smooth(x @ x.T, 400)[1:]


def test_a_call_is_recorded_in_the_users_graph_which_outlives_the_function(driver, library):
    jitted, expected, numbers = tracejit.jit(step, strict=True), whole(17, 18), (0.5, np.int8(-3))
    for _ in range(3):
        jitted(library.put(expected), *numbers)
    x = library.put(expected)
    with capturing(driver, library.stream) as replay:
        result = jitted(x, *numbers)
    np.testing.assert_array_equal(get(x), expected)
    del jitted
    gc.collect()
    tracejit.release_memory()
    garbage()
    for _ in range(2):
        replay()
        np.testing.assert_array_equal(get(result), step(expected, *numbers))
        np.testing.assert_array_equal(get(x), expected)


@pytest.mark.filterwarnings("ignore::tracejit.FallbackWarning")
@pytest.mark.parametrize(
    "rest",
    [
        lambda x: x.sum(),
        lambda x: x + ON_HOST,
        lambda x: x[x.astype(int) // 3],
        lambda x: converge(x)[0],
        lambda x: np.fft.fft(x),
        lambda x: eval("x"),
    ],
    ids=["scalar", "host array", "check", "loop", "host routine", "fallback"],
)
def test_a_call_that_needs_the_host_raises_and_records_nothing(driver, torch, rest):
    jitted = tracejit.jit(lambda x: rest(bump(x)))
    jitted(torch.put(whole(9)))
    x = torch.put(whole(9))
    with capturing(driver, torch.stream) as replay, pytest.raises(tracejit.DeviceError, match="captured"):
        jitted(x)
    replay()
    np.testing.assert_array_equal(get(x), whole(9))


def test_a_first_call_cannot_be_captured(driver, torch):
    jitted, x = tracejit.jit(bump), torch.put(VALUES)
    with capturing(driver, torch.stream), pytest.raises(tracejit.DeviceError, match="once before"):
        jitted(x)
    np.testing.assert_array_equal(get(jitted(x)), 2 * VALUES + 2)


def test_a_capture_is_not_joined_with_another_stream(driver, torch):
    jitted, x = tracejit.jit(lambda x, y: x + y), torch.put(VALUES)
    unknown = ByInterface(placed(VALUES, stream=torch.stream))
    for args in ((x, put(VALUES)), (put(VALUES), x), (x, unknown), (unknown, unknown)):
        jitted(*args)
        with capturing(driver, torch.stream), pytest.raises(tracejit.DeviceError, match="captured"):
            jitted(*args)


def test_the_default_stream_is_not_used_during_a_blocking_capture(driver):
    call = partial(tracejit.jit(bump), put(VALUES))
    with (
        capturing(driver, new_stream(is_blocking=True)),
        pytest.raises(tracejit.DeviceError, match="captured"),
    ):
        call()
    np.testing.assert_array_equal(get(call()), 2 * VALUES + 2)


def test_a_result_of_our_own_can_be_taken_during_a_capture(driver, torch):
    result = tracejit.jit(bump)(put(VALUES))
    with capturing(driver, torch.stream):
        tensor = torch.from_dlpack(result)
    np.testing.assert_array_equal(get(tensor), 2 * VALUES + 2)


def test_dropped_code_and_constants_last_until_their_work_is_done(driver, torch):
    jitted, x = tracejit.jit(lambda x: x + np.array([1.0, 5.0, 2.0, 9.0]), strict=True), torch.put(VALUES)
    jitted(x)
    result = jitted(x)
    del jitted
    gc.collect()
    tracejit.jit(bump, strict=True)(put(get(put(VALUES))))  # the default stream runs ahead
    assert driver.calls["cuModuleUnload"] == 1
    np.testing.assert_array_equal(get(result), VALUES + [1, 5, 2, 9])
