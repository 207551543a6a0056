"""Reads a short list or tuple of numbers at an index that is known only at run time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.rules import Number, Scalar
from tracejit.rules.core.abstract_values import NUMBER_DTYPES
from tracejit.rules.core.arguments import is_scalar, type_of
from tracejit.rules.core.registry import call
from tracejit.tracing.python.kinds import Mixed

MAX_ITEMS = 256


def is_table(items: Sequence[Any]) -> bool:
    fits = (is_scalar(x) and (type(x) is not int or -(2**63) <= x < 2**63) for x in items)
    return 0 < len(items) <= MAX_ITEMS and all(fits)


def look_up(items: Sequence[Any], index: Number | Scalar) -> Any:
    """`items[index]`, which keeps its own type. It is a `Mixed` if the items have several."""
    types = list(dict.fromkeys(map(type_of, items)))
    options = []
    for kind in types:
        column = [x if type_of(x) is kind else kind(0) for x in items]
        item = call(np.array, column, NUMBER_DTYPES.get(kind, kind))[index].read()
        options.append((Number if kind in NUMBER_DTYPES else Scalar)(item))
    if len(options) == 1:
        return options[0]
    tags = call(np.array, [types.index(type_of(x)) for x in items], np.int8)
    return Mixed(tags[index].read(), tuple(options))
