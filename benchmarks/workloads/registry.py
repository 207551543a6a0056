"""The record of a workload, and the decorator that registers one."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

SIZES = ("small", "medium", "large")
# Enough to keep a GPU busy. Programs that loop over single elements or slices have no such size.
HUGE = "huge"

T = TypeVar("T")
Args = tuple[Any, ...]
Inputs = Callable[[np.random.Generator, str], Args]


class Workload(NamedTuple):
    family: str
    function: Callable[..., Any]
    inputs: Inputs

    def arguments(self, size: str, seed: int = 0) -> Args:
        return self.inputs(np.random.default_rng(seed), size)


WORKLOADS: dict[str, Workload] = {}


def workload(inputs: Inputs) -> Callable[[Callable[..., T]], Callable[..., T]]:
    def register(function: Callable[..., T]) -> Callable[..., T]:
        WORKLOADS[function.__name__] = Workload(function.__module__.rpartition(".")[2], function, inputs)
        return function

    return register


def pick(size: str, *choices: T) -> T:
    """The choices are for each of `SIZES`, and then for `HUGE`."""
    return choices[(*SIZES, HUGE).index(size)]
