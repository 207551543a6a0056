import pickle
import tracemalloc

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

import tracejit
from tests.runtime.programs import doubling, program
from tracejit.hlo import Shape
from tracejit.runtime import memory_pool


def pooled_bytes():
    return memory_pool._Pool.from_address(memory_pool._library()["pool"]).nbytes


@pytest.fixture(autouse=True)
def empty_pool():
    memory_pool.release()
    yield
    memory_pool.release()


def allocate(nbytes):
    return program([], [Shape.array(np.uint8, [nbytes])])()[0]


def test_memory_is_reused_only_after_the_last_view_is_dropped():
    first = allocate(100_000)
    address, view = first.ctypes.data, first[5:]
    del first
    second = allocate(100_000)
    assert second.ctypes.data != address
    del view
    assert pooled_bytes() == 100_000
    assert allocate(99_000).ctypes.data == address


@pytest.mark.parametrize("nbytes", [50_000, 100_001])
def test_a_block_that_is_too_small_or_wasteful_is_not_reused(nbytes):
    address = allocate(100_000).ctypes.data
    assert allocate(nbytes).ctypes.data != address


def test_results_are_aligned_and_own_their_data():
    for result in [allocate(memory_pool.MIN_POOLED_BYTES + extra) for extra in range(0, 128, 8)]:
        assert (result.ctypes.data % 64, result.flags.owndata, result.base) == (0, True, None)
        assert get_handler_name(result) == "tracejit"
    assert get_handler_name(np.empty(100_000)) == "default_allocator"


@pytest.mark.parametrize("size", [0, 10, 5000, 500_000])
def test_results_can_be_resized(size):
    expected = np.arange(5000.0) * 2
    (result,) = doubling(5000)(np.arange(5000.0))
    result.resize(size, refcheck=False)
    expected.resize(size, refcheck=False)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)), expected)


def test_a_failed_resize_keeps_the_data():
    (result,) = doubling(5000)(np.ones(5000))
    with pytest.raises(MemoryError):
        result.resize(1 << 57, refcheck=False)
    np.testing.assert_array_equal(result, np.full(5000, 2.0))


def test_the_pool_keeps_the_newest_blocks_within_its_limits():
    blocks = [allocate(10_000) for _ in range(2 * memory_pool.MAX_POOL_BLOCKS)]
    del blocks
    assert pooled_bytes() == 10_000 * memory_pool.MAX_POOL_BLOCKS
    # These pages are never touched, so they take no real memory.
    large = memory_pool.MAX_POOL_BYTES // 2 + 1
    blocks = [allocate(large), allocate(large), allocate(memory_pool.MAX_POOL_BYTES + 1)]
    del blocks
    assert pooled_bytes() == large
    tracejit.release_memory()
    assert pooled_bytes() == 0


def test_arenas_are_recycled():
    arenas = []
    call = program([], [], lambda buffers: arenas.append(buffers[0]), 1 << 20)
    call(), call()
    assert arenas[0] == arenas[1]
    assert 1 << 20 <= pooled_bytes() < 2 << 20


def test_tracemalloc_sees_results_as_it_sees_other_arrays():
    call = program([], [Shape.array(np.uint8, [10**7])])
    tracemalloc.start()
    try:
        call()
        current, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert current < 10**6 < 10**7 <= peak
