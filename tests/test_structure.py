"""The shape of the source tree: layers, no import cycles, small folders, and maps that are complete."""

import ast
import graphlib
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "tracejit"
MAX_MODULES = 20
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


def dotted(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


PATHS = {dotted(path): path for path in sorted(SOURCE.rglob("*.py"))}
TREES = {name: ast.parse(path.read_bytes()) for name, path in PATHS.items()}


def imported(tree, package):
    """The modules of tracejit that any statement imports, in functions and under TYPE_CHECKING too."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            members = (f"{module}.{alias.name}" for alias in node.names)
            names.update(member if member in PATHS else module for member in members)
    return names & PATHS.keys()


IMPORTS = {name: imported(tree, dotted(PATHS[name].parent)) for name, tree in TREES.items()}


def layer_of(module):
    return f"{module}.__init__".split(".")[1]


@pytest.mark.parametrize(
    ("source", "module"),
    [
        ("import tracejit", "tracejit"),
        ("import tracejit.runtime.launch as launch", "tracejit.runtime.launch"),
        ("from tracejit import rules", "tracejit.rules"),
        ("from ..passes.pipeline import optimise", "tracejit.passes.pipeline"),
        ("def late(): from tracejit.stages import Lowered", "tracejit.stages"),
        ("if TYPE_CHECKING: from tracejit.stages import Lowered", "tracejit.stages"),
    ],
)
def test_each_form_of_import_is_seen(source, module):
    assert imported(ast.parse(source), "tracejit.hlo") == {module}


def test_no_imports_form_a_cycle():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == PATHS.keys()


def test_each_package_has_a_place_in_the_order():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == MAY_IMPORT.keys() - LEAVES


@pytest.mark.parametrize("layer", sorted(MAY_IMPORT))
def test_imports_go_one_way(layer):
    wrong = [
        f"{module} imports {target}"
        for module, targets in IMPORTS.items()
        for target in targets
        if layer_of(module) == layer and layer_of(target) not in MAY_IMPORT[layer]
    ]
    assert wrong == []


def test_no_folder_is_crowded():
    folders = {
        path.parent for top in ("tracejit", "tests", "benchmarks") for path in (ROOT / top).rglob("*.py")
    }
    assert [folder for folder in folders if len(list(folder.glob("*.py"))) > MAX_MODULES] == []


@pytest.mark.parametrize("package", [name for name, path in PATHS.items() if path.stem == "__init__"])
def test_a_package_s_docstring_names_all_that_it_holds(package):
    members = {name.rpartition(".")[2] for name in PATHS if name.rpartition(".")[0] == package}
    assert members - {"__main__", *re.findall(r"\w+", ast.get_docstring(TREES[package]) or "")} == set()


def test_modules_and_public_classes_have_docstrings():
    bare = [name for name, tree in TREES.items() if not ast.get_docstring(tree)]
    for name, tree in TREES.items():
        classes = [node for node in tree.body if isinstance(node, ast.ClassDef) and node.name[0] != "_"]
        bare += [f"{name}.{node.name}" for node in classes if not ast.get_docstring(node)]
    assert bare == []


def test_the_compiler_is_not_loaded_before_a_call():
    program = "import sys, tracejit; tracejit.jit(lambda x: x); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "tracejit" in loaded
    assert not {"numba", "llvmlite", "scipy", "tracejit.hlo.text.parser"}.intersection(loaded)
