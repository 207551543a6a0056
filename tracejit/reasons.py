"""Why a call does not run compiled, and what its author can do about it."""

import enum

_PYTHON, _LOOPS = "tracing.md#what-falls-back", "control-flow.md#what-falls-back"
_INDEXING, _LONG_LOOPS = "indexing.md#what-falls-back", "platforms.md#long-loops"
_ERRORS, _PLAIN = "promise.md#warnings-and-errors", "promise.md#what-runs-as-plain-numpy"
_IMPORTS, _RECOMPILING = "tracing.md#imports-patches-and-reloads", "tracing.md#when-it-compiles-again"
_ROUTINES, _EXPORT = "library-calls.md#host-calls", "export.md#calling-a-function-from-c"

_MOVE_IT = "Move that step out of the function, or put @jit on the parts around it"
_CHECK_FIRST = "If that is common, test for it with `if` before that line"


@enum.unique
class Reason(enum.Enum):
    """The kind of a refusal or of a failed check.

    `docs` is a page and an anchor in the manual. `remedy` is a sentence without its full stop. `event` says
    what has happened when a run-time check fails, and is empty for a reason that no check has.
    """

    def __init__(self, docs: str, remedy: str, event: str = "") -> None:
        self.docs, self.remedy, self.event = docs, remedy, event

    # One step
    NO_RULE = "numpy.md#numpy-name-by-name", _MOVE_IT  # a NumPy or SciPy call, or this form of it
    PYTHON_FEATURE = _PYTHON, _MOVE_IT  # a statement, a builtin or a part of the standard library
    EFFECT = "tracing.md#effects", _MOVE_IT  # this print, draw, exchange or store
    RAISES = _ERRORS, "If it raises without @jit too, fix that error. Otherwise move that step out"
    WARNS = _PYTHON, "Change that step so that it gives no warning"
    ERROR_STATE = _ERRORS, "Set the error state or the warning filters around the call"
    ARRAY_TYPE = _PYTHON, "Use plain arrays of bools or numbers, as from np.asarray(x, float)"
    OBJECT_TYPE = _PYTHON, "Pass the arrays and numbers that are needed, in place of that object"
    IDENTITY = _LOOPS, "Compare values or indices, in place of `is`"
    VALUE_NEEDED = _INDEXING, "Compute that value first, and pass it in"
    VARYING_LENGTH = _INDEXING, "Return that array, and go on in the caller"
    MEMORY_LAYOUT = _INDEXING, "Use a copy of that array, as from x.copy()"
    WRITE_THROUGH_VIEW = _INDEXING, "Assign to the array that it is a view of, or to a copy"

    # A loop, or a branch on data: these are also listed in `OF_LOOPS`
    LONG_LOOP = _LOOPS, "Put @jit on the loop's body, or carry only numbers and arrays of one shape"
    VARYING_TYPE = _LOOPS, "Give each variable one type and one shape, whatever the data"
    VARYING_KEYS = _LOOPS, "Create or store it once, before the loop or the branch"
    CONDITIONAL_STEP = _LOOPS, "Do that before or after the loop or the branch"
    GROWING_LIST = "tracing.md#lists-that-grow", "Allocate an array before the loop, and fill it"
    OWN_STOP_FLAG = _LONG_LOOPS, "Set the flag in the caller"
    UNSTOPPABLE_LOOP = _LONG_LOOPS, "Compile a batch of trips, and loop over that in the caller"

    # The function as a whole
    OVERLAP = _PYTHON, "Use a copy of one of the arrays"
    OBJECT_ESCAPES = _PYTHON, "Return or store arrays and numbers, and make the rest in the caller"
    VIEW_ESCAPES = _INDEXING, "Return or store a copy of that array"
    TOO_MANY_OBJECTS = _PYTHON, "Use one array in place of many separate objects"
    CHANGING_INT = _RECOMPILING, "Name that argument in static_argnames, to compile for each value"
    TOO_MANY_SIGNATURES = _RECOMPILING, "Use fewer shapes, and fewer values of static arguments"
    NOTHING_TO_COMPILE = _ROUTINES, "Compiling cannot speed that up: put @jit on the caller"
    NOT_STANDALONE = _EXPORT, "Make it take arrays, give arrays of fixed shapes, and do no more"
    PATCHED = _IMPORTS, "It compiles again once the patch is undone"
    FIRST_IMPORT = _IMPORTS, "Import it before the call", "a module has yet to be imported"
    PYTHON_VERSION = "platforms.md#what-was-tested", "Use a version of Python that tracejit knows"
    INTERNAL_ERROR = _PLAIN, "That is a fault in tracejit: please report it"

    # Checks that the compiled code makes
    INDEX_OUT_OF_RANGE = _ERRORS, _CHECK_FIRST, "an index is out of range"
    DIVISION_BY_ZERO = _ERRORS, _CHECK_FIRST, "a number is divided by zero"
    INVALID_VALUE = _ERRORS, _CHECK_FIRST, "an operation is given a value that it does not accept"
    EMPTY_ARRAY = _ERRORS, _CHECK_FIRST, "an array or a selection has too few values"
    LENGTH_MISMATCH = _ERRORS, _CHECK_FIRST, "the lengths of two arrays do not match"
    SINGULAR_MATRIX = _ERRORS, _MOVE_IT, "a matrix is singular, or cannot be factorised"
    INTEGER_OVERFLOW = _PLAIN, "Use floats for such numbers", "a number does not fit an integer"
    FLOATING_POINT = _ERRORS, "Ignore it with np.errstate", "a floating-point error may have occurred"
    EXTREME_VALUE = _PLAIN, _MOVE_IT, "a number is too large, too small or too near a special case"
    NOT_ASCENDING = _PLAIN, _MOVE_IT, "a table of values or positions is not in ascending order"
    LENGTH_CHANGED = _PLAIN, _MOVE_IT, "a result has another length than when it was compiled"
    ROUTINE_FAILED = _ROUTINES, _MOVE_IT, "a library call raises, warns or gives another shape"
    RAISE_REACHED = _ERRORS, "If that is common, use `if` in place of `try`", "an exception is raised"
    WARNING_REACHED = _ERRORS, _CHECK_FIRST, "a warning is given"


OF_LOOPS = {
    Reason.LONG_LOOP,
    Reason.VARYING_TYPE,
    Reason.VARYING_KEYS,
    Reason.CONDITIONAL_STEP,
    Reason.GROWING_LIST,
    Reason.OWN_STOP_FLAG,
    Reason.UNSTOPPABLE_LOOP,
}
