"""The two outcomes of a trace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tracejit.hlo import Location, Module
from tracejit.reasons import Reason
from tracejit.tracing.outside.guard_script import Script
from tracejit.tracing.outside.turns import Turns
from tracejit.tracing.safepoints.pausing import Pauses


class HostCode(NamedTuple):
    """The lines of Python around a run of the module. They use the script's names."""

    arguments: Sequence[str]  # expressions for the module's parameters
    epilogue: Sequence[str]  # from the tuple `results` to the call's `result`
    prologue: Sequence[str] = ()  # makes the random draws, and the objects that effects need
    undo: Sequence[str] = ()  # takes the prologue back, if the compiled code refuses the call
    replay: Sequence[str] = ()  # serves a call that has failed after it communicated
    context: str | None = None  # what the run takes place inside of
    turns: Turns | None = None
    must_finish: bool = False  # the run has effects, so nothing may keep the epilogue from following it
    compacts: bool = False  # the epilogue calls the builtins of `runtime.compaction`


class Cause(NamedTuple):
    """Why a call runs as plain NumPy."""

    reason: Reason
    detail: str
    source: Location | None = None  # None stands for the function as a whole


@dataclass(frozen=True, kw_only=True)
class Traced:
    """What a call does, wherever the script's guards hold."""

    script: Script
    host: HostCode
    module: Module
    argument_types: tuple[type, ...]
    result_types: tuple[type, ...]
    on_gpu: bool = False
    pauses: Pauses | None = None  # if the module has safepoints
    may_warn: bool = False  # it may fail in order that the plain function warns
    error_conditions: Sequence[Callable[[], bool]] = ()  # what the guards ask of the error state and filters
    checks: Sequence[Cause] = ()  # one for each bit of `Instruction.sites`

    def causes(self, sites: int) -> tuple[Cause, ...]:
        """What may have happened when a check with these sites fails. One without any may be any check."""
        return tuple([cause for bit, cause in enumerate(self.checks) if sites >> bit & 1] or self.checks)


@dataclass(frozen=True)
class Refused:
    """A call cannot be compiled, wherever the script's guards hold."""

    script: Script
    cause: Cause
    raised: bool = False  # the trace met an exception or a warning, so the plain function may well raise
    awaited_module: str | None = None  # once the plain function has imported it, the refusal is over

    def __post_init__(self) -> None:
        self.script.guard_layouts()  # there is no compiled code to check them
