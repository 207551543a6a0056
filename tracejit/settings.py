"""The environment variables that tracejit reads."""

import os
from pathlib import Path


def disabled() -> bool:
    return os.environ.get("TRACEJIT_DISABLE", "") not in ("", "0")


def disabled_passes() -> frozenset[str]:
    return frozenset(os.environ.get("TRACEJIT_DISABLE_PASSES", "").replace(",", " ").split())


def dump_directory() -> Path | None:
    path = os.environ.get("TRACEJIT_DUMP_TO")
    return Path(path) if path else None


def thread_count() -> int:
    text = os.environ.get("TRACEJIT_NUM_THREADS")
    if not text:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not text.strip().isdecimal() or int(text) < 1:
        raise ValueError(f"TRACEJIT_NUM_THREADS must be a positive integer, not {text!r}")
    return int(text)
