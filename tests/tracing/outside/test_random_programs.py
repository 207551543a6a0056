"""Random programs that read and change outside state, called with arguments that alias at random."""

import collections
import textwrap
import types

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from tests.tracing.outside.test_guards import module_with
from tests.tracing.twins import compare, outcome

MIN_COMPILED = 0.8  # the share of calls that must not fall back

LISTS = st.sampled_from(["a", "b", "a", "b", "q", "L", "o.items"])
DICTS = st.sampled_from(["d", "e", "vars(o)"])
KEYS = st.sampled_from(["'k'", "'m'"])
INDICES = st.sampled_from(["0", "1", "-1", "-2", "n"])


def text(template, *parts):
    return st.tuples(*parts).map(lambda drawn: template.format(*drawn))


def one_of(*names):
    return st.sampled_from(names)


PLACES = st.one_of(
    one_of("n", "t", "G", "o.k", "p.k", "C.k", "x[0]", "y[-1]"),
    text("{}[{}]", LISTS, INDICES),
    text("{}[{}]", DICTS, KEYS),
)
NUMBERS = st.recursive(
    st.one_of(
        PLACES,
        one_of("0", "2", "0.5", "x.sum()", "rng.random()"),
        text("len({})", LISTS | DICTS),
        text("sum({})", LISTS),
        text("{}.get({}, 3)", DICTS, KEYS),
        text("{}.pop()", LISTS),
    ),
    lambda inner: text("({} {} {})", inner, one_of("+", "-", "*", "/", "//"), inner),
    max_leaves=3,
)
CONDITIONS = st.one_of(
    LISTS,
    one_of("a is b", "d is e", "x is y", "n", "n > 1", "t * n < 1", "hasattr(p, 'm')"),
    text("{} in {}", KEYS, DICTS),
    text("{} > 1", NUMBERS),
)
SIMPLE = st.one_of(
    text("{} {} {}", PLACES, one_of("=", "+="), NUMBERS),
    text("{}.append({})", LISTS, NUMBERS),
    text("{}.extend({})", LISTS, LISTS),
    text("{}.{}()", LISTS, one_of("reverse", "clear")),
    text("{}.{}({}, {})", DICTS, one_of("pop", "setdefault"), KEYS, NUMBERS),
    text("{} {} {}", one_of("x", "y", "x[1:]"), one_of("+=", "*="), NUMBERS | one_of("y[::-1]")),
    text("print({})", NUMBERS | LISTS),
    text("seen.append({})", NUMBERS),
    text("assert {}", CONDITIONS),
    one_of("a, b = b, a", "o.items = a", "L = b", "b = b[:]", "e = dict(d)", "p = o", "y = x", "d.update(e)"),
)


def block(statements):
    return st.lists(statements, min_size=1, max_size=3).map(
        lambda lines: textwrap.indent("\n".join(lines), " ")
    )


STATEMENTS = st.recursive(
    SIMPLE,
    lambda inner: st.one_of(
        text("if {}:\n{}\nelse:\n{}", CONDITIONS, block(inner), block(inner)),
        text("for _ in range({}):\n{}", one_of("2", "len(a) % 3"), block(inner)),
        text("try:\n{}\n{}:\n{}", block(inner), one_of("except Exception", "finally"), block(inner)),
    ),
    max_leaves=3,
)
# For each call: which pairs of arguments are one object, the lists' length, and the two scalars.
CALLS = st.tuples(st.sets(one_of(*"adoxL")), st.integers(1, 3), st.integers(0, 2), one_of(0.0, 0.75, 1.5))


def compiled_calls(statements, calls):
    """Asserts that the program does what CPython does, and counts the calls that compiled code served."""
    body = textwrap.indent("\n".join(["global G, L", "seen = []", *statements, "return seen"]), " ")
    source = f"G, L = 1, [1]\nclass C: k = 1\ndef f(a, b, q, d, e, o, p, x, y, n, t, rng):\n{body}"

    functions = []

    def story(jit):
        m = module_with(source)
        f, rng = jit(m.f), np.random.default_rng(0)
        functions.append(f)
        for same, length, n, t in calls:
            a, q, d, x = [t] * length, collections.deque([n] * length, 2), {"k": n}, np.arange(3.0)
            b = m.L if "L" in same else a if "a" in same else [n] * length
            o = types.SimpleNamespace(k=t, items=[2])
            e = d if "d" in same else {"m": t, "k": 1}
            p = o if "o" in same else m.C()
            y = x if "x" in same else x + 1
            state = a, b, q, d, e, o, p, x, y
            yield outcome(f, *state, n, t, rng), state, m.G, m.L, m.C.k, rng.random()

    compare(story, compiles=False)
    _, jitted = functions
    return len(calls) - jitted.cache_info().fallbacks


def test_programs_do_what_cpython_does_and_most_calls_compile():
    counts = collections.Counter()

    @given(st.lists(STATEMENTS, min_size=1, max_size=5), st.lists(CALLS, min_size=3, max_size=5))
    @example(["a.append(t)", "seen.append(b[-1])"], [(set(), 1, 0, 0.75), ({"a"}, 1, 0, 1.5)])
    def agrees(statements, calls):
        counts.update(made=len(calls), compiled=compiled_calls(statements, calls))

    agrees()
    assert counts["compiled"] >= MIN_COMPILED * counts["made"]
