"""Where a call works on a copy, what others write to the original meanwhile is kept."""

import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tracejit
from tests.cuda.gpu import get, placed, put
from tests.cuda.test_programs import whole
from tracejit.codegen.cuda import patch_kernel
from tracejit.device_arrays import borrow
from tracejit.runtime.cuda import toolchain, write_back
from tracejit.runtime.cuda.result_arrays import Exported

pytestmark = pytest.mark.filterwarnings("ignore::tracejit.FallbackWarning")


def one_element(x):
    x[1, 2] = 77


def alternate_columns(x):
    x[:, ::2] *= -1.5


def masked(x):
    x[x.real > 0] = np.nan


def real_parts(x):
    x.real[2] = -0.0


def scattered(x):
    x[np.array([0, 3]), np.array([1, 1])] += 0.1


def nothing_after_all(x):
    if x[0, 0] == 1000:
        x[...] = 1


WRITERS = [one_element, alternate_columns, masked, real_parts, scattered, nothing_after_all]


def bytes_of(x):
    return x[..., None].view(np.uint8)


def unwritten_bytes(function, x):
    """Those that the plain function leaves as they are."""
    function(after := x.copy())
    return bytes_of(after) == bytes_of(x), after


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-2, 1::2]], ids=["dense", "strided"])
@pytest.mark.parametrize("dtype", "fD")
@pytest.mark.parametrize("function", WRITERS)
def test_a_numpy_argument_keeps_what_another_thread_writes(driver, monkeypatch, function, dtype, view):
    jitted, x = tracejit.jit(function, device="cuda", strict=True), whole(8, 8, dtype=dtype)[view]
    jitted(whole(8, 8, dtype=dtype)[view])
    theirs, expected = unwritten_bytes(function, x)
    bytes_of(expected)[theirs] = 0x3C
    synchronise = driver.cuStreamSynchronize

    def meanwhile(stream):
        bytes_of(x)[theirs] = 0x3C
        synchronise(stream)

    monkeypatch.setattr(driver, "cuStreamSynchronize", meanwhile)
    jitted(x)
    assert x.tobytes() == expected.tobytes()


@pytest.mark.parametrize("function", WRITERS)
def test_a_late_check_keeps_what_another_stream_writes(driver, monkeypatch, function):
    @tracejit.jit(strict=True)
    def checked(x):
        function(x)
        if abs(x).max() > 1e9:
            raise ValueError

    values = whole(8, 8, dtype="D")
    x, (theirs, expected) = put(values), unwritten_bytes(function, values)
    theirs = theirs.all(-1)
    expected[theirs] = 77
    checked(put(values))
    synchronise = driver.cuStreamSynchronize

    def meanwhile(stream):
        synchronise(stream)
        driver.peek(borrow(x).pointer, values.nbytes).view(values.dtype)[theirs.ravel()] = 77
        monkeypatch.setattr(driver, "cuStreamSynchronize", synchronise)

    monkeypatch.setattr(driver, "cuStreamSynchronize", meanwhile)
    checked(x)
    np.testing.assert_array_equal(get(x), expected)


def test_threads_fill_their_own_parts_of_a_numpy_argument(gpu):
    @tracejit.jit(device="cuda", strict=True)
    def fill(out, row):
        out[row] = row + 1

    out = np.zeros((64, 50))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: fill(out, row), range(64)))
    np.testing.assert_array_equal(out, np.arange(1, 65)[:, None].repeat(50, 1))


def test_a_page_that_is_not_written_is_not_touched(gpu, tmp_path):
    """In a private map of a file, a page that has been written stops following the file."""

    def first(x):
        x[0] = 1

    (path := tmp_path / "zeros").write_bytes(bytes(2 * mmap.PAGESIZE))
    with path.open("r+b") as file:
        x = np.memmap(path, np.uint8, "c")
        tracejit.jit(first, device="cuda", strict=True)(x)
        file.seek(mmap.PAGESIZE)
        file.write(b"\7")
    assert (x[0], x[mmap.PAGESIZE]) == (1, 7)


@pytest.mark.parametrize("piece_bytes", [100, 1 << 22])
@pytest.mark.parametrize("function", WRITERS)
def test_a_fallback_keeps_what_another_stream_writes(driver, monkeypatch, function, piece_bytes):
    values = whole(8, 8, dtype="D")
    x, (theirs, expected) = put(values), unwritten_bytes(function, values)
    bytes_of(expected)[theirs] = 0x3C

    def meanwhile():
        driver.peek(borrow(x).pointer, values.nbytes)[theirs.ravel()] = 0x3C

    monkeypatch.setattr(write_back, "PIECE_BYTES", piece_bytes)
    tracejit.jit(lambda x: (eval("0"), function(x), meanwhile()))(x)
    assert get(x).tobytes() == expected.tobytes()


def test_a_fallback_leaves_the_gaps_of_a_strided_array(driver):
    array = placed(np.zeros(8, np.uint8))

    def meanwhile():
        driver.peek(array.pointer, 8)[1::2] = 5

    def fill(x):
        x[:] = eval("1")
        meanwhile()

    tracejit.jit(fill)(Exported(array.viewed(array.shadow()[::2])))
    assert get(Exported(array)).tolist() == [1, 5] * 4


def test_a_fallback_sends_back_only_the_stretch_that_changed(driver, monkeypatch):
    x, sizes, copy = put(np.zeros((1000, 1000))), [], driver.cuMemcpyHtoDAsync
    monkeypatch.setattr(driver, "cuMemcpyHtoDAsync", lambda *args: sizes.append(args[2]) or copy(*args))
    tracejit.jit(lambda x: (eval("0"), one_element(x)))(x)
    assert 0 < sum(sizes) < 1000 and get(x).sum() == get(x)[1, 2] == 77


def test_a_fallback_keeps_what_others_put_in_its_containers(gpu):
    x = put(np.ones(2))
    read, grown, patched, named = [x], [x], [x, 1], {"x": x, "gone": 0, "kept": 0}

    def meanwhile():
        for each in (read, grown, patched):
            each.append("theirs")
        named["kept"] = named["new"] = "theirs"

    def change(read, grown, patched, named):
        grown.append(eval("'ours'"))
        patched[1] = named["ours"] = "ours"
        del named["gone"]
        meanwhile()

    tracejit.jit(change)(read, grown, patched, named)
    assert (read, grown, patched) == ([x, "theirs"], [x, "theirs", "ours"], [x, "ours", "theirs"])
    assert named == {"x": x, "kept": "theirs", "new": "theirs", "ours": "ours"}


def test_a_fallback_reorders_its_containers(gpu):
    def change(items, named):
        del items[eval("0")]
        named["first"] = named.pop("first")

    x = put(np.ones(2))
    tracejit.jit(change)(items := [0, x, 2], named := {"first": x, "second": 2})
    assert items == [x, 2] and list(named.items()) == [("second", 2), ("first", x)]


def test_the_real_compiler_takes_the_patching_kernel():
    pytest.importorskip("numba_cuda")
    assert toolchain.cubin(patch_kernel.ir(), "sm_90")[0].startswith(b"\x7fELF")
