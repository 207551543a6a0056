"""What tracejit raises and warns."""

from typing import TypeVar

from tracejit.reasons import Reason

E = TypeVar("E", bound=Exception)


class CompileError(Exception):
    """Under `strict=True`, the function cannot be compiled."""


class FallbackWarning(UserWarning):
    """The function cannot be compiled, and runs as plain NumPy."""


class Unsupported(BaseException):
    """Ends a trace. It is no `Exception`, so that the user's `except` clauses never see it.

    `detail` is a clause about the user's code, which reads well after "f is not compiled: ".
    """

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason

    @property
    def detail(self) -> str:
        return str(self)


class Warns(Unsupported):
    """Ends a trace where the plain function gives a warning, which the filters may turn into an error."""

    def __init__(self, detail: str) -> None:
        super().__init__(Reason.WARNS, detail)


def a_or_an(kind: type) -> str:
    """A type's name with its article. Names in "u" are nearly all said as "uint8" and "UserDict" are."""
    name = kind.__name__
    return f"an {name}" if name.lower().startswith(("a", "e", "i", "o", "un", "nd")) else f"a {name}"


def numpy_error(error: E) -> E:
    """Mark an error that NumPy or Python itself raises here, so that the user's `except` may catch it.

    Any other exception from a rule ends the trace.
    """
    vars(error)["_is_numpy_error"] = True
    return error


def is_numpy_error(error: BaseException) -> bool:
    return "_is_numpy_error" in vars(error)


class DeviceError(RuntimeError):
    """The GPU cannot be used as it was asked to be."""


class DeviceMemoryError(DeviceError, MemoryError):
    """The GPU has too little free memory."""


class RecompileWarning(UserWarning):
    """The function keeps being compiled again."""


class RankError(RuntimeError):
    """An exchange with another rank cannot be completed."""
