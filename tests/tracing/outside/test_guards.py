"""Whatever a function reads from outside may change between calls."""

import abc
import collections
import dataclasses
import enum
import functools
import sys
import types

import numpy as np
import pytest

import tracejit
from tests.tracing.twins import compare, compiled, faithful, outcome


def ramp(size=3):
    return np.arange(1.0, size + 1)


def module_with(source, name="made_up"):
    module = types.ModuleType(name)
    exec(f"import numpy as np\n{source}", vars(module))
    return module


LOOKALIKES = [1, 1.0, True, 0.0, -0.0, 0, False, np.float32(1), np.int8(1), np.True_, np.array(1), 2, 3, 1]


@pytest.mark.parametrize("route", ["k", "G", "box.k", "box.items[0]", "box.table['k']", "box.pair[1]", "g()"])
def test_values_that_compare_equal_are_told_apart(route):
    def story(jit):
        m = module_with(f"def f(x, k, box): return x * {route}, {route}\ndef g(k=0): return k")
        f = jit(m.f)
        for k in LOOKALIKES:
            m.G, m.g.__defaults__ = k, (k,)
            box = types.SimpleNamespace(k=k, items=[k], table={"k": k}, pair=(None, k))
            yield f(np.array([1, -1], np.int8), k, box)

    compare(story, compiles=True)


@compiled
def test_a_global_shadows_a_builtin_and_goes_again(jit):
    m = module_with("def f(x): return abs(x)")
    f = jit(m.f)
    yield f(-ramp())
    m.abs = np.square
    yield f(-ramp())
    del m.abs
    yield f(-ramp())


@compiled
def test_a_deleted_global_raises(jit):
    m = module_with("W = np.ones(3)\ndef f(x): return x * W")
    f = jit(m.f)
    yield f(ramp())
    del m.W
    yield outcome(f, ramp())


@compiled
def test_an_outside_array_changes_in_every_way(jit):
    m = module_with("W = np.ones(4)\ndef f(x): return x * W * W.sum(), W")
    f = jit(m.f)
    for change in [
        "",
        "W[0] = 5",
        "W.resize((2, 2))",
        "W = W.T",
        "W = W.astype('i4')",
        "W = np.int8(3)",
        "W = W * .5",
    ]:
        exec(change, vars(m))
        yield f(ramp(1)), f(ramp(1))[1] is m.W


@compiled
def test_an_outside_array_that_gives_a_shape_is_changed_in_place(jit):
    sizes = np.array([2, 3])
    f = jit(lambda x: x.reshape(sizes))
    yield f(ramp(6))
    sizes[:] = 3, 2
    yield f(ramp(6))


@compiled
def test_a_helper_has_its_code_and_defaults_replaced(jit):
    m = module_with("def g(x, *, k=1): return x + k\ndef h(x, *, k=1): return x * k\ndef f(x): return g(x)")
    f = jit(m.f)
    yield f(ramp())
    m.g.__kwdefaults__["k"] = 7
    yield f(ramp())
    m.g.__code__ = m.h.__code__
    yield f(ramp())
    m.f.__code__ = (lambda x: -x).__code__
    yield f(ramp())


@compiled
def test_functions_as_arguments(jit):
    def scaler(k):
        return lambda v: v * k

    f = jit(lambda g, x: g(x))
    others = [np.negative, np.square, abs, functools.partial(np.add, 2), functools.partial(np.add, 3.5)]
    for g in [scaler(2), scaler(3), scaler(ramp()), *others, ramp().dot, (-ramp()).dot]:
        yield f(g, ramp())


@compiled
def test_one_code_object_with_two_sets_of_globals(jit):
    code = compile("def g(x): return x * K", "<twice>", "exec")
    f = jit(lambda g, x: g(x))
    for k in "23":
        names = {"K": int(k)}
        exec(code, names)
        yield f(names["g"], ramp())


@compiled
def test_classes_and_instances_change(jit):
    class Base:
        gain = 2

        def apply(self, x):
            return x * self.gain

    class Other:
        gain = 11
        apply = Base.apply

    class Root(Base):
        pass

    class Leaf(Root):
        pass

    leaf, f = Leaf(), jit(lambda model, x: model.apply(x))
    changes = [
        lambda: None,
        lambda: setattr(Base, "gain", 3),
        lambda: setattr(Root, "gain", 4),
        lambda: setattr(leaf, "gain", 5),
        lambda: setattr(Leaf, "gain", property(lambda self: 6)),
        lambda: delattr(Leaf, "gain"),
        lambda: setattr(leaf, "__dict__", {"gain": 7}),
        lambda: setattr(Root, "apply", lambda self, x: x - self.gain),
        lambda: setattr(leaf, "apply", np.negative),
        lambda: vars(leaf).clear(),
        lambda: setattr(Leaf, "__bases__", (Other,)),
    ]
    for change in changes:
        change()
        yield f(leaf, ramp())


