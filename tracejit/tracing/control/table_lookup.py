"""Reads a short list or tuple of numbers at an index that is known only at run time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.rules import Array, Number, Scalar
from tracejit.rules.core.abstract_values import NUMBER_DTYPES
from tracejit.rules.core.arguments import is_scalar, type_of
from tracejit.rules.core.registry import call
from tracejit.tracing.python.kinds import Mixed

MAX_ITEMS = 256


def is_table(items: Sequence[Any]) -> bool:
    fits = (is_scalar(x) and (type(x) is not int or -(2**63) <= x < 2**63) for x in items)
    return 0 < len(items) <= MAX_ITEMS and all(fits)


def look_up(items: Sequence[Any], index: Number | Scalar) -> Any:
    """The item keeps its own type."""
    types = list(dict.fromkeys(map(type_of, items)))
    options = []
    for kind in types:
        column = _array([x if type_of(x) is kind else kind(0) for x in items], NUMBER_DTYPES.get(kind, kind))
        options.append((Number if kind in NUMBER_DTYPES else Scalar)(column[index].read()))
    if len(options) == 1:
        return options[0]
    return Mixed(_array([types.index(type_of(x)) for x in items], np.int8)[index].read(), tuple(options))


def _array(items: list[Any], dtype: Any) -> Array:
    return call(np.array, items, dtype)
