"""Arrays as callers really have them."""

import ctypes
import itertools
import mmap
from multiprocessing import shared_memory

import numpy as np
import pytest

import tracejit
from tests.rules.harness import check, program
from tests.tracing.twins import compare, outcome


def ramp(*shape, dtype=float):
    return np.arange(1, np.prod(shape) + 1).astype(dtype).reshape(shape)


@pytest.fixture
def new_map(tmp_path):
    numbers = itertools.count()

    def make(contents, mode="r+"):
        contents.tofile(path := tmp_path / f"{next(numbers)}.bin")
        return np.memmap(path, contents.dtype, mode, shape=contents.shape)

    return make


def described(result, origin):
    if isinstance(result, tuple | list):
        return [described(item, origin) for item in result]
    shares = isinstance(result, np.ndarray) and np.shares_memory(result, origin)
    return result, result is origin, shares, getattr(result, "filename", None) == origin.filename


@pytest.mark.parametrize(
    "source",
    [
        "a, a * 2, -a, np.sqrt(a), a + b, b + a, a > 2, a @ a.T, a.sum(), a.mean(axis=0), np.cumsum(a, 1)",
        "a[1], a[1, 2], a[:0], a.T, a.reshape(-1), a.ravel(), a[[0, 1]], a[a > 3], list(a), np.split(a, 2)",
        "a.copy(), a.copy()[1], a.astype(int), np.zeros_like(a), np.copy(a), np.array(a), a.flatten()",
        "np.asarray(a), np.asanyarray(a), np.asarray(a)[0], np.broadcast_to(a, (2, 2, 3)), np.diagonal(a)",
        "np.where(a > 2, a, 0), np.vstack([a, a]), np.sort(a), np.roll(a, 1), np.diff(a), a.clip(1, 2)",
        "type(a), type(a + 1), isinstance(a[0], np.memmap), isinstance(a, np.ndarray), a.shape, len(a)",
        "a *= 2\na[0] += b[1]\na.flush()\nnp.add(a, 1, out=a)",
        "for i in range(300): a[i % 2] += 1\nrow = a[0] if b[0, 0] > 0 else a[1]\nrow",
        "c = a.copy()\nfor i in range(300): c = (c + 1).copy()\nd = a.copy() if b[0, 0] > 0 else b + 1\nc, d",
        "c = a.copy() if b[0, 0] > 0 else np.ones_like(a)\nfor i in range(300): c = c.copy()\nc",
        "t = 0.0\nfor row in a.reshape(6, 1): t += row[0]\nt, row, [r * 2 for r in a], a.real, a.T[0]",
        "np.linalg.norm(a), np.dot(a, b.T), b.dot(a.T), np.einsum('ij->j', a), np.fft.fft(a), np.pad(a, 1)",
        "np.median(a, 0), np.take(a, [1]), a.argsort(), a.std(0), np.round(a), np.tile(a, 2), np.flip(a)",
    ],
)
def test_memmaps(source, new_map):
    def story(jit):
        f = jit(program(source))
        for sign in (1, -1):
            a = new_map(ramp(2, 3))
            yield described(f(a, sign * ramp(2, 3)), a), np.fromfile(a.filename)

    compare(story, compiles=True)


def test_memmaps_take_turns_with_other_arrays(new_map):
    def story(jit):
        f = jit(program("a[0] += 1\na[1:]"))
        for a in (ramp(3), new_map(ramp(3)), ramp(3), new_map(ramp(3), "r"), new_map(ramp(3)).copy()):
            yield outcome(f, a), a
        yield jit(program("a.mode, a.offset, hasattr(a, 'filename'), a.flat[1:]"))(new_map(ramp(3)))

    compare(story, compiles=False)


def test_two_maps_of_one_file(new_map):
    def story(jit):
        f, a = jit(program("a += 1\nb * 2")), new_map(ramp(4))
        for b in (new_map(ramp(4)), np.memmap(a.filename, float), a[::-1], a):
            yield f(a, b), a

    compare(story, compiles=False)


def misaligned(array):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    moved[...] = array
    return moved


def read_only(array):
    array.flags.writeable = False
    return array


