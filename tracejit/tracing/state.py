"""What a trace has done so far, and how to go back to an earlier moment of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from tracejit import ops
from tracejit.analysis.sites import mark
from tracejit.errors import Unsupported
from tracejit.hlo import LOCATION, Instruction, Location
from tracejit.reasons import Reason
from tracejit.rules import Trace
from tracejit.tracing.python.frame_state import FrameState

E = TypeVar("E", bound=BaseException)

# Compile time grows with the number of array operations, which unrolling a loop multiplies.
MAX_OPERATIONS = 4000
# This bounds the time spent on a function that loops for long without them.
MAX_STEPS = 300_000


class Checkpoint(NamedTuple):
    """A moment of a trace: how long its logs were, and what it had counted."""

    writes: int
    failures: int
    handling: BaseException | None
    operations: int
    rolled: int


class TraceState(Trace):
    """The call stack, the checks and writes so far, and how much of its budget the trace has spent.

    Exceptions travel through traced code as real ones. The user's handlers see only those marked `expected`,
    which the plain function certainly raises too. Any other ends the trace, so a fault in the tracer cannot
    become a wrong result.
    """

    def __init__(self) -> None:
        super().__init__()
        self.frames: list[FrameState] = []
        self.generators: list[FrameState] = []
        self.callee: Any = None  # what the call that is traced has called
        self.source: Location | None = None  # the user's line
        self.handling: BaseException | None = None  # what the innermost `except` has caught
        self.failures: list[Instruction] = []  # the call fails if any of these is true
        self.sites: dict[tuple[Reason, Location | None], int] = {}
        self.prints: list[tuple[tuple[Any, ...], dict[str, Any], Any]] = []  # strings, options and file
        self.filter_blocks: list[Any] = []  # each `catch_warnings` that has been entered
        # For each loop or branch that is being traced, the iterators that it must leave alone.
        self.guarded_iterators: list[set[int]] = []
        # For each way out of a rolled loop that the trace knew not to take: whether by its own store.
        self.skipped_exits: list[bool] = []
        self.has_mixed = self.has_uncounted_loop = False
        self.may_warn = False  # whether it fails where the plain function calls `warnings.warn`
        self.steps = self.operations = self.rolled = self.branched = 0
        self._branches: list[tuple[int, Instruction, bool]] = []  # each with the failures before it
        self._expected: dict[int, tuple[BaseException, bool]] = {}

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(len(self.writes), len(self.failures), self.handling, self.operations, self.rolled)

    def rollback(self, checkpoint: Checkpoint, is_kept: bool = False) -> None:
        """Undoes the writes to arrays and the checks since then. `Region` restores Python's objects too.

        What `is_kept` in the program, as one side of a branch is, still counts towards its size.
        Steps always count, since they bound the time that tracing takes.
        """
        while len(self.writes) > checkpoint.writes:
            storage, value = self.writes.pop()
            storage.value = value
        del self.failures[checkpoint.failures :]
        self.handling = checkpoint.handling
        if not is_kept:
            self.operations, self.rolled = checkpoint.operations, checkpoint.rolled

    def site(self, reason: Reason) -> int:
        """The bit for a check at the present line."""
        return self.sites.setdefault((reason, self.source), 1 << len(self.sites))

    def fail_if(self, condition: Instruction, reason: Reason) -> None:
        mark(condition, self.site(reason))
        self.failures.append(condition)

    def fail_with(self, combined: Instruction) -> None:
        """Takes over the checks inside a loop or a branch, which this flag sums up."""
        self.failures.append(combined)

    @contextmanager
    def assuming(self, condition: Instruction, is_true: bool) -> Iterator[None]:
        """What is traced in this context runs only if the condition has this value."""
        self._branches.append((len(self.failures), condition, is_true))
        try:
            yield
        finally:
            self._branches.pop()

    def obstacles(self) -> list[Instruction]:
        flags = self.failures[:]
        for position, condition, is_true in reversed(self._branches):
            flags.insert(position, ops.not_(condition) if is_true else condition)
        return flags

    def has_failure(self, condition: Instruction) -> bool:
        return condition in self.failures

    def move_to(self, source: Location) -> None:
        self.source = source
        LOCATION.set(source)

    def count_step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise Unsupported(Reason.LONG_LOOP, f"unrolling its loops takes more than {MAX_STEPS:,} steps")

    def count_operation(self) -> None:
        self.operations += 1
        if self.operations > MAX_OPERATIONS:
            raise Unsupported(
                Reason.LONG_LOOP, f"unrolling its loops gives more than {MAX_OPERATIONS:,} array operations"
            )

    @property
    def is_exhausted(self) -> bool:
        return self.steps > MAX_STEPS or self.operations > MAX_OPERATIONS

    @property
    def is_conditional(self) -> bool:
        return bool(self.guarded_iterators)

    def require_unconditional(self, action: str) -> None:
        if self.is_conditional:
            raise Unsupported(
                Reason.CONDITIONAL_STEP,
                f"{action} in a rolled loop or under a branch on data cannot be compiled",
            )

    def expected(self, error: E, verbatim: bool = False) -> E:
        """Marks an error that the plain function raises too. If `verbatim`, it has the same message."""
        self._expected.setdefault(id(error), (error, verbatim))
        return error

    def require_verbatim(self, error: BaseException) -> None:
        """Refuses to read the message of an error that we have worded ourselves."""
        if self.is_expected(error) and not self._expected[id(error)][1]:
            raise Unsupported(Reason.PYTHON_FEATURE, f"it reads the message of this {type(error).__name__}")

    def is_expected(self, error: BaseException) -> bool:
        return id(error) in self._expected
