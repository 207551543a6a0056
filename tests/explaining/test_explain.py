import logging
import re
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.signal

from tracejit import CompileError, FallbackWarning, RecompileWarning, ShapedArray, jit
from tracejit.jitted import MANY_COMPILATIONS
from tracejit.reasons import Reason

SCALE = 2.0


def centred_differences(x):
    e = np.exp(np.sin(x))
    d = e[2:] + e[1:-1] + e[:-2]
    return d - d.mean()


def configured(x, mode, settings):
    return x[: settings.count] * SCALE if mode == "scale" else x


def test_each_kernel_shows_its_lines_its_cost_and_what_keeps_it_apart():
    explanation = jit(centred_differences).explain(np.ones(10_000))
    first = explanation.kernels[0]
    assert [line for _, line in first.lines] == [centred_differences.__code__.co_firstlineno + 1]
    assert (first.flops, first.bytes_accessed, first.seconds) == (20_000, 160_000, None)
    assert "cost more than storing" in first.apart[2]
    assert "e = np.exp(np.sin(x))" in str(explanation)
    assert "a reduction has to end" in str(explanation)


def test_kernels_can_be_timed():
    def smooth(x):
        for _ in range(100):
            x[1:-1] = (x[2:] + x[:-2]) / 2

    kernels = jit(smooth).explain(np.ones(50)).timed().kernels
    assert all(kernel.seconds > 0 for kernel in kernels)
    assert any("loop at line" in "".join(kernel.inside) for kernel in kernels)


def test_explaining_runs_nothing_and_counts_nothing(capsys):
    @jit
    def effects(x, rng):
        x += rng.random(3)
        print(x)

    x, rng = np.zeros(3), np.random.default_rng(0)
    effects.explain(x, rng).timed()
    assert (x.any(), rng.random(), capsys.readouterr().out) == (False, np.random.default_rng(0).random(), "")
    assert not any(effects.cache_info())


def test_guards_have_the_users_names():
    text = str(jit(configured).explain(np.ones((4, 3)).T, "scale", settings=SimpleNamespace(count=2)))
    for guard in [
        "x: float64[3, 4] with strides (8, 24)",
        "mode: 'scale'",
        "settings.count: 2",
        "SCALE: any float",
    ]:
        assert f"\n  {guard}\n" in text


def test_a_shape_may_stand_for_an_array():
    assert "x: float32[5, 2]\n" in str(jit(centred_differences).explain(ShapedArray((5, 2), np.float32)))


def test_a_call_through_python_is_named():
    explanation = jit(lambda x: scipy.signal.lfilter([1.0], [1.0, 0.5], x * 2) + 1).explain(np.ones(9))
    assert "1 call through Python" in str(explanation)
    assert ["lfilter" in kernel.kind for kernel in explanation.kernels if kernel.is_host_call] == [True]


def test_a_fallback_has_its_line_and_a_remedy():
    @jit
    def doubled(table):
        return [x * 2 for x in table.values()]

    table, remedy = {object(): np.ones(3)}, Reason.OBJECT_TYPE.remedy
    explanation = doubled.explain(table)
    assert remedy in str(explanation) and "for x in table.values()" in str(explanation)
    with pytest.raises(CompileError, match="keys other than"):
        explanation.dot()
    with pytest.warns(FallbackWarning, match=remedy):
        doubled(table)


def test_the_remedy_belongs_to_the_reason():
    with pytest.warns(FallbackWarning, match=r"dtype object.*np\.asarray\(x, float\)"):
        jit(lambda x: x * 2)(np.ones(3, object))


def test_users_text_stays_text():
    def marked(x, label):
        return x + 1 if label == "<script>" else x  # "<b> & \"

    marked.__name__ = '<img src="x">'
    explanation = jit(marked).explain(np.ones(3), "<script>")
    assert set(re.findall(r"</?(\w+)", explanation._repr_html_())) == {"h4", "pre"}
    assert "&lt;script&gt;" in explanation._repr_html_()
    assert "<" not in explanation.dot()


@pytest.mark.parametrize("fused", [False, True])
def test_every_edge_of_a_graph_joins_two_of_its_nodes(fused):
    text = jit(centred_differences).explain(np.ones(10_000)).dot(fused)
    nodes = set(re.findall(r"^(\w+) \[label", text, re.MULTILINE))
    assert set().union(*re.findall(r"(\w+) -> (\w+)", text)) == nodes
    assert ("subgraph" in text, text.count("{")) == (fused, text.count("}"))


def test_each_compilation_is_logged_with_its_cause(caplog):
    function, settings = jit(configured), SimpleNamespace(count=2)
    with caplog.at_level(logging.INFO, "tracejit"):
        function(np.ones(3), "scale", settings)
        function(np.ones(3), "scale", settings)
        function(np.ones(4, np.float32), "scale", settings)
        settings.count = 3
        function(np.ones(4, np.float32), "scale", settings)
        function(np.ones(4, np.float32), "keep", settings)
    assert [record.getMessage().removeprefix("compiling configured: ") for record in caplog.records] == [
        "first call",
        "x was float64[3], and is now float32[4]",
        "settings.count was 2, and is now 3",
        "mode was 'scale', and is now 'keep'",
    ]


class Slotted:
    __slots__ = ("names", "rate")


def inspecting(x, settings, options, *rest):
    if settings.rate > 0 and "a" in settings.names:
        x = x * len(rest) + options.get("shift", 0)
    return x / 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("settings.rate = -1.0", r"gt\(settings.rate, 0\) was true, and is now False"),
        ("settings.names = {'b'}", r"'a' in settings.names was True, and is now False"),
        ("settings.rate = 1", "settings.rate changed"),
        ("args[2] = {'shift': 1}", r"options was without 'shift', and is now \{'shift': 1\}"),
        ("args.append(1)", r"the arguments were \(x, .*, argument 3\), and are now \(x, .*, argument 4\)"),
        ("args[3] = 'b'", r"argument 3 was 'a', and is now 'b'"),
        ("args[0] = np.ones(6)[::2]", r"x was float64\[3\], and is now float64\[3\] with strides \(16,\)"),
        ("np.seterr(all='raise')", "NumPy's error state changed"),
    ],
)
def test_the_guard_that_fails_is_named(caplog, change, cause):
    function, settings = jit(inspecting), Slotted()
    settings.rate, settings.names = 0.5, {"a"}
    args = [np.ones(3), settings, {}, "a"]
    function(*args)
    with caplog.at_level(logging.INFO, "tracejit"), np.errstate():
        exec(change)
        function(*args)
    assert re.fullmatch(f"compiling inspecting: {cause}", caplog.records[0].getMessage())


def test_a_long_chain_of_reads_can_be_described():
    def last(x, node):
        while node.next:
            node = node.next
        return x * node.size

    node = None
    for _ in range(600):
        node = SimpleNamespace(next=node, size=2)
    assert f"node{'.next' * 599}.size: 2" in str(jit(last).explain(np.ones(3), node))


def test_a_function_that_keeps_compiling_warns_once():
    function = jit(lambda samples: samples + 1)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for size in range(MANY_COMPILATIONS + 3):
            assert function(np.zeros(size)).sum() == size
    assert [(each.category, each.filename) for each in seen] == [(RecompileWarning, __file__)]
    assert "samples was float64[30], and is now float64[31]" in str(seen[0].message)
