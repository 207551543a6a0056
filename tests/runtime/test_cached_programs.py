"""Compiled functions that come from disk."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import tracejit
from tests.runtime.programs import run_python
from tracejit.codegen.cpu import native

X = np.arange(12.0).reshape(3, 4)


@pytest.fixture(autouse=True)
def folder(cache_folder, monkeypatch):
    monkeypatch.setenv("TRACEJIT_CACHE_MB", "16")
    return cache_folder


def disk_hits(function, *args):
    """Of a new `jit`, whose result must be NumPy's."""
    jitted = tracejit.jit(function, strict=True)
    np.testing.assert_array_equal(jitted(*args), function(*args), strict=True)
    assert jitted.cache_info().misses == 1
    return jitted.cache_info().disk_hits


def affine(x):
    return x * 2 + 1


def every_kind_of_import(x, rng):
    """A table, a ufunc's loop, a host call, native draws, a print and a loop."""
    y = np.arctan2(x, np.array([1.0, 5.0, 2.0, 7.0]))
    y[0] = np.linalg.pinv(x)[:, 0]
    while y.sum() < 100:
        y += rng.random()
        print(y[0, 0] > 3)
    return y


def test_a_new_process_loads_no_compiler(tmp_path, monkeypatch):
    shutil.copytree(Path(tracejit.__file__).parent, tmp_path / "tracejit")
    source = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        from tests.runtime.test_cached_programs import *
        import os; os.environ["TRACEJIT_CACHE_MB"] = "16"
        jitted = tracejit.jit(every_kind_of_import, strict=True)
        for function in (jitted, every_kind_of_import):
            print(function(X, rng := np.random.default_rng(0)).round(9).tolist(), rng.random(), end="|")
        compilers = {{"numba", "tracejit.passes.pipeline", "tracejit.codegen.cpu.program"}}
        print(jitted.cache_info().disk_hits, len(compilers.intersection(sys.modules)), end="")
    """
    outputs = []
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        outputs.append(run_python(source).split("|"))
    plain = outputs[0][1]
    assert outputs == [[plain, plain, "0 3"], [plain, plain, "1 0"]]


def test_a_hit_generates_nothing_until_it_is_inspected(monkeypatch):
    first = tracejit.jit(affine).lower(X).compile()
    with monkeypatch.context() as patch:
        patch.setattr("tracejit.codegen.cpu.program.generate", pytest.fail)
        assert disk_hits(affine, X) == 1
        second = tracejit.jit(affine).lower(X).compile()
    for view in ("as_text", "assembly", "cost_analysis", "memory_analysis"):
        assert getattr(second, view)() == getattr(first, view)()


def test_names_and_lines_are_not_in_the_key():
    assert [disk_hits(affine, X), disk_hits(lambda other: other * 2 + 1, X)] == [0, 1]


def test_programs_that_differ_do_not_share_code():
    def halved(x, by):
        while x.sum() > 1:
            x = x / by
        return x

    table = np.arange(2000)
    programs = [
        (lambda x: x * 0.0, X),
        (lambda x: x * -0.0, X),
        (affine, X),
        (affine, X.astype(np.float32)),
        (affine, np.asfortranarray(X)),
        (affine, X[::-1]),
        (lambda x: x[0] - x[1], X),
        (lambda x: x[1] - x[0], X),
        (lambda x: x + np.array([1, 2, 3, 4]), X),
        (lambda x: x + np.array([1, 2, 3, 5]), X),
        (lambda x: np.cumsum(x), table),
        (lambda x: np.maximum.accumulate(x), table),
        (lambda x: halved(x, 2), X),
        (lambda x: halved(x, 4), X),
    ]
    assert [disk_hits(*each) for each in programs] == [0] * len(programs)
    assert [disk_hits(*each) for each in programs] == [1] * len(programs)


def test_code_from_disk_writes_arguments_and_finds_errors():
    def bump(x, where):
        x[where] += 1

    for hits in (0, 1):
        jitted, x = tracejit.jit(bump, strict=True), np.zeros(3)
        jitted(x, np.array([2, 0]))
        with pytest.raises(IndexError):
            jitted(x, np.array([1, 3]))
        assert (x.tolist(), jitted.cache_info().disk_hits) == ([1, 0, 1], hits)


def test_a_host_call_from_disk_warns_at_its_own_line():
    def fit(x):
        return np.polyfit(x * 0 + 1, x, 2)

    def fit_elsewhere(x):
        return np.polyfit(x * 0 + 1, x, 2)

    for function in (fit, fit_elsewhere, fit):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            jitted = tracejit.jit(function, strict=True)
            jitted(X[0])
        assert caught[-1].lineno == function.__code__.co_firstlineno + 1
    assert jitted.cache_info().disk_hits == 1


def test_damaged_code_is_compiled_again(folder):
    disk_hits(affine, X)
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:-20])
    assert [disk_hits(affine, X), disk_hits(affine, X)] == [0, 1]


@pytest.mark.parametrize("change", [{"processor": "generic"}, {"features": ""}, {"first_cache_bytes": 1024}])
def test_another_targets_code_is_a_miss(change, monkeypatch):
    disk_hits(affine, X)
    other = native.host()._replace(**change)
    monkeypatch.setattr(native, "host", lambda: other)
    assert disk_hits(affine, X) == 0


def test_options_and_versions_are_in_the_key(monkeypatch):
    disk_hits(affine, X)
    monkeypatch.setenv("TRACEJIT_DISABLE_PASSES", "fusion")
    assert disk_hits(affine, X) == 0
    monkeypatch.setattr(np, "__version__", "2.99.0")
    assert disk_hits(affine, X) == 0


def test_a_dump_is_written_even_if_the_code_is_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEJIT_DUMP_TO", str(tmp_path / "dumps"))
    assert [disk_hits(affine, X), disk_hits(affine, X)] == [0, 0]
    assert len(list(tmp_path.glob("dumps/*/program.ll"))) == 2
