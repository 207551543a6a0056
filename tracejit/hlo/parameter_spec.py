"""What an argument must be like for a parameter. Every check of an argument's layout is made from this."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from tracejit.device_arrays import DeviceArray
from tracejit.hlo.shape import Shape


@functools.lru_cache(maxsize=1024)
def used_strides(dims: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int | None, ...]:
    """With None for each that leads to no element: that of an axis of size 1, and all of an empty array's."""
    return tuple(None if size == 1 or 0 in dims else stride for size, stride in zip(dims, strides))


class ParameterSpec(NamedTuple):
    """An exact Python type and, if that is an array's, a layout. None means that either will do."""

    kind: Any
    dtype: np.dtype[Any] = np.dtype(object)
    dims: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()  # only the `used_strides` have to match
    writeable: bool | None = None
    aligned: bool | None = None

    @staticmethod
    def of(value: Any) -> ParameterSpec:
        """The one that accepts only what is just like this value."""
        if type(value) is not np.ndarray and type(value) is not DeviceArray:
            return ParameterSpec(type(value))
        return ParameterSpec(type(value), value.dtype, value.shape, value.strides, *_flags(value))

    @property
    def is_array(self) -> bool:
        return self.kind is np.ndarray or self.kind is DeviceArray

    def accepts(self, value: Any) -> bool:
        if type(value) is not self.kind:
            return False
        if not self.is_array:
            return self.kind is not int or -(2**63) <= value < 2**63
        writeable, aligned = _flags(value)
        return (
            value.shape == self.dims
            and (value.dtype is self.dtype or _is_same_dtype(value.dtype, self.dtype))
            and (value.strides == self.strides or self.has_strides(value.strides))
            and self.writeable in (None, writeable)
            and self.aligned in (None, aligned)
        )

    def has_strides(self, strides: tuple[int, ...]) -> bool:
        return used_strides(self.dims, strides) == used_strides(self.dims, self.strides)

    def __str__(self) -> str:
        if not self.is_array:
            return f"any {self.kind.__name__}"
        text = f"{self.dtype}{list(self.dims)}"
        if not self.has_strides(Shape(self.dtype, self.dims).strides):
            text += f" with strides {self.strides}"
        return f"{text} read-only" if self.writeable is False else text


def _flags(array: Any) -> tuple[bool, bool]:
    """Whether it is writeable, and whether it is aligned."""
    if type(array) is DeviceArray:
        return array.writeable, array.is_aligned
    return array.flags.writeable, array.flags.aligned


def _is_same_dtype(first: np.dtype[Any], second: np.dtype[Any]) -> bool:
    """`==` alone overlooks metadata, and takes `long` for `longlong`."""
    is_marked_alike = (first.metadata is None) == (second.metadata is None)
    return first == second and first.type is second.type and is_marked_alike
