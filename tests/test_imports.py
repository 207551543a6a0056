import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "tracejit"
LEAVES = {"device_arrays", "errors", "locks", "reasons", "settings", "signals"}
CHAINS = (
    ["hlo", "ops", "analysis", "passes", "codegen", "runtime"],
    ["hlo", "ops", "analysis", "rules", "tracing"],
)
MAY_IMPORT = {leaf: {"errors", "reasons"} for leaf in LEAVES} | {
    layer: {*chain[: position + 1], *LEAVES} for chain in CHAINS for position, layer in enumerate(chain)
}
MAY_IMPORT["explaining"] = {*MAY_IMPORT, "explaining", "stages"}
MAY_IMPORT["testing"] = {"comparison", "errors", "jitted", "perturbation", "testing"}


def imported_layers(source, package):
    """The (line, layer) of each import from tracejit, those in functions included."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            continue
        for top, layer, *_ in (f"{name}.__init__".split(".") for name in names):
            if top == "tracejit":
                yield node.lineno, layer


@pytest.mark.parametrize(
    ("source", "layer"),
    [
        ("import tracejit", "__init__"),
        ("import tracejit.runtime.launch as launch", "runtime"),
        ("from tracejit import rules", "rules"),
        ("from ..passes.cse import run", "passes"),
        ("def late(): from tracejit.stages import Lowered", "stages"),
    ],
)
def test_each_form_of_import_is_seen(source, layer):
    assert list(imported_layers(source, "tracejit.hlo")) == [(1, layer)]


def test_each_package_has_a_place_in_the_order():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == MAY_IMPORT.keys() - LEAVES


@pytest.mark.parametrize("layer", sorted(MAY_IMPORT))
def test_imports_go_one_way(layer):
    paths = [SOURCE / f"{layer}.py"] if layer in LEAVES else sorted((SOURCE / layer).rglob("*.py"))
    wrong = [
        f"{path.relative_to(ROOT)}:{line} imports {target}"
        for path in paths
        for line, target in imported_layers(path.read_bytes(), ".".join(path.parent.relative_to(ROOT).parts))
        if target not in MAY_IMPORT[layer]
    ]
    assert wrong == []


def test_the_compiler_is_not_loaded_before_a_call():
    program = "import sys, tracejit; tracejit.jit(lambda x: x); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "tracejit" in loaded
    assert not {"numba", "llvmlite", "scipy"}.intersection(loaded)
