"""Only for `lru_caches`, where `script.guard_layouts()` replaces both of these."""

from typing import Any

from tracejit.tracing.outside.guard_script import Script
from tracejit.tracing.outside.reads import Outside


def layouts_of(outside: Outside) -> dict[str, Any]:
    return outside.script.layouts


def guard_layouts(script: Script, layouts: dict[str, Any]) -> None:
    script.guard_layouts()
