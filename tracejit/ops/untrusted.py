"""What a module from outside may say.

Passes and back ends believe the hints that other passes leave, and libraries believe the sizes that they are
given. So hints are dropped, to be worked out again, and a library is called only on shapes that fit.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from tracejit.hlo import Computation, Op, Shape
from tracejit.hlo.attributes import EXACTING, FRONTEND
from tracejit.hlo.text.scanner import MAX_ELEMENTS
from tracejit.ops.building.scalar_computations import is_elementwise
from tracejit.ops.building.shape_checks import require
from tracejit.ops.host import effects
from tracejit.ops.primitives.custom_calls import LAPACK, custom_call
from tracejit.ops.primitives.ufunc_calls import Lapack, core_dimensions, find_ufunc

_COMBINING = ("reduce", "reduce-window", "scatter", "select-and-scatter")
# The loops of these assume more about sizes than their signatures say.
_UNCHECKABLE = (Lapack.SVD, Lapack.SVD_S, Lapack.SVD_F)


def screen(op: Op, operands: Sequence[Shape], attrs: dict[str, Any], trusted: bool) -> dict[str, Any]:
    """The attributes to keep. A `trusted` module may call any ufunc, and pure routines through Python."""
    hints = FRONTEND - EXACTING
    kept = {name: value for name, value in attrs.items() if name not in hints}
    for name, value in kept.items():
        require(
            isinstance(value, Shape) or all(abs(number) <= MAX_ELEMENTS for number in _integers(value)),
            f"{name} has a number beyond {MAX_ELEMENTS:,}",
        )
        if isinstance(value, Computation) and op.opcode in _COMBINING:
            require(is_elementwise(value), f"{value.name} may hold only elementwise operations on scalars")
    if op is custom_call and "custom_call_target" in kept:
        _screen_call(kept["custom_call_target"], operands, kept, trusted)
    return kept


def _integers(value: Any) -> Iterator[int]:
    if isinstance(value, int):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _integers(item)


def _screen_call(target: str, operands: Sequence[Shape], attrs: dict[str, Any], trusted: bool) -> None:
    subject = f"custom-call target {target!r}"
    require(not target.startswith(effects.PREFIX), f"{subject} works only in the function that was traced")
    if trusted:
        return
    require(target.startswith(("numpy.", "scipy.", "math.")), f"{subject} is not supported")
    is_safe = re.fullmatch(r"numpy\.\w+", target) or (target in LAPACK and LAPACK[target] not in _UNCHECKABLE)
    require(is_safe and "backend_config" not in attrs, f"{subject} runs only in text that is marked trusted")
    ufunc = find_ufunc(target)
    arrays = [*operands, *attrs["shape"].arrays[: ufunc.nout]]
    sizes: dict[str, object] = {}
    for array, core in zip(arrays, core_dimensions(ufunc)):
        split = array.rank - len(core)
        found = [("", array.dims[:split]), *zip(core, array.dims[split:])]
        fits = split >= 0 and all(sizes.setdefault(name, size) == size for name, size in found)
        require(fits and array.elements is None, f"the shapes do not fit {subject}")
