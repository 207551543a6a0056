"""Effects that take place while the program runs, since they are in a loop or need what it computes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction, Op, Shape
from tracejit.ops.host.effects import CallEffects
from tracejit.ops.primitives.control import PRED, elements
from tracejit.rules import Number
from tracejit.rules.core.abstract_values import Storage
from tracejit.rules.host.routine_calls import Arguments, Form
from tracejit.tracing.interpreter import Interpreter


class Chain:
    """Effects that keep their order. The token is in a storage, so loops and branches carry it."""

    def __init__(self) -> None:
        self._start = ops.literal(False)
        self.token = Storage(self._start, ())

    def __bool__(self) -> bool:
        return self.token.value is not self._start


class Effects:
    """The chains of one trace, and the lines of Python that give their effects objects to act on."""

    def __init__(self, tracer: Interpreter) -> None:
        self._tracer, self._script = tracer, tracer.outside.script
        self._chains = [Chain() for _ in range(5)]
        self.draws, self.prints, self.lists, self.exchanges, self.c_calls = self._chains
        self.journal = ""  # the script's name for the call's `Journal`
        self.run = ""  # and for its `CallEffects`
        self.locks: dict[str, None] = {}
        self._objects: list[str] = []  # the lines that make them, for each call
        self._actions: dict[str, int] = {}
        self._words: dict[str, tuple[str, Instruction]] = {}  # parameters, by their expressions

    def __bool__(self) -> bool:
        return any(self._chains)

    @property
    def tokens(self) -> list[Instruction]:
        return [chain.token.value for chain in self._chains if chain]

    def per_call(self, expression: str) -> str:
        """The name of an object that each call makes before its program runs."""
        self._objects.append(f"{(name := self._script.variable())} = {expression}")
        return name

    def _word(self, expression: str) -> Instruction:
        """An integer parameter of the program, which each call computes by this expression."""
        if expression not in self._words:
            name = self._script.variable()
            self._words[expression] = name, self._tracer.outside.admit_drawn(name, 0).value
        return self._words[expression][1]

    def arguments(self, args: Sequence[Any], kwargs: dict[str, Any], native: bool = False) -> Arguments:
        """The operands follow the token, the handle and, in a native effect, the address."""
        return Arguments(args, kwargs, effect_operands=3 if native else 2)

    def action(self, expression: str) -> int:
        """The number by which the program calls the value of a script's expression."""
        return self._actions.setdefault(expression, len(self._actions))

    def append(
        self, chain: Chain, op: Op, operands: Sequence[Instruction], address: str | None = None, **attrs: Any
    ) -> list[Instruction]:
        """Add an effect to a chain, and give its results. The chain's token then says if it failed."""
        self.run = self.run or self._script.variable()
        words = [self._word(word) for word in (f"{self.run}.handle", address) if word]
        *values, token = elements(op.build(chain.token.value, *words, *operands, **attrs))
        chain.token.replace(token)
        return values

    def emit(
        self,
        chain: Chain,
        op: Op,
        action: str,
        arguments: Arguments,
        form: Form,
        address: str | None = None,
        **attrs: Any,
    ) -> Any:
        """Have the program call `action`, a script's expression, and give the abstract result."""
        call = arguments.spec._replace(result=form.result, action=self.action(action))
        attrs |= {"call": call, "shape": Shape.tuple_of([*form.shapes, PRED])}
        return form.build(iter(self.append(chain, op, arguments.operands, address, **attrs)))

    def finish(self) -> list[str]:
        """Keep every chain alive, and give the lines that follow a successful run."""
        for chain in filter(None, self._chains):
            self._tracer.outside.boundary.output(Number(chain.token.value))
        return [f"{self.run}.finish()"] if self else []

    def lines(self) -> list[str]:
        """The lines that come before the run. A loop that was unrolled after all may have left parameters."""
        if not self:
            return [*self._objects, *(f"{name} = 0" for name, _ in self._words.values())]
        actions, locks = ("".join(f"{each}, " for each in group) for group in (self._actions, self.locks))
        return [
            *self._objects,
            f"{self.run} = {self._script.constant(CallEffects)}(({actions}), ({locks}))",
            *(f"{name} = {expression}" for expression, (name, _) in self._words.items()),
        ]

    def replay(self) -> list[str]:
        """The lines that serve a call that has failed after it communicated."""
        run = f"{self.journal}.replay(owner.refused, causes(results), args, kwargs, rest)"
        return [f"if results is not None and {self.journal}: return {run}"] if self.exchanges else []

    @property
    def context(self) -> str | None:
        """What the program has to run inside of."""
        return self.run if self.draws and self.locks else None


def shaped(dtype: np.dtype[Any], dims: Sequence[int]) -> Form:
    """The form of a new array."""
    return Form(np.empty(dims, dtype))
