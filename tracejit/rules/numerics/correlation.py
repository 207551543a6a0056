"""The one-dimensional correlation that `np.convolve` and `np.correlate` end in."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_array, common_dtype
from tracejit.rules.core.registry import call, invalid, rule
from tracejit.rules.float_errors.watching import unwatched

_INTERNALS = vars(np._core._multiarray_umath)  # type: ignore[attr-defined]


@unwatched()
def _correlate(flips_back: bool, a: Any, v: Any, mode: Any = "valid") -> Array:
    a, v = as_array(a), as_array(v)
    if a.ndim != 1 or v.ndim != 1 or not (a.size and v.size) or mode not in ("valid", "same", "full"):
        raise invalid("np.convolve or np.correlate of anything but two vectors, with a mode's name,")
    swapped, dtype = a.size < v.size, common_dtype(a, v)
    v = v.conj() if flips_back else v
    signal, kernel = (x.astype(dtype) for x in ((v, a) if swapped else (a, v)))
    width = kernel.size
    before = {"valid": 0, "same": width // 2, "full": width - 1}[mode]
    after = {"valid": 0, "same": width - 1 - before, "full": before}[mode]
    if dtype == np.float16:  # only the finished sums are rounded
        signal = signal.astype(np.float32)
    products = call(sliding_window_view, np.pad(signal, (before, after)), width) * kernel
    if mode != "valid" and dtype.kind in "fc":  # the padding must not meet an infinity or a NaN
        inside = np.pad(call(np.ones, signal.size, bool), (before, after))
        products = np.where(call(sliding_window_view, inside, width), products, 0)
    sums = products.sum(axis=1, dtype=signal.dtype).astype(dtype)
    return sums[::-1].copy() if swapped and flips_back else sums


rule(_INTERNALS["correlate"])(partial(_correlate, False))
rule(_INTERNALS["correlate2"])(partial(_correlate, True))
