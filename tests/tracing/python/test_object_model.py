"""The tracer's object model is CPython's.

`python -m tests.tracing.python.test_object_model 0 9999` tries the generated classes with those seeds.
"""

import collections
import contextlib
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracejit
from tests.tracing.python.class_programs import Writer
from tests.tracing.twins import compare, outcome


def shown(value, depth=3):
    """Runs none of the generated code."""
    kind = type(value)
    if issubclass(kind, type):
        return "class", vars(type)["__name__"].__get__(value)
    name = shown(kind)[1]
    if name in ("list", "tuple"):
        return name, [shown(item, depth) for item in value]
    if name in ("dict", "Counter", "OrderedDict"):
        return [shown(item, depth) for item in value.items()]
    if name in ("int", "bool", "float", "complex", "str", "float64"):
        return name, repr(value).partition(" at 0x")[0]
    if name == "ndarray":
        return shown(value.tolist())
    if name in ("A", "B", "D", "E") and depth:
        with contextlib.suppress(AttributeError):
            return name, shown(object.__getattribute__(value, "__dict__"), depth - 1)
    return name


def run(world, jit):
    """What each call gives, logs and leaves behind, and the functions."""
    names, seen = {}, []
    try:
        exec(world.source, names)
    except Exception:  # no such classes can be made
        return [], []
    functions = [jit(names[f"f{number}"]) for number in range(world.functions)]
    for change in world.changes:
        with contextlib.suppress(Exception):
            exec(change, names)
        if "b" not in names:
            break
        for number, function in enumerate(functions):
            names["log"].clear()
            result = outcome(function, np.arange(1.0, 3), names["a"], names["b"])
            seen.append((change, number, names["log"][:], shown([result, names["a"], names["b"]])))
    return seen, functions


def check(seed, counts):
    world = Writer(seed).world()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        wanted, _ = run(world, lambda function: function)
        found, functions = run(world, tracejit.jit)
    for got, want in zip(found, wanted, strict=True):
        assert got == want, f"seed {seed}\n{world.source}\n{world.changes}\n{got}\n{want}"
    counts["calls"] += len(found)
    counts["compiled"] += sum(sum(function.cache_info()[:2]) for function in functions)


def test_generated_classes():
    counts = collections.Counter()

    @settings(max_examples=5 * settings().max_examples)
    @given(st.integers(0, 2**32))
    def each(seed):
        check(seed, counts)

    each()
    assert counts["compiled"] > 0.5 * counts["calls"] > 400


EVERYDAY_CLASSES = """
import abc, dataclasses, enum, functools, typing, weakref

class Resetting:
    def __set__(self, instance, value): instance.__dict__["nodes"] = value
class Graph:
    nodes = Resetting()
    def __contains__(self, node): return node in self.nodes
    @functools.cached_property
    def size(self): return len(self.nodes)
class Bunch(dict):
    def __init__(self, **members): self.update(members); self.__dict__ = self
class Options(dict):
    __getattr__, __setattr__ = dict.get, dict.__setitem__
class Colour(enum.Enum):
    RED = 1
    def __str__(self): return "red" * graph.gain
class Level(enum.IntEnum): HIGH = 2
class Word(enum.StrEnum): AB = "ab"
@dataclasses.dataclass(order=True)
class Point: x: float = 1.0
@dataclasses.dataclass(frozen=True, slots=True)
class Frozen: x: int = 1
class Vector(typing.NamedTuple):
    x: float
    def __rmul__(self, factor): return Vector(factor * self.x)
class Unhashable(type):
    def __eq__(cls, other): return True
class Odd(metaclass=Unhashable): gain = 2
class Promised(Exception, metaclass=abc.ABCMeta): pass
Promised.register(KeyError)
def caught():
    try: return {}[0]
    except Promised: return 1
    except KeyError: return 2

graph, bunch, options, point = Graph(), Bunch(gain=2), Options(gain=2), Point()
graph.nodes, graph.gain, proxy = {1: None}, 2, weakref.proxy(graph)
"""
CHANGES = "graph.nodes = {2: 0, 3: 0}; del graph.size; graph.gain = bunch.gain = options.gain = point.x = 3"


@pytest.mark.parametrize(
    ("expression", "compiles"),
    [
        ("(1 in graph) + 2 * graph.size", True),
        ("('ab' in Word.AB) + (4, 5, 6)[Level.HIGH] + len(str(Colour.RED))", True),
        ("(point == None) + (point < Point(2)) + dataclasses.replace(point).x", True),
        ("(2 * Vector(point.x)).x + (Frozen() == Frozen(1))", True),
        ("caught()", True),
        ("bunch.gain", False),
        ("getattr(options, 'gain', 0)", False),
        ("len('%s' % Colour.RED)", False),
        ("isinstance(proxy, Graph)", False),
    ],
)
def test_everyday_classes(expression, compiles):
    def story(jit):
        exec(EVERYDAY_CLASSES, names := {"__name__": __name__})
        f = jit(eval(f"lambda x: x * ({expression})", names))
        yield f(np.ones(2)), f(np.ones(2)), names["graph"].size
        exec(CHANGES, names)
        yield f(np.ones(2))

    compare(story, compiles)


def test_an_argument_whose_class_has_no_hash():
    def story(jit):
        exec(EVERYDAY_CLASSES, names := {"__name__": __name__})
        yield jit(lambda x, odd: x * odd.gain)(np.ones(2), names["Odd"]())

    compare(story, compiles=False)


if __name__ == "__main__":
    totals = collections.Counter()
    for number in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        check(number, totals)
    print(totals)
