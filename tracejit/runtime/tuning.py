"""Times modules that compute the same thing, once, and remembers the fastest."""

import timeit
from collections.abc import Callable, Sequence

from tracejit.codegen.cpu import native
from tracejit.hlo import Module
from tracejit.runtime import disk_cache
from tracejit.runtime.fingerprint import fingerprint

ROUNDS = 5
# One that is this many times slower than the best gets no more rounds.
HOPELESS = 4

_Call = Callable[[], object]
_choices: dict[str, int] = {}


def fastest(modules: Sequence[Module], build: Callable[[Module], _Call]) -> int:
    """The number of the fastest. `build` makes a call of one, whose speed must not depend on its data."""
    key = disk_cache.key(
        "fastest", native.toolchain(native.host()), [fingerprint(module) for module in modules]
    )
    if key not in _choices:
        (_choices[key],) = disk_cache.fetch(key, lambda: bytes([_race(list(map(build, modules)))]))
    return _choices[key]


def _race(calls: Sequence[_Call]) -> int:
    best = [float("inf")] * len(calls)
    for finished in range(ROUNDS):
        for number, call in enumerate(calls):
            if finished < 2 or best[number] < HOPELESS * min(best):
                best[number] = min(best[number], timeit.timeit(call, number=1))
    return best.index(min(best))
