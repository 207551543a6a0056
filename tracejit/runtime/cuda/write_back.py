"""Carries the changes that were made to a copy over to its original, on the host or on a GPU.

Only bytes that differ from what was copied are written. Other threads, streams and processes own the rest.
"""

from ctypes import addressof, c_void_p
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit.codegen.cuda import patch_kernel
from tracejit.codegen.cuda.thread_builder import BLOCK
from tracejit.codegen.sizes import ceil_div
from tracejit.locks import COMPILING
from tracejit.runtime.cuda import toolchain
from tracejit.runtime.cuda.device import Device
from tracejit.runtime.cuda.queues import Queue
from tracejit.signals import uninterrupted

# Changes cross to the GPU in pieces of this size, so that they need little memory there.
PIECE_BYTES = 1 << 22


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array[..., np.newaxis].view(np.uint8)


def to_host_array(original: NDArray[Any], before: NDArray[Any], after: NDArray[Any]) -> None:
    np.copyto(_bytes_of(original), _bytes_of(after), where=_bytes_of(after) != _bytes_of(before))


def to_device_memory(queue: Queue, start: int, after: NDArray[np.uint8], changed: NDArray[np.bool_]) -> None:
    for first in range(0, after.size, PIECE_BYTES):
        flags = changed[first : first + PIECE_BYTES]
        if flags.any():
            low, high = first + int(flags.argmax()), first + flags.size - int(flags[::-1].argmax())
            _patch(queue, start + low, after[low:high], changed[low:high])


@cache
def _kernel(device: Device) -> int:
    with COMPILING, uninterrupted():
        cubin, _ = toolchain.cubin(patch_kernel.ir(), device.architecture)
    return device.load(device, cubin, [patch_kernel.NAME])[patch_kernel.NAME]


def _patch(queue: Queue, target: int, contents: NDArray[np.uint8], flags: NDArray[np.bool_]) -> None:
    kernel, blocks = _kernel(queue.device), ceil_div(contents.size, BLOCK)
    staged = np.zeros((2, blocks * BLOCK), np.uint8)
    staged[0, : contents.size], staged[1, : contents.size] = contents, flags
    pointer = queue.allocate(staged.nbytes)
    try:
        queue.upload(pointer, staged, is_ours=True)
        cells = [c_void_p(address) for address in (target, pointer, pointer + staged.strides[0])]
        parameters = (c_void_p * len(cells))(*map(addressof, cells))
        queue.api.cuLaunchKernel(kernel, blocks, 1, 1, BLOCK, 1, 1, 0, queue.stream, parameters, None)
    finally:
        queue.api.cuMemFreeAsync(pointer, queue.stream)
