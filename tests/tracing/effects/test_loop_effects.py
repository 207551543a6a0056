"""Draws and prints in rolled loops and under branches on data."""

import io
import threading

import numpy as np
import pytest

import tracejit
from tests.rules.harness import check, program

X = np.linspace(0.1, 1, 5)

METROPOLIS = """
x, hits = 0.0, 0
for i in range(3000):
    y = x + b.normal(0, a[0])
    if y * y < x * x or b.random() < 0.3:
        x, hits = y, hits + 1
x, hits
"""


def each_step(step):
    return f"s = 0.0\nfor i in range(300):\n    s = s * 0.5 + {step}\ns, b.random(2)"


DRAWS = [
    METROPOLIS,
    each_step("b.uniform(-1, i) + b.exponential(scale=2) + b.standard_normal() + b.standard_exponential()"),
    each_step("b.normal(a, 1.0) + b.random(5) + b.random() + b.poisson(i) + b.choice(5, p=a / a.sum())"),
    "for i in range(300):\n    b.random()\n    b.random(2)\n    b.random()\na + b.random()",
    "u = b.random()\nwhile True:\n    u += 1\n    if b.random() < 0.01:\n        break\nu, b.normal()",
    "b.normal(a * 2, a.sum()) + b.random(5)",
    "s = a[0]\nif s > 0:\n    s = b.random()\nif s > 2:\n    s = b.random()\ns",
    "s = 0\nfor i in range(300):\n    s = b.normal(s, 1) + a[0] * (i > 0) if i % 2 else int(s > 0)\ns",
]


def compiled(source, *args):
    function = tracejit.jit(program(source), strict=True)
    assert "for " not in source or " while(" in function.lower(*args).as_text()
    assert len(function.lower(*args).as_text().splitlines()) < 600
    return function


def assert_same_draws(source, make):
    ours, theirs = make(1), make(1)
    function = compiled(source, X, ours)
    for _ in range(2):
        with np.printoptions(floatmode="unique"):
            assert repr(function(X, ours)) == repr(program(source)(X, theirs))
        assert ours.random() == theirs.random()
    assert not function.cache_info().fallbacks
    short = program(source.replace("300", "21"))
    assert check(lambda a: short(a, make(1)), X, compiled=False)


@pytest.mark.parametrize("source", DRAWS)
def test_draws_follow_numpys_stream(source):
    assert_same_draws(source, np.random.default_rng)


@pytest.mark.parametrize(
    ("make", "step"),
    [
        (np.random.default_rng, "b.integers(i + 1) + b.integers(-5, 2**40) + b.integers(i, 400, size=2)[0]"),
        (
            np.random.RandomState,
            "b.randint(i + 1) + b.randint(-5, 2**40) + b.randn() + b.uniform(1, -i) + b.rand()",
        ),
        (
            np.random.RandomState,
            "b.normal(i, 3) + b.randn(2, 1) + b.gamma(2) + b.normal(size=3) + b.randint(9, size=3)",
        ),
        (
            np.random.default_rng,
            "b.integers(9, size=(2, 3)) + b.uniform(0, i, 3) + b.standard_normal((1, 1))",
        ),
    ],
)
def test_integers_and_the_legacy_stream(make, step):
    assert_same_draws(each_step(step), make)


@pytest.mark.parametrize("step", ["b.normal(0, 200 - i)", "b.poisson(200 - i)", "b.random() + a[i // 50]"])
def test_a_failed_call_puts_the_generator_back(step):
    ours, theirs, source = np.random.default_rng(1), np.random.default_rng(1), each_step(step)
    for function, generator in ((compiled(source, X, ours), ours), (program(source), theirs)):
        with pytest.raises((ValueError, IndexError)):
            function(X, generator)
    assert ours.random() == theirs.random()


def test_native_draws_wait_for_the_generators_lock():
    generator = np.random.default_rng(1)
    function = compiled("for i in range(300):\n    b.random()\na + 1", X, generator)
    function(X, generator)
    thread = threading.Thread(target=function, args=(X, generator))
    with generator.bit_generator.lock:
        thread.start()
        thread.join(0.05)
        assert thread.is_alive()
    thread.join()
    assert generator.random() == np.random.default_rng(1).random(601)[-1]


def test_a_draw_whose_shape_changes_is_not_rolled():
    source = "s = 0\nfor i in range(6):\n    s += b.random(i + 1)[-1]\ns"
    got = tracejit.jit(program(source), strict=True)(X, np.random.default_rng(1))
    assert got == program(source)(X, np.random.default_rng(1))


PROGRESS = """
print("start")
for step in range(500):
    a = a * 0.99
    if step % 100 == 0:
        print(f"{step:4d} {a[0]:.3e}", a, sep="|", file=b)
    assert c is None or a[0] > c
print("end", a[1])
a
"""


@pytest.mark.parametrize("limit", [None, 0.0, 0.01])
def test_prints_come_once_and_in_order(capsys, limit):
    outputs = []
    for function in (program(PROGRESS), compiled(PROGRESS, X, None, limit)):
        try:
            function(X, None, limit)
        except AssertionError:
            print("failed")
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]


def test_a_program_that_cannot_fail_prints_as_it_goes():
    class Watcher(io.StringIO):
        def write(self, text):
            seen.append(a[0])

    a, seen = np.zeros(100), []
    compiled("for i in range(300):\n    a += 1\n    print(end='.', file=b)\nNone", a, Watcher())(a, Watcher())
    assert len(seen) == 300 and seen[0] < seen[-1]
