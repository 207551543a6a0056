"""Python's constructs, each run by CPython and by the tracer. None of them has a source file."""

import textwrap

import numpy as np
import pytest

from tests.tracing.twins import compare, outcome

PRELUDE = """
import abc, collections, contextlib, copy, dataclasses, enum, functools, itertools, logging, math, numbers
import operator, sys, types, typing, warnings
import numpy as np

Pair = collections.namedtuple("Pair", "left right")
LOG = []

class Mode(enum.Enum):
    FAST = 1
    EXACT = 2

class Level(enum.IntEnum):
    LOW = 1
    HIGH = 3

class Typed(typing.NamedTuple):
    value: object
    weight: float = 2.0
    def weighted(self): return self.value * self.weight

@dataclasses.dataclass
class Body:
    mass: object
    tags: list = dataclasses.field(default_factory=list)
    def __post_init__(self): self.double = self.mass * 2

@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    size: object
    name: str = "box"

class Shape(abc.ABC):
    sides = 0
    def __init__(self, scale): self.scale = scale
    @abc.abstractmethod
    def area(self): ...
    @classmethod
    def unit(cls): return cls(1.0)
    @staticmethod
    def half(v): return v / 2
    @property
    def twice(self): return self.scale * 2
    @twice.setter
    def twice(self, v): self.scale = v / 2

class Square(Shape):
    sides = 4
    def __init__(self, scale): super().__init__(scale + 1)
    def area(self): return self.scale * self.scale
    @functools.cached_property
    def perimeter(self): return self.scale * self.sides

class Dual:
    __array_ufunc__ = None
    def __init__(self, v, d): self.v, self.d = v, d
    def __add__(self, o): return Dual(self.v + o.v, self.d + o.d) if isinstance(o, Dual) else NotImplemented
    def __mul__(self, o): return Dual(self.v * o, self.d * o)
    __rmul__ = __mul__
    def __neg__(self): return Dual(-self.v, -self.d)
    def __call__(self, k): return self.v * k
    def __len__(self): return 2
    def __getitem__(self, i): return (self.v, self.d)[i]
    def __getattr__(self, name):
        if name == "slope": return self.d
        raise AttributeError(name)

class Countdown:
    def __init__(self, n): self.n = n
    def __iter__(self): return self
    def __next__(self):
        if not self.n: raise StopIteration
        self.n -= 1
        return self.n

class Noted:
    def __init__(self, swallow=False): self.swallow = swallow
    def __enter__(self): LOG.append("in"); return 5
    def __exit__(self, kind, error, trace): LOG.append(kind); return self.swallow

class Stop(Exception):
    def __init__(self, payload): super().__init__("stop"); self.payload = payload

@contextlib.contextmanager
def noted(tag):
    LOG.append(tag)
    try: yield tag * 2
    finally: LOG.append("done")

def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs): return 2 * function(*args, **kwargs)
    return wrapper

@doubled
def shift(v, by=1.0): return v + by

@np.errstate(divide="ignore")
def inverse(v): return 1 / v

def spread(a, b=2, /, c=3, *rest, d, e=5, **more): return a, b, c, rest, d, e, more
def power(v, k): return 1 if k == 0 else v * power(v, k - 1)
def halves(v, k):
    for _ in range(k):
        v = v / 2
        yield v
    return "end"
"""

