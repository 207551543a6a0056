"""A call writes no element that the plain function would not, and a failed one undoes just its own writes."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tracejit
from tests.rules import harness
from tests.runtime.test_memory import pooled_bytes
from tests.trust import writers
from tests.trust.processes import isolated
from tracejit import jit

WRITES = [
    "a[1:3] = 7",
    "a[::2] += 1",
    "a[...] = a\na[b > 3] = 0",
    "np.copyto(a, a)\na[b > 3] = 0",
    "np.nan_to_num(a, copy=False)",
    "a[1::2, ::3] = b[::2, ::3]",
    "a[b > 3] = -1",
    "a[a > 3] *= 2",
    "a[b[:, 0] > 3] = 9",
    "a[1][b[1] > 3] = 0",
    "a[d[0]][d[1]] += 1",
    "a[d[0], d[2:4]] = 5",
    "a[1:, d[:2]] += 1",
    "a[d[0] : d[1], 1::2] = 8",
    "a[d[0] :][b[d[0] :] > 3] = 1",
    "a.T[d[0]] = 4",
    "a[::-1][d[0]] = 4",
    "a.flat[d[0] + 7] = 3",
    "a.flat[::5] = 3",
    "a.put(d[:3], [1, 2, 3])",
    "np.putmask(a, b > 3, 1)",
    "np.place(a, b > 3, [1, 2])",
    "np.copyto(a, b, where=b > 3)",
    "np.add(a, b, out=a, where=b > 3)",
    "np.fill_diagonal(a, 0)",
    "np.fill_diagonal(a[1:, 1:], 0)",
    "np.add.at(a[2], d, 1)",
    "np.add.at(a, (d[:2], d[2:4]), np.float64(0.5))",
    "np.put_along_axis(a, d[:6, None], 0, 1)",
    "a[1:4].sort()",
    "a[0] = 1\na[2] = 2\na[1:5, 2:] += 1\na[:4, 1:] *= 2\na[3:, :3] = 0",
    "old = a.copy()\na[d[0]] += 1\nb[:] = old - a",
    "a[d[0]] += 1\nc = a.copy()\na[d[1]] += 1\nreturn c, a.copy()",
    "if b[0, 0] > 99:\n    a[:] = 0",
    "if b[0, 0] > 99:\n    a[:] = b",
    "old = a.copy()\na[d[0]] += 1\nif b[0, 0] > 99:\n    a[:] = old",
    "for i in range(300):\n    if b[i % 6, 0] > 3:\n        a[i % 6, 1] += 1",
    "for i in range(d[0] - 99):\n    a += 1",
    "for i in range(300):\n    a[1:-1] = (a[2:] + a[:-2]) % 5",
    "for i in range(300):\n    a[1:-1] = (a[2:] + a[:-2]) % 5\n    a[0, 2:] = a[1, 2:]",
    "for i in range(300):\n    a[1:-1:2] = (a[2::2] + a[:-2:2]) % 5",
    "for i in range(300):\n    b[1:-1] = (a[2:] + a[:-2]) % 5\n    a, b = b, a",
    "for i in range(300):\n    c = a.copy()\n    a[i % 3] = c[i % 3 + 1] + 1\n    b[0] = c[i % 3]",
    "for i in range(300):\n    a[i % 3] = np.sort(a[i % 3 + 1]) @ a.T % 5",
]


def same_writes(function, args, spread):
    with warnings.catch_warnings(action="ignore"):
        *want, needed = writers.observe(function, args, spread)
        *got, written = writers.observe(jitted := jit(function, strict=True), args, spread)
    harness._assert_same_value(got, want, ulp=0, slack=None)
    assert written <= needed
    return jitted


def arguments(dtype="float32"):
    rng = np.random.default_rng(0)
    return *rng.integers(0, 7, (2, 6, 6)).astype(dtype), np.resize([1, 4, 0, 3, 2], 20)


@pytest.mark.parametrize("source", WRITES)
@pytest.mark.parametrize("ending", ["None", "int(d[int(a.sum() + b.sum()) + 9999])"], ids=["passes", "fails"])
def test_only_numpys_elements_are_written(source, ending):
    a, b, d = arguments()
    function = harness.program(f"{source}\n{ending}")
    assert same_writes(function, (a, b, None, d), spread=True).cache_info().misses == 1


def test_the_other_writer_loses_to_a_store_of_the_same_value():
    def rewrite(a):
        a[1] = a[1] + 0

    assert writers.observe(rewrite, [np.zeros(3)], spread=True)[-1] == {(0, 1)}


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float32", "float64", "complex128"])
def test_whole_vectors_leave_masked_rows_alone(dtype):
    a = np.ones((9, writers.PAGE // np.dtype(dtype).itemsize), dtype)
    mask = np.repeat(np.arange(9)[:, None] % 3 == 1, a.shape[1], 1)
    same_writes(harness.program("a[b] = 0\nNone"), (a, mask), spread=False)
    text = jit(harness.program("a[b] = 0\nNone")).lower(a, mask).compile()
    assert text.memory_analysis().temp_bytes == 0


@pytest.mark.parametrize("shape", [(), (1,)])
@pytest.mark.parametrize(
    "source",
    ["if b[0] > 9:\n    a[...] = 1", "for x in b:\n    if x > 9:\n        a[...] = 1", "a[b[0] > 9] = 1"],
)
def test_a_shared_flag_is_not_cleared(source, shape):
    same_writes(harness.program(f"{source}\nNone"), (np.zeros(shape), np.zeros(500)), spread=True)


@pytest.mark.parametrize(
    "source", ["a.real[1] = 5", "a.imag[b > 3] = 5", "a[::2].real = 5", "a[d[0]] *= 1j", "a[b > 3] += 1j"]
)
def test_complex_arguments(source):
    a, b, d = arguments()
    function = harness.program(f"{source}\nint(d[int(abs(a).sum()) + 9999])")
    same_writes(function, (a.astype(complex), b, None, d), spread=True)


@pytest.mark.parametrize("count", [1, 50, 3000, 200_000])
@pytest.mark.parametrize("layout", ["dense", "reversed", "packed"])
def test_a_failure_undoes_short_and_long_histories(count, layout):
    """These fit the log's first entries, outgrow them, and make it take a snapshot."""

    def scramble(a, places):
        for place in places:
            a[place] = a[place] * 3 % 101 + 1
            a[place // 2 : place // 2 + 3] += 1

    def after(function, places):
        a = np.zeros(30_000, [("pad", "u1"), ("x", "f8")])["x"] if layout == "packed" else np.zeros(30_000)
        a[:] = np.arange(30_000) % 17
        with pytest.raises(IndexError):
            function(a[::-1] if layout == "reversed" else a, places)
        return a

    places = np.append(np.random.default_rng(count).integers(0, 30_000, count), [30_000] * 20)
    np.testing.assert_array_equal(after(jit(scramble, strict=True), places), after(scramble, places))


def test_undoing_needs_no_memory_for_what_was_not_written():
    @jit(strict=True)
    def bump(a, i):
        a[i] += 1
        assert a[i].max() < 2

    a, places = np.zeros(1 << 22), np.arange(20)
    assert bump.lower(a, places).compile().memory_analysis().temp_bytes < 4096
    tracejit.release_memory()
    bump(a, places)
    with pytest.raises(AssertionError):
        bump(a, places)
    assert pooled_bytes() == 0 and a.sum() == 40


def test_threads_fill_their_own_ranges():
    @jit(strict=True)
    def fill(out, lo, hi, order):
        for i in range(lo, hi):
            out[order[i]] += 1
        assert out[lo] < 2 + order[lo] % 3

    def attempt(lo):
        try:
            fill(out, lo, lo + 10_000, order)
        except AssertionError:
            return lo

    out, order = np.zeros(400_000), np.arange(400_000)
    for total in (1, 2):
        with ThreadPoolExecutor(4) as pool:
            failed = [lo for lo in pool.map(attempt, range(0, 400_000, 10_000)) if lo is not None]
        assert (out == total).all() and len(failed) == 14 * (total - 1)


@isolated
def test_a_log_that_cannot_grow_sends_the_call_to_numpy():
    import resource

    def twice(a, i):
        a[: len(a) // 2] += 1
        a[i[0]] += a[int(a[i[1]])]

    jitted, a, i = jit(twice, strict=True), np.zeros(1 << 25), np.zeros(20, int)
    jitted(a, i)
    tracejit.release_memory()
    with open("/proc/self/statm") as sizes:
        in_use = int(sizes.read().split()[0]) * writers.PAGE
    resource.setrlimit(resource.RLIMIT_AS, (in_use + (32 << 20), -1))
    jitted(a, i)
    assert a[:3].tolist() == [5, 2, 2] and jitted.cache_info().fallbacks == 1
