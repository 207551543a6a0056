"""How a movement operation says where each element of its result comes from."""

from collections.abc import Callable
from typing import NamedTuple

from tracejit.hlo import Instruction
from tracejit.hlo.index import Index, Position


class Read(NamedTuple):
    """The element is `operand[position]` if every test is >= 0. The first such read counts.

    Where a read does not count, its position may be out of range.
    """

    operand: Instruction
    position: Position
    tests: tuple[Index, ...] = ()


# Gives an element of an integer operand as an index.
Fetch = Callable[[Instruction, Position], Index]
