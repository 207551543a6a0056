"""Rebuilds graphs: the one traversal that passes share."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TypeVar

from tracejit import ops
from tracejit.analysis.sites import mark
from tracejit.hlo import LOCATION, Computation, Instruction, Module
from tracejit.hlo.attributes import computation_attributes, computations

T = TypeVar("T")
# Returns an equal value, made of new instructions and the given one's ancestors, or None to keep it.
Rule = Callable[[Instruction], Instruction | None]


def rewrite(computation: Computation, rule: Rule, *, revisit: bool = False) -> Computation:
    """Apply `rule` to every instruction but the parameters, operands first.

    The rule sees each instruction with its operands already rewritten, and what it builds takes that
    instruction's source line. With `revisit` it is applied to what it builds too, until it has nothing
    to change. The result has no dead instructions, unless it is `computation` itself: nothing changed.
    """
    return _rebuild(computation, rule, revisit, {})


def substitute(computation: Computation, replacements: Mapping[Instruction, Instruction]) -> Computation:
    """Replace each of these instructions by a value made from earlier ones."""
    return _rebuild(computation, lambda _: None, False, dict(replacements))


def _rebuild(
    computation: Computation, rule: Rule, revisit: bool, replacements: dict[Instruction, Instruction]
) -> Computation:
    final = {parameter: parameter for parameter in computation.parameters}
    stack = computation.instructions[::-1]
    changed, source = bool(replacements), LOCATION.get()
    token = LOCATION.set(source)
    try:
        while stack:
            old = stack.pop()
            if old in final:
                continue
            if old in replacements:
                if replacements[old] in final:
                    final[old] = _succeeding(old, final[replacements[old]])
                else:
                    stack += [old, replacements[old]]
                continue
            try:
                current = old.with_operands([final[operand] for operand in old.operands]) if changed else old
            except KeyError:
                stack += [old, *old.operands]
                continue
            if current.source is not source:
                LOCATION.set(source := current.source)
            new = rule(current)
            if new is None or new is current:
                final[old] = final[current] = current
                continue
            changed, new = True, _succeeding(current, new)
            if revisit:
                replacements[old] = new
                stack += [old, new]
            else:
                final[old] = new
    finally:
        LOCATION.reset(token)
    if not changed:
        return computation
    return Computation(computation.name, computation.parameters, final[computation.root])


def _succeeding(old: Instruction, new: Instruction) -> Instruction:
    """A flag takes over the sites of the one that it replaces, and of constants that have been folded in."""
    for each in (old, *(x for x in old.operands if x.sites and x.op is ops.constant)):
        mark(new, each.sites)
    return new


def map_computations(module: Module, transform: Callable[[Computation], Computation]) -> Module:
    """Apply `transform` to every computation, callees first. Gives `module` itself if nothing changes."""
    replaced: dict[Computation, Computation] = {}

    def relink(instruction: Instruction) -> Instruction | None:
        attrs = instruction.attrs
        new = {
            name: replaced[attrs[name]]
            for name in computation_attributes(instruction.op)
            if attrs[name] in replaced
        }
        return dataclasses.replace(instruction, attrs={**attrs, **new}) if new else None

    for computation in computations(module.entry):
        result = transform(rewrite(computation, relink) if replaced else computation)
        if result is not computation:
            replaced[computation] = result
    return with_entry(module, replaced.get(module.entry, module.entry))


def rewrite_module(module: Module, rule: Rule, *, revisit: bool = False) -> Module:
    """Apply `rule` in every computation, as `rewrite` does in one."""
    return map_computations(module, lambda computation: rewrite(computation, rule, revisit=revisit))


def with_entry(module: Module, entry: Computation) -> Module:
    return module if entry is module.entry else dataclasses.replace(module, entry=entry)


def per_computation(analyse: Callable[[Computation], T]) -> Callable[[Computation], T]:
    """Keeps an analysis for as long as its computation lives."""

    @functools.wraps(analyse)
    def cached(computation: Computation) -> T:
        if analyse not in computation.analyses:
            computation.analyses[analyse] = analyse(computation)
        return computation.analyses[analyse]

    return cached
