"""The reads and guards of one trace, and the names that its generated Python uses."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tracejit.hlo.parameter_spec import ParameterSpec
from tracejit.tracing.outside.guards import Check, Guard, Read, Test, Unpack, same
from tracejit.tracing.outside.sources import Source
from tracejit.tracing.python.kinds import is_builtin


class Script:
    """Checks in the order of the trace. The user's values are numbered constants, and never in the text."""

    def __init__(self) -> None:
        self.constants: dict[str, Any] = {}
        self.checks: dict[str, Check] = {}  # by their lines of Python, so that none is made twice
        self.layouts: dict[str, ParameterSpec] = {}  # by variable; compiled code checks these for itself
        self._names: dict[Any, str] = {}
        self._variables = 0

    def constant(self, value: Any) -> str:
        """The name that this object has in the script."""
        key = (value,) if type(value) in (str, int) else id(value)
        if key not in self._names:
            self._names[key] = name = f"c{len(self._names)}"
            self.constants[name] = value
        return self._names[key]

    def variable(self) -> str:
        """A new name."""
        self._variables += 1
        return f"v{self._variables}"

    def source(self, value: Any, unchanging: bool = False) -> Source:
        """The source of an object that is the same in every call."""
        return Source(self.constant(value), id(value), static=unchanging, unchanging=unchanging)

    def is_constant(self, source: Source) -> bool:
        return source.name in self.constants

    def spell(self, part: Any) -> str:
        """The Python for a source or a constant."""
        return (part.name or part.render(self.spell)) if type(part) is Source else self.constant(part)

    def _add(self, check: Check) -> None:
        self.checks[check.render(self.spell)] = check

    def load(self, source: Source) -> Source:
        """Have each call keep what this source gives in a variable."""
        self._add(Read(named := source._replace(name=self.variable())))
        return named

    def unpack(self, sequence: Source, items: Iterable[Source]) -> list[Source]:
        """Like `load`, for all the items of a sequence."""
        named = [item._replace(name=self.variable()) for item in items]
        self._add(Unpack(sequence, named))
        return named

    def guard(self, test: Test, source: Source, *expected: Any) -> None:
        """Serve only the calls that pass this test."""
        if not all(part.unchanging for part in (source, *expected) if type(part) is Source):
            self._add(Guard(test, source, expected))

    def guard_type(self, source: Source, real: Any) -> None:
        if not self.is_constant(source) or not is_builtin(type(real)):
            self.guard(Test.TYPE, source, type(real))

    def guard_identity(self, source: Source, real: Any) -> Source:
        """Gives the same source, which from here on is a constant."""
        if not self.is_constant(source):
            self.guard(Test.IDENTITY, source, real)
        return source._replace(name=self.constant(real))

    def guard_value(self, source: Source, real: Any) -> None:
        if type(real) in (int, str):
            self.guard(Test.INT_OR_STR, source, real, type(real))
        elif real is None or type(real) is bool:
            self.guard_identity(source, real)
        else:
            self.guard(Test.BITS, source, real, same)

    def guard_layouts(self) -> None:
        """Check the parameters so far, where the compiled code's own check would be too late or is absent."""
        for name, spec in self.layouts.items():
            if spec.kind is np.ndarray and False not in (spec.writeable, spec.aligned):
                usual = np.ndarray, spec.dims, spec.strides, spec.dtype
                self.guard(Test.ARRAY_LAYOUT, Source(name), spec, *usual)
            else:
                self.guard(Test.LAYOUT, Source(name), spec)

    def without(self, *tests: Test) -> "Script":
        """A copy that makes none of these tests."""
        script = copy.copy(self)
        script.constants, script._names = dict(self.constants), dict(self._names)
        script.checks = {
            line: x for line, x in self.checks.items() if not (isinstance(x, Guard) and x.test in tests)
        }
        return script

    def require_distinct(self, names: Sequence[str]) -> None:
        self.guard(Test.ALL_DISTINCT, *map(Source, names))
