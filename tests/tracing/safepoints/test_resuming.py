"""CPython takes a call over from compiled code, between two trips of a loop."""

import contextlib
import io
import itertools
import random
import warnings
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

from tests.rules.harness import check, program
from tests.tracing.control import loop_programs
from tests.tracing.twins import snapshot
from tests.trust.looks import handed_over
from tracejit import jit

X = np.arange(6.0)


def helper(x, scale=2.0, *more, **named):
    for i in range(300):
        x = (x * scale + i) % 7
    return x


@contextlib.contextmanager
def noting(log):
    log.append("in")
    try:
        yield 3
    finally:
        log.append("out")


@np.errstate(divide="ignore")
def quietly(x):
    return helper(x) / 0, np.geterr()["divide"]


class Solver:
    def __call__(self, x):
        return self.step(x, 3.0)

    def step(self, x, scale):
        return helper(x, scale)


class Damped(Solver):
    def step(self, x, scale):
        for _ in range(300):
            x = (x + 3) % 5
        return super().step(x, scale)


NAMES = {each.__name__: each for each in (helper, noting, quietly, Damped, itertools, warnings)}
LOOP = "for i in range(300):| a = (a * 3 + i) % 11"
HANDED_OVER = {
    "rows": "s = 0|for i, (x, y) in enumerate(zip(np.tile(a, 50), reversed(range(99))), 2):| s += i*x + y|s",
    "count": "for n in itertools.count(2, 3):| a = a + 1| if a[0] > 90:|  break|n, a",
    "views": "v, w = a[1:], a * 2|for i in range(300):| v += 1| w[i % 6] = a[3]|v, w[::2], w.T",
    "order": "m = np.outer(a, a).T + 0|for i in range(300):| m = (m + i) % 5|m",
    "unbound": "for i in range(300):| if a[1] + i > 200:|  late = i|late",
    "pending calls": "log = []|log.append(divmod(helper(a, 2.0, 1, k=2)[1], 3))|log",
    "methods": "Damped()(a)",
    "comprehension": "[helper(a + k) for k in (1, 2)], {k: helper(a * k) for k in range(2)}",
    "iterators": "r = []|for k, (n, v) in enumerate({'p': 1, 'q': 2}.items()):| r += [k, n, helper(a + v)]|r",
    "closures": "n = 0|def bump(by=1):| nonlocal n| n += by|for i in range(300):| bump()|n",
    "generators": "g, h = (k * k for k in (1, 2, 3)), (k for k in (4,))|next(g)|" + LOOP + "|a, [*g, *h]",
    "with": "log = []|with noting(log) as k:| a = helper(a + k)|a, log",
    "errstate": "with np.errstate(over='ignore', divide='raise'):| m = helper(a), np.geterr()['divide']|m",
    "decorator": "quietly(a)",
    "filters": "with warnings.catch_warnings(action='ignore'):| a = helper(a)|a",
    "growing": "r = [a]|for i in range(300):| r.append((i, a * i))|r",
    "selection": "v = a[a > 1]|for i in range(300):| v = (v * 3 + i) % 11|v",
}


@pytest.mark.parametrize("name", HANDED_OVER)
def test_plain_python_takes_over_between_two_trips(name):
    function = program(HANDED_OVER[name].replace("|", "\n"))
    function.__globals__.update(NAMES)
    with handed_over(3) as sites:
        assert check(function, X, compiled=True)
    assert len(sites) == 3


def test_plain_python_takes_over_drawn_programs():
    compiled = 0
    for seed in range(12):
        function = program(loop_programs.source(random.Random(seed)))
        with handed_over(1 + seed % 2):
            compiled += check(function, *loop_programs.arguments(seed), may_refuse=True, compiled=True)
    assert compiled >= 9


def busy(state, rng, file):
    print("start", file=file)
    state.flags["busy"], state.queue[0] = True, state.queue.pop()
    state.stack.append(record := {"last": None})
    for i in range(300):
        state.u += rng.random()
        state.v = state.v + state.u
        state.t += 1
        state.history.append(state.u[0])
        record["last"] = i
        if i % 100 == 1:
            print(i, state.u[0], file=file)
        if i >= state.limit:
            raise ValueError
    state.flags["busy"] = False
    state.stack.pop()
    return len(state.flags.keys()), record, rng.normal(size=2)


def story_of_busy(function, limit):
    state = SimpleNamespace(u=np.zeros(3), v=np.zeros(3), t=0, history=[-1.0], limit=np.int64(limit))
    vars(state).update(flags={"busy": False}, queue=deque([1, 2, 3]), stack=[])
    rng, file = np.random.default_rng(0), io.StringIO()
    try:
        result = function(state, rng, file)
    except ValueError:
        result = "failed"
    return snapshot((result, state, file.getvalue(), rng.random()))


@pytest.mark.parametrize("limit", [1000, 150], ids=["ends", "fails"])
@pytest.mark.parametrize("stop", [10**6, 120], ids=["compiled", "handed over"])
def test_each_effect_happens_once_however_often_the_state_is_shown(limit, stop):
    with handed_over(stop) as sites:
        assert story_of_busy(jit(busy, strict=True), limit) == story_of_busy(busy, limit)
    assert len(sites) > 50 and all(site.can_go_on for site in sites)
