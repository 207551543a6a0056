"""Draws programs with nested loops, branches on data and aliased writes.

All values are small whole numbers, so that sums are exact in any order and results match bit for bit.
"""

import numpy as np

N = 6
# `a` and `b` are vectors, `c` is a matrix, `d` holds indices and `e` is an int.
PROLOGUE = ["u, v = a + 1, np.zeros(6)", "i, j, x, y = 0, 1, 0.0, a[0]"]
EXTRAS = {
    "box": "box = [1, 2.0]",
    "table": "table = {'p': 0.0, 'q': b * 2}",
    "bump": "total = 0\ndef bump(by):\n nonlocal total\n if by > 2:\n  total += by\n return total",
    "find": "def find(w, z):\n for n in range(6):\n  if w[n] > z:\n   return n\n  w[n] = z % 7",
    "maybe": "m = None",
    "state": "s = types.SimpleNamespace(n=0, w=u)",
    "tail": "t = np.concatenate([a, b])",
}


def arguments(seed):
    rng = np.random.default_rng(seed)
    # An index array this long counts as data, so the tracer cannot specialise on it.
    a, b, c = (rng.integers(0, 7, shape).astype(float) for shape in (N, N, (N, N)))
    return a, b, c, rng.integers(0, N, 3 * N), int(rng.integers(0, 8))


