"""Makes a module of operations, with no tracing."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tracejit import ops
from tracejit.hlo import Module, Shape
from tracejit.hlo.text.printer import identifier
from tracejit.hlo.text.tuple_form import with_flat_root
from tracejit.hlo.verifier import verify
from tracejit.importing import lowered
from tracejit.ops.building.eager import as_instruction
from tracejit.stages import Lowered


def build(
    body: Callable[..., Any], *parameters: Shape, layouts: Mapping[int, Iterable[int]] | None = None
) -> Lowered:
    """The module that `body` builds when it is called, once, on an instruction for each parameter.

    A parameter has its shape's layout. `layouts` gives, by number, those of results that are not in C order.
    """
    for number, shape in enumerate(parameters):
        if not isinstance(shape, Shape) or shape.elements is not None:
            raise TypeError(f"parameter {number} must be a Shape.array(...), not {shape!r}")
    entry = ops.computation("main", parameters, lambda *inputs: as_instruction(body(*inputs)))
    returned, orders = entry.root.shape, {number: tuple(order) for number, order in (layouts or {}).items()}
    name = identifier(getattr(body, "__name__", "built"))
    module = Module(name, entry if returned.elements is None else with_flat_root(entry), layouts=orders)
    verify(module)
    return lowered(module, Shape.tuple_of(parameters), returned)
