"""The dtypes, shapes and strides of parameters. Guards check them only where compiled code is too late."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from tracejit.device_arrays import DeviceArray
from tracejit.tracing.outside.guard_script import Script, same
from tracejit.tracing.outside.reads import Outside


def layout_of(value: Any) -> Any:
    if type(value) is np.ndarray:
        return value.dtype, value.shape, value.strides, value.flags.writeable, value.flags.aligned
    if type(value) is DeviceArray:
        return [value.dtype, value.shape, value.strides, value.writeable, value.is_aligned]
    return type(value)


def layouts_of(outside: Outside) -> dict[str, Hashable]:
    inputs = filter(None, [*outside.inputs, outside.refused_array])
    return {name: layout_of(real) for name, real in inputs if name not in outside.drawn}


def guard_layouts(script: Script, layouts: dict[str, Hashable]) -> None:
    for name, layout in layouts.items():
        if type(layout) is tuple and all(layout[3:]):  # the usual array is spared a call
            kind, shape, strides = map(script.constant, (np.ndarray, *layout[1:3]))
            script.miss_if(f"type({name}) is not {kind} or {name}.shape != {shape}")
            script.miss_if(f"{name}.strides != {strides} or not {name}.flags.behaved")
        else:
            script.miss_if(f"{script.constant(layout_of)}({name}) != {script.constant(layout)}")
        if type(layout) is tuple:  # `==` overlooks metadata, and takes `long` for `longlong`
            dtype, is_same = map(script.constant, (layout[0], same))
            script.miss_if(f"{name}.dtype is not {dtype} and not {is_same}({name}.dtype, {dtype})")
