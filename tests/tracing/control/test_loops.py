"""Python's loops and branches: which of them roll, and that they keep their meaning."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracejit
from benchmarks.workloads import WORKLOADS
from tests.rules.harness import assert_refused, check, program
from tests.tracing.control import loop_programs
from tracejit import ops
from tracejit.comparison import difference

RISING = np.arange(60.0) % 7
FALLING = 6 - RISING


def lines(source):
    """A program whose lines are separated by `|`, with one space after it for each level of indentation."""
    return program(source.replace("|", "\n"))


def hlo(function, *args):
    return tracejit.jit(function, strict=True).lower(*args).as_text()


@given(st.randoms(use_true_random=True), st.integers(0, 1000))
def test_a_drawn_program_does_what_python_does(source, seed):
    check(program(loop_programs.source(source)), *loop_programs.arguments(seed), may_refuse=True)


def test_nearly_all_drawn_programs_compile():
    programs = (program(loop_programs.source(random.Random(seed))) for seed in range(30))
    assert sum(check(each, *loop_programs.arguments(0), may_refuse=True) for each in programs) >= 27


ROLLED = {
    "range": "s = 0|for i in range(3, 300, 2):| s += a[i % 60] * i|s",
    "range of data": "s = 0|for i in range(int(a[0]), int(b[0]), -1):| s += i|s",
    "rows": "s = np.zeros(1)|for row in np.tile(a, 5).reshape(300, 1):| s = s + row|s",
    "enumerate": "s = 0|for i, x in enumerate(a, 1):| s += i * x + x * x|s",
    "zip": "s = 0|for x, y in zip(a, b):| s += x * y + x * x|s",
    "reversed": "s = 0|for x in reversed(a):| s = (s * 3 + x) % 11|s",
    "while": "while a.sum() < 1000:| a = a + b|a",
    "nested": "for i in range(30):| for j in range(i):|  a[j] += b[i]|a",
    "break and else": "for i in range(60):| if a[i] > b[0]:|  break|else:| i = None|i",
    "continue": "n = 0|for x in a:| if x < 3:|  continue| n += 1|n",
    "return": "for i, x in enumerate(a):| if x > b[0]:|  return i, x|-1",
    "filling": "v = np.ndarray(300, np.int8)|for i in range(300):| v[i] = a[i % 60]|v",
    "swap": "for i in range(101):| a += b[::-1] % 2| a, b = b, a|a, b",
    "count": "import itertools|for n in itertools.count(2, 3):| a = a + 1| if a[0] > 90:|  break|n, a",
    "selection": "s = 0|for x in a[b > 2]:| s = (s * 3 + x) % 11|s",
    "moving slice": "s = 0|for x in a[int(b[0]) : 50]:| s = (s * 3 + x) % 11|s",
    "tuple": "s = 0|for i in range(100):| s += (1, a[0], 2.5, True)[i % 4] * [3, 4][-(i % 2)]|s",
    "shrinking": "v = a + 0|for i in range(50):| v = (v[1:] + 2 * v[:-1]) % 7|v",
    "shrinking view": "v = a + 0|while len(v) > b[0] + 1:| v[0] += v[1]| v[1] = v[0]| v = v[1:]|v.sum()",
    "shrinking rows": "v = np.outer(a, b[:3])|for i in range(59):| v = (v[1:] + 2 * v[:-1]) % 7|v",
    "growing": "v = a[:2]|for i in range(70):| v = np.concatenate([v, v[-1:] + b[0]])|v",
}


@pytest.mark.parametrize("name", ROLLED)
def test_a_loop_is_rolled(name):
    function = lines(ROLLED[name])
    assert " while(" in hlo(function, RISING, FALLING)
    check(function, RISING, FALLING)
    check(function, FALLING, RISING, compiled=False)


MEANINGS = {
    "yielded array": "def g():| v = a + 1| yield v| if a[0] > 2:|  v = a * 2| v += 1| yield v|list(g())",
    "yielded in a loop": "def g():| v = a + 1| yield v| while v[0] < 5:"
    "|  v = v + 1| v += 1| yield v|list(g())",
    "written after a join": "v = a if a[0] > 2 else b|v += 1|v",
    "one view twice": "v = w = c = a[1:] if a[0] > 2 else a[:-1]|for i in range(300):"
    "| v = w = b[i % 9 : i % 9 + 2]|v is w, c",
    "zero trips": "v = a|for i in range(int(a[0])):| v = v + 1|v[0] = 9|v",
    "alias of the first": "v = w = a + 1|for i in range(300):| v += 1| v = v % 5|v, w",
    "alias of the last": "w = None|for i in range(int(a[0])):| a = a + 1| w = a[::2]|a += 1|a, w",
    "resized alias": "v = w = a + 0|for i in range(50):| v[1] += 1| w = v = v[1:] + v[:-1] % 2|v += 1|v, w",
    "resized view": "v = a + 0|for i in range(50):| v = v[1:] + v[:-1] % 2"
    "| w = v[:2]| v[0] = i|w += 1|v, w + 0",
    "view of a kept array": "v = w = a + 0|for i in range(50):| v[1] += v[0] % 3| v = v[1:]|w",
    "doubling": "v = a[:1]|for i in range(9):| for j in range(300):"
    "|  v = v + 1| v = np.concatenate([v, v])|v",
    "late closure": "fs = []|for i in range(6):| fs.append(lambda: i + a[0])|[f() for f in fs]",
    "cell": "n = 0|def up():| nonlocal n| n += 1|while n < a[0]:| up()|n",
    "default of a closure": "v = a + 1|def f(w=v):| w += 1|if a[0] > 2:| v = a * 2|f()|v",
    "bound method": "v = a + 1|fill = v.fill|if a[0] > 2:| v = a * 2|fill(3)|v",
    "flat": "v = a + 1|flat = v.flat|if a[0] > 2:| v = a * 2|flat[0] = 9|v",
    "shared list": "p = [0]|q = p if a[0] > 2 else [1]|q[0] += 5|p, q",
    "list made in a loop": "p = q = [0]|for i in range(int(a[0])):| p[0] += 1| p = [p[0]]|p, q",
    "finally": "n = 0|for x in a:| try:|  if x > 4:|   break| finally:|  n += 1|n",
    "handler": "n = 0|for i in range(300):| try:|  n += {}[0]| except KeyError:|  n += a[0]|n",
    "rows that are written": "s = 0|for i, x in enumerate(a):| a[(i + 1) % 60] += x % 3| s += x|s",
    "iterated array rebound": "s = 0|v = a + 1|for x in v:| v[-1] += 1| v = v % 4| s += x|s, v",
    "types": "x = 1|for y in a:| x = 2.0 if y > 5 else True if y > 4 else x|x, x + np.int8(1), type(x)",
    "one of two arrays": "s = 0|for i, x in enumerate(a if a[0] > 2 else b[:50]):| s += i * x"
    "|s, [x for x in (a[:2] if s else b[:2])]",
    "sides that both raise": "t = a[:9]|for k in b[:3]:| if k > 1:|  t = t[1:] + t[:-1]|t + 0",
    "signed zero": "x = 0.0|for y in a:| x = -0.0 if y > 2 else 0.0|x",
    "known count": "import itertools|for n in itertools.count():"
    "| if 2**n > len(a):|  break|np.zeros(n) + a[0]",
}
MAY_REFUSE = {
    "shared iterator": "it = iter([1, 2, 3])|if a[0] > 2:| next(it)|next(it)",
    "iterator in a loop": "it = iter(a)|for x in it:| if x > b[0]:|  break|list(it)[:1]",
    "shared zip": "z = zip(a, b)|for x, y in z:| if x > 2:|  break|next(z)",
    "shared count": "import itertools|z = itertools.count()|for n in z:| if n > a[0]:|  break|next(z)",
    "generator": "g = (x for x in range(99))|s = 0|while s < a[0]:| s += next(g)|s, next(g)",
    "equal views": "v = a[1:]|w = v if a[0] > 2 else a[1:]|w is v",
    "views that part": "v = w = a[1:]|for i in range(300):| b += v is w| v, w = a[1:], a[1:]|b",
    "overflow": "n = 1|for x in a:| n *= 3 + int(x)|n",
    "huge range": "s = 0|for i in range(2**63 - 300, 2**63 + 1):| s = i|s",
    "unbound": "for i in range(int(a[0])):| x = i|x",
    "deleted": "x = 1|if a[0] > 2:| del x|del x|a + 1",
    "caught failure": "n = 0|for i in range(300):| try:|  n += a[i]| except IndexError:|  n += 1|n",
    "division": "n = 0|for x in a:| n += 6 // int(x - b[0])|n",
    "dead failure": "for i in range(300):| a[i]|b + 1",
    "beyond a tuple": "s = 0|for i in range(300):| s += (1, 2)[i // 100] * a[0]|s",
    "set": "s = {1}|if a[0] > 2:| s.add(2)|len(s)",
    "key order": "d = {'p': 1, 'q': 2}|if a[0] > 2:| d['p'] = d.pop('p')|list(d)",
    "read-only": "v = a + 1|if a[0] > 2:| v.flags.writeable = False|v",
    "shape": "v = a + 1|if a[0] > 2:| v.shape = (6, 10)|v",
    "function attribute": "def f():| pass|f.n = 0|if a[0] > 2:| f.n = 1|f.n",
    "text": "t = ''|for x in a:| if x > b[0]:|  t = f'{x}'|t",
    "function default": "def f(n=0):| return n|if a[0] > 2:| f.__defaults__ = (1,)|f()",
    "error state": "if a[0] > 2:| np.seterr(all='warn')|a + 1",
    "sorted list": "p = [3, 1, 2]|if a[0] > 2:| p.sort()|p",
    "bytearray": "p = bytearray(2)|if a[0] > 2:| p[0] = 1|p[0]",
    "exception attribute": "p = KeyError()|p.n = 0|if a[0] > 2:| p.n = 1|p.n",
    "return in an unrolled loop": "it = iter((1, 2, 3))|def f():| for k in it:"
    "|  if a[0] < k:|   return k|f(), list(it)",
    "map": "m = map(float, range(9))|s = 0|if a[0] > 2:| s = sum(m)|s, list(m)",
    "unpacked iterator": "it = iter((1, 2))|if a[0] > 2:| x, y = it|list(it)",
    "contained in an iterator": "it = iter((1, 2, 3))|if a[0] > 2:| 2 in it|list(it)",
    "iterator on the stack": "def f(it):| return list(it)|f(iter((1, 2))) if a[0] > 2 else [0, 0]",
    "iterator under a choice": "(sum if a[0] > 2 else max)(iter((1, 2, 3)))",
    "iterator with mixed": "sum(iter((1, 2, 3)), 1 if a[0] > 2 else 0.5)",
    "generator with mixed": "x = 1 if a[0] > 2 else 0.5|sum(x * k for k in range(4)), [x, 2].count(1)",
    "mixed in a list": "x = None if a[0] > 2 else 1|p = [x]"
    "|None in p, p == [1], str(p), isinstance(p[0], int)",
}


@pytest.mark.parametrize("name", MEANINGS | MAY_REFUSE)
def test_control_flow_keeps_its_meaning(name):
    for args in ((RISING, FALLING), (FALLING, RISING)):
        check(lines((MEANINGS | MAY_REFUSE)[name]), *args, may_refuse=name in MAY_REFUSE)


def test_outside_state_is_stored_only_on_the_paths_that_store_it():
    def count(state, table, a):
        for x in a:
            if x > state.limit:
                state.seen += 1
                table["last"] = x

    jitted = tracejit.jit(count, strict=True)
    for limit in (3.0, 9.0, 0.0):
        got, want = ((SimpleNamespace(limit=limit, seen=2), {"last": None}) for _ in range(2))
        jitted(*got, RISING)
        count(*want, RISING)
        assert got == want


def test_a_new_trip_count_does_not_keep_recompiling():
    jitted = tracejit.jit(lines("for _ in range(b):| a = a + 1|a"), strict=True)
    for steps in (300, 400, 0, 1, 7, 5000):
        assert (jitted(RISING, steps) == RISING + steps).all()
    assert jitted.cache_info().currsize == 3  # the first count, any other, and no trips


@pytest.mark.parametrize(
    ("source", "most"),
    [("a[:b].sum()", 9), ("a[b + 1 :] * 2", 9), ("a[b : b + 3]", 9), ("np.eye(b) + a[0]", 12)],
)
def test_an_int_that_keeps_changing_becomes_a_run_time_slice_bound(source, most):
    function = program(source)
    jitted = tracejit.jit(function, strict=True)
    for bound in (*range(2, 12), 0, 70):
        assert not difference(jitted(RISING, bound), function(RISING, bound))
    assert jitted.cache_info().currsize == most


def test_the_program_does_not_grow_with_the_trip_count():
    stencil = lines("for _ in range(b):| a[1:-1] = (a[2:] + a[:-2]) / 2|a")
    assert len({hlo(stencil, RISING, steps).count("\n") for steps in (100, 100_000)}) == 1


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("d = {}|while a[0] < 1e9:| a = a + 1| d[len(d)] = a|d", "a dict that grows or shrinks"),
        (
            "v = a + 0|while v[0] < 1e9:| if v[1] > 2:|  v = np.append(v, 1)|v",
            "over 8 possible types, shapes",
        ),
        ("d = {}|for i in range(10**9):| a = a + 1| d[len(d)] = a|d", "a dict that grows or shrinks"),
    ],
)
def test_a_loop_that_neither_rolls_nor_unrolls_names_its_cause(source, cause):
    function = lines(source)
    with pytest.raises(tracejit.CompileError, match=cause):
        hlo(function, RISING)


class Slotted:
    __slots__ = ("top",)


@pytest.mark.parametrize(
    ("store", "target", "cause"),
    [
        ("b.top = 1", Slotted(), "a first store to .* slot"),
        ("b.top = 1", SimpleNamespace(), "creating or deleting 'top'"),
        ("b['top'] = 1", {}, "creating or deleting 'top'"),
    ],
)
def test_a_store_that_only_one_branch_makes_names_its_cause(store, target, cause):
    with pytest.raises(tracejit.CompileError, match=cause):
        hlo(lines(f"if a[0] > 2:| {store}|a + 1"), RISING, target)


def test_a_yield_under_a_branch_is_refused():
    function = lines("def g():| if a[0] > 2:|  yield 1|list(g())")
    assert_refused(function, RISING, cause="`yield` under a branch on data")


@pytest.mark.parametrize("name", [name for name, each in WORKLOADS.items() if each.family == "slices"])
def test_a_program_with_moving_slices_is_rolled(name):
    function, args = WORKLOADS[name].function, WORKLOADS[name].arguments("small")
    assert " while(" in hlo(function, *args)


def explicit(a, b):
    def step(total, pair):
        total = ops.cond(pair[0] > 2, np.add, np.subtract, total, pair[1])
        return total, (total, None, total * b[:2])

    return ops.while_loop(lambda v: v.sum() < 900, lambda v: v + b, a), ops.scan(step, 0.0, (a, b))


def test_the_explicit_forms_work_inside_and_outside_jit():
    _, (last, (totals, _, _)) = explicit(RISING, FALLING)
    assert (totals == np.cumsum(np.where(RISING > 2, FALLING, -FALLING))).all() and last == totals[-1]
    assert hlo(explicit, RISING, FALLING).count(" while(") == 2
    check(explicit, RISING, FALLING, compiled=True)


@pytest.mark.parametrize(
    ("step", "xs", "length", "message"),
    [
        (None, None, None, "xs or a length"),
        (None, RISING, 3, "different lengths"),
        (None, None, 0, "at least one step"),
        (lambda s, x: (s + 0.5, s), None, 2, "another shape or dtype"),
        (lambda s, x: (s + 1, None if s else s), None, 2, "another structure"),
    ],
)
def test_scan_names_what_is_wrong(step, xs, length, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ops.scan(step, 0, xs, length)