# Each is the body of `f(x, n, t)`, which gets an array, an int and a float. Its last line is returned.
COMPILES = [
    # Expressions and assignment
    "x + n * t, -x, +x, x // 2, x % 2, n << 2, n & 3, ~n, not n, 2**n",
    "0 < n < 4, 1 <= n != 3, n and t, n or t, None or x",
    "x if n > 2 else -x",
    "a, (b, c), *d = x, (n, t), 1, 2\na, b, c, d",
    "a, *b, c = x\na, b, c",
    "a = b = x * 1\na += 1\na is b, b",
    "a, b = x, t\na, b = b, a\ndel a\nb",
    "(y := x * 2) + y",
    "x[1:], x[::-1], x[n - 2], x[None, ..., :n]",
    "x[0], x[1] = x[1], x[0]\nx[2:] *= t\nx",
    "[*x, *range(n)], (*x[:2], t), {**{'a': x}, 'b': n}, {1, 2, *[n]}",
    "x is None, x is not x, n in (1, 2), 'a' not in 'abc', n in range(3), n in {2: 0}",
    "y: np.ndarray = x + 1\ny",
    # Statements
    "for i in range(n):\n  if i == 1: continue\n  if i == 3: break\n  x = x + i\nelse:\n  x = -x\nx",
    "k = 0\nwhile k < n:\n  x = x * 2\n  k += 1\nelse:\n  k = -k\nx, k",
    "now = 0.0\nwhile now < 1:\n  x = x + now\n  now += t\nx, now",
    "for i in range(3):\n  for j in range(i):\n    if j: return x * j\nx",
    "match (n, x):\n  case (2, y): r = y\n  case (k, _) if k > 4: r = k\n  case _: r = None\nr",
    "match {'k': x, 'm': n}:\n  case {'z': _}: r = 0\n  case {'k': v, **rest}: r = v, rest\nr",
    "match Pair(x, t):\n  case Pair(np.ndarray() as a, right=float(b)): r = a * b\nr",
    "match [x, 1, 2]:\n  case [] | [_]: r = 0\n  case [a, *b]: r = a, b\nr",
    "global COUNT\nCOUNT = n\nCOUNT += 1\nx * COUNT",
    "import math as m, os.path\nfrom numpy import sqrt\nsqrt(m.pi * x * x)",
    "try: import a_module_that_is_not_there\nexcept ImportError: x = x + 1\nx",
    "try: from math import nothing\nexcept ImportError: x = x + 1\nx",
    # Comprehensions and generators
    "[v * i for i, v in enumerate(x) if i != 1], {i: x + i for i in range(n)}, {i % 2 for i in range(n)}",
    "i = 7\n[[i * j for j in x] for i in range(2)], i",
    "[g() for g in [lambda: i for i in range(3)]], [g() for g in [lambda i=i: i * x for i in range(3)]]",
    "sum(v * v for v in x), tuple(halves(x, n)), next(halves(x, 0), None)",
    "def g():\n  last = yield from halves(x, 2)\n  yield last\nlist(g())",
    "def g():\n  a = 0\n  while True: a = a + (yield a)\ns = g()\nnext(s), s.send(x), s.send(t)",
    "try: rows = (v for v in n)\nexcept TypeError: rows = [x]\nlist(rows)",
    "for v in x:\n  try:\n    for w in (1, 0): v = v + 1 // w\n  except ZeroDivisionError: LOG.append(v)\nv",
    "rows = (v for v in x)\nx[1] = 9\nlist(rows)",
    "list(Countdown(n)), [a + b for a, b in zip(Countdown(3), x)], 1 in Countdown(3)",
    # Functions
    "spread(x, d=1), spread(1, 2, 3, 4, d=x, z=t), spread(*x, **{'d': n, 'a': 0})",
    "def add(k):\n  nonlocal x\n  x = x + k\nadd(n); add(t)\nx",
    "def g(a: int = 1, *, b: float = t) -> float: return a + b\ng(), g(x), g(b=n), g.__name__",
    "y = x\ndef g(): return y\nr = g()\ndel y\nr",
    "power(x, n), shift(x), shift(x, by=t), doubled(lambda: x)()",
    "functools.partial(shift, by=t)(x), functools.partial(np.add, x)(n), functools.reduce(np.add, [x, x, t])",
    "operator.itemgetter(1)(x), operator.attrgetter('T.shape')(x), operator.methodcaller('sum', axis=0)(x)",
    "typing.cast(np.ndarray, x), sys.float_info.epsilon * x, sys.version_info >= (3, 12)",
    "f.calls = getattr(f, 'calls', 0) + 1\nSquare.sides += 1\nf.calls, Square(x).sides, Shape.sides",
    # Objects
    "s = Square(x)\ns.twice = s.area()\ns.scale, s.twice, s.half(x), Square.unit().scale, s.sides, s",
    "d = -(2 * Dual(x, t) + Dual(x, 1.0) * n)\nd.v, d.slope, d(3), len(d), list(d), (x * d).v",
    "Pair(x, n)._replace(right=t), Pair._make([1, x])._asdict(), Typed(x).weighted(), Pair._fields",
    "b = Body(x)\nb.tags.append(t)\nb.double, b.tags, Frozen(n) == Frozen(2), Frozen(t).size",
    "dataclasses.replace(Frozen(x), name='bag').size, [f.name for f in dataclasses.fields(Body)]",
    "s = types.SimpleNamespace(a=x)\ns.b = s.a + 1\ndel s.a\nvars(s), getattr(s, 'a', n), hasattr(s, 'b')",
    "Mode.FAST is Mode(1), Mode['EXACT'].value * x, Mode.FAST.name, Mode.FAST == Mode.EXACT, Level.HIGH + 1",
    "isinstance(x, np.ndarray), isinstance(t, int | float), isinstance(x[0], numbers.Real), "
    "type(n), callable(x)",
    "isinstance(x, collections.abc.Sequence), issubclass(Square, Shape), type(x).__name__, x.__class__",
    "a, b = copy.copy(x), copy.copy([x, n])\na += 1\na, b",
    # Exceptions
    "try: x + np.ones(7)\nexcept TypeError: r = 1\nexcept ValueError: r = 2\nelse: r = 3\n"
    "finally: LOG.append(n)\nr",
    "try: raise Stop(x * 2)\nexcept Stop as stop: r = stop.payload, str(stop), stop.args\nr",
    "try:\n  try: {}[n]\n  except KeyError as e: raise ValueError('no') from e\nexcept ValueError: x = -x\nx",
    "try:\n  try: [][0]\n  except IndexError: LOG.append(1); raise\nexcept LookupError: x = -x\nx",
    "def g():\n  try: return x\n  finally: LOG.append(t)\ng()",
    "for i in range(3):\n  try:\n    if i: break\n    continue\n  finally: LOG.append(i)\nx",
    "try: missing\nexcept NameError: x = x + 1\ntry: x.missing\nexcept AttributeError: x = x + 1\nx",
    "try: len(t)\nexcept TypeError: t = [t]\ntry: iter(n)\nexcept TypeError: n = [n]\nt, n",
    "with Noted() as k, Noted(): y = x * k\ny",
    "with Noted(True): raise Stop(1)\nx",
    "with noted(n) as k: y = x * k\ny",
    "try:\n  with noted(1): raise Stop(x)\nexcept Stop: LOG.append('caught')\nx",
    "with contextlib.suppress(KeyError), contextlib.nullcontext(x) as y: {}['a']\ny",
    "with np.errstate(all='ignore'): y = x / 0\ny, inverse(x)",
    "assert x.ndim == 1 and n > 0, 'sizes'\nx",
    "assert (x < 100).all(), f'too large: {x.max()}'\nx",
    "if x.sum() > 6 or t < 0: raise ValueError(f'bad {t}')\nx * 2",
    "if not np.isfinite(x).all():\n  message = 'not finite'\n  raise ValueError(message)\nx",
    # Builtins on traced values
    "float(x[0]), int(x[1]), bool(x[2]), x[0].item(), x.tolist(), round(t), abs(-n), divmod(n, 2), pow(n, 2)",
    "math.sqrt(t), math.floor(x[1]), math.isnan(x[0]), math.prod(x), math.prod(x.shape), math.factorial(n)",
    "min(x), max(x[0], x[1]), min(t, 0.3), max(n, 3), max([x, x[:1]], key=len), min([], default=t)",
    "sum([1e17, t, n, True, -1e17]), sum(v for v in [n, 0.1, t, x[0], 0.2])",
    "sum(x), sum([x, x], 1), sum([t, 0.1, 0.2, 1e17, -1e17]), any(x), all(x), len(x)",
    "list(map(operator.mul, x, range(n))), list(filter(None, [0, 1, n])), list(reversed(x)), "
    "list(zip(x, 'ab'))",
    "sorted({'b': x, 'a': t}.items(), key=lambda item: item[0]), sorted([3, n, 1], reverse=True)",
    "list(itertools.accumulate(x)), list(itertools.product(x[:2], [n])), list(itertools.pairwise(x))",
    "list(itertools.starmap(operator.add, [(x, 1), (t, n)])), list(itertools.islice(itertools.count(n), 2))",
    "list(itertools.compress(x, [1, 0, 1]))",
    "list(zip(x, x, strict=True)), list(enumerate(x, start=n)), dict(zip('abc', x))",
    "list(itertools.zip_longest(x, [1], fillvalue=t)), list(itertools.chain(x, [n]))",
    # Containers
    "a = [x]\na += [t]\na.insert(0, n)\na.extend(a)\na[1:3] = [0]\ndel a[0]\na.reverse()\n"
    "a.pop(), a * 2, a + a",
    "d = dict(a=x)\nd.setdefault('b', []).append(t)\nd.update(c=n)\nd |= {1: 2}\nd.pop('a'), d.get('z'), d",
    "d = collections.defaultdict(list)\nd[n].append(x)\nd",
    "d = collections.defaultdict(lambda: x * 0)\nd['a'] += x\nd['a'] += 1\ndict(d)",
    "q = collections.deque([x], maxlen=2)\nq.append(t); q.append(n)\nq, q[0]",
    "(1, 2) < (1, n), [n] == [2], x.shape == (3,), x.shape[::-1] + (n,), {n} | {1} == {1, 2}",
    # Text
    "f'{t:.2f} {n!r:>4} {x[0]} {x}', '%d %s' % (n, t), '{} {k}'.format(x[1], k=n), str(t), repr(x)",
    "', '.join(str(v) for v in x), 'a-b'.upper().split('-'), f'{n=}' + '!'",
    "print('x is', x, n, sep='|')\nx += 1\nprint(f'{x.sum():.1f}', [t], end='')\nNone",
]

