"""How a user states a result that tracejit does not compute: by an example, or a tuple of them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit.errors import a_or_an
from tracejit.hlo import ELEMENT_TYPES

Form = tuple[np.dtype[Any], tuple[int, ...]]


def parts(value: Any) -> tuple[Any, ...]:
    return value if type(value) is tuple else (value,)


def numeric(value: Any, name: str) -> NDArray[Any]:
    array = np.asarray(value)
    if array.dtype not in ELEMENT_TYPES or array.dtype.kind not in "biufc":
        raise TypeError(f"{name} takes arrays of numbers, not {a_or_an(type(value))} of {array.dtype}")
    return array


def forms_of(like: Any, name: str) -> list[Form]:
    """The dtype and shape of each part of an example. `name` is the operation's, for errors."""
    arrays = (numeric(part, name) for part in parts(like))
    return [(array.dtype, array.shape) for array in arrays]


def shaped_like(like: Any, arrays: Iterable[NDArray[Any]]) -> Any:
    """The arrays, as a tuple if the example is one. Those with no dimensions become NumPy's scalars."""
    values = tuple(array if array.ndim else array[()] for array in arrays)
    return values if type(like) is tuple else values[0]


def require_forms(arrays: list[NDArray[Any]], forms: list[Form], name: str) -> list[NDArray[Any]]:
    found = [(array.dtype, array.shape) for array in arrays]
    if found != forms:
        wanted, given = (", ".join(f"{dtype}{list(dims)}" for dtype, dims in x) for x in (forms, found))
        raise ValueError(f"{name} expects {wanted}, but got {given}")
    return arrays
