"""Code itself changes between calls: by patches, reloads and first imports."""

import builtins
import importlib
import math
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import tracejit
from tests.tracing.twins import compare, compiled, faithful, outcome


def ramp():
    return np.arange(1.0, 4)


@pytest.mark.parametrize(
    ("target", "function"),
    [
        ("numpy.sqrt", lambda x: np.sqrt(x)),
        ("numpy.sqrt", lambda x: x.std()),
        ("numpy.random.rand", lambda x: x + (np.random.rand(3) > 1)),
        ("numpy.linalg.norm", lambda x: x / np.linalg.norm(x)),
        ("numpy.fft.fft", lambda x: np.round(abs(np.fft.fft(x)), 6)),
        ("numpy.polynomial.Polynomial.degree", lambda x: x * np.polynomial.Polynomial([1, 2]).degree()),
        ("math.sqrt", lambda x: x * math.sqrt(4)),
        ("builtins.round", lambda x: x * round(2.2)),
        ("builtins.print", lambda x: (x + 1, print("hello"))),
    ],
)
def test_a_patch_is_seen_and_then_forgotten(target, function):
    def story(jit):
        f, g = jit(function), jit(function)
        yield f(ramp())
        with mock.patch(target, return_value=7.0) as patch:
            results = [f(ramp()), g(ramp()), f(ramp()), patch.call_count]
        yield results
        with mock.patch(target, lambda *_: 5.0):
            results = [f(ramp()), g(ramp())]
        yield results, f(ramp()), g(ramp())

    compare(story, compiles=False)


def test_compiled_code_serves_again_after_a_patch():
    f = tracejit.jit(lambda x: x * np.pi)
    f(ramp())
    with mock.patch("numpy.pi", 3.0), pytest.warns(tracejit.FallbackWarning, match="pi has been patched"):
        assert f(ramp()).tolist() == [3, 6, 9]
    assert f(ramp())[0] == math.pi and f.cache_info()[:2] == (1, 1)


@compiled
def test_names_that_are_added_to_numpy_and_the_builtins(jit):
    f = jit(lambda x: x * SETTINGS["gain"] + getattr(np, "offset", 0))  # noqa: F821
    with mock.patch.object(builtins, "SETTINGS", settings := {"gain": 2.0}, create=True):
        yield f(ramp())
        settings["gain"] = 3.0
        yield f(ramp())
        with mock.patch.object(np, "offset", offset := np.ones(3), create=True):
            yield f(ramp())
            offset += 1
            yield f(ramp())


@compiled
def test_new_code_and_defaults_are_assigned(jit):
    f = jit(lambda x, scale=2, *, shift=0: x * scale + shift)
    yield f(ramp())
    f.__defaults__, f.__kwdefaults__ = (3,), {"shift": 1}
    yield f(ramp())
    f.__code__ = (lambda x, scale=0, *, shift=0: x - scale * shift).__code__
    yield f(ramp())


@pytest.fixture
def new_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source):
        (tmp_path / "plug_in.py").write_text(source)
        importlib.invalidate_caches()

    yield write
    sys.modules.pop("plug_in", None)


def test_a_reloaded_module(new_module):
    def story(jit):
        source = "def helper(x): return x * {0}\ndef f(x): return helper(x) + {0}"
        new_module(source.format(1))
        module = importlib.reload(importlib.import_module("plug_in"))
        old, through = jit(module.f), jit(lambda x: module.f(x))
        yield old(ramp()), through(ramp())
        new_module(source.format(20))
        importlib.reload(module)
        yield old(ramp()), through(ramp())

    compare(story, compiles=True)


def after_a_print(x):
    print("before")
    import plug_in

    return x * plug_in.GAIN


def after_a_draw(x):
    noise = np.random.rand(3)
    from plug_in import GAIN

    return x * GAIN + noise


def under_a_branch(x):
    if x[0] < 0:
        import plug_in

        return x * plug_in.GAIN
    return x + 1


def after_a_check(x):
    assert x[0] < 0
    import plug_in

    return x * plug_in.GAIN


@pytest.mark.parametrize("function", [after_a_print, after_a_draw, under_a_branch, after_a_check])
def test_a_first_import_happens_in_its_turn(function, new_module):
    made = []

    def story(jit):
        new_module("import numpy\nprint('body')\nGAIN = numpy.random.rand()")
        sys.modules.pop("plug_in", None)
        np.random.seed(0)
        made.append(f := jit(function))
        for x in (ramp(), -ramp(), -ramp(), -ramp()):
            yield outcome(f, x), "plug_in" in sys.modules

    compare(story, compiles=False)
    assert made[-1].cache_info().fallbacks == 1


def test_an_import_at_the_top_compiles_at_once(new_module):
    def scaled(x):
        import plug_in

        return x * plug_in.GAIN

    new_module("GAIN = 2")
    f = tracejit.jit(scaled, strict=True)
    assert f(ramp()).tolist() == [2, 4, 6] and f.cache_info().fallbacks == 0


@faithful
def test_an_import_after_the_path_has_changed(jit):
    folder = os.path.dirname(os.path.dirname(__file__))

    def where(x):
        sys.path.append(folder)
        try:
            import twins
        except ImportError:
            return x
        finally:
            sys.path.pop()
        return x + len(twins.__name__)

    yield jit(where)(ramp())
    del sys.modules["twins"]


NOTEBOOK = """
import os, pathlib, sys, time
from IPython.core.interactiveshell import InteractiveShell

MODEL = '''
from tracejit import jit
def helper(x): return x * {0}
@jit
def f(x, shift={0}): return helper(x) + shift + {0}
class Model:
    @jit
    def method(self, x): return x * {0}
    @jit
    @classmethod
    def of_class(cls, x): return x * {0}
    @property
    @jit
    def size(self): return {0}
'''
shell = InteractiveShell.instance()
for version in (1, 2, 3):
    pathlib.Path("model.py").write_text(MODEL.format(version))
    os.utime("model.py", (time.time() + 5 * version,) * 2)
    if version == 1:
        shell.run_cell("from model import *; import numpy; m, x, g = Model(), numpy.float64(1), jit(helper)")
        shell.run_cell("%load_ext autoreload")
        shell.run_cell("%autoreload " + sys.argv[1])
    shell.run_cell("print(f(x) / 3, g(x), m.method(x), m.of_class(x), m.size + 0.0)")
shell.user_ns["jit"](abs, strict=True)(shell.user_ns["x"])  # between cells, the shell's own builtins are gone
"""


@pytest.mark.parametrize("mode", ["2", "3"])
def test_ipythons_autoreload(mode, tmp_path):
    pytest.importorskip("IPython")
    root = os.path.dirname(os.path.dirname(tracejit.__file__))
    environment = os.environ | {"IPYTHONDIR": str(tmp_path), "PYTHONPATH": root}
    command = [sys.executable, "-B", "-c", NOTEBOOK, mode]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=50)
    assert done.stdout.split() == ["1.0"] * 5 + ["2.0"] * 5 + ["3.0"] * 5
    assert done.returncode == 0, done.stderr
