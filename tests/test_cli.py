import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tracejit import ops
from tracejit.cli import main
from tracejit.hlo.text.parser import parse_module

TEXT = """HloModule m
ENTRY main {
  x = f32[3] parameter(0)
  a = f32[3] sqrt(x), metadata={op_name="café"}
  b = f32[3] sqrt(x)
  ROOT c = f32[3] add(a, b)
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("twice.hlo").write_text(TEXT, encoding="utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_run_on_files_as_editors_save_them(encoding, capsys):
    Path("saved.hlo").write_bytes(TEXT.replace("  ", "\t").replace("\n", " \r\n").encode(encoding))
    np.save("x.npy", np.array([1, 4, 9], np.float32))
    assert main(["run", "saved.hlo", "x.npy", "--save", "out.npz"]) == 0
    assert capsys.readouterr().out == "result 0, f32[3]{0}, agrees with the evaluator's\n[2. 4. 6.]\n"
    assert np.load("out.npz")["arr_0"].tolist() == [2, 4, 6]


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (1.000001, 0), (1.01, 1), (np.nan, 1)])
def test_run_on_random_inputs_reports_a_difference(factor, status, monkeypatch, capsys):
    evaluate = ops.evaluate
    monkeypatch.setattr(ops, "evaluate", lambda *args: evaluate(*args) * np.float32(factor))
    assert main(["run", "twice.hlo"]) == status
    assert ("DIFFERS" in capsys.readouterr().out) == status


@pytest.mark.parametrize(("passes", "roots"), [("dce", 2), ("cse,dce", 1)])
def test_opt_runs_the_chosen_passes(passes, roots, capsys):
    assert main(["opt", "twice.hlo", "--passes", passes]) == 0
    entry = parse_module(capsys.readouterr().out).entry
    assert sum(node.op is ops.sqrt for node in entry.instructions) == roots


def test_export():
    assert main(["export", "twice.hlo"]) == 0
    assert "int twice(const float *in0, float *out0);" in Path("twice.h").read_text()
    assert b"twice\0" in Path("twice.o").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run bad.hlo", "bad.hlo:6:26: z is not defined"),
        ("run missing.hlo", "No such file"),
        ("run twice.hlo wide.npy", "argument 0 must have f32[3]{0}, not float64[3]"),
        ("run twice.hlo wide.npy wide.npy", "takes 1 arrays"),
        ("run twice.hlo objects.npy", "objects.npy is not an array of numbers"),
        ("run twice.hlo twice.hlo", "twice.hlo is not an array of numbers"),
        ("opt twice.hlo --passes magic", "there is no pass called 'magic'"),
    ],
)
def test_bad_input(arguments, message, capsys):
    Path("bad.hlo").write_text(TEXT.replace("(a, b)", "(a, z)"), encoding="utf-8")
    np.save("wide.npy", np.ones(3))
    np.save("objects.npy", np.array([None]))
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_info_and_clearing_the_cache(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path))
    Path(f"{'0' * 64}.tracejit").touch()
    assert main(["info"]) == 0
    lines = dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines())
    assert list(lines) == ["processor", "threads", "GPU", "cache"]
    assert lines["cache"].startswith(f"{tmp_path}, 1 files")
    command = [sys.executable, "-m", "tracejit", "cache", "clear"]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[1]).startswith(b"removed 1 files")
    assert [path.name for path in tmp_path.iterdir()] == ["twice.hlo"]
