"""Draws programs of views, writes, casts, reductions and loops over arrays of mixed dtypes and layouts.

Each statement is tried on NumPy as it is drawn. All values stay small and whole, so that sums are exact
in any order and results match bit for bit.
"""

import contextlib
import warnings

import numpy as np

from tests.tracing.control.loop_programs import Writer

DTYPES = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", *["float32", "float64"] * 2]
LARGEST = 100


def arguments(seed):
    """Three arrays that broadcast together, indices that fit each of their axes, and an int."""
    rng = np.random.default_rng(seed)
    dims = rng.choice([2, 3, 4, 5, 8, 9, 17, 33], rng.integers(1, 4))
    dims[rng.integers(len(dims))] *= rng.choice([1, 1, 1, 8, 41] if dims.prod() < 300 else [1])

    def array(shape):
        order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 1, 2, -1], len(shape))
        memory = rng.integers(0, 7, shape[order] * abs(steps)).astype(rng.choice(DTYPES))
        return memory[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))

    shapes = dims, dims, dims[rng.integers(len(dims)) :]
    return *map(array, shapes), rng.integers(0, dims.min(), 19), int(rng.integers(0, 4))


class ArrayWriter(Writer):
    def name(self):
        return self.pick("a", "b", "c", "u", "v")

    def dtype(self):
        return repr(self.pick(*DTYPES))

    def axis(self):
        return self.pick("0", "-1", "-1", "1")

    def index(self):
        return self.pick("0", "-1", "1", "e", "d[2]", *[f"{counter} % 2" for counter in self.counters] * 4)

    def span(self):
        return self.pick(":", "1:", ":-1", "::2", "1::2", "::-1", "1:-1", "2::3", ":2", "-2:")

    def view(self):
        return self.fill(
            *["<<name>>"] * 8,
            *("<<view>>.T", "<<view>>[<<span>>]", "<<view>>[..., <<span>>]", "<<view>>[..., <<index>>]"),
            *("<<view>>[<<index>>]", "<<view>>[None]", "<<view>>.ravel()", "<<view>>.reshape(2, -1)"),
            *("<<view>>.swapaxes(0, <<axis>>)", "np.flip(<<view>>, <<axis>>)", "<<view>>[..., ::-1]"),
        )

    def value(self):
        return self.fill(
            *["<<view>>"] * 14,
            *("((<<value>> + <<value>>) % 7)", "(<<value>> * <<value>> % 5)", "(<<value>> // 2)"),
            *("np.maximum(<<value>>, <<value>>)", "np.where(<<value>> > 2, <<value>>, <<value>>)"),
            *("(<<value>> < <<value>>)", "<<value>>.astype(<<dtype>>)", "<<value>>.copy()"),
            *("(<<value>>.sum(<<axis>>) % 7)", "<<value>>.max(<<axis>>, keepdims=True)"),
            *("(<<value>>.sum() % 7)", "(<<value>>.argmax(<<axis>>) % 7)", "(<<value>> > 5).any(<<axis>>)"),
            *("(<<value>>.cumsum(<<axis>>) % 7)", "np.roll(<<value>>, <<index>>, <<axis>>)"),
            *("np.concatenate([<<value>>, <<value>>], <<axis>>)", "np.stack([<<value>>, <<value>>], -1)"),
            *("np.pad(<<value>>, 1)", "<<value>>[d]", "<<value>>[..., d]", "(<<name>> @ c.T % 7)"),
            *("np.sort(<<value>>, <<axis>>)", "np.zeros_like(<<view>>)", "((<<value>> + e) % 7)"),
        )

    def simple(self):
        name, axis = self.name(), self.pick("", "..., ")
        return self.fill(
            *("<<name>> = <<value>>", "u = <<value>>", "v = <<value>>", "<<name>> = <<view>>", "u, v = v, u"),
            *("<<view>>[...] = <<value>>", "<<view>>[<<span>>] = <<value>>", "<<view>>[<<span>>] += 1"),
            *("<<view>>[..., <<index>>] = <<value>>", "<<view>>[d] = 3", "np.add.at(<<view>>, d[:3], 1)"),
            *("<<name>> += <<value>>", "np.minimum(<<value>>, <<value>>, out=<<view>>)"),
            f"{name}[{name} > 3] = <<index>> % 3",
            f"{name} = ({name} + <<value>>) % 7",
            f"{name}[{axis}1:] = ({name}[{axis}:-1] + {name}[{axis}1:]) % 7",
            f"{name}[{axis}<<index>>] = {name}[{axis}<<index>>] * 2 % 7",
        )

    def test(self):
        return self.fill("<<value>>.sum() % 2", "<<view>>.max() > 5", "<<index>> > 0")

    def statement(self, depth):
        kind = self.pick(*[None] * 6, self.branch, self.loop, self.loop) if depth else None
        return kind(depth - 1) if kind else [self.simple()]

    def loop(self, depth):
        self.counters.append(k := f"k{depth}")
        head = self.pick(f"for {k} in range(3):", f"for {k} in range(35):", f"for {k} in d[:5]:")
        lines = [head, *self.block(depth)]
        self.counters.pop()
        return lines


def _is_exact(lines, seed):
    names = dict(zip("abcde", arguments(seed)), np=np)
    with contextlib.suppress(Exception), warnings.catch_warnings(action="error"):
        # A loop may double an array on each trip, so sizes are checked after every statement.
        bounded = "; assert max(map(np.size, (a, b, c, u, v))) < 1 << 19"
        exec("\n".join(line if line.endswith(":") else line + bounded for line in lines), names)
        arrays = [np.asarray(names[name]) for name in "abcuv"]
        return all(0 < x.size < 1 << 19 and x.min() >= 0 and x.max() <= LARGEST for x in arrays)
    return False


def source(random, seed):
    """A program that suits `arguments(seed)`."""
    writer, lines = ArrayWriter(random), ["u, v = a + 1, b.copy()"]
    for _ in range(random.randrange(6, 24)):
        statement = writer.statement(2)
        if _is_exact([*lines, *statement], seed):
            lines += statement
    return "\n".join([*lines, ", ".join(random.sample("abcuv", 3))])
