import ctypes
import gc
import pickle
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.programs import doubling, interface, load, program
from tracejit.codegen import llvm
from tracejit.hlo import ELEMENT_TYPES, Shape
from tracejit.runtime import launch
from tracejit.runtime.signature import Refusal

SCALARS = [dtype.type(1 if dtype.kind == "b" else 101) for dtype in ELEMENT_TYPES]
SCALARS += [np.False_, np.longlong(-3), np.complex64(1 - 2j), True, False, -(2**63), 2**63 - 1, -0.0, 1 - 2j]


def copying(*sizes):
    """A `main` that copies each parameter's bytes to the result of the same number."""

    def main(buffers):
        for number, size in enumerate(sizes):
            ctypes.memmove(buffers[len(sizes) + number], buffers[number], size)

    return main


@pytest.mark.parametrize("value", SCALARS, ids=repr)
def test_scalars_keep_their_type_and_bits(value):
    (result,) = program([value], [value], copying(np.asarray(value).nbytes))(value)
    assert type(result) is type(value)
    assert np.asarray(result).tobytes() == np.asarray(value).tobytes()


def test_zero_dimensional_arrays_stay_arrays():
    value = np.array(2.5)
    (result,) = program([value], [value], copying(8))(value)
    assert (type(result), result.shape, result) == (np.ndarray, (), 2.5)


@pytest.mark.parametrize("dims", [(2, 3, 4), (20, 30, 40), (2, 0, 4)])
@pytest.mark.parametrize("layout", [(2, 1, 0), (0, 1, 2), (1, 2, 0)])
def test_results_are_ordinary_arrays_in_their_layout(dims, layout):
    flat = np.arange(np.prod(dims), dtype=np.int32)
    call = program([flat], [Shape.array(np.int32, dims)], copying(flat.nbytes), layouts={0: layout})
    (result,) = call(flat)
    order = layout[::-1]
    expected = np.copy(flat.reshape([dims[axis] for axis in order]).transpose(np.argsort(order)))
    np.testing.assert_array_equal(result, expected, strict=True)
    assert (result.strides, result.flags, result.base) == (expected.strides, expected.flags, None)


class Subclass(np.ndarray):
    pass


@pytest.mark.parametrize(
    "arguments",
    [
        (),
        (np.zeros((2, 3)),),
        (np.zeros((2, 3)), 1, 1),
        (np.zeros((2, 3)), True),
        (np.zeros((2, 3)), np.int64(1)),
        (np.zeros((2, 3)), 2**63),
        (np.zeros((2, 3)), -(2**63) - 1),
        (None, 1),
        (np.zeros((2, 3)).view(Subclass), 1),
        (np.zeros((2, 3), np.int64), 1),
        (np.zeros((2, 3), ">f8"), 1),
        (np.zeros((2, 3), "M8[s]"), 1),
        (np.zeros((2, 3), order="F"), 1),
        (np.zeros((2, 3))[::-1], 1),
        (np.zeros((3, 3)), 1),
        (np.zeros((2, 3, 1)), 1),
    ],
)
def test_other_arguments_are_refused(arguments):
    runs = []
    call = program([np.zeros((2, 3)), 1], main=runs.append)
    assert (call(*arguments), runs) == (Refusal.MISMATCH, [])
    assert call(np.ones((2, 3)), 7) == ()


@pytest.mark.parametrize(
    ("example", "argument"),
    [
        (np.zeros(3), pickle.loads(pickle.dumps(np.zeros(3)))),
        (np.zeros((1, 3)), np.zeros((4, 3))[::4]),
        (np.zeros((0, 3)), np.zeros((2, 6))[:0, ::2]),
        (np.zeros(3), np.frombuffer(bytes(24))),
    ],
)
def test_differences_that_the_program_cannot_see_are_accepted(example, argument):
    assert program([example])(argument) == ()


def test_an_aliased_result_is_the_argument():
    target = np.zeros(4)[::-1]
    seen = []
    call = program([1.0, target], [target], lambda buffers: seen.extend(buffers[1:3]), aliases={0: 1})
    assert call(2.0, target)[0] is target
    assert seen == [target.ctypes.data] * 2
    target.flags.writeable = False
    assert call(2.0, target) is Refusal.MISMATCH


@given(st.lists(st.tuples(st.slices(4), st.slices(5)), min_size=2, max_size=12))
def test_overlap_is_exact(indices):
    matrix = np.zeros((4, 5))
    written, *others = (matrix[index] for index in indices)
    for other in others:
        outcome = program([other, 1.0, written], [written], aliases={0: 2})(other, 1.0, written)
        assert (outcome is Refusal.OVERLAP) == np.shares_memory(written, other)


def test_overlap_counts_single_bytes_and_spares_interleaved_columns():
    matrix = np.zeros((1000, 2))
    left, right, last_byte = matrix[:, 0], matrix[:, 1], matrix.view(np.uint8)[-1, -1:]
    assert program([left, right], [left], aliases={0: 0})(left, right)[0] is left
    assert program([left, right], [left], aliases={0: 0})(left, left) is Refusal.OVERLAP
    assert program([right, last_byte], [right], aliases={0: 0})(right, last_byte) is Refusal.OVERLAP
    assert program([left, left])(left, left) == ()


