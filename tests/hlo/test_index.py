"""The index algebra against plain integers."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracejit.hlo.index import Index, linear, pick, variable

COUNTERS = [variable("i", 0, 5), variable("j", 0, 3), variable("k", -2, 4)]
i, j, k = map(Index.of, COUNTERS)

# Each operation on indices, and on integers. `n` is a small positive number.
OPERATIONS = {
    "add": (lambda n, a, b, c: a + b,) * 2,
    "subtract": (lambda n, a, b, c: a - b,) * 2,
    "shift": (lambda n, a, b, c: a - n,) * 2,
    "reverse": (lambda n, a, b, c: n - a,) * 2,
    "scale": (lambda n, a, b, c: a * (n - 4),) * 2,
    "divide": (lambda n, a, b, c: a // n,) * 2,
    "modulo": (lambda n, a, b, c: a % n,) * 2,
    "flatten": (lambda n, a, b, c: linear([(a, n), (b, 1)]), lambda n, a, b, c: a * n + b),
    "rejoin": (lambda n, a, b, c: linear([(a // n, n), (a % n, 1), (b, 1)]), lambda n, a, b, c: a + b),
    "clamp": (lambda n, a, b, c: a.clamp(n - 4, n), lambda n, a, b, c: min(max(a, n - 4), n)),
    "pick": (lambda n, a, b, c: pick(a - n, b, c), lambda n, a, b, c: b if a >= n else c),
}
# A step names its operands by how far back they were made.
_back = st.integers(1, 4)
steps = st.tuples(st.sampled_from(list(OPERATIONS)), st.integers(1, 12), _back, _back, _back)


def run(program, inputs):
    values, plain = [inputs[0] * 4 + inputs[1], *inputs], isinstance(inputs[0], int)
    for name, n, *operands in program:
        values.append(OPERATIONS[name][plain](n, *(values[-back] for back in operands)))
    return values[-1]


def value_of(index, point):
    """Evaluates an index as the generated code would, and checks every bound on the way."""
    total = index.constant
    for atom, factor in index.terms.items():
        x, *others = [value_of(argument, point) for argument in atom.arguments] or [point[atom]]
        if atom.kind in ("div", "mod"):
            assert x >= 0
            x = divmod(x, atom.detail)[atom.kind == "mod"]
        elif atom.kind == "clamp":
            x = min(max(x, atom.detail[0]), atom.detail[1])
        elif atom.kind == "pick":
            x = others[x < 0]
        assert atom.low <= x <= atom.high
        total += factor * x
    assert index.low <= total <= index.high
    return total


def points(counters):
    for values in itertools.product(*(range(counter.low, counter.high + 1) for counter in counters)):
        yield dict(zip(counters, values))


@settings(max_examples=10 * settings().max_examples)
@given(st.lists(steps, min_size=1, max_size=6))
def test_simplifying_keeps_values_and_bounds(program):
    index = run(program, [i, j, k])
    for point in points(COUNTERS):
        assert value_of(index, point) == run(program, list(point.values()))


@settings(max_examples=10 * settings().max_examples)
@given(st.lists(steps, min_size=1, max_size=6), st.integers(0, 5), st.integers(0, 5), st.integers(0, 3))
def test_substituting_narrower_values_keeps_values(program, a, b, fixed):
    narrow, outer = variable("i", min(a, b), max(a, b)), variable("m", 0, 3)
    values = dict(zip(COUNTERS, [Index.of(narrow), Index(fixed), 4 - Index.of(outer) * 2]))
    index = run(program, [i, j, k]).substitute(values.get)
    assert index.variables <= {narrow, outer}
    for point in points([narrow, outer]):
        assert value_of(index, point) == run(program, [point[narrow], fixed, 4 - 2 * point[outer]])


@pytest.mark.parametrize(
    ("index", "text"),
    [
        ((i * 4 + j) // 4, "i"),
        ((i * 4 + j) % 4, "j"),
        ((i * 4 + j) // 8, "div(i, 2)"),
        ((i * 5 + j) // 2 // 3, "div(5*i + j, 6)"),
        (linear([(i // 4, 32), (i % 4, 8)]), "8*i"),
        (i.clamp(0, 5), "i"),
        (i.clamp(7, 9), "7"),
        (pick(k + 2, i, j), "i"),
        (pick(k - 5, i, j), "j"),
        (pick(k, i, i) - i, "0"),
    ],
)
def test_what_the_bounds_settle_disappears(index, text):
    assert repr(index) == text
