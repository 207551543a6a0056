"""Times modules that compute the same thing, once, and remembers the fastest."""

import functools
import timeit
from collections.abc import Callable, Sequence

import numpy as np

from tracejit.codegen.cpu import native
from tracejit.hlo import Module
from tracejit.runtime import disk_cache
from tracejit.runtime.fingerprint import fingerprint
from tracejit.runtime.signature import Signature

ROUNDS = 5
# One that is this many times slower than the best gets no more rounds.
HOPELESS = 4

_choices: dict[str, int] = {}


def fastest(modules: Sequence[Module], build: Callable[[Module, Signature], Callable[..., object]]) -> int:
    """The number of the fastest. `build` compiles a module. Their speed must not depend on their data."""
    key = disk_cache.key("fastest", native.toolchain(), [fingerprint(module) for module in modules])
    if key not in _choices:
        (_choices[key],) = disk_cache.fetch(key, lambda: bytes([_race(modules, build)]))
    return _choices[key]


def _race(modules: Sequence[Module], build: Callable[[Module, Signature], Callable[..., object]]) -> int:
    entry = modules[0].entry
    arguments = [np.ones(parameter.dims, parameter.dtype) for parameter in entry.parameters]
    signature = Signature((np.ndarray,) * len(arguments), (np.ndarray,) * len(entry.results))
    calls = [functools.partial(build(module, signature), *arguments) for module in modules]
    best = [float("inf")] * len(calls)
    for finished in range(ROUNDS):
        for number, call in enumerate(calls):
            if finished < 2 or best[number] < HOPELESS * min(best):
                best[number] = min(best[number], timeit.timeit(call, number=1))
    return best.index(min(best))
