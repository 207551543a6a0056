"""Lists that are appended to in rolled loops."""

import tracemalloc

import numpy as np
import pytest

import tracejit
from tests.rules.harness import check, program

X = np.linspace(0.1, 1, 5)

LOOPS = {
    "counted": "for i in range(1200):\n    a = a * 0.5 + 1\n    xs.append(ITEM)",
    "sometimes": "for i in range(1200):\n    a = a * 0.5 + 1\n    if i % 100 == 0:\n        xs.append(ITEM)",
    "breaks": "for i in range(10**9):\n    a = a * 0.9\n    if a[0] < 0.01: break\n    xs.append(ITEM)",
    "converges": "i = 0\nwhile a[0] > 0.01:\n    a, i = a * 0.9, i + 1\n    xs.append(ITEM)",
}


def assert_rolled(source, *args):
    text = tracejit.jit(program(source), strict=True).lower(*args).as_text()
    assert "effect.put" in text and len(text.splitlines()) < 900
    assert check(program(source.replace("1200", "40").replace("% 100", "% 7")), *args, compiled=True)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(
    ("item", "result"),
    [
        ("a[0]", "np.array(xs), len(xs), xs[-1], xs[0], sum(xs), max(xs), np.mean(xs), xs"),
        ("a.copy()", "a, xs, np.stack(xs), np.stack(xs, 1), np.concatenate(xs), np.mean(xs, axis=0)"),
        ("(i, float(a[1]), a * 2, 'tag')", "xs, xs[-1][:2]"),
    ],
)
def test_items_and_their_uses(loop, item, result):
    assert_rolled(f"xs = []\n{LOOPS[loop].replace('ITEM', item)}\n{result}", X)


@pytest.mark.parametrize(
    "source",
    [
        "np.array([a * i for i in range(1200)]).T[:, -1]",
        "xs = [a]\nfor i in range(1200):\n    xs.append(xs[-1] * 0.5 + 1)\nnp.array(xs)[::2]",
        "xs = [0.0, 1.0]\nfor i in range(2, 1200):\n    xs.append(xs[i - 1] - xs[i - 2] * a[0])\nxs",
        "xs, s = [], 0\nfor i in range(1200):\n    xs.append(s)\n    s = s + a[1]\nxs, np.array(xs)",
        "xs = []\nfor i in range(1200):\n    a = a + 1\n    xs.append(a)\na, np.array(xs)",
        "xs = []\nfor i in range(1200):\n    a = a + 1\n    xs += [[i, a[0]], {'a': a}]\nxs",
        *(f"xs = []\n{loop.replace('ITEM', '(i, a)')}\na[1:], xs, a" for loop in LOOPS.values()),
        "xs = []\nfor i in range(1200):\n    a += 1\n    xs.append(a.copy())\nnp.vstack(xs)",
        "xs = []\nfor i in range(1200):\n    if xs and xs[-1] > 9: break\n    xs.append(a[4] * i)\nxs",
        "xs = [i * a[0] for i in range(1200) if i * a[1] > 3]\nnp.array(xs).max(), [x + 1 for x in xs]",
        "xs = [a * i for i in range(1200) if a[0] > i + 1]\nxs, len(xs), not xs",
        "ys = []\nfor j in range(7):\n    ys.append(np.array([a[0] * i + j for i in range(1200)]))\nys",
        "xs = []\nfor j in range(7):\n    for i in range(1200): xs.append(a[0] * i + j)\nnp.array(xs) * 2",
    ],
)
def test_typical_programs(source):
    assert_rolled(source, X)


@pytest.mark.parametrize(
    "source",
    [
        "for i in range(99):\n    a += 1\n    xs.append(a)\nnp.array(xs)",
        "for i in range(99):\n    xs.append(a)\n    a += 1\nxs",
        "for i in range(99):\n    a = a + 1\n    xs.append(a)\na += 1\nnp.array(xs)",
        "for i in range(99):\n    a = a + 1\n    xs.append(a)\na, xs",
        "for i in range(99):\n    a = a + 1\n    xs.append(a)\na, xs[-1]",
        "for i in range(99):\n    a = a + 1\n    xs.append(a)\na is xs[-1]",
        "for i in range(99):\n    xs.append(a)\n    a = a + 1\nxs",
        "for i in range(99):\n    a = a + 1 if i % 3 else a\n    xs.append(a)\nxs",
        "u = a + 1\nfor i in range(99):\n    u += 1\n    u, a = a * 1, a + u\n    xs.append(u)\nnp.array(xs)",
        "for i in range(99):\n    xs.append(a * i)\n    xs[-1][0] = 7\nnp.array(xs)",
        "for i in range(99):\n    row = [a[0] * i]\n    xs.append(row)\n    row[0] += 1\nxs",
        "for i in range(99):\n    xs.append(a[0] * i * i)\nxs.pop(), xs[3:5], xs + [1], xs.copy()",
        "for j in range(7):\n    old, xs = xs, [a[0] * i + j for i in range(99)]\nold, xs",
        "xs = [1]\nfor x in xs:\n    if len(xs) < 9:\n        for i in range(99): xs.append(a[0] * i * i)\nx",
    ],
)
def test_aliases_and_other_uses_are_as_in_python(source):
    assert check(program(f"xs = []\n{source}"), X)


@pytest.mark.parametrize("scale", [1, -1])
def test_an_append_under_a_branch(scale):
    assert check(
        program("if a[0] > 0:\n    b.append(a * 2)\nb.append(1)\nlen(b)"), X * scale, [0], compiled=True
    )


@pytest.mark.parametrize(
    "source",
    [
        "sum(a[i % 5] * i for i in range(COUNT))",
        "sum((a * i for i in range(COUNT) if a[0] * i > 2), a)",
        "sum(float(a[1]) / (i + j) for i in range(COUNT) for j in range(1, 9))",
        "math.prod(1 + a[0] / i for i in range(1, COUNT))",
    ],
)
def test_reductions_of_generator_expressions_are_rolled(source):
    assert " while(" in tracejit.jit(program(source.replace("COUNT", "10**6"))).lower(X).as_text()
    assert check(program(source.replace("COUNT", "300")), X, compiled=True)


def test_a_list_cannot_be_an_array_without_a_copy():
    check(program("np.array([a * i for i in range(300)], copy=False)"), X, compiled=True)


def test_a_list_from_outside_and_a_run_time_count():
    plain = program("for i in range(c):\n    b.append(b[-1] + a[0] * i)\nlen(b)")
    function, ours, theirs = tracejit.jit(plain, strict=True), [1.0], [1.0]
    for count in (3000, 2000, 0, 1, 700, 5):
        assert function(X, ours, count) == plain(X, theirs, count)
    assert repr(ours) == repr(theirs)
    assert function.cache_info().misses <= 4 and not function.cache_info().fallbacks


def test_a_failed_call_appends_only_once():
    plain = program("for i in range(3000):\n    b.append(a[i // 100])\nNone")
    with pytest.raises(IndexError):
        tracejit.jit(plain, strict=True)(X, items := [])
    assert len(items) == 500


def test_memory_follows_the_real_length():
    source = f"xs = []\n{LOOPS['breaks'].replace('ITEM', 'a * 2')}\nnp.array(xs)"
    function, a = tracejit.jit(program(source), strict=True), np.full(1000, 0.1)
    function(a)
    tracemalloc.start()
    result = function(a)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * result.nbytes