def test_overlap_that_is_too_hard_to_decide_is_refused(monkeypatch):
    matrix = np.zeros((10, 2))
    call = program([matrix[:, 0], matrix[:, 1]], [matrix[:, 0]], aliases={0: 0})
    monkeypatch.setattr(np, "shares_memory", raising(np.exceptions.TooHardError))
    assert call(matrix[:, 0], matrix[:, 1]) is Refusal.OVERLAP
    monkeypatch.setattr(np, "shares_memory", raising(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        call(matrix[:, 0], matrix[:, 1])


def raising(error):
    def fail(*arguments, **keywords):
        raise error

    return fail


@pytest.mark.parametrize("flag", [False, np.False_, np.array(False)], ids=repr)
def test_failure(flag):
    call = program([False], [flag], copying(1), failure=0)
    assert call(True) is Refusal.FAILED
    assert call(False) == (False,)


@pytest.mark.parametrize("temp_bytes", [0, 100, launch.MAX_STACK_BYTES - 64, launch.MAX_STACK_BYTES, 1 << 20])
def test_the_arena_is_aligned_and_apart_from_the_scalars(temp_bytes):
    def main(buffers):
        offsets.append(buffers[2] % 64)
        copying(8)(buffers)
        ctypes.memset(buffers[2], 0xFF, temp_bytes)

    offsets = []
    assert program([1], [1], main, temp_bytes)(42) == (42,)
    assert offsets == [0]


@pytest.mark.parametrize(("size", "temp_bytes"), [(1 << 57, 0), (1 << 61, 0), (1, 1 << 60), (1, 1 << 64)])
def test_a_failed_allocation_is_a_memory_error_before_anything_runs(size, temp_bytes):
    runs, target = [], np.zeros(3)
    call = program([target], [target, Shape.array(float, [size])], runs.append, temp_bytes, aliases={0: 0})
    references = sys.getrefcount(target)
    with pytest.raises(MemoryError):
        call(target)
    assert (runs, sys.getrefcount(target)) == ([], references)


def test_thousands_of_arguments():
    values = list(range(5000))
    assert program(values, values, copying(*[8] * len(values)))(*values) == tuple(values)


def test_no_path_leaks():
    def main(buffers):
        ctypes.memmove(buffers[3], buffers[0], 1)

    left, right = np.zeros((8, 2), np.float32).T
    results = [False, left, np.zeros(3, np.float32), np.zeros(5000, np.float32), np.float32(0), 0.0]
    call = program([False, left, right], results, main, 1 << 16, aliases={1: 1}, failure=0)
    watched = [left, right, left.dtype, np.float32, *Refusal]

    def exercise(rounds):
        for _ in range(rounds):
            assert len(call(False, left, right)) == 6
            assert call(True, left, right) is Refusal.FAILED
            assert call(False, left, left) is Refusal.OVERLAP
            assert call(0, left, right) is Refusal.MISMATCH
        gc.collect()
        return [sys.getrefcount(thing) for thing in watched], sys.getrefcount(None)

    tracemalloc.start()
    try:
        (before, nones_before), held = exercise(10), tracemalloc.get_traced_memory()[0]
        (after, nones_after), grown = exercise(2000), tracemalloc.get_traced_memory()[0] - held
    finally:
        tracemalloc.stop()
    assert after == before
    assert abs(nones_after - nones_before) < 1000
    assert grown < 16_000


def test_what_is_kept_alive_goes_with_the_callable_even_in_a_cycle():
    class Owner:
        pass

    owner = Owner()
    call = owner.call = launch.launcher(*interface([], []), 0, 0, owner)
    reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is not None
    del call
    gc.collect()
    assert reference() is None


def test_a_finaliser_can_call_code_in_its_own_garbage():
    class Owner:
        def __del__(self):
            seen.extend(self.call(np.ones(2))[0])

    seen, call = [], doubling(2)
    owner = Owner()
    owner.call, owner.cycle = call, owner
    del owner, call
    gc.collect()
    assert seen == [2, 2]


def test_reentrant_calls():
    def main(buffers):
        n = ctypes.c_int64.from_address(buffers[0]).value
        ctypes.c_int64.from_address(buffers[2]).value = n
        below = factorial(n - 1)[0] if n > 1 else 1
        ctypes.c_int64.from_address(buffers[1]).value = below * ctypes.c_int64.from_address(buffers[2]).value

    factorial = program([1], [1], main, 1 << 16)
    assert factorial(10) == (3628800,)


def test_concurrent_calls():
    call = doubling(2000)

    def agrees(seed):
        x = np.full(2000, float(seed))
        return all((call(x)[0] == 2 * seed).all() for _ in range(200))

    with ThreadPoolExecutor(8) as executor:
        assert all(executor.map(agrees, range(8)))


@pytest.mark.parametrize("release_gil", [False, True])
def test_the_gil_is_released_on_request(release_gil):
    module = llvm.Module()
    f = module.function("main", llvm.I32, [llvm.POINTER], exported=True)
    f.parameters[0].load(llvm.POINTER).store(f.call(llvm.I32, "PyGILState_Check"))
    f.return_(f.constant(llvm.I32, 0))
    code = load(module, "main")
    call = launch.launcher(*interface([], [np.int32(0)]), code["main"], 0, code, release_gil)
    assert call() == (not release_gil,)


def test_a_signature_that_cannot_match_is_an_error():
    module, signature = interface([np.float32(1)], [])
    with pytest.raises(ValueError, match=r"a float cannot be passed as the parameter f32\[\]"):
        launch.launcher(module, signature._replace(arguments=(float,)), 0, 0, None)
