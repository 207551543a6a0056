"""Runs compiled modules: arguments, memory and threads."""

from collections.abc import Sequence
from typing import Any

from tracejit.hlo import Instruction, Op

# Imported now, so that it hashes the source that is being loaded and not a later upgrade.
from tracejit.runtime import disk_cache as disk_cache
from tracejit.signals import uninterrupted


def release_memory() -> None:
    """Free the memory of dropped results, which is otherwise kept for reuse, and of discarded code."""
    from tracejit.codegen.cpu import native  # loads LLVM, which is slow
    from tracejit.runtime import memory_pool
    from tracejit.runtime.cuda.device import DEVICES

    memory_pool.release()
    native.unload_unused()
    for device in list(DEVICES.values()):
        device.release_memory()


def _run_compiled(instruction: Instruction, operands: Sequence[Any]) -> Any:
    with uninterrupted():
        from tracejit.runtime import constants  # loads LLVM, which is slow

    return constants.run(instruction, operands)


Op.run_compiled = _run_compiled
