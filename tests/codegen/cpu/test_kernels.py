"""Generated loops: their edges, their threads, their size and their text."""

import platform
import re

import numpy as np
import pytest

from tests.ops.compiled import assert_matches_numpy, compiled, executable_of
from tests.runtime.programs import run_python
from tracejit.codegen.loop_ir import bodies

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 instructions")


def integers(*dims, dtype=np.int32):
    return np.random.default_rng(0).integers(-99, 99, dims).astype(dtype)


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def test_softmax_is_one_kernel_without_temporaries():
    x = integers(200, 300, dtype=np.float32) / 10
    code = compiled(softmax, x)
    np.testing.assert_allclose(code(x), softmax(x), rtol=1e-6)
    assert (code.cost_analysis().kernels, code.memory_analysis().temp_bytes) == (1, 0)


@x86_only
def test_softmax_runs_packed_instructions_and_no_library():
    assembly = compiled(softmax, integers(200, 300, dtype=np.float32)).assembly()
    assert all(re.search(rf"\bv?{name}ps\b", assembly) for name in ("add", "mul", "div"))
    assert "expf" not in assembly


def edges(x, y):
    """Reads and writes up to both ends of both arrays, some of them in place."""
    found = x[::-1] * y, x[::2] + y[::-2], np.roll(x, 1) - np.roll(y, -2), x.max(), np.stack([x, y], axis=1)
    x *= 3
    y[::3] += 1
    return found


@pytest.mark.parametrize("dtype", [np.int8, np.float64])
@pytest.mark.parametrize("size", [1, 3, 7, 17, 63, 65, 130, 100_003])
def test_vector_tails_stay_inside_and_update_once(size, dtype):
    assert_matches_numpy(edges, integers(size, dtype=dtype), integers(size, dtype=dtype) + 1)


def centre(x):
    x -= x.max(axis=-1, keepdims=True)
    x[1:] += x[:-1]
    return x.sum(axis=0)


@pytest.mark.parametrize("dims", [(5003, 9), (67, 515), (21, 67, 35), (2, 3, 4, 3, 2, 9)])
@pytest.mark.parametrize("order", "CF")
def test_rows_are_updated_in_place(dims, order):
    assert_matches_numpy(centre, np.asarray(integers(*dims), order=order))


def test_scratch_is_read_only_inside_the_loop_over_its_rows():
    """For a lone first row, the address would otherwise be valid in the first block alone."""

    def scale(x):
        return np.concatenate([x[:1] // 7 * x[:1] + 1, x[1:]]) * x.max(axis=1, keepdims=True)

    (phase,) = assert_matches_numpy(scale, integers(1000, 64))._executable.program.kernels[-1]
    nests = list(bodies(phase.stages[-1]))
    scratch = [load for nest in nests for load in nest.loads if load.detail.space == "stack"]
    assert len(scratch) == 2
    assert all(load.variables - {phase.piece} for load in scratch)


def test_bits_do_not_depend_on_the_number_of_threads(monkeypatch):
    def totals(x):
        return x.sum(), x.sum(axis=0), x.sum(axis=1), softmax(x).sum(axis=0), x.T @ x[:, 0], x.argmax()

    x, seen = np.random.default_rng(0).normal(size=(4001, 67)).astype(np.float32), set()
    for threads in (1, 3, 7):
        monkeypatch.setenv("TRACEJIT_NUM_THREADS", str(threads))
        code = compiled(totals, x)
        assert "tracejit_parallel_for" in code._executable.program.ir
        seen |= {b"".join(result.tobytes() for result in code(x)) for _ in range(3)}
    assert len(seen) == 1


@x86_only
def test_a_processor_with_narrow_vectors(monkeypatch):
    monkeypatch.setenv("NUMBA_CPU_NAME", "x86-64")
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "+sse2")
    assert run_python("""
        from tests.ops.test_graphs import sweep
        from tracejit.codegen.cpu.native import host
        print(host().vector_bytes)
        sweep(0, 25)
    """).splitlines() == ["16", "25 graphs agree"]


def many_rolls(x, count):
    return sum(np.roll(x, shift) * shift for shift in range(count))


def many_parts(x, count):
    return np.concatenate([x[n : n + 5] * n for n in range(count)])


def many_results(x, count):
    return tuple(x * n for n in range(count))


def chained_stencils(x, count):
    for _ in range(count):
        x = x[2:] + x[:-2] * x[1:-1]
    return x


@pytest.mark.parametrize("function", [many_rolls, many_parts, many_results, chained_stencils])
def test_code_grows_no_faster_than_the_program(function):
    def size(count):
        return len(assert_matches_numpy(lambda x: function(x, count), integers(1000))._executable.program.ir)

    assert size(120) < 4 * size(40)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_long_join_is_several_small_functions(axis):
    def joined(x):
        parts = np.stack([x[n] * n for n in range(len(x))], axis)
        return parts - parts.max(axis=-1, keepdims=True)

    phases = [
        p for k in assert_matches_numpy(joined, integers(150, 9, 10))._executable.program.kernels for p in k
    ]
    assert max(sum(len(nest.stores) for s in p.stages for nest in bodies(s)) for p in phases) <= 64


def test_partial_totals_of_an_integer_product_take_no_more_memory_than_its_operands():
    x = integers(400, 400)
    assert assert_matches_numpy(lambda a, b: a @ b, x, x + 1).memory_analysis().temp_bytes <= 2 * x.nbytes


def test_loop_text():
    x = integers(3, 8, dtype=np.int64)
    text = executable_of(lambda x, y: (x * y).sum(), x, x + 1).program.loop_text()
    assert re.sub(r" by \d+", "", text).splitlines() == [
        "for piece in 0..1, in any order:",
        "  reduce into operand2[0]:",
        "    for i1 in 0..24:",
        "      v3 = multiply(operand0[8*i1], operand1[8*i1])",
        "      add v3",
    ]


def test_the_interior_of_a_roll_has_no_tests():
    text = executable_of(lambda x: np.roll(x, 100) + x, integers(1000)).program.loop_text()
    assert re.findall(r"for i0 in (\S+)", text) == ["0..100", "100..1000"]
    assert not re.search("pick|clamp|select", text)


def test_loops_and_llvm_ir_are_dumped_beside_the_hlo(monkeypatch, tmp_path):
    monkeypatch.setenv("TRACEJIT_DUMP_TO", str(tmp_path))
    program = executable_of(softmax, np.ones((8, 8))).program
    (folder,) = tmp_path.iterdir()
    assert (folder / "00.input.hlo").exists()
    assert (folder / "loops.txt").read_text() == program.loop_text() + "\n"
    assert (folder / "program.ll").read_text() == program.ir
