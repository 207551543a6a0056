"""Runs a function plainly and under `jit(strict=True)`, and compares all that a caller can see.

    @given(arrays(), st.data())
    def test_flip(a, data):
        check(program(f"np.flip(a, {data.draw(axes(a.ndim))})"), a)

A check runs as machine code if it uses a name that its test has not yet compiled, and so does about one in
20 of the others. The rest run the optimised module on the evaluator. Set the environment variable
`COMPILE_ONE_IN` to 1 to compile them all, or to 0 for none. With `TRACEJIT_TEST_GPU=1` the machine code is
the GPU's. `strategies.py` draws the arguments.
"""

import functools
import math
import operator
import os
import re
import warnings
import zlib
from typing import NamedTuple
from unittest import mock

import numpy as np

import tracejit
from tests.cuda import gpu
from tests.ops.arrays import assert_same
from tracejit import ops
from tracejit.comparison import arrays, children, difference
from tracejit.hlo import Shape
from tracejit.passes import pipeline
from tracejit.perturbation import perturbed
from tracejit.runtime import cpu_executable
from tracejit.runtime.signature import Refusal

COMPILE_ONE_IN = int(os.environ.get("COMPILE_ONE_IN", "20"))
_COMPILED_USES = set()  # (test, name) pairs
# Our math functions are within 3 ulp of the true value, and NumPy's within 4.
MATH_ULP = 7
_OF_DATA = re.compile("empty slice|All-NaN|Degrees of freedom|poorly conditioned")


@functools.cache
def program(source):
    """A function of up to five arguments, `a` to `e`, that runs these lines and returns the last."""
    *statements, last = source.strip().splitlines()
    body = "".join(f"\n    {line}" for line in (*statements, f"return {last}"))
    names = {"np": np, "math": math, "operator": operator, "inf": math.inf, "nan": math.nan}
    exec(f"def program(a=None, b=None, c=None, d=None, e=None):{body}", names)
    names["program"].__doc__ = source
    return names["program"]


def check(function, *args, ulp=0, slack=None, order=True, may_refuse=False, compiled=None):
    """Assert that `jit(function)(*args)` compiles and does what `function(*args)` does.

    That covers types, dtypes, shapes, memory order, writeability, aliasing, writes to the arguments'
    memory, and the types of exceptions, also where the function catches them.

    ulp:        how far floats may be from NumPy's. By default they match bit for bit, NaNs apart.
    slack:      for sums that round: the tolerance of `tracejit.comparison.difference`, in place of `ulp`.
    order:      whether the memory order of results must match.
    may_refuse: whether falling back is acceptable. It always is where NumPy raises, or warns that
                it discards imaginary parts, that a slice is empty or all NaN, or that a fit is poor.
    compiled:   True or False to insist on machine code, or on the evaluator.

    Returns whether it was compiled. The arguments are copied, and never changed.
    """
    uses = {(os.environ.get("PYTEST_CURRENT_TEST"), name) for name in ("", *_names(function))}
    if COMPILE_ONE_IN < 2:
        compiled = bool(COMPILE_ONE_IN)
    elif compiled is None:
        outline = repr((function.__doc__, [(type(x), np.shape(x)) for x in arrays(args)], len(args)))
        compiled = not uses <= _COMPILED_USES or zlib.crc32(outline.encode()) % COMPILE_ONE_IN == 0
    want = _observe(function, args)
    may_refuse |= want.discards or want.warns_of_data
    if numpy_raises := want.error is not None:
        function, may_refuse = _catching(function), True
        want = _observe(function, args)
    try:
        got, jitted = _observe_jitted(function, args, cpu_executable.CpuExecutable if compiled else Optimised)
        if isinstance(got.error, tracejit.CompileError) or jitted.cache_info().fallbacks:
            assert "compiling it raised" not in str(got.error), got.error
            assert may_refuse, got.error or "the compiled code gave up, and NumPy raises nothing"
            return False
        assert got.error is None, f"raised {got.error!r}"
        _assert_equivalent(got, want, ulp, slack, order, _reruns(jitted, args, slack))
    except AssertionError as error:
        engine = "machine code" if compiled else "the optimised module"
        error.add_note(f"on {engine}: {function.__doc__ or function}\nwith {_described(args)}")
        raise
    if compiled and not numpy_raises:
        _COMPILED_USES.update(uses)
    return True


def _names(function):
    """The globals, attributes and methods that a function mentions."""
    return function.__code__.co_names if hasattr(function, "__code__") else ()


def _reruns(jitted, args, slack):
    """Calls with perturbed terms, whose range is the room that each element has for rounding."""
    for version in perturbed(jitted.lower, slack):
        with mock.patch.object(cpu_executable, "CpuExecutable", Evaluated):
            call = _observe(version, args)
        yield call.result, call.memories, call.args


def assert_refused(function, *args, cause):
    """Assert that the function is not compiled, for a reason that has these words."""
    got, _ = _observe_jitted(function, args, Evaluated)
    assert isinstance(got.error, tracejit.CompileError) and cause in str(got.error), got.error or got.result


class _Call(NamedTuple):
    result: object
    error: Exception | None
    args: tuple
    memories: list  # all of the memory that the arguments are views of
    discards: bool
    warns_of_data: bool


