"""Exported functions, linked by a C compiler with libc and libm alone."""

import ctypes
import platform
import runpy
import shutil
import subprocess
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

import tracejit
from tracejit import CompileError, ShapedArray
from tracejit.passes.lowering import blas_choice

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(4, 6)).T
LOG = []
Pair = namedtuple("Pair", "low high")


def export(function, path, *args, cpu=None, **kwargs):
    tracejit.jit(function).lower(*args, **kwargs).compile().export(path, cpu)


def link(folder):
    """No symbol may be left for this process to supply, and the headers must be valid C."""
    (folder / "all.c").write_text("".join(f'#include "{header.name}"\n' for header in folder.glob("*.h")))
    options = ["-shared", "-Wall", "-Werror", "-o", "all.so"]
    options += ["-Wl,--no-undefined"] * (platform.system() == "Linux")
    subprocess.run(["cc", *options, "all.c", *folder.glob("*.o"), "-lm"], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "all.so"))


def call(function, inputs, like):
    inputs = [np.array(x, order="C") for x in inputs]
    outputs = [np.zeros(np.shape(x), np.asarray(x).dtype) for x in like]
    return function(*(ctypes.c_void_p(x.ctypes.data) for x in (*inputs, *outputs))), outputs


def assert_gives(function, inputs, expected):
    status, outputs = call(function, inputs, expected)
    assert status == 0
    for got, want in zip(outputs, expected):
        np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-12)


@needs_cc
def test_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/export/build.py"))
    from_c, from_numpy = capsys.readouterr().out.splitlines()
    assert from_c.removeprefix("C: ") == from_numpy.removeprefix("NumPy: ") != ""


def relax(grid, tolerance):
    steps, change = 0, np.inf
    while change > tolerance:
        new = 0.5 * (grid + np.roll(grid, 1, 0))
        grid, change, steps = new, np.abs(new - grid).max(), steps + 1
    return grid, steps


def look_up(x, indices):
    return np.sin(x[indices])


@needs_cc
def test_functions_with_threads_loops_and_checks_share_a_program(tmp_path):
    grid, x, indices = RNG.normal(size=(6, 30)), RNG.normal(size=9), RNG.integers(9, size=100_000)
    export(relax, tmp_path / "relax", grid, 1.0)
    export(look_up, tmp_path / "look_up", x, indices)
    library = link(tmp_path)
    assert_gives(library.relax, [grid, 1e-3], relax(grid, 1e-3))
    assert_gives(library.relax, [grid, np.inf], (grid, 0))
    assert_gives(library.look_up, [x, indices], [look_up(x, indices)])
    indices[-1] = 9
    assert call(library.look_up, [x, indices], [np.zeros(len(indices))])[0] == 1


@needs_cc
def test_structures_views_globals_and_writes(tmp_path):
    def f(x, parts, count, *, pair, offset=0.25):
        x[0] = parts["b"][1]
        return {
            "t": (x[:, :4] + TABLE[:count] + offset).T,
            "rest": [x[1, ::2], None, pair.high - pair.low, 7],
        }

    x, parts, pair = RNG.normal(size=(6, 3)).T, {"unused": np.ones(2), "b": (1.0, 2.0)}, Pair(1.0, np.ones(2))
    export(f, tmp_path / "f", x, parts, 3, pair=pair)
    before, want = x.copy(), f(x, {"b": (0.0, 5.0)}, 3, pair=pair)
    inputs = [before, np.ones(2), 0.0, 5.0, *pair]
    assert_gives(link(tmp_path).f, inputs, [want["t"], want["rest"][0], want["rest"][2], 7, x])
    header = (tmp_path / "f.h").read_text()
    assert "in3: argument 1['b'][1], float64\n" in header
    assert "out4: what argument 0 becomes, float64[3, 6]\n" in header


