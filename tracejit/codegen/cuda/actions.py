"""What the host does to run a program on a GPU: launches, library calls, waits, loops and branches.

Memory is named by cells. A call fills each in with a device address, or with a word of a number.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tracejit.codegen.cuda import cublas_products
from tracejit.passes.memory.buffer_assignment import BufferSlice, Thunk

# A loop of a known length that has at most this many launches in all is queued like straight code.
MAX_UNROLLED_LAUNCHES = 256


@dataclass(eq=False)
class KernelCall:
    """One launch. `cells` hold its parameters."""

    name: str
    grid: int
    block: int
    cells: list[int]


@dataclass(eq=False)
class CublasCall:
    """A batch of matrix products."""

    places: tuple[BufferSlice, BufferSlice, BufferSlice]
    layouts: tuple[cublas_products.Matrices, cublas_products.Matrices]
    sizes: tuple[int, int, int, int]


@dataclass(eq=False)
class FoldedProduct:
    """cuBLAS skips what a factor of zero multiplies, NaNs included. Then the `separate` actions run."""

    product: CublasCall
    epilogue: cublas_products.ScaledSum
    separate: list[Action]


class HostCall(NamedTuple):
    """A call that the CPU makes, on copies of its operands."""

    step: Thunk
    run: Callable[..., None]  # takes the operands and then the results, which it fills in


class Wait(NamedTuple):
    """The host waits for the GPU. It then knows whether a check has failed, and what was reported."""


class HostBranch(NamedTuple):
    """The host runs one side. The flag is a constant, an argument or a report that it has waited for."""

    flag: BufferSlice
    then: list[Action]
    otherwise: list[Action]


@dataclass(eq=False)
class HostLoop:
    """The host repeats a body, and after each trip exchanges these pairs of cells."""

    step: Thunk
    body: list[Action]
    count: BufferSlice  # which the host reads as it does a branch's flag
    exchanges: list[tuple[int, int]]
    can_stop: bool  # whether the body ends in a halt of the loop's own


@dataclass(eq=False)
class Stretch:
    """Actions during which the host needs nothing from the GPU, so that they can be one CUDA graph."""

    actions: list[Action]
    launches: int


Action = KernelCall | CublasCall | FoldedProduct | HostCall | Wait | HostBranch | HostLoop | Stretch


def launches(actions: Iterable[Action]) -> float:
    """How much they queue. Infinite if that is not known, or the host has to wait on the way."""
    total = 0.0
    for action in actions:
        if isinstance(action, Stretch):
            total += action.launches
        elif isinstance(action, HostLoop):
            count = None if action.can_stop else action.count.allocation.literal
            is_known = count is not None and count.dtype.kind == "i"
            whole = max(int(count or 0), 1) * launches(action.body) if is_known else math.inf
            total += whole if whole <= MAX_UNROLLED_LAUNCHES else math.inf
        else:
            total += math.inf if isinstance(action, HostCall | Wait | HostBranch) else 1
    return total


def are_only_kernels(actions: Iterable[Action]) -> bool:
    """Whether they change nothing once the program has halted. A library or a copy would carry on."""
    return all(
        are_only_kernels(action.actions)
        if isinstance(action, Stretch)
        else not (action.exchanges or action.can_stop) and are_only_kernels(action.body)
        if isinstance(action, HostLoop)
        else isinstance(action, KernelCall)
        for action in actions
    )


def in_stretches(actions: Sequence[Action]) -> list[Action]:
    grouped: list[Action] = []
    for action in actions:
        if (count := launches([action])) == math.inf:
            grouped.append(action)
            continue
        if not grouped or not isinstance(run := grouped[-1], Stretch):
            grouped.append(run := Stretch([], 0))
        run.actions.append(action)
        run.launches += int(count)
    return grouped
