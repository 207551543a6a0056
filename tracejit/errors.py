"""What tracejit raises and warns."""


class CompileError(Exception):
    """Under `strict=True`, the function cannot be compiled."""


class FallbackWarning(UserWarning):
    """The function cannot be compiled, and runs as plain NumPy."""


class Unsupported(BaseException):
    """Ends a trace. It is no `Exception`, so that the user's `except` clauses never see it."""


class Warns(Unsupported):
    """Ends a trace where the plain function gives a warning, which the filters may turn into an error."""


class DeviceError(RuntimeError):
    """The GPU cannot be used as it was asked to be."""


class DeviceMemoryError(DeviceError, MemoryError):
    """The GPU has too little free memory."""


class RecompileWarning(UserWarning):
    """The function keeps being compiled again."""


class RankError(RuntimeError):
    """An exchange with another rank cannot be completed."""