@needs_cc
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_products_need_no_blas_on_a_named_processor(tmp_path, monkeypatch):
    monkeypatch.setattr(blas_choice, "MIN_BLAS_VOLUME", 1)
    monkeypatch.setattr(blas_choice, "MIN_BLAS_SIDE", 1)
    a, b = RNG.normal(size=(20, 30)), RNG.normal(size=(30, 17))

    def f(a, b):
        return a @ b, (a * 1j) @ (b + 1j), np.floor(a), a.astype(np.float16)

    export(f, tmp_path / "f", a, b, cpu="x86-64")
    assert_gives(link(tmp_path).f, [a, b], f(a, b))
    if shutil.which("objdump"):
        code = subprocess.check_output(["objdump", "-d", tmp_path / "f.o"], text=True)
        assert "mulpd" in code and "vmul" not in code and "ymm" not in code


@needs_cc
def test_a_float_that_may_be_numpys_and_a_sort(tmp_path):
    def f(x):
        return (x[1] if x[0] > 0 else 0.5), tracejit.ops.topk(x, k=2)[0]

    export(f, tmp_path / "f", np.ones(300))
    function, x = link(tmp_path).f, np.linspace(1, 2, 300)
    assert_gives(function, [x], [x[1], x[:-3:-1]])
    assert_gives(function, [-x], [0.5, -x[:2]])


@needs_cc
def test_users_text_stays_in_comments(tmp_path):
    key = "*/ #error é\n??/\\"
    export(lambda d: {key: d[key] + 1}, tmp_path / "f", {key: 1.0})
    assert_gives(link(tmp_path).f, [2.0], [3.0])


@needs_cc
def test_text_keeps_its_layouts(tmp_path):
    text = "HloModule m ENTRY e { x = f64[2,3]{0,1} parameter(0) ROOT y = f64[2,3]{1,0} negate(x) }"
    tracejit.from_hlo(text).compile().export(tmp_path / "f")
    x = RNG.normal(size=(2, 3))
    assert_gives(link(tmp_path).f, [x.T], [-x])


def write_global(x):
    TABLE[0] = x
    return x + 1


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: np.fft.fft(x) * 2, r"needs Python or NumPy for numpy\.fft.*test_export\.py, line \d+"),
        (lambda x: np.linalg.pinv(x[None]) + 1, r"numpy\.linalg\."),
        (lambda x: x + np.random.rand(4), "draws random numbers"),
        (lambda x: print("done") or x + 1, "prints"),
        (lambda x: LOG.append(x + 1), "changes a Python object"),
        (lambda x: (x + 1)[x > 0], "the result is not an array of a fixed shape"),
        (lambda x: (x + 1, "text"), r"the result\[1\] is a str"),
        (lambda x: x[1] if x[0] > 0 else None, "the type of the result depends on the data"),
        (write_global, "writes to an array that is not an argument"),
    ],
)
def test_refusals_name_the_cause(function, cause, tmp_path):
    with pytest.raises(CompileError, match=cause):
        export(function, tmp_path / "f", ShapedArray(4, float))
    assert not LOG and not list(tmp_path.iterdir())


@needs_cc
def test_a_branch_on_a_float_is_decided_by_each_call(tmp_path):
    def f(x, dt):
        return x * dt if dt > 0 else x - 1

    export(f, tmp_path / "f", x := np.arange(3.0), 1.5)
    library = link(tmp_path)
    for dt in 2.0, -2.0:
        assert_gives(library.f, [x, dt], [f(x, dt)])


def test_a_parameter_is_never_taken_for_a_constant(tmp_path):
    with pytest.raises(CompileError, match="depends on the contents of an input"):
        export(lambda x, dt: x.reshape(int(dt * 2), -1) + 1, tmp_path / "f", np.ones(6), 1.5)
    with pytest.raises(CompileError, match="depends on the contents of an input"):
        export(lambda x, n: np.zeros((n, n)) + x[0], tmp_path / "f", np.ones(2), np.int64(3))


def test_bad_names_and_processors(tmp_path):
    compiled = tracejit.jit(lambda x: x + 1).lower(1.0).compile()
    for name in ("f.o", "2f", "int", "main", "a b", "floor", "malloc"):
        with pytest.raises(ValueError, match=repr(name)):
            compiled.export(tmp_path / name)
    with pytest.raises(ValueError, match="'z80' is not one of the processors"):
        compiled.export(tmp_path / "f", cpu="z80")
