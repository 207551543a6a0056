"""Makes a function of a module that was not traced: one that is built from operations, or read from text."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tracejit import ops
from tracejit.hlo import Module, Shape
from tracejit.hlo.text.printer import identifier
from tracejit.hlo.text.tuple_form import with_flat_root
from tracejit.hlo.verifier import verify
from tracejit.ops import untrusted
from tracejit.ops.building.eager import as_instruction
from tracejit.stages import Lowered
from tracejit.tracing import HostCode, Traced
from tracejit.tracing.outside.guard_script import Script
from tracejit.tracing.standalone import Standalone

if TYPE_CHECKING:
    from tracejit.hlo.text.parser import Parsed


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


def from_hlo(text: str | bytes, *, trusted: bool = False) -> Lowered:
    """The function that HLO in XLA's text syntax describes. It never writes to its arguments.

    Bad text raises `ParseError`. Only `trusted` text may call Python, or loops whose sizes cannot be checked.
    """
    return lowered(*read(text, trusted))


def read(text: str | bytes, trusted: bool) -> Parsed:
    """The module without its aliases, and with its results in the layouts that the text gives them."""
    from tracejit.hlo.text.parser import Parsed, parse

    if isinstance(text, bytes):
        text = text.decode(json.detect_encoding(text), errors="replace")
    if not isinstance(text, str):
        raise TypeError(f"HLO text is a str or bytes, not {type(text).__name__}")
    module, taken, returned = parse(text, partial(untrusted.screen, trusted=trusted))
    layouts = {number: shape.layout for number, shape in enumerate(returned.arrays) if shape.layout}
    return Parsed(dataclasses.replace(module, aliases={}, layouts=layouts), taken, returned)


def lowered(module: Module, taken: Shape, returned: Shape) -> Lowered:
    """Its arguments and results are nested as `taken` and `returned` are."""
    script = Script()
    flatten, nest = script.constant(partial(arguments, taken)), script.constant(partial(nested, returned))
    program = Traced(
        script=script,
        host=HostCode(
            arguments=[f"*{flatten}(*args, **kwargs)"], epilogue=[f"result = {nest}(iter(results))"]
        ),
        module=module,
        argument_types=(np.ndarray,) * len(module.entry.parameters),
        result_types=(np.ndarray,) * len(module.entry.results),
    )
    return Lowered(_fail, _fail, program, partial(standalone, module))


def standalone(module: Module) -> Standalone:
    """The module with labels, for export."""
    inputs = [f"parameter {number}" for number in range(len(module.entry.parameters))]
    outputs = [f"result {number}" for number in range(len(module.entry.results)) if number != module.failure]
    return Standalone(module, inputs, outputs)


def _fail(*_: Any) -> NoReturn:
    raise RuntimeError("the module has failed, as it does where NumPy would raise because of the data")


def arguments(taken: Shape, /, *values: Any) -> list[NDArray[Any]]:
    """The arrays among these values, each in its parameter's layout."""
    if len(values) != len(shapes := taken.elements or ()):
        raise TypeError(f"the module takes {len(shapes)} arguments, {taken}, but was given {len(values)}")
    return [array for number, pair in enumerate(zip(shapes, values)) for array in _arrays(*pair, number)]


def _arrays(shape: Shape, value: Any, number: int) -> Iterator[NDArray[Any]]:
    if shape.elements is not None:
        if not isinstance(value, tuple | list) or len(value) != len(shape.elements):
            raise TypeError(f"argument {number} must have a tuple of {len(shape.elements)} for {shape}")
        for pair in zip(shape.elements, value):
            yield from _arrays(*pair, number)
        return
    # A Python number has no width of its own.
    adapts = type(value) in (int, float, complex) and np.result_type(value, shape.dtype) == shape.dtype
    array = np.asarray(value, shape.dtype if adapts else None)
    if array.shape != shape.dims or not np.can_cast(array.dtype, shape.dtype, "equiv"):
        raise TypeError(f"argument {number} must have {shape}, not {array.dtype}{list(array.shape)}")
    if array.strides != shape.strides or array.dtype != shape.dtype or not array.flags.aligned:
        order = shape.minor_to_major[::-1]
        array = np.array(array.transpose(order), shape.dtype, order="C").transpose(np.argsort(order))
    yield array.view(shape.dtype)  # the code tells `longlong` from `long`


def nested(shape: Shape, arrays: Iterator[Any]) -> Any:
    """The arrays in tuples, as the shape has them."""
    return next(arrays) if shape.elements is None else tuple(nested(x, arrays) for x in shape.elements)
