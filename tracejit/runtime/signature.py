"""How Python objects map to a module's parameters and results."""

import enum
from typing import NamedTuple

from tracejit.device_arrays import DeviceArray
from tracejit.hlo import Module
from tracejit.hlo.parameter_spec import ParameterSpec
from tracejit.ops.primitives.leaves import parameter_strides


class Signature(NamedTuple):
    """The exact Python type of each parameter and result.

    A type is `np.ndarray`, a NumPy scalar type, or `bool`, `int`, `float` or `complex`.
    """

    arguments: tuple[type, ...]
    results: tuple[type, ...]

    def parameters(self, module: Module) -> list[ParameterSpec]:
        """What the module's compiled code accepts."""
        written = set(module.aliases.values())
        return [
            ParameterSpec(
                kind,
                node.dtype,
                node.dims,
                parameter_strides(node),
                writeable=True if number in written else None,
                aligned=True if kind is DeviceArray else None,
            )
            for number, (node, kind) in enumerate(zip(module.entry.parameters, self.arguments, strict=True))
        ]


class Refusal(enum.Enum):
    """What a call returns in place of its tuple of results. Nothing has been changed."""

    # An argument is not one that its `ParameterSpec` accepts.
    MISMATCH = enum.auto()
    # A written argument shares memory with another.
    OVERLAP = enum.auto()
    # The module's failure result was true. If it is known which checks may have set it, their
    # `Instruction.sites` are returned instead.
    FAILED = enum.auto()
