"""What to change in a function that falls back."""

import re

# The first pattern that is found in the cause gives the advice.
_REMEDIES = {
    r"different signatures": "Pad or group the arrays into fewer shapes, and mark fewer arguments static",
    r"compiling it raised": "That is a fault in tracejit: please report it",
    r"tracing it raised": "If it raises without @jit too, fix that error first",
    r"seterr|errstate": "Use `with np.errstate(...)`",
    r"[wW]arn|imaginary part": "Follow the advice of the warning that it gives",
    r"nothing but call": "Compiling cannot make that faster: remove @jit, or put it on the caller",
    r"overlap|same memory|same file": "Pass a copy of one of the arrays",
    r"read-only or misaligned": "Pass a copy of the array",
    r"keeps changing": "Name that argument in static_argnames, to compile for each of its values",
    r"creating or deleting|a first store": "Create or store it once before the loop or the branch",
    r"unrolling|rolled loop": "Put @jit on the loop's body, or carry only numbers and arrays of one shape",
    r"depends on (the contents|a random|data|the data)": "Compute that value first, and pass it in",
    r"dtype|Masked|DataFrame|Series|subclass": "Pass plain arrays of numbers, as from np.asarray(x, float)",
    r"has been patched": "It compiles again once the patch is undone",
    r"for the first time": "Import it before the call",
    r"handles an error": "Check the data before the call",
}
_OTHERWISE = "Move that step out of the function, or put @jit on the parts around it"


def remedy(cause: str) -> str:
    return next((advice for pattern, advice in _REMEDIES.items() if re.search(pattern, cause)), _OTHERWISE)
