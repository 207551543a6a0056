"""Sorting and order statistics. NumPy's own vectorised sorts are the fastest there are, so they are called."""

from functools import partial
from typing import Any

import numpy as np

from tracejit.rules.host import on_host
from tracejit.rules.registry import method, rule
from tracejit.rules.values import Array

_function: Any
for _function in (
    *(np.sort, np.argsort, np.partition, np.argpartition, np.lexsort, np.sort_complex),
    *(np.median, np.percentile, np.quantile, np.nanmedian, np.nanpercentile, np.nanquantile),
):
    rule(_function)(partial(on_host, _function))

method("argsort")(partial(on_host, np.argsort))
method("argpartition")(partial(on_host, np.argpartition))


@method("sort")
def _sort(a: Array, /, axis: Any = -1, *args: Any, **kwargs: Any) -> None:
    a.write(on_host(np.sort, a, _not_flat(axis), *args, **kwargs).read())


@method("partition")
def _partition(a: Array, kth: Any, /, axis: Any = -1, *args: Any, **kwargs: Any) -> None:
    a.write(on_host(np.partition, a, kth, _not_flat(axis), *args, **kwargs).read())


def _not_flat(axis: Any) -> Any:
    if axis is None:
        raise TypeError("'NoneType' object cannot be interpreted as an integer")
    return axis
