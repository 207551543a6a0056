"""Runs a loop that rewrites the same large part of an argument in every trip on a copy of it.

    for t in range(n): u[1:-1] = f(u)    becomes    p = u.copy()
                                                    for t in range(n): p[1:-1] = f(p)
                                                    u[1:-1] = p[1:-1]

In the caller's memory each trip would compute into a temporary and copy that in, to spare the other elements.
The copy is ours, so it can trade places with the temporary, be cut into blocks, and needs no undoing.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module
from tracejit.ops.building.updates import is_of_all
from tracejit.ops.primitives.control import elements
from tracejit.ops.primitives.loops import is_loop
from tracejit.ops.primitives.safepoint import holds_safepoint
from tracejit.passes.rewriting.bodies import is_in_place, rewrites_from_itself
from tracejit.passes.rewriting.patterns import Box, contains, fixed_window
from tracejit.passes.rewriting.reopening import rewrite_control
from tracejit.passes.rewriting.rewrite import substitute


def run(module: Module) -> Module:
    return rewrite_control(module, _on_copies)


def _on_copies(loop: Instruction, _: Computation) -> Sequence[Instruction] | None:
    if not is_loop(loop):
        return None
    body: Computation = loop.attrs["body"]
    chains = {slot: chain for slot in range(len(loop.operands)) if (chain := _dense_updates(loop, slot))}
    if not chains:
        return None
    unmarked = {
        update: update.operands[1] if is_of_all(update) else ops.dynamic_update_slice(*update.operands)
        for chain in chains.values()
        for update in chain
    }
    results = elements(dataclasses.replace(loop, attrs={**loop.attrs, "body": substitute(body, unmarked)}))
    for slot, chain in chains.items():
        results[slot] = _copied_back(loop.operands[slot], results[slot], chain)
    return results


def _dense_updates(loop: Instruction, slot: int) -> list[Instruction]:
    """The updates that a trip makes to an argument, if they are worth a copy and stay where they are."""
    body: Computation = loop.attrs["body"]
    updates: list[Instruction] = []
    value = body.results[slot]
    while value.op is ops.dynamic_update_slice and is_in_place(value) and fixed_window(value) is not None:
        if is_of_all(value):
            return [*updates, value] if value.shape.size > 1 else []
        updates.append(value)
        value = value.operands[0]
    # A safepoint would store all of the copy.
    pays = any(map(rewrites_from_itself, updates)) and not holds_safepoint(loop)
    return updates if value is body.parameters[slot] and pays else []


def _copied_back(argument: Instruction, copy: Instruction, updates: Sequence[Instruction]) -> Instruction:
    """The argument, with just the windows of these updates taken from the copy."""
    done: list[Box] = []
    for update in sorted(updates, key=lambda update: -update.operands[1].shape.size):
        window = fixed_window(update)
        assert window is not None
        if not any(contains(earlier, window) for earlier in done):
            bounds = tuple((axis.start, axis.stop, 1) for axis in window)
            part = copy if is_of_all(update) else ops.slice_(copy, slice=bounds)
            starts = (ops.literal(axis.start, np.int64) for axis in window)
            argument = ops.dynamic_update_slice(argument, part, *starts, in_place=True)
            done.append(window)
    return argument
