"""Writes, stores, prints and draws happen once a call and in order, whatever aliases what."""

import collections
import contextlib
import io
import itertools
import sys
import time
import types

import numpy as np
import pytest

import tracejit
from tests.tracing.outside.test_guards import module_with, ramp
from tests.tracing.twins import compare, compiled, faithful, outcome


def mix(a, b):
    a += 1
    b *= a
    return a.sum() + b.sum()


@compiled
def test_one_array_passed_twice(jit):
    f = jit(mix)
    for twice in (False, True, False, True):
        a = ramp()
        b = a if twice else ramp()
        yield f(a, b), a, b


@compiled
def test_interleaved_views_do_not_overlap(jit):
    memory = ramp(6)
    yield jit(mix)(memory[::2], memory[1::2]), memory


@faithful
def test_overlapping_views(jit):
    f = jit(mix)
    parts = np.s_[:3], np.s_[1:4], np.s_[3:], np.s_[2::-1]
    for first, second in itertools.product(parts, repeat=2):
        memory = ramp(6)
        yield f(memory[first], memory[second]), memory


@faithful
def test_an_argument_overlaps_a_captured_array(jit):
    captured = ramp()

    def shift(a):
        a += 1
        return captured * 1

    f = jit(shift)
    for a in (ramp(), captured[:], captured, ramp()):
        yield f(a), captured


@faithful
def test_a_write_to_a_read_only_array(jit):
    def careful(a):
        try:
            a[0] = 9
        except ValueError:
            return "refused"
        return "written"

    for f in (jit(careful), jit(lambda a: mix(ramp(), a))):
        for writeable in (False, True, False):
            a = ramp()
            a.flags.writeable = writeable
            yield outcome(f, a), a


@compiled
def test_results_alias_as_they_would(jit):
    def parts(a):
        b = a * 2
        return a, a[1:], b, b, b[::-1], np.zeros(2), np.zeros(2)

    f = jit(parts)
    for _ in range(2):
        results = f(a := ramp())
        yield [[(r is s, np.shares_memory(r, s)) for s in (a, *results)] for r in results]
        results[-1][:] += 1
        yield results


@compiled
def test_each_call_makes_new_containers(jit):
    f = jit(lambda: [shared := [1], shared, {"k": shared}])
    for _ in range(2):
        result = f()
        result[0].append(2)
        yield result


CONTAINERS = {
    "list": (lambda: [1.0], "a.append(x)", "len(b), b[-1]"),
    "list, item": (lambda: [1.0], "a[0] = x", "b[0]"),
    "list, pop": (lambda: [1.0, 2.0], "a.pop()", "bool(b), len(b)"),
    "deque": (lambda: collections.deque([1.0, 2.0], 2), "a.append(x)", "b[0]"),
    "dict": (lambda: {"k": 1.0}, "a['k'] = x", "b['k']"),
    "dict, new key": (dict, "a['k'] = x", "'k' in b"),
    "dict, del": (lambda: {"k": 1.0, "m": 2.0}, "del a['k']", "b.get('k')"),
    "defaultdict": (lambda: collections.defaultdict(list), "a['k'].append(x)", "len(b)"),
    "ordered": (lambda: collections.OrderedDict(k=1, m=2), "a.move_to_end('k')", "list(b)"),
    "attribute": (lambda: types.SimpleNamespace(k=1.0), "a.k = x", "b.k"),
    "slot": (
        type("Slotted", (), {"__slots__": ["k"], "__init__": lambda s: setattr(s, "k", 1)}),
        "a.k = x",
        "b.k",
    ),
    "nested": (lambda: ([1.0],), "a[0].append(x)", "b[0][-1]"),
}


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("pattern", [(False, True, False), (True, False, True)])
def test_a_store_is_seen_through_an_alias(name, pattern):
    make, store, load = CONTAINERS[name]

    def story(jit):
        f = jit(module_with(f"def f(a, b, x):\n  {store}\n  return {load}").f)
        for same in pattern:
            a = make()
            b = a if same else make()
            yield f(a, b, ramp()), a, b

    compare(story, compiles=True)


@compiled
def test_a_dict_argument_is_also_a_namespace(jit):
    m = module_with("K = 1\ndef f(table, box):\n  table['K'] = 5\n  return K, box.K")
    f, box = jit(m.f), types.SimpleNamespace(K=2)
    yield f({}, box), f(vars(box), box), f(vars(m), box)


@compiled
def test_closures_share_a_cell(jit):
    def counter():
        count = 0

        def bump():
            nonlocal count
            count += 1

        return bump, lambda: count

    f = jit(lambda bump, read: (bump(), read()))
    (bump, read), (_, other) = counter(), counter()
    yield f(bump, other), f(bump, read), f(bump, read), f(bump, other), read()


@compiled
def test_an_optimiser_keeps_its_state(jit):
    class Momentum:
        instances_run = 0

        def __init__(self):
            self.steps, self.velocity, self.norms = 0, None, []
            self.recent = collections.deque(maxlen=2)

        @jit
        def step(self, weights, gradient):
            self.steps += 1
            Momentum.instances_run += 1
            self.velocity = gradient.copy() if self.velocity is None else 0.5 * self.velocity + gradient
            weights -= self.velocity / self.steps
            self.norms.append(float(weights.max()))
            self.recent.append(self.steps)
            if self.steps % 3 == 0:
                print(f"step {self.steps}: {self.norms[-1]:.3f}")

    first, second, weights = Momentum(), Momentum(), ramp()
    for optimiser in [first, first, second, *[first] * 6]:
        yield optimiser.step(weights, ramp()), weights, optimiser, Momentum.instances_run