@faithful
def test_a_class_gains_special_methods(jit):
    class Box:
        k = 2

    f = jit(lambda box, x: (x * box.k if box else -x, getattr(box, "extra", 0), box == 1))
    yield f(Box(), ramp())
    for name, method in [
        ("__len__", lambda self: 0),
        ("__bool__", lambda self: True),
        ("__getattr__", lambda self, name: 9),
        ("__eq__", lambda self, other: "equal"),
        ("__getattribute__", lambda self, name: 5),
    ]:
        setattr(Box, name, method)
        yield f(Box(), ramp())


@compiled
def test_an_attribute_appears_in_a_module(jit):
    options = types.ModuleType("options")
    f = jit(lambda x: x * getattr(options, "gain", 1))
    yield f(ramp())
    options.gain = 4
    yield f(ramp())


@compiled
def test_a_missing_module_appears(jit):
    def scaled(x):
        try:
            from a_late_module import gain
        except ImportError:
            gain = 1
        return x * gain

    f = jit(scaled)
    yield f(ramp())
    sys.modules["a_late_module"] = module_with("gain = 3", "a_late_module")
    try:
        yield f(ramp())
    finally:
        del sys.modules["a_late_module"]
    yield f(ramp())


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports are newer")
@faithful
def test_a_lazy_import(jit):
    f = jit(module_with("lazy from os import F_OK\ndef f(x): return x if F_OK else -x").f)
    yield f(ramp()), f(ramp())


@compiled
def test_a_class_is_registered_with_an_abstract_one(jit):
    class Marker(abc.ABC):  # noqa: B024
        pass

    f = jit(lambda x: x + isinstance(x, Marker))
    yield f(ramp())
    Marker.register(np.ndarray)
    yield f(ramp())


@compiled
def test_containers_change_length_order_and_type(jit):
    f = jit(lambda items: ([2 * v for v in items], len(items), bool(items)))
    a, b = ramp(), -ramp()
    for items in [[a], [a, b], [b, a], [a, a], (a, b), [], {1: a, 2: b}, {2: b, 1: a}, {1.0: a, 2: b}, {3}]:
        yield f(items)
    yield f(collections.deque([a, b]))


@compiled
def test_keys_come_and_go(jit):
    f = jit(lambda table, x: (x * table.get("k", 1), "m" in table))
    for table in [{}, {"k": 2}, {"m": 0}, {"k": 3, "m": 0}, collections.defaultdict(int), {}]:
        yield f(table, ramp()), table


@compiled
def test_members_of_a_set_come_and_go(jit):
    chosen = {object(), "b"}
    f = jit(lambda x, name: x * (name in chosen))
    yield f(ramp(), "a"), f(ramp(), "b")
    chosen.symmetric_difference_update("ab")
    yield f(ramp(), "a"), f(ramp(), "b")


@compiled
def test_a_guard_adds_nothing_to_a_defaultdict(jit):
    f = jit(lambda table, flag: table["k"] if flag[0] else 0)
    yield f(collections.defaultdict(float, k=1.0), [True])
    table = collections.defaultdict(float)
    yield f(table, [False]), table
    yield f(table, [True]), table
    yield f(collections.defaultdict(list), [True])


@compiled
def test_records_as_arguments(jit):
    First, Second = (collections.namedtuple("Record", fields) for fields in ("a b", "b a"))
    Slotted = dataclasses.make_dataclass("Slotted", ["a", "b"], slots=True)
    Plain = dataclasses.make_dataclass("Plain", ["a", "b"], frozen=True)
    f = jit(lambda record: (record.a - record.b, type(record)(1, record.a).b))
    for cls in (First, Second, Slotted, Plain, First):
        yield f(cls(ramp(), 5.0)), f(cls(2, ramp()))


@compiled
def test_options_as_arguments(jit):
    Mode = enum.Enum("Mode", "UP DOWN")
    f = jit(lambda x, mode, dtype, part: (x if mode is Mode.UP else -x)[part].astype(dtype))
    for mode, dtype, part in [
        (Mode.UP, float, slice(1)),
        (Mode.DOWN, float, slice(1)),
        (Mode.DOWN, "i4", slice(1)),
        (Mode.DOWN, np.dtype("u1"), slice(2)),
        (Mode.UP, np.float32, slice(None, None, -1)),
        (Mode.UP, np.dtype("f4"), ...),
    ]:
        yield f(ramp() * (1 if mode is Mode.UP else -1), mode, dtype, part)


