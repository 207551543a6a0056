"""Writes the table in docs/ops.md from the operations' docstrings: `python -m tools.ops_page`."""

import inspect
from pathlib import Path

from tracejit import ops
from tracejit.hlo import Kind, Op
from tracejit.hlo.attributes import FRONTEND, declared
from tracejit.ops.composites.composite import Shorthand

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
HEAD = "| Function | Attributes | Result |\n|---|---|---|\n"
# The compiler's own, which users have no need of.
INTERNAL = {
    "bitcast",
    "check",
    "evaluate",
    "fusion",
    "parameter",
    "running_totals",
    "safepoint",
    "set_dimension_size",
}


def operands(op):
    given = [p for p in inspect.signature(op.infer).parameters.values() if p.kind < p.KEYWORD_ONLY]
    if op.kind is Kind.ELEMENTWISE and op.arity <= 2:
        return "ab"[: op.arity]
    return ["x"] if op.arity == 1 else ["*" * (p.kind is p.VAR_POSITIONAL) + p.name for p in given]


def row(name):
    function = getattr(ops, name)
    if isinstance(function, Op):
        name += f"({', '.join(operands(function))})"
        hints = () if isinstance(function, Shorthand) else FRONTEND
        keywords = [each for each in declared(function).values() if each.name not in hints]
    else:
        name += f"({', '.join(inspect.signature(function).parameters)})"
        keywords = []
    listed = ", ".join(each.name if each.default is each.empty else f"[{each.name}]" for each in keywords)
    summary = " ".join((function.__doc__ or "").split("\n\n")[0].split())
    if not summary:
        raise ValueError(f"ops.{name} has no docstring")
    return f"| `{name}` | {listed and f'`{listed}`'} | {summary} |\n"


def page():
    introduction = PAGE.read_text(encoding="utf-8").partition(HEAD)[0]
    return introduction + HEAD + "".join(row(name) for name in ops.__all__ if name not in INTERNAL)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
