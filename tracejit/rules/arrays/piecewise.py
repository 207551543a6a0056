"""`np.piecewise` with functions, whose own code branches on whether each piece is empty."""

import inspect
from typing import Any

import numpy as np

from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_array
from tracejit.rules.core.registry import call, rule
from tracejit.rules.numerics.searching import require_all

_PIECES_OF_I0 = [inspect.unwrap(np.i0).__globals__.get(name) for name in ("_i0_1", "_i0_2")]


def _has_no_effects(piece: Any) -> bool:
    return isinstance(piece, np.ufunc) or any(piece is each for each in _PIECES_OF_I0)


@rule(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    if not (isinstance(x, Array) and x.ndim and type(condlist) is list and type(funclist) in (list, tuple)):
        return NotImplemented
    if not condlist or not all(isinstance(each, Array) and each.shape == x.shape for each in condlist):
        return NotImplemented
    masks: list[Any] = [as_array(each, np.dtype(bool)).copy() for each in condlist]
    if len(funclist) == len(masks) + 1:
        masks.append(~sum(masks[1:], masks[0]))
    if len(funclist) != len(masks):
        return NotImplemented
    y = call(np.zeros_like, x)
    for mask, piece in zip(masks, funclist):
        if callable(piece) and not _has_no_effects(piece):
            require_all(mask.any())  # NumPy would skip the function, and any effects that it has
        y[mask] = call(piece, x[mask], *args, **kwargs) if callable(piece) else piece
    return y