class Writer:
    def __init__(self, random):
        self.random, self.loops = random, 0
        self.extras = [name for name in EXTRAS if random.random() < 0.2]
        self.counters = []

    def pick(self, *options):
        return self.random.choice(options)

    def fill(self, *templates):
        """One of the templates, with something of that kind in place of each `<kind>`."""
        head, *rest = self.pick(*templates).split("<<")
        return head + "".join(getattr(self, kind)() + tail for kind, tail in (x.split(">>", 1) for x in rest))

    def name(self):
        return self.pick("a", "b", "u", "v", "u", "v")

    def index(self):
        moving = [f"{counter} % 6" for counter in self.counters] * 3
        return self.fill("0", "-1", "3", "i % 6", "j % 6", "d[<<index>>]", *moving)

    def whole(self):
        plain = "0", "1", "2", "i", "j", "e", *self.counters * 2
        return self.fill(*plain, "<<index>>", "int(<<number>>)", "(<<whole>> + <<whole>>)", "(i - <<whole>>)")

    def number(self):
        extras = {
            "box": "box[<<bit>>]",
            "table": "table['p']",
            "bump": "bump(<<whole>>)",
            "find": "(find(<<name>>, <<number>>) or 0)",
            "maybe": "(0 if m is None else m[<<index>>])",
            "state": "s.n",
            "tail": "(t.sum() + len(t))",
        }
        return self.fill(
            *("x", "y", "x", "y", "1.0", "2", "True", "np.float32(3)", "<<whole>>", "float(<<name>>[0])"),
            *("<<name>>[<<index>>]", "<<name>>[<<index>>]", "c[<<index>>, <<index>>]", "<<vector>>.sum()"),
            *("<<name>>[<<span>>].sum()", "(<<number>> + <<number>>)", "(<<number>> * <<number>> % 5)"),
            *("(<<number>> if <<test>> else <<number>>)", "(x or <<number>>)", "max(<<number>>, y)"),
            "(3, 1, 4, 1, 5, 2)[<<index>>]",
            *(extras[name] for name in self.extras),
        )

    def bit(self):
        return self.pick("0", "1")

    def span(self):
        return self.fill(":<<index>>", "<<index>>:", "<<index>>:<<index>>", "1:4", "<<whole>>::-1", ":e")

    def vector(self):
        return self.fill(
            *("<<name>>", "<<name>>", "<<name>>[::-1]", "c[<<index>>]", "c[:, <<index>>]", "<<name>>.copy()"),
            *("((<<vector>> + <<vector>>) % 7)", "((<<name>> + <<number>>) % 7)", "np.ones(6)"),
            "(<<name>> if <<test>> else <<name>>)",
            *["table['q']"] * ("table" in self.extras),
        )

    def test(self):
        return self.fill(
            *("<<number>> > 2", "<<name>>[<<index>>] < 3", "<<whole>> % 2", "<<number>> == <<number>>"),
            *("(<<test>> and <<test>>)", "(<<test>> or <<test>>)", "not <<test>>", "1 < <<number>> < 5"),
            *("(<<name>> > 5).any()", "<<name>>[<<index>>] > 2", "<<name>> is <<name>>"),
        )

    def simple(self):
        extras = {
            "box": ["box[<<bit>>] = <<number>> % 7", "box = [box[1], <<number>> % 7]"],
            "table": ["table['p'] = <<number>> % 7", "table['q'] = <<vector>>"],
            "bump": ["bump(<<whole>>)"],
            "find": ["find(<<vector>>, <<whole>>)"],
            "maybe": ["m = <<vector>>", "m = None", "if m is not None: m += 1"],
            "state": ["s.n += 1", "s.w = <<vector>>", "u = s.w", "s = types.SimpleNamespace(n=x, w=v)"],
            "tail": ["t = (t[1:] + t[:-1]) % 7", "t = t[1:]", "t[:2] += 1", "t = np.append(t, x)"] * 2,
        }
        span = self.span()
        return self.fill(
            *("x = <<number>> % 7", "y = <<number>> % 7", "x += <<number>> % 3", "x, y = y, x"),
            *("i = <<whole>> % 9", "j += 1", "i, j = j, i", "<<name>> = <<vector>>", "u, v = v, u"),
            *("a, b = b, a", "a, u, v = u, v, a", "<<name>> = (<<name>> + <<vector>>) % 7"),
            *("<<name>>[<<index>>] = <<number>> % 7", "<<name>>[<<index>>] += 1", "<<name>> += 1"),
            *("<<name>>[:] = <<vector>> + 0", "c[<<index>>] = <<vector>> + 0", "c[<<index>>, <<index>>] = x"),
            *("<<name>>[<<span>>] += 1", f"<<name>>[{span}] = <<name>>[{span}] * 2 % 7"),
            *(f"y = <<name>>[{span}] @ <<name>>[{span}] % 7", "assert <<number>> != 11"),
            *(line for name in self.extras for line in extras[name]),
        )

    def result(self):
        extras = {"bump": "total", "find": "e", "maybe": "m", "state": "(s.n, s.w)", "tail": "t + 0"}
        parts = ["a", "b", "u", "v", "i", "j", "x", "y", *(extras.get(name, name) for name in self.extras)]
        return ", ".join(part for part in parts if self.random.random() < 0.5) or "None"

    def block(self, depth):
        return [f"    {line}" for _ in range(self.pick(1, 1, 2, 3)) for line in self.statement(depth)]

    def statement(self, depth):
        kinds = [self.branch, self.leave, self.loop, self.loop, self.guarded] if depth else [self.leave]
        kind = self.pick(*[None] * 6, *kinds)
        return kind(depth - 1) if kind else [self.simple()]

    def branch(self, depth):
        lines = [f"if {self.test()}:", *self.block(depth)]
        for head in self.pick((), (), ["else:"], [f"elif {self.test()}:", "else:"]):
            lines += [head, *self.block(depth)]
        return lines

    def leave(self, depth):
        test = self.test()
        way = self.pick(f"return {self.result()}", "raise", *["break", "continue"] * 2 * bool(self.counters))
        if way == "raise":
            test, way = f"{self.number()} == 13", "raise ValueError"
        return [f"if {test}:", *[f"    {self.simple()}"] * self.pick(0, 1), f"    {way}"]

    def guarded(self, depth):
        if self.pick(True, False):
            return ["with np.errstate(all='ignore'):", *self.block(depth)]
        return ["try:", *self.block(depth), self.pick("finally:", "except KeyError:"), f"    {self.simple()}"]

    def loop(self, depth):
        self.loops += 1
        k = f"k{self.loops}"
        long = "5" if self.counters else "40"
        lines = self.fill(
            *(f"for {k} in range({bounds}):" for bounds in ("3", long, "e", "<<index>>", "<<index>>, 6")),
            *(f"for {k} in range(<<index>>, -1, -2):", f"for {k} in reversed(range(<<index>>)):"),
            *(f"for {k} in d[:7]:", f"for {k}, y in enumerate(<<name>>):", f"for {k}, v in zip(d, c):"),
            *(f"for {k} in d[:6][<<span>>]:", f"for {k} in (1, 4):"),
            f"{k} = 0\nwhile {k} < 7 and <<test>>:\n    {k} += 1",
            f"{k} = <<index>>\nwhile {k} > 0:\n    {k} -= 1",
            f"{k} = 0\nwhile True:\n    {k} += 1\n    if {k} > <<index>>:\n        break",
            f"for {k} in itertools.count(1):\n    if {k} > <<index>>:\n        break",
        ).splitlines()
        self.counters.append(k)
        lines += self.block(depth)
        self.counters.pop()
        return [*lines, "else:", *self.block(0)] if self.pick(0, 0, 0, 1) else lines


def source(random):
    writer = Writer(random)
    extras = [line for name in writer.extras for line in EXTRAS[name].splitlines()]
    body = [*writer.statement(1), *writer.loop(writer.pick(1, 2)), *writer.statement(0)]
    return "\n".join(["import itertools, types", *PROLOGUE, *extras, *body, writer.result()])