@compiled
def test_arguments_by_position_and_by_name(jit):
    f = jit(lambda a, b=1.0, **rest: (a - b, list(rest)))
    x, y = ramp(), ramp() ** 2
    yield f(x), f(x, y), f(x, b=y), f(b=x, a=y), f(a=x, b=y), f(x, p=1, q=2), f(x, q=1, p=2), f(x, self=1)
    yield type(outcome(f)), type(outcome(f, x, y, y))


@compiled
def test_identity_of_arguments(jit):
    f = jit(lambda a, b: (a is b, a is None))
    x, items = ramp(), [1]
    for a, b in [(x, x), (x, ramp()), (x, x), (items, [1]), (items, items), (None, x), (x, x[:])]:
        yield f(a, b)


@faithful
def test_arrays_that_are_not_plain(jit):
    class Celsius(np.ndarray):
        def __mul__(self, other):
            return "overridden"

    class Metres(float):
        def __mul__(self, other):
            return "overridden"

    class Backwards(list):
        def __getitem__(self, position):
            return list.__getitem__(self, -1)

    f = jit(lambda x: (x * 2, np.asarray(x).sum()))
    for x in [ramp(), ramp().view(Celsius), np.ma.array(ramp(), mask=[0, 1, 0]), ramp().astype(object)]:
        yield f(x)
    for x in [ramp().astype(">f8"), ramp().astype("m8[s]"), 2.0, Metres(2), 2**70, 3]:
        yield f(x)
    first = jit(lambda items: items[0])
    yield first([1.0, 2.0]), first(Backwards([1.0, 2.0]))


@faithful
def test_enum_members_with_their_own_operators(jit):
    calls = []

    class Step(enum.IntEnum):
        ONE = 1

        def __add__(self, other):
            calls.append(other)
            return len(calls)

    f = jit(lambda: Step.ONE + 1)
    yield f(), f(), calls


@faithful
def test_the_error_state_changes(jit):
    f = jit(lambda x: 1 / x)
    seen = []
    for state in [
        {},
        {"divide": "raise"},
        {"all": "ignore"},
        {"divide": "call", "call": lambda *a: seen.append(a)},
    ]:
        with np.errstate(**state):
            yield outcome(f, ramp() - 1), seen


@compiled
def test_comparisons_of_changing_scalars(jit):
    def step(x, dt, n):
        if dt * 2 > 1 and n % 2:
            x = -x
        return x[: int(dt * 2) + 1] * dt, min(dt, 1), [x, n][n % 2]

    f = jit(step)
    for dt in (0.1, 0.2, 0.7, 0.5, 1.2, np.float64(0.7), np.float32(0.1), 1, float("nan")):
        for n in range(3):
            yield outcome(f, ramp(), dt, n)


@compiled
def test_a_comparison_in_a_guard_never_runs_the_users_code(jit):
    class Spy:
        asked = 0

        def __gt__(self, other):
            Spy.asked += 1
            return True

    f = jit(lambda k: 1 if k > 0 else 2)
    yield f(1.0), f(Spy()), f(-1.0), f(Spy()), Spy.asked


@faithful
def test_a_memoised_function_runs_once_and_in_its_turn(jit):
    @functools.cache
    def weights(size):
        print("computing")
        return ramp(size)

    f = jit(lambda x: print("calling") or x * weights(len(x)))
    yield f(ramp()), f(ramp()), weights.cache_info()


def test_scipys_functions_are_stepped_into():
    optimize, special = (pytest.importorskip(f"scipy.{name}") for name in ("optimize", "special"))
    for function in (optimize.rosen, optimize.rosen_der, special.logsumexp):
        f = tracejit.jit(function, strict=True)
        for x in (ramp(), -ramp()):
            np.testing.assert_allclose(f(x), function(x), rtol=1e-14)
        assert f.cache_info()[:4] == (1, 1, 0, 0)


@compiled
def test_a_jitted_function_calls_another(jit):
    m = module_with("K = 2\ndef inner(x): return x * K\ndef outer(x): return inner(x) + 1")
    m.inner = jit(m.inner)
    f = jit(m.outer)
    yield f(ramp())
    m.K = 3
    yield f(ramp()), m.inner(ramp())