def _catching(function):
    def catching(*args):
        try:
            return function(*args)
        except Exception as error:
            return type(error).__name__

    catching.__doc__ = function.__doc__
    return catching


def _observe(function, args):
    memories = {}
    args = _copied(args, memories, {})
    result = error = None
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
        warnings.simplefilter("always")
        try:
            result = function(*args)
        except Exception as raised:
            error = raised
    discards = any(each.category is np.exceptions.ComplexWarning for each in caught)
    of_data = any(_OF_DATA.search(str(each.message)) for each in caught)
    return _Call(result, error, args, list(memories.values()), discards, of_data)


def _observe_jitted(function, args, engine):
    on_gpu = gpu.IS_REAL and engine is cpu_executable.CpuExecutable
    jitted = tracejit.jit(function, device="cuda" if on_gpu else None, strict=True)
    with mock.patch.object(cpu_executable, "CpuExecutable", engine):
        return _observe(jitted, args), jitted


def _copied(value, memories, copies):
    """A copy whose arrays have the same strides, and overlap in the same way."""
    if type(value) in (tuple, list):
        return type(value)(_copied(item, memories, copies) for item in value)
    if type(value) is dict:
        return {key: _copied(item, memories, copies) for key, item in value.items()}
    if type(value) is not np.ndarray:
        return value
    if id(value) not in copies:
        owner = value
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        memory = memories.setdefault(id(owner), owner.flatten("K"))
        offset = value.ctypes.data - owner.ctypes.data if value.size else 0
        copies[id(value)] = np.ndarray(value.shape, value.dtype, memory, offset, value.strides)
        copies[id(value)].flags.writeable = value.flags.writeable
    return copies[id(value)]


def _described(args):
    return ", ".join(f"{x!r} (strides {x.strides})" if isinstance(x, np.ndarray) else repr(x) for x in args)


def _assert_equivalent(got, want, ulp, slack, order, reruns=()):
    values = [(call.result, call.memories, call.args) for call in (got, want)]
    _assert_same_value(*values, ulp, slack)
    if slack:
        assert not (problem := difference(*values, slack, reruns)), problem
    for found, wanted in zip(arrays(got.result), arrays(want.result)):
        assert found.flags.writeable == wanted.flags.writeable, "writeability differs"
        if order and wanted.size:
            assert _steps(found) == _steps(wanted), f"strides {found.strides}, NumPy gives {wanted.strides}"
    assert got.warns_of_data == want.warns_of_data, "the warnings differ"
    assert _aliasing(got) == _aliasing(want), "aliasing differs"


def _steps(array):
    return [stride for stride, size in zip(array.strides, array.shape) if size > 1]


def _aliasing(call):
    everything = arrays((call.result, call.args))
    return [[(a is b, np.shares_memory(a, b)) for b in everything] for a in arrays(call.result)]


def _assert_same_value(got, want, ulp, slack):
    """With a `slack`, numbers are left for `difference` to compare."""
    assert type(got) is type(want), f"{got!r}, NumPy gives {want!r}"
    if (wanted := children(want)) is not None:
        assert [key for key, _ in children(got)] == [key for key, _ in wanted]
        for (_, a), (_, b) in zip(children(got), wanted):
            _assert_same_value(a, b, ulp, slack)
    elif not isinstance(want, np.ndarray | np.generic | float | complex):
        assert got == want, f"{got!r}, NumPy gives {want!r}"
    elif not slack:
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{got!r}, NumPy gives {want!r}"
        assert got.dtype.char == want.dtype.char, "one is long, and the other longlong"
        for part in (np.real, np.imag) if want.dtype.kind == "c" else (np.real,):
            assert_same(part(got), part(want), ulp if want.dtype.kind in "fc" else 0)


class Evaluated:
    """Stands in for an `Executable`, for the one call that it was traced for, and runs no passes."""

    from_disk = False

    def __init__(self, module, signature):
        self.optimised, self.signature = module, signature
        self.dtypes = [result.dtype for result in module.entry.results]

    def call(self, *arguments):
        module = self.optimised
        for number in module.aliases.values():
            others = (x for n, x in enumerate(arguments) if n != number)
            if not arguments[number].flags.writeable:
                return Refusal.MISMATCH
            if any(np.shares_memory(arguments[number], x) for x in others):
                return Refusal.OVERLAP
        values = [np.array(value) for value in ops.evaluate(module.entry, *arguments)]
        if module.failure is not None and values[module.failure]:
            return Refusal.FAILED
        results = []
        for number, (value, kind) in enumerate(zip(values, self.signature.results)):
            if number in module.aliases:
                target = arguments[module.aliases[number]]
            else:
                strides = Shape.array(value.dtype, value.shape, module.layouts.get(number)).strides
                target = np.ndarray(value.shape, self.dtypes[number], strides=strides if value.size else None)
            target[...] = value
            results.append(target if kind is np.ndarray else kind(target[()]))
        return tuple(results)


class Optimised(Evaluated):
    """Evaluates the module that machine code would be made from."""

    def __init__(self, module, signature):
        super().__init__(module, signature)  # whose dtypes tell long from longlong, as the passes do not
        self.optimised = pipeline.optimise(module)
