"""Moves the results and temporaries of compiled calls against pages that cannot be touched."""

import ctypes
import itertools
from unittest import mock

import numpy as np

from tests.ops.arrays import guarded
from tests.runtime.programs import MAIN
from tracejit.passes.memory.buffer_assignment import ALIGNMENT
from tracejit.runtime import launch


def guarding_results():
    """For code compiled in this context. Its calls guard the end and the start in turn."""
    real = launch.launcher

    def launcher(module, signature, main, temp_bytes, keep_alive, release_gil, sites):
        first, results = len(module.entry.parameters), module.entry.results
        sizes = {first + n: x.shape.nbytes for n, x in enumerate(results) if n not in module.aliases}
        ends = itertools.cycle([True, False])

        @MAIN
        def moved(buffers):
            at_end, table = next(ends), buffers[: first + len(results) + 1]
            homes = {n: _bytes_at(table[n], size) for n, size in sizes.items() if size}
            copies = {n: guarded(home.copy(), at_end) for n, home in homes.items()}
            if temp_bytes:
                arena = np.full(temp_bytes + -temp_bytes % ALIGNMENT, 0xA5, np.uint8)
                copies[len(table) - 1] = guarded(arena, at_end)
            table = [copies[n].ctypes.data if n in copies else address for n, address in enumerate(table)]
            status = MAIN(main)((ctypes.c_void_p * len(table))(*table))
            for n, home in homes.items():
                home[:] = copies[n]
            return status

        address = ctypes.cast(moved, ctypes.c_void_p).value
        return real(module, signature, address, temp_bytes, (keep_alive, moved), release_gil, sites)

    return mock.patch.object(launch, "launcher", launcher)


def _bytes_at(address, nbytes):
    return np.frombuffer((ctypes.c_ubyte * nbytes).from_address(address), np.uint8)
