"""Means and spreads, and the reductions that skip NaNs.

NumPy warns of a slice that is empty or all NaN. Such a call fails, so that NumPy itself gives the warning.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tracejit.errors import numpy_error
from tracejit.reasons import Reason
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import (
    NO_VALUE,
    as_array,
    as_axes,
    as_axis,
    as_mask,
    ask_numpy,
    common_dtype,
)
from tracejit.rules.core.context import CURRENT
from tracejit.rules.core.partial_evaluation import static
from tracejit.rules.core.registry import call, method, rule
from tracejit.rules.core.traced_terms import Term, fail_if
from tracejit.rules.numerics.reducing import extreme, kept_as_ones, reduce


def _count(a: Array, axis: Any, keepdims: Any, where: Any) -> Any:
    """How many elements a reduction takes in."""
    if (mask := as_mask(where)) is not None:
        return reduce(np.add, np.broadcast_to(mask, a.shape), axis, np.intp, keepdims=keepdims)
    if not a.shape and axis is not None and static(axis) != ():
        as_axis(axis, 0)
    return np.intp(math.prod(a.shape[axis] for axis in as_axes(axis, a.ndim)))


def _warns_if(condition: Any, message: str | None = None) -> bool:
    """Fail where NumPy warns. Returns True instead if the function ignores a warning with this message."""
    if not (is_ignored := message is not None and CURRENT.get().ignores(message)):
        fail_if(Term(as_array(condition).read()), Reason.EMPTY_ARRAY)
    return is_ignored


def _divided(total: Any, count: Any) -> Any:
    """The quotient in the total's dtype. NumPy divides by an int64, so in float64."""
    if total.dtype.char in "fd" and isinstance(count, np.generic) and total.dtype.type(count) == count:
        count = total.dtype.type(count)  # rounding twice, through float64, gives the same quotient
    if isinstance(total, Array):
        return call(np.divide, total, count, out=total, casting="unsafe")
    return call(total.dtype.type, total / count)


def _mean_dtype(a: Array, dtype: Any) -> Any:
    return np.float64 if dtype is None and a.dtype.kind in "biu" else dtype


@rule(np.mean)
@method("mean")
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    a = as_array(a)
    if a.dtype == np.float16 and dtype is None and getattr(out, "dtype", None) != np.float16:
        mean = _plain_mean(a, axis, np.float32, out, keepdims, where)
        return mean if out is not None else call(np.float16, mean)
    return _plain_mean(a, axis, dtype, out, keepdims, where)


def _plain_mean(a: Array, axis: Any, dtype: Any, out: Any, keepdims: Any, where: Any) -> Any:
    count = _count(a, axis, keepdims, where)
    _warns_if(count == 0)
    return _divided(reduce(np.add, a, axis, _mean_dtype(a, dtype), out, keepdims, where=where), count)


def _squared(deviation: Any) -> Any:
    x = as_array(deviation)
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _variance(
    skips_nans: bool,
    /,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = NO_VALUE,
    correction: Any = NO_VALUE,
) -> Any:
    a = as_array(a)
    if skips_nans and not _all_inexact(a, dtype, out):
        return NotImplemented
    if correction is not NO_VALUE and ddof != 0:
        raise numpy_error(ValueError("ddof and correction can't be provided simultaneously."))
    if mean is NO_VALUE or (mean is None and not skips_nans):
        # Reshaped afterwards, so that it is shared with the mean that callers tend to take too.
        mean = as_array((_nanmean if skips_nans else _plain_mean)(a, axis, dtype, None, False, where=where))
        mean = mean.reshape(kept_as_ones(a.shape, as_axes(axis, a.ndim)))
    if skips_nans:
        deviation = call(np.subtract, a, mean, out=a.copy("K"), casting="unsafe")
        call(np.copyto, deviation, 0, where=a != a)
        count = reduce(np.add, a == a, axis, np.intp, keepdims=keepdims, where=where)
    else:
        deviation, count = call(np.subtract, a, mean), _count(a, axis, keepdims, where)
    total = reduce(np.add, _squared(deviation), axis, _mean_dtype(a, dtype), out, keepdims, where=where)
    freedom = count - (ddof if correction is NO_VALUE else correction)
    if _warns_if(freedom <= 0, "Degrees of freedom <= 0 for slice." if skips_nans else None):
        freedom = call(np.where, freedom <= 0, np.nan, freedom)[()]
    return _divided(total, freedom)


