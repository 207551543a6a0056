"""What `explain` returns."""

import html
import linecache
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

from tracejit import ops
from tracejit.errors import CompileError
from tracejit.explaining.graphs import dot
from tracejit.explaining.guard_reports import GuardReport, guards_of
from tracejit.explaining.kernel_reports import KernelReport, kernels_of
from tracejit.hlo import Location, Module
from tracejit.hlo.attributes import computations
from tracejit.passes.fusion.loop_fusion import Reasons
from tracejit.stages import compile_program
from tracejit.tracing import Cause, Traced

_MAX_LINES = 12  # of the user's, shown for one kernel


def _amount(count: float, unit: str) -> str:
    for prefix in ("", "k", "M", "G"):
        if count < 999.5:
            return f"{count:.3g} {prefix}{unit}"
        count /= 1000
    return f"{count:.3g} T{unit}"


def _quoted(source: Location) -> str:
    return f"{PurePath(source.file).name}:{source.line}  {linecache.getline(*source).strip()}".rstrip()


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _kernel_lines(kernel: KernelReport) -> Iterator[str]:
    figures = [_amount(kernel.flops, "flop"), _amount(kernel.bytes_accessed, "B")]
    figures += [] if kernel.seconds is None else [f"{kernel.seconds * 1e6:,.1f} us"]
    around = "".join(f", in the {title}" for title in reversed(kernel.inside))
    yield f"{kernel.number}. {kernel.kind} -> {kernel.results} ({', '.join(figures)}){around}"
    yield from (f"     {_quoted(source)}" for source in kernel.lines[:_MAX_LINES])
    if len(kernel.lines) > _MAX_LINES:
        yield f"     and {_counted(len(kernel.lines) - _MAX_LINES, 'more line')}"
    if kernel.is_host_call:
        yield "   It has no kernel. If it is the slow part, write it with array operations."
    yield from (f"   Not fused with {reader}: {why}." for reader, why in kernel.apart.items())


@dataclass(frozen=True, repr=False)
class Explanation:
    """Printing it, or showing it at a prompt or in a notebook, gives the report."""

    name: str
    guards: list[GuardReport] = field(default_factory=list)
    kernels: list[KernelReport] = field(default_factory=list)
    checks: list[Cause] = field(default_factory=list)  # a call that fails one runs as plain NumPy
    fallback: str | None = None  # the cause and the remedy, if the call runs as plain NumPy
    source: Location | None = None
    traced: Module | None = None
    optimised: Module | None = None
    stored: Reasons = field(default_factory=Reasons)

    def timed(self) -> "Explanation":
        """The same, with the time that each kernel takes by itself on arrays of ones."""
        if self.optimised is None:
            return self
        return replace(self, kernels=kernels_of(self.optimised, self.stored, timed=True))

    def dot(self, fused: bool = True) -> str:
        """The graph after or before optimisation, for Graphviz."""
        if (module := self.optimised if fused else self.traced) is None:
            raise CompileError(self.fallback)
        return dot(module)

    def _sections(self) -> Iterator[tuple[str, list[str]]]:
        if self.fallback:
            yield (
                f"{self.name} runs as plain NumPy",
                [self.fallback, *map(_quoted, filter(None, [self.source]))],
            )
            return
        calls = sum(kernel.is_host_call for kernel in self.kernels)
        parts = [_counted(len(self.kernels) - calls, "kernel")]
        parts += [f"{_counted(calls, 'call')} through Python"] if calls else []
        title = f"{self.name} compiles to {' and '.join(parts)}"
        yield title, [line for kernel in self.kernels for line in _kernel_lines(kernel)]
        if self.checks:
            lines = [f"{x.detail} ({_quoted(x.source)}). {x.reason.remedy}." for x in self.checks if x.source]
            yield "A call runs as plain NumPy if", lines
        data = dict.fromkeys(f"{x.subject}: {x.expected}" for x in self.guards if x.is_data)
        code = "The functions, classes and modules that it uses, and NumPy's error state"
        yield "It compiles again if one of these changes", [*data, code]

    def __repr__(self) -> str:
        return "\n\n".join("\n  ".join([f"{title}:", *lines]) for title, lines in self._sections())

    def _repr_html_(self) -> str:
        return "".join(
            f"<h4>{html.escape(title)}</h4><pre>{html.escape(chr(10).join(lines))}</pre>"
            for title, lines in self._sections()
        )


def explain_program(name: str, function: Callable[..., Any], program: Traced) -> Explanation:
    prepared = compile_program(program)[0].prepared()
    optimised, stored = prepared.optimised, prepared.reasons
    guards, kernels = guards_of(function, program.script), kernels_of(optimised, stored, timed=False)
    tests = (x for each in computations(optimised.entry) for x in each.instructions if x.op is ops.check)
    checks = list(dict.fromkeys(cause for test in tests for cause in program.causes(test.sites)))
    return Explanation(
        name, guards, kernels, checks, traced=program.module, optimised=optimised, stored=stored
    )
