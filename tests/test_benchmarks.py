import json
import os
import re
import subprocess
import sys
import threading
import warnings
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import measure, spelling
from benchmarks.__main__ import main
from benchmarks.contenders import CONTENDERS, Runner
from benchmarks.measure import Case, Measurement, WrongResult
from benchmarks.report import report
from benchmarks.workloads import WORKLOADS, Workload
from tracejit.comparison import snapshot


def vector(rng, size):
    return (rng.random(8),)


def accumulate(x):
    x += 1
    return x * 2


def hang(x):
    threading.Event().wait()


def crash(x):
    os._exit(1)


def refuse(x):
    raise ValueError("not\nthis one")


def uncompilable(x):
    return threading.Event().wait(0)


@pytest.fixture(autouse=True)
def fewest_calls(monkeypatch):
    monkeypatch.setattr(measure, "MIN_SECONDS", 0)


def test_the_command_reports_progress_tables_and_json(tmp_path, capsys):
    case, path = "reduction/masked_softmax/small", tmp_path / "times.json"
    assert main(["-k", "softmax", "--sizes", "small", "--peers", "", "--json", str(path)]) == 0
    tables, progress = capsys.readouterr()
    assert [line.split(":")[0] for line in progress.splitlines()] == [
        f"tracejit 1/1 {case}",
        f"numpy 1/1 {case}",
    ]
    assert re.search(r"^reduction +1 of 1 +[\d.e-]+x$", tables, re.MULTILINE)
    ours = json.loads(path.read_text())["tracejit"][case]
    assert {field for field, value in ours.items() if value} == {"seconds", "first_seconds"}


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--sizes", "huge"], "'huge' is not one of small, medium, large"),
        (["--peers", "cython"], "'cython' is not one of jax"),
        (["-k", "nothing"], "has 'nothing' in its"),
        (["--patience", "0"], "must be a positive number"),
        (["--json", "."], "is not a file"),
    ],
)
def test_a_bad_option_is_named(argv, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    assert message in capsys.readouterr().err


def test_a_hang_a_crash_or_a_refusal_costs_only_its_program():
    cases = {
        Case("test", function.__name__, size): Workload("test", function, vector)
        for function in (hang, crash, refuse, accumulate)
        for size in ("small", "large")
    }
    assert [outcome.error for _, outcome in measure.measure_all("numpy", cases, patience=2)] == [
        "no result in 2 s",
        "not tried after size small: no result in 2 s",
        "its process crashed",
        "not tried after size small: its process crashed",
        *["ValueError: not this one"] * 2,
        *[None] * 2,
    ]


def inaccurate(function, args):
    return lambda: function(*args) + 1e-6


def writes_nothing(function, args):
    return lambda: function(*snapshot(args))


def remembers(function, args):
    first = function(*snapshot(args))
    return lambda: (function(*args), first)[1]


@pytest.mark.parametrize(
    ("cheat", "part"), [(inaccurate, "result"), (writes_nothing, "arguments"), (remembers, "result")]
)
def test_a_wrong_contender_gets_no_time(cheat, part, monkeypatch):
    def contender(function, args):
        return Runner(cheat(function, args), lambda result: (result, args))

    monkeypatch.setitem(CONTENDERS, "cheat", contender)
    with pytest.raises(WrongResult, match=f"^..{part}.*values differ"):
        measure.measure("cheat", Workload("test", accumulate, vector), "small")


def test_a_fallback_is_measured_with_its_cause():
    with warnings.catch_warnings(action="ignore"):
        outcome = measure.measure("tracejit", Workload("test", uncompilable, vector), "small")
    assert "uncompilable is not compiled" in outcome.fallback


@pytest.mark.parametrize("apart", ["scalar", "held_out"])
def test_means_show_their_coverage_and_keep_some_families_apart(apart):
    cases = [Case(family, name, "small") for family, name in zip(["loop"] * 3 + [apart], "abcd")]
    columns = {
        "tracejit": [
            Measurement(1),
            Measurement(1, fallback="why"),
            Measurement(error="bad"),
            Measurement(1),
        ],
        "numpy": [Measurement(8), Measurement(2), Measurement(1), Measurement(500)],
        "numba": [Measurement(0.5), Measurement(error="refused"), Measurement(1), Measurement(0.004)],
    }
    text = report({contender: dict(zip(cases, column)) for contender, column in columns.items()})
    assert {
        "array programs, all 1 of 3 4.00x (2 of 3) 0.50x (1 of 3) 1.00x (2 of 3)",
        f"{apart} 1 of 1 500.00x 0.004x 0.004x",
        "loop/b/small (not compiled) 1.0 s 2.0 s - 2.00x - 2.00x",
        "loop/b/small ran as plain NumPy: why",
        "numba has no time for loop/b/small: refused",
        "FAILED loop/c/small: bad",
    } <= {" ".join(line.split()) for line in text.splitlines()}


def test_each_spelling_is_timed_beside_the_original(capsys):
    assert spelling.main(["-k", "time_slots", "--size", "small", "--spellings", "while", "swapped"]) == 0
    assert re.search(r"^varied/time_slots +[\d.]+ .?s +- +[\d.]+x$", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.filterwarnings("ignore::tracejit.FallbackWarning")
def test_a_spelling_that_is_not_compiled_gets_no_time(monkeypatch, capsys):
    monkeypatch.setattr(spelling, "respelled", lambda *_: lambda *args: uncompilable(args))
    assert spelling.main(["-k", "time_slots", "--size", "small", "--spellings", "named"]) == 1
    assert "FAILED varied/time_slots, named" in capsys.readouterr().out


def test_each_array_program_has_a_jax_port():
    pytest.importorskip("jax")
    from benchmarks.jax_ports import PORTS

    assert PORTS.keys() == {
        name for name, workload in WORKLOADS.items() if workload.family not in ("scalar", "slices", "varied")
    }


def test_the_chart_has_a_bar_for_each_contender_that_ran_a_family(tmp_path):
    pytest.importorskip("matplotlib")
    from benchmarks.chart import draw

    cases = [Case("loop", "a", "small"), Case("loop", "b", "small"), Case("<odd>", "c", "small")]
    seconds = {"tracejit": [1, 1, 1], "numpy": [2, 8, 5], "jax": [1, 4, None]}
    draw({name: dict(zip(cases, map(Measurement, row))) for name, row in seconds.items()}, tmp_path / "a.svg")
    texts = [node.text for node in ElementTree.parse(tmp_path / "a.svg").iterfind(".//{*}text")]
    assert [text for text in texts if text.endswith("x")] == ["4.0x", "2.0x", "5.0x", "jax"]
    assert "<odd>" in texts


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("ablation -k elementwise/black_scholes --size small", r"\nfusion +1 +[\d.]+x"),
        ("sweep -k ^cumsum$ --sizes 2000 --dtypes float64 --layouts contiguous", r"[\d.]+x"),
    ],
)
def test_other_commands_print_their_figures(command, expected):
    module, *options = command.split()
    run = [sys.executable, "-m", f"benchmarks.{module}", *options]
    done = subprocess.run(run, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert re.search(expected, done.stdout), done.stderr