@compiled
def test_a_stored_array_is_the_returned_one(jit):
    def keep(store, x):
        store["last"] = y = x * 2
        y += 1
        return y

    store = {}
    yield jit(keep)(store, ramp()) is store["last"], store


@compiled
def test_prints_show_values_as_they_were(jit):
    def chatty(x, log, file):
        print("before", x, log)
        x *= 2
        log.append(x[0])
        print("after", x, log, file=file)

    f, file = jit(chatty), io.StringIO()
    for _ in range(2):
        yield f(ramp(), [], file), f(ramp(), [], sys.stdout), file.getvalue()
        with contextlib.redirect_stdout(file), np.printoptions(precision=1):
            f(ramp() / 3, [], None)


@compiled
def test_effects_before_an_error_stay_and_later_ones_never_happen(jit):
    def risky(x, log):
        x += 1
        log.append("first")
        print("first")
        if x[0] > 5:
            raise OverflowError(x[0])
        x += 1
        log.append("second")

    f = jit(risky)
    for start in (0, 9, 0):
        x, log = ramp() + start, []
        yield outcome(f, x, log), x, log


@faithful
def test_effects_before_a_refusal_happen_once(jit):
    def partly(x, log, rng):
        x += rng.random()
        log.append(1)
        print("once")
        return eval("x")

    f, log, rng = jit(partly), [], np.random.default_rng(0)
    yield f(ramp(), log, rng), f(ramp(), log, rng), log


DRAWS = [
    "rng.random(), rng.normal(size=x.shape) * x, rng.uniform(-t, t, (n, 2))",
    "rng.normal(x, t), rng.poisson(3.0), rng.binomial(n, 0.5, 2), rng.standard_normal(n)",
    "rng.permutation(x), rng.choice(x, 2, replace=False), rng.choice(n, p=None), rng.permutation(n)",
    "[rng.exponential(t * 2) + np.random.rand() for _ in range(3)], np.random.randint(n), np.random.randn(1)",
    "(z := rng.random(3)), np.add(z, x, out=z), rng.multivariate_normal(np.zeros(2), np.eye(2))",
    "np.random.seed(n), np.random.normal(size=3), rng.random() * 0",
    "np.random.default_rng(n).random(2), np.random.RandomState(n).rand()",
    "np.random.default_rng(3).integers(9)",
]


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("source", DRAWS)
def test_draws_follow_numpys_stream(source, make):
    def story(jit):
        f, rng = jit(module_with(f"def f(x, n, t, rng): return {source}").f), make(1)
        np.random.seed(2)
        for size, n, t in (3, 2, 0.5), (3, 2, 1.5), (3, 4, 0.5), (3, 5, -1.0), (2, 5, 1.0), (3, 2, 0.5):
            yield outcome(f, ramp(size), n, t, rng), rng.standard_normal(), np.random.randn()

    compare(story, compiles=True)


@pytest.mark.parametrize(
    "source",
    [
        "rng.shuffle(x)",
        "rng.random(out=x)",
        "rng.random(3, float, x)",
        "np.add(x, 1, out=x), rng.normal(x)",
        "x if rng.random() < 0.5 else -x",
        "np.ones(rng.integers(1, 9))",
        "rng.normal(x * 2), rng.bytes(2), rng.choice(['a', 'b'])",
        "rng.random(), rng.bit_generator.state",
        "np.random.default_rng(rng.integers(99)).random()",
    ],
)
def test_draws_that_depend_on_the_program(source):
    def story(jit):
        f, rng = jit(module_with(f"def f(x, rng): return {source}").f), np.random.default_rng(1)
        for _ in range(4):
            yield f(x := ramp(), rng), x, rng.random()

    compare(story, compiles=False)


@compiled
def test_a_failed_check_puts_the_generator_back(jit):
    def noisy(x, rng):
        x = x + rng.normal(size=3)
        if x[0] > 50:
            raise ValueError("too large")
        return x + rng.normal(size=3)

    f, rng = jit(noisy), np.random.default_rng(0)
    for start in (0, 100, 0):
        yield outcome(f, ramp() + start, rng), rng.random()


@compiled
def test_a_generator_made_inside_can_be_kept(jit):
    def start(seed):
        rng = np.random.default_rng(seed)
        return rng, rng.random(2)

    f = jit(start)
    for seed in (1, 1, 2, 3):
        rng, first = f(seed)
        yield first, rng.random()


def test_the_clock_is_read_in_each_call():
    f = tracejit.jit(lambda x: x + time.monotonic(), strict=True)
    for _ in range(2):
        assert time.monotonic() <= f(np.zeros(1))[0] <= time.monotonic()


def test_the_clock_is_not_moved_across_work():
    with pytest.raises(tracejit.CompileError, match="perf_counter after array operations"):
        tracejit.jit(lambda x: (x * 2, time.perf_counter()), strict=True)(ramp())
