"""The environment variables that tracejit reads."""

import math
import os
from functools import cache
from pathlib import Path

MAX_THREADS = 1024
DEFAULT_CACHE_MB = 128
_CGROUP_LIMIT = Path("/sys/fs/cgroup/cpu.max")


def _is_on(name: str) -> bool:
    return os.environ.get(name, "") not in ("", "0")


def disabled() -> bool:
    return _is_on("TRACEJIT_DISABLE")


def verifies_passes() -> bool:
    return _is_on("TRACEJIT_VERIFY_PASSES")


def disabled_passes() -> frozenset[str]:
    return frozenset(os.environ.get("TRACEJIT_DISABLE_PASSES", "").replace(",", " ").split())


def dump_directory() -> Path | None:
    path = os.environ.get("TRACEJIT_DUMP_TO")
    return Path(path) if path else None


def cache_directory() -> str:
    base = os.environ.get("XDG_CACHE_HOME", "")
    default = os.path.join(base if os.path.isabs(base) else "~/.cache", "tracejit")
    return os.path.expanduser(os.environ.get("TRACEJIT_CACHE_DIR") or default)


def cache_bytes() -> int:
    text = os.environ.get("TRACEJIT_CACHE_MB") or str(DEFAULT_CACHE_MB)
    if not text.strip().isdecimal():
        raise ValueError(f"TRACEJIT_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return int(text) << 20


def options() -> list[tuple[str, str]]:
    """Each variable that is set and might change the generated code."""
    names = [name for name in os.environ if name.startswith("TRACEJIT_")]
    return [(name, os.environ[name]) for name in sorted(names) if not name.startswith("TRACEJIT_CACHE_")]


def thread_count() -> int:
    text = os.environ.get("TRACEJIT_NUM_THREADS")
    if not text:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cores, _core_quota(_CGROUP_LIMIT), MAX_THREADS)
    if not text.strip().isdecimal() or not 1 <= int(text) <= MAX_THREADS:
        raise ValueError(f"TRACEJIT_NUM_THREADS must be an integer from 1 to {MAX_THREADS}, not {text!r}")
    return int(text)


@cache
def _core_quota(limit: Path) -> int:
    """A container may see every core of its host, yet be paused when it uses more than its quota."""
    try:
        quota, period = limit.read_text().split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):  # no such file, or a quota of "max"
        return MAX_THREADS