# The tracer need not compile these, but the outcome must be CPython's.
MAY_FALL_BACK = [
    "class Local: k = 2\nx * Local.k",
    "try: return x + (1 if x[0] > 1 else 2)\nexcept BaseException: return 'caught'\nNone",
    "try: y = eval('x + 1')\nexcept: y = 'caught'\nfinally: LOG.append(1)\ny",
    "with Noted(True): return sorted(locals())\n'swallowed'",
    "try: r = 1 / (t - 0.5)\nexcept ZeroDivisionError as e: r = str(e)\nr",
    "try: x + np.ones(7)\nexcept ValueError as e: r = str(e), e.args\nr",
    "try: x[n]\nexcept IndexError as e: return repr(e)\nx",
    "try: raise ExceptionGroup('g', [KeyError()])\nexcept* KeyError: x = -x\nx",
    "try: 1 / 0\nexcept ZeroDivisionError: r = sys.exc_info()[0]\nr",
    "try: raise KeyboardInterrupt\nexcept BaseException: x = -x\nx",
    "try:\n  if x[0] > 1: raise Stop(1)\nexcept Stop: x = -x\nx",
    "LOG.append(1)\nx += 1\nprint('before')\nassert x[0] < 3, 'large'\nLOG.append(2)\nx",
    "x += 1\nraise Stop(n)\nNone",
    "if n > 2: y = 1\ny",
    "spread(x)",
    "a, b = x\na",
    "n**40 * n**40, n << 70, int(t * 1e30)",
    "math.sqrt(t - 0.4), math.log(n - 2)",
    "max(x[0], 1.5), min(t, 1), max(x[1], 0)",
    "sorted(x), x.tolist().index(x[1]), t in list(x)",
    "nan = t * math.inf * 0\nnan in [nan], [nan] == [nan], nan == nan",
    "def g():\n  try: yield x\n  finally: LOG.append('closed')\nnext(g())\nLOG.append('after')\nx",
    "def g():\n  try: yield x; yield t\n  finally: LOG.append('closed')\nfor v in g(): break\n"
    "LOG.append(1)\nv",
    "a = [x]\na.append(a)\nlen(a[1][1])",
    "d = {1: x}\nfor k in d: d[k + 1] = t\nd",
    "old = np.seterr(divide='raise')\ntry: return x / 0\nfinally: np.seterr(**old)\nNone",
    "with np.errstate(divide='raise'): return x / (n - 2)\nNone",
    "with warnings.catch_warnings(record=True) as w:\n"
    "  warnings.simplefilter('always'); warnings.warn('a')\nlen(w)",
    "Frozen(x).size = 1\nx",
    "Shape(x)",
    "try: return f'{int(x[1]):c}'\nexcept OverflowError: return 'caught'\nNone",
    "functools.partial(lambda *a: a, getattr(functools, 'Placeholder', 0), n)(x)",
    "def g(a: LOG.append(n) or t): pass\ng.__annotations__",
    "global GONE\nGONE = n\ndel GONE\n'GONE' in globals()",
    "s = Square(x)\ns.perimeter is s.perimeter, s.perimeter",
    "a = copy.deepcopy({'w': [x, x], 't': t})\na['w'][0] += 1\na",
    "logging.getLogger('quiet').debug('sum %s', x.sum())\nx",
    "'%(a)s' % collections.defaultdict(lambda: LOG.append(1))",
    "[isinstance(v, types.GeneratorType) for v in (iter(x), halves(x, 1), reversed(x))]",
    "power(t, 300)",
    "type(iter(x)).__name__, type(x.sum).__name__, type(reversed(x)).__name__",
    "type(itertools.accumulate(x)).__name__, type(operator.itemgetter(0)).__name__",
    "type([].append).__name__, isinstance([].append, types.MethodType)",
    "x.sum == x.sum, x.sum is x.sum, x.shape is x.shape, x.T is x.T, x[0] is x[0]",
    "collections.Counter('aab').most_common(n), x",
    "x * Level.HIGH, x[Level.LOW]",
    "sum(['a', 'b'], '')",
    "sum([f'{t}'], '')",
]


def story_of(source):
    *statements, last = source.splitlines()
    body = textwrap.indent("\n".join([*statements, f"return {last}"]), "  ")

    def story(jit):
        names = {"__name__": __name__}
        exec(_PRELUDE_CODE, names)
        exec(f"def f(x, n, t):\n{body}", names)
        function = jit(names["f"])
        for values, n, t in ([1, -2, 4], 2, 0.5), ([0.5, 3, -1], 2, 0.25), ([7, 0, 2], 3, 0.75):
            x = np.array(values, float)
            yield outcome(function, x, n, t), x, names["LOG"]

    return story


_PRELUDE_CODE = compile(PRELUDE, "<prelude>", "exec")


@pytest.mark.parametrize("source", COMPILES)
def test_compiles_to_what_cpython_does(source):
    compare(story_of(source), compiles=True)


@pytest.mark.parametrize("source", MAY_FALL_BACK)
def test_does_what_cpython_does(source):
    compare(story_of(source), compiles=False)
