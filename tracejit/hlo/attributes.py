"""What attributes an operation takes, read from its record."""

import inspect
from collections.abc import Iterator, Mapping
from functools import cache

from tracejit.hlo.module import Computation, Instruction, Op

# These restate the result's shape, so the text leaves them out.
IMPLIED = frozenset({"dtype", "sizes", "shape"})
# These decide a result's bits, so even text that is not trusted keeps them.
EXACTING = frozenset({"in_order", "c_function"})
# XLA has no such attributes, so the text keeps them among its `frontend_attributes`.
FRONTEND = EXACTING | {"strides", "row_rank", "max_trips", "block_length", "aliases", "turn", "in_place"}
FRONTEND |= {"check", "site", "rereads", "is_prompt", "row_axes", "low", "high"}


@cache
def declared(op: Op) -> Mapping[str, inspect.Parameter]:
    """An operation's attributes: the keyword-only parameters of its shape rule and its evaluator."""
    found: dict[str, inspect.Parameter] = {}
    for function in filter(inspect.isfunction, (op.infer, op.evaluate)):
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
            if parameter.kind is parameter.KEYWORD_ONLY:
                found.setdefault(name, parameter)
    return found


@cache
def fewest_operands(op: Op) -> int:
    """The least number of operands, for an operation whose arity varies. Otherwise 0."""
    parameters = inspect.signature(op.infer).parameters.values() if op.arity is None else ()
    return sum(x.kind is x.POSITIONAL_OR_KEYWORD and x.default is x.empty for x in parameters)


@cache
def computation_attributes(op: Op) -> tuple[str, ...]:
    return tuple(name for name, parameter in declared(op).items() if parameter.annotation is Computation)


def mismatch(op: Op, attrs: Mapping[str, object]) -> str | None:
    """Why these are not the attributes that `op` takes, if they are not."""
    wanted = declared(op)
    for name in attrs:
        if name not in wanted:
            return f"{op.opcode} has no attribute {name}"
    for name, parameter in wanted.items():
        if name not in attrs and parameter.default is parameter.empty:
            return f"{op.opcode} needs the attribute {name}"
    return None


def callees(instruction: Instruction) -> Iterator[Computation]:
    return (instruction.attrs[name] for name in computation_attributes(instruction.op))


def computations(entry: Computation) -> list[Computation]:
    """`entry` and every computation that it reaches, callees first."""
    done: dict[Computation, None] = {}
    stack = [(entry, False)]
    while stack:
        computation, expanded = stack.pop()
        if expanded:
            done[computation] = None
        elif computation not in done:
            stack.append((computation, True))
            called = [c for i in computation.instructions if computation_attributes(i.op) for c in callees(i)]
            stack.extend((callee, False) for callee in reversed(called))
    return list(done)