rule(np.var)(method("var")(partial(_variance, False)))
rule(np.nanvar)(partial(_variance, True))


@rule(np.std)
@method("std")
def _std(*args: Any, **kwargs: Any) -> Any:
    variance = call(np.var, *args, **kwargs)
    if isinstance(variance, Array):
        return call(np.sqrt, variance, out=variance)
    return call(variance.dtype.type, np.sqrt(variance))


@rule(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    highest = extreme(np.maximum, a, axis, out, keepdims)
    return np.subtract(highest, extreme(np.minimum, a, axis, None, keepdims), out)


@rule(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    if weights is None:
        return NotImplemented
    a, weights = as_array(a), as_array(weights)
    axes = None if axis is None else ask_numpy(normalize_axis_tuple, static(axis), a.ndim)
    if weights.shape != a.shape:
        if axes is None or weights.shape != tuple(a.shape[along] for along in axes):
            return NotImplemented
        others = tuple(other for other in range(a.ndim) if other not in axes)
        weights = weights.transpose(np.argsort(axes).tolist()).reshape(kept_as_ones(a.shape, others))
    dtype = common_dtype(a, weights, np.float64) if a.dtype.kind in "biu" else common_dtype(a, weights)
    scale = reduce(np.add, weights, axes, dtype, keepdims=keepdims)
    fail_if(Term((scale == 0).read()), Reason.DIVISION_BY_ZERO)
    average = reduce(np.add, np.multiply(a, weights, dtype=dtype), axes, keepdims=keepdims) / scale
    if not returned:
        return average
    return average, scale if scale.shape == average.shape else np.broadcast_to(scale, average.shape).copy()


def _without_nans(a: Array, replacement: float) -> Array:
    cleaned = a.copy("K")
    call(np.copyto, cleaned, replacement, where=a != a)
    return cleaned


def _all_inexact(a: Array, dtype: Any, out: Any) -> bool:
    """Whether all dtypes can hold NaN. If not, NumPy's own code has no branch on data, and is traced."""
    kinds = [a.dtype.kind, "f" if dtype is None else np.dtype(static(dtype)).kind]
    return {*kinds, out.dtype.kind if isinstance(out, Array) else "f"} <= {"f", "c"}


@rule(np.nanmean)
def _nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    if not _all_inexact(a := as_array(a), dtype, out):
        return NotImplemented
    count = reduce(np.add, a == a, axis, np.intp, keepdims=keepdims, where=where)
    _warns_if(count == 0, "Mean of empty slice")
    return _divided(reduce(np.add, _without_nans(a, 0), axis, dtype, out, keepdims, where=where), count)


def _nan_extreme(ufunc: np.ufunc, a: Any, *args: Any, **options: Any) -> Any:
    if not isinstance(a, Array) and (len(args) > 3 or "initial" in options):
        return NotImplemented  # NumPy then treats a slice of NaNs differently
    found = extreme(ufunc, a, *args, **options)
    if found.dtype.kind in "fc":
        _warns_if(found != found, "All-NaN slice encountered" if isinstance(a, Array) else None)
    return found


def _nan_position(name: str, worst: float, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    if (a := as_array(a)).dtype.kind not in "fc" or not a.size:
        return NotImplemented
    fail_if(Term((a != a).all(axis).read()) if a.shape else Term(a.read()).is_nan(), Reason.EMPTY_ARRAY)
    return getattr(_without_nans(a, worst), name)(axis, *args, **options)


rule(np.nanmax)(partial(_nan_extreme, np.fmax))
rule(np.nanmin)(partial(_nan_extreme, np.fmin))
rule(np.nanargmax)(partial(_nan_position, "argmax", -np.inf))
rule(np.nanargmin)(partial(_nan_position, "argmin", np.inf))
