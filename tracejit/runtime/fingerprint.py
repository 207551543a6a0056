"""A module as plain data, which is equal for two modules only if the same machine code serves both."""

import dataclasses
import enum
import sys
from typing import Any

import numpy as np

from tracejit.hlo import Computation, Instruction, Module, Shape
from tracejit.hlo.attributes import computations
from tracejit.ops.primitives.custom_calls import routine_name


def fingerprint(module: Module) -> list[object]:
    """Names and source lines are left out. Printing the module would take far longer, for its constants."""
    numbers: dict[Computation, int] = {}
    parts: list[object] = [_plain((*module.aliases.items(), None, *module.layouts.items()), numbers)]
    for computation in computations(module.entry):
        positions = {node: position for position, node in enumerate(computation.instructions)}
        for node in computation.instructions:
            attributes = [(name, _plain(node.attrs[name], numbers)) for name in sorted(node.attrs)]
            operands = [positions[operand] for operand in node.operands]
            parts.append((node.op.opcode, str(node.shape), operands, attributes, node.sites, _context(node)))
        parts.append([positions[node] for node in (*computation.parameters, computation.root)])
        numbers[computation] = len(numbers)
    return [*parts, module.failure]


def _context(node: Instruction) -> object:
    """A library's routine may be folded into a constant, and a host call's warnings name its line."""
    if not node.op.is_call:
        return None
    package = sys.modules.get(routine_name(node).partition(".")[0])
    line = [*node.source] if node.op.calls_python and node.source else None
    return str(getattr(package, "__version__", "")), line


def _plain(value: Any, numbers: dict[Computation, int]) -> object:
    if value is None or type(value) in (int, bool, float, str, bytes):
        return value
    if isinstance(value, Computation):
        return numbers[value]
    if isinstance(value, Shape):
        return str(value)
    if isinstance(value, tuple | list):
        return [_plain(item, numbers) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, np.dtype | type):
        return np.dtype(value).str
    if isinstance(value, enum.Enum | np.ufunc) or dataclasses.is_dataclass(value):
        return repr(value)
    raise TypeError(f"an attribute of type {type(value).__name__} has no fingerprint")
