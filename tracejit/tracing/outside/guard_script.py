"""Builds the Python function that serves the calls of one specialisation."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.signals import is_from_handler
from tracejit.tracing.outside.turns import Turns


def same(first: Any, second: Any) -> bool:
    """Equality by type and bits, under which 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    kind = type(second)
    if first is second or type(first) is not kind:
        return first is second
    if kind in (tuple, frozenset):
        return len(first) == len(second) and all(map(same, first, second))
    if kind in (float, complex):
        return struct.pack("2d", first.real, first.imag) == struct.pack("2d", second.real, second.imag)
    if isinstance(second, np.ndarray | np.generic):
        return same((first.dtype, first.shape), (second.dtype, second.shape)) and (
            first.tobytes() == second.tobytes()
        )
    if kind is range:
        return (first.start, first.stop, first.step) == (second.start, second.stop, second.step)
    if isinstance(second, np.dtype):
        metadata = (None if x.metadata is None else tuple(x.metadata.items()) for x in (first, second))
        return first == second and same(*metadata)
    return kind in (int, str, bytes) and first == second


class Script:
    """Reads and guards, in the order of the trace.

    The user's names and values never appear in the text: they are bound to numbered constants.
    """

    def __init__(self) -> None:
        self.constants: dict[str, Any] = {}
        self._names: dict[Any, str] = {}
        self.checks: dict[str, None] = {}
        self._variables = 0

    def constant(self, value: Any) -> str:
        key = (value,) if type(value) in (str, int) else id(value)
        if key not in self._names:
            self._names[key] = name = f"c{len(self._names)}"
            self.constants[name] = value
        return self._names[key]

    def variable(self) -> str:
        self._variables += 1
        return f"v{self._variables}"

    def read(self, expression: str) -> str:
        name = self.variable()
        self.checks[f"{name} = {expression}"] = None
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        """Read the items of a sequence, which must number `count`."""
        names = [self.variable() for _ in range(count)]
        self.checks[f"[{', '.join(names)}] = {expression}"] = None
        return names

    def miss_if(self, condition: str) -> None:
        self.checks[f"if {condition}: break"] = None

    def require_distinct(self, names: Sequence[str]) -> None:
        self.miss_if(f"len({{*map(id, ({', '.join(names)}))}}) != {len(names)}")

    def build(
        self, body: Sequence[str], after: Sequence[str] = (), turns: Turns | None = None, **names: Any
    ) -> Callable[..., Callable[..., Any]]:
        """Make `bind(miss, owner)`, which gives a function of the call's arguments.

        That function runs `body` if the guards hold. If one fails, a read raises or the body
        breaks, it runs `after`, where `results` is None unless the body has set it, and returns
        `miss(args, kwargs)`. The loop runs once: it is there to be left.
        """
        attempt = [
            "while True:",
            "  try:",
            *(f"    {line}" for line in self.checks or ["pass"]),
            "  except Exception as error:",
            "    if is_from_handler(error): raise",
            "    break",
            *(f"  {line}" for line in (*(turns.after_guards() if turns else ()), *body)),
        ]
        if turns:
            attempt, names = turns.around(attempt), names | turns.names
        lines = [
            "def bind(miss, owner):",
            "  def specialised(*args, **kwargs):",
            "    results = pause = None",
            *(f"    {line}" for line in (*attempt, *after)),
            "    return miss(args, kwargs)",
            "  return specialised",
        ]
        namespace: dict[str, Any] = self.constants | names | {"is_from_handler": is_from_handler}
        exec(compile("\n".join(lines), "<tracejit>", "exec"), namespace)
        return namespace["bind"]
