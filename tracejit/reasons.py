"""Why a call does not run compiled, and what its author can do about it."""

import enum


class Reason(enum.Enum):
    """The kind of a refusal or of a failed check."""

    NO_RULE = enum.auto()