def packed_field(array):
    records = np.zeros(array.shape, [("tag", "i1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def stretched(array):
    return np.broadcast_to(array[:1], array.shape)


def windows(array):
    return np.lib.stride_tricks.sliding_window_view(array.ravel(), 40, writeable=True)[:40]


@pytest.mark.parametrize("make", [misaligned, read_only, packed_field, stretched, windows])
def test_odd_memory(make):
    def reading(jit):
        f = jit(program("a * 2 + 1, a.sum(0), a @ a.T, a[1]"))
        yield f(ramp(40, 40)), f(make(ramp(40, 40)))

    def writing(jit):
        a = make(ramp(40, 40))
        yield outcome(jit(program("a[::2] += 1\na.max()")), a), a

    compare(reading, compiles=True)
    compare(writing, compiles=make in (misaligned, packed_field))


def test_overlapping_arguments():
    def story(jit, source):
        f, x = jit(program(source)), ramp(8)
        for a, b in (x[:4], x[4:]), (x[1:5], x[:4]), (x[:4], x[3::-1]), (x[::2], x[1::2]), (x, x):
            yield f(a, b), x

    compare(lambda jit: story(jit, "a * b"), compiles=True)
    compare(lambda jit: story(jit, "a += b\nb[0] = 0\na + b"), compiles=False)


class Doubling(np.ndarray):
    def __mul__(self, other):
        return np.asarray(self) * other * 2


def series():
    return pytest.importorskip("pandas").Series(ramp(3), list("abc"))


def frame():
    return pytest.importorskip("pandas").DataFrame(ramp(3, 2), columns=["u", "v"])


FOREIGN = {
    "subclass": lambda: ramp(3).view(Doubling),
    "masked": lambda: np.ma.masked_equal(ramp(3), 2),
    "matrix": lambda: ramp(2, 2).view(np.matrix),
    "series": series,
    "frame": frame,
    "swapped": lambda: ramp(3, dtype=np.dtype(float).newbyteorder()),
    "longdouble": lambda: ramp(3, dtype=np.longdouble),
    "object": lambda: ramp(3, dtype=object),
    "timedelta": lambda: ramp(3, dtype="m8[s]"),
    "text": lambda: ramp(3, dtype="U2"),
    "records": lambda: np.zeros(3, "f8, i4"),
}


@pytest.mark.parametrize("make", FOREIGN.values(), ids=FOREIGN)
def test_other_kinds_of_array(make):
    def story(jit):
        for source in ("a * 2", "np.sum(a), a.copy()", "np.ones(3) + a", "a *= 2\nnp.asarray(a), len(a)"):
            f, a = jit(program(source)), make()
            yield f(ramp(3)), repr(outcome(f, a)), repr(a)

    compare(story, compiles=False)


@pytest.mark.parametrize(
    "source",
    [
        "a.T * 2 + a, a + a.T * 2, a - a.T * 2, a.T * 2 - a, a * 2 + a.T * 2, a.T * 2 + a * 2",
        "a.T * 2 / a, a.T * 2 // a, a.T * 2 % a, (a.T > 1) & (a > 2), a.T * 2 < a, np.add(a.T * 2, a)",
        "b.T * 2 / b, b.T * 2 + a, a.T * 2 + b, b | b.T + 1, (b.T & 3) << (b & 3), b.T * 2 + a.T",
        "t = a.T * 2\nu = [a.T * 3]\nt + a, u[0] + a, u.pop() + a, (v := a.T * 2) + a",
        "(a * 2).T + a, a.T * 2 + a[0], a[:50, :50].T * 2 + a[:50, :50], a.T * 2 + a[::-1]",
        "def f(x): return x * 2\ndef g(x): return x + a\nf(a.T) + a, g(a.T * 2), sum([a.T * 2, a])",
        "(a.T * 2 + a).ravel('K')",
    ],
)
def test_large_temporaries_give_their_order(source):
    check(program(source), ramp(200, 200), ramp(200, 200, dtype=int), compiled=False)


def test_the_order_of_a_temporary_reaches_machine_code():
    f, a = program("a.T * 2 + a"), ramp(400, 400)
    assert tracejit.jit(f, strict=True)(a).strides == f(a).strides


def test_two_mappings_of_one_file_or_block(tmp_path):
    def story(jit):
        f = jit(program("a[:] = 1\nb.sum()"))
        (path := tmp_path / "shared").write_bytes(bytes(2 * mmap.PAGESIZE))
        with path.open("r+b") as file:
            whole, late = mmap.mmap(file.fileno(), 0), mmap.mmap(file.fileno(), 0, offset=mmap.PAGESIZE)
        tail = np.frombuffer(whole, offset=mmap.PAGESIZE)
        yield f(np.zeros(4), np.zeros(4))
        yield f(tail[:4], np.frombuffer(late)[2:6])
        yield f(np.ctypeslib.as_array((ctypes.c_double * 4).from_buffer(late, 64)), tail[8:12])
        block = shared_memory.SharedMemory(create=True, size=32)
        blocks = block, shared_memory.SharedMemory(block.name)
        block.unlink()
        yield f(*(np.ndarray(4, buffer=each.buf) for each in blocks))

    compare(story, compiles=False)


def test_mappings_that_do_not_overlap_are_compiled(new_map):
    def story(jit):
        f, a = jit(program("a += 1\nb * 2")), new_map(ramp(8))
        yield f(a[:4], np.memmap(a.filename, float)[4:]), f(a[:4], new_map(ramp(4)))
        yield f(*(np.frombuffer(mmap.mmap(-1, 32)) for _ in "ab"))

    compare(story, compiles=True)
