"""Decodes CPython's bytecode into version-neutral steps. Only `resuming` knows about versions too.

The stack is laid out as in CPython, so that the depths in the exception table hold.
"""

import dis
import functools
import operator
import re
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from tracejit.errors import Unsupported
from tracejit.hlo import Location
from tracejit.reasons import Reason
from tracejit.tracing.python import prelude

VERSION = sys.version_info[:2]
KNOWN_VERSIONS = ((3, 11), (3, 12), (3, 13), (3, 14), (3, 15))

# The types of item for which `sum` corrects the rounding of a float total.
COMPENSATED = (float, int, bool) if VERSION >= (3, 14) else (float,) if VERSION >= (3, 12) else ()

# Whether a `while` has its test only at its top. Before 3.14 a copy ends its body.
TESTS_AT_TOP = VERSION >= (3, 14)

# Fills an unbound variable, or the unused one of the two slots below a call's arguments.
EMPTY: Any = object()

Action = tuple[str, Any]


class Handler(NamedTuple):
    """Where an exception goes, and how much of the stack it keeps."""

    target: int
    depth: int
    pushes_position: bool


class Span(NamedTuple):
    """The offsets of an instruction, with its prefixes and its caches."""

    start: int
    end: int


class Step(NamedTuple):
    """The name of a method of `Frame`, and its argument. One instruction decodes to any number of these."""

    action: str
    argument: Any
    source: Location
    handler: Handler | None
    span: Span


def _apply(function: Callable[..., Any], count: int) -> list[Action]:
    return [("apply", (function, count))]


def _perform(function: Callable[..., Any], count: int) -> list[Action]:
    return [*_apply(function, count), ("pop", None)]


def _add_to(depth: int, method: Callable[..., Any]) -> list[Action]:
    return [("copy", depth + 1), ("swap", 2), *_perform(method, 2)]


_BINARY = {
    "+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow",
    "@": "matmul", "&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift",
}  # fmt: skip
_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_OPERATORS = _BINARY | {f"{symbol}=": f"i{name}" for symbol, name in _BINARY.items()} | _COMPARISONS
_OPERATORS["[]"] = "getitem"
_FUNCTION_PARTS = {
    8: "__closure__",
    16: "__annotate__",
    4: "__annotations__",
    2: "__kwdefaults__",
    1: "__defaults__",
}
_CONVERSIONS = (None, str, repr, ascii)

_NULL: list[Action] = [("constant", EMPTY)]
_NO_RECEIVER = _NULL if VERSION >= (3, 13) else [*_NULL, ("swap", 2)]  # for the callee on the stack
# From 3.15 on, an iterator has a second slot above it.
EXTRA_SLOTS = 1 if VERSION >= (3, 15) else 0
_BURY_VALUE: list[Action] = [("swap", 2), ("swap", 3)]  # value, owner, key -> owner, key, value
_STORE_ITEM = [*_BURY_VALUE, *_perform(operator.setitem, 3)]

_WITHOUT_ARGUMENT: dict[str, list[Action]] = {
    **dict.fromkeys(("NOP", "RESUME", "PRECALL", "EXTENDED_ARG", "COPY_FREE_VARS", "END_SEND"), []),
    "NOT_TAKEN": [],
    "SET_FUNCTION_ATTRIBUTE": [],  # folded into MAKE_FUNCTION
    "END_FOR": _NULL * (1 + EXTRA_SLOTS) if VERSION >= (3, 13) else [],  # for the next instruction to pop
    "POP_TOP": [("pop", None)],
    "POP_ITER": [("pop", None)] * (1 + EXTRA_SLOTS),
    "PUSH_NULL": _NULL,
    "RETURN_VALUE": [("finish", None)],
    "RETURN_GENERATOR": [("make_generator", None)],
    "YIELD_VALUE": [("suspend", None)],
    "LOAD_ASSERTION_ERROR": [("constant", AssertionError)],
    "UNARY_NEGATIVE": _apply(operator.neg, 1),
    "UNARY_POSITIVE": _apply(operator.pos, 1),
    "UNARY_INVERT": _apply(operator.invert, 1),
    "UNARY_NOT": _apply(operator.not_, 1),
    "TO_BOOL": _apply(bool, 1),
    "BINARY_SUBSCR": _apply(operator.getitem, 2),
    "BINARY_SLICE": [("pack_slice", 2), *_apply(operator.getitem, 2)],
    "STORE_SUBSCR": _STORE_ITEM,
    "STORE_SLICE": [("pack_slice", 2), *_STORE_ITEM],
    "DELETE_SUBSCR": _perform(operator.delitem, 2),
    "GET_ITER": [("begin_loop", None)] + _NULL * EXTRA_SLOTS,
    "GET_YIELD_FROM_ITER": _apply(iter, 1),
    "GET_LEN": [("copy", 1), *_apply(len, 1)],
    "MATCH_SEQUENCE": [("copy", 1), *_apply(prelude.matches_sequence, 1)],
    "MATCH_MAPPING": [("copy", 1), *_apply(prelude.matches_mapping, 1)],
    "MATCH_KEYS": [("copy", 2), ("copy", 2), *_apply(prelude.match_keys, 2)],
    "LIST_TO_TUPLE": _apply(tuple, 1),
    "FORMAT_SIMPLE": _apply(format, 1),
    "FORMAT_WITH_SPEC": _apply(format, 2),
    "PUSH_EXC_INFO": [("enter_handler", None)],
    "POP_EXCEPT": [("leave_handler", None)],
    "CHECK_EXC_MATCH": [("copy", 2), ("swap", 2), *_apply(prelude.is_caught, 2)],
    "RERAISE": [("throw", 1)],
    "BEFORE_WITH": [
        ("copy", 1),
        ("load_special", "__exit__"),
        ("swap", 2),
        ("load_special", "__enter__"),
        *_apply(operator.call, 1),
    ],
    "WITH_EXCEPT_START": [("copy", 5 if VERSION >= (3, 14) else 4), ("copy", 2), ("exit_context", None)],
}
_INTRINSICS = {
    "INTRINSIC_UNARY_POSITIVE": _WITHOUT_ARGUMENT["UNARY_POSITIVE"],
    "INTRINSIC_LIST_TO_TUPLE": _WITHOUT_ARGUMENT["LIST_TO_TUPLE"],
}
_BY_NUMBER = {
    "COPY": "copy",
    "SWAP": "swap",
    "LOAD_FAST": "load_local",
    "LOAD_FAST_CHECK": "load_local",
    "LOAD_CLOSURE": "load_local",
    "LOAD_FAST_AND_CLEAR": "take_local",
    "STORE_FAST": "store_local",
    "MAKE_CELL": "make_cell",
    "LOAD_DEREF": "load_cell",
    "STORE_DEREF": "store_cell",
    "DELETE_DEREF": "delete_cell",
    "BUILD_TUPLE": "pack_tuple",
    "BUILD_LIST": "pack_list",
    "BUILD_SLICE": "pack_slice",
    "BUILD_MAP": "pack_dict",
    "BUILD_CONST_KEY_MAP": "pack_dict_by_keys",
    "RAISE_VARARGS": "throw",
}
_BY_VALUE = {
    "LOAD_CONST": "constant",
    "LOAD_SMALL_INT": "constant",
    "STORE_GLOBAL": "store_global",
    "IMPORT_NAME": "import_module",
    "IMPORT_FROM": "import_member",
    "JUMP_FORWARD": "jump",
    "JUMP_BACKWARD": "jump",
    "JUMP_BACKWARD_NO_INTERRUPT": "jump",
}
_COLLECTORS: dict[str, Callable[..., Any]] = {
    "LIST_APPEND": list.append,
    "LIST_EXTEND": list.extend,
    "SET_ADD": set.add,
    "SET_UPDATE": set.update,
    "DICT_UPDATE": prelude.update_from_mapping,
    "DICT_MERGE": prelude.merge_keywords,
}
_JUMPS = {"jump", "jump_if_true", "jump_if_false", "advance", "delegate"}
_OPPOSITES = {"jump_if_true": "jump_if_false", "jump_if_false": "jump_if_true"}


def _translate(code: CodeType, instructions: list[dis.Instruction], at: int) -> list[Action]:
    instruction = instructions[at]
    name = re.sub("_(FORWARD|BACKWARD)(?=_IF)|_BORROW", "", instruction.opname)
    number, value = instruction.arg or 0, instruction.argval
    if name in _WITHOUT_ARGUMENT:
        return _WITHOUT_ARGUMENT[name]
    if name in _BY_NUMBER:
        return [(_BY_NUMBER[name], number)]
    if name in _BY_VALUE:
        return [(_BY_VALUE[name], value)]
    if name in _COLLECTORS:
        return _add_to(number, _COLLECTORS[name])
    match name:
        case "LOAD_FAST_LOAD_FAST" | "STORE_FAST_LOAD_FAST" | "STORE_FAST_STORE_FAST":
            first, _, second, _ = name.lower().split("_")
            return [(f"{first}_local", number >> 4), (f"{second}_local", number & 15)]
        case "FOR_ITER" | "SEND" if not EXTRA_SLOTS:
            return [("advance", value), ("take", None)] if name == "FOR_ITER" else [("delegate", value)]
        case "FOR_ITER":
            return [("pop", None), ("advance", value), ("take", None), *_NULL, ("swap", 2)]
        case "SEND":
            return [("swap", 2), ("pop", None), ("delegate", value), *_NULL, ("swap", 2)]
        case "DELETE_FAST":
            return [("load_local", number), ("pop", None), *_NULL, ("store_local", number)]
        case "RETURN_CONST":
            return [("constant", value), ("finish", None)]
        case "LOAD_COMMON_CONSTANT":
            return [("constant", vars(dis)["_common_constants"][number])]
        case "LOAD_SPECIAL":
            return [("load_special", instruction.argrepr), *_NULL]
        case "LOAD_GLOBAL":
            load, null = [("load_global", value)], _NULL if number & 1 else []
            return load + null if VERSION >= (3, 13) else null + load
        case "LOAD_ATTR":
            return [("load_attribute", value), *(_NO_RECEIVER if VERSION >= (3, 12) and number & 1 else [])]
        case "LOAD_METHOD":
            return [("load_attribute", value), *_NO_RECEIVER]
        case "LOAD_SUPER_ATTR":
            return [
                *_apply(operator.call, 3),
                ("load_attribute", value),
                *(_NO_RECEIVER if number & 1 else []),
            ]
        case "STORE_ATTR":
            return [("constant", value), *_BURY_VALUE, *_perform(setattr, 3)]
        case "DELETE_ATTR":
            return [("constant", value), *_perform(delattr, 2)]
        case "BINARY_OP":
            return _apply(getattr(operator, f"__{_OPERATORS[instruction.argrepr]}__"), 2)
        case "COMPARE_OP":
            to_bool = VERSION >= (3, 13) and number & 16 != 0
            return _apply(getattr(operator, _OPERATORS[value]), 2) + (_apply(bool, 1) if to_bool else [])
        case "IS_OP":
            return _apply(operator.is_not if number else operator.is_, 2)
        case "CONTAINS_OP":
            return [("swap", 2), *_apply(operator.contains, 2), *(_apply(operator.not_, 1) if number else [])]
        case "POP_JUMP_IF_TRUE" | "POP_JUMP_IF_FALSE":
            return [(name.lower().removeprefix("pop_"), value)]
        case "POP_JUMP_IF_NONE" | "POP_JUMP_IF_NOT_NONE":
            jump = "jump_if_false" if "NOT" in name else "jump_if_true"
            return [("constant", None), *_apply(operator.is_, 2), (jump, value)]
        case "JUMP_IF_TRUE_OR_POP" | "JUMP_IF_FALSE_OR_POP":
            return [("copy", 1), (name.lower().removesuffix("_or_pop"), value), ("pop", None)]
        case "BUILD_SET":
            return [("pack_tuple", number), *_apply(set, 1)]
        case "BUILD_STRING":
            return [("pack_tuple", number), ("constant", ""), ("swap", 2), *_apply(str.join, 2)]
        case "MAP_ADD":
            return [("copy", number + 2), ("swap", 3), ("swap", 2), *_perform(operator.setitem, 3)]
        case "MATCH_CLASS":
            return [("constant", number), *_apply(prelude.match_class, 4)]
        case "UNPACK_SEQUENCE":
            return [("unpack", (number, None))]
        case "UNPACK_EX":
            return [("unpack", (number & 255, number >> 8))]
        case "CONVERT_VALUE":
            return _apply(value, 1)
        case "FORMAT_VALUE":
            actions: list[Action] = [] if number & 4 else [("constant", "")]
            if convert := _CONVERSIONS[number & 3]:
                actions += [("swap", 2), *_apply(convert, 1), ("swap", 2)]
            return actions + _apply(format, 2)
        case "KW_NAMES":
            return [("constant", code.co_consts[number])]
        case "CALL":
            before = at - 1
            while instructions[before].opname in ("PRECALL", "EXTENDED_ARG"):
                before -= 1
            return [("call", (number, instructions[before].opname == "KW_NAMES"))]
        case "CALL_KW":
            return [("call", (number, True))]
        case "CALL_FUNCTION_EX":
            has_keywords = VERSION >= (3, 14) or number & 1
            return [*([] if has_keywords else _NULL), ("call_unpacked", None)]
        case "MAKE_FUNCTION":
            while instructions[at := at + 1].opname == "SET_FUNCTION_ATTRIBUTE":
                number |= instructions[at].arg or 0
            return [("make_function", [part for bit, part in _FUNCTION_PARTS.items() if number & bit])]
        case "CALL_INTRINSIC_1" if instruction.argrepr in _INTRINSICS:
            return _INTRINSICS[instruction.argrepr]
    return [("refuse", "a class statement" if name == "LOAD_BUILD_CLASS" else f"the bytecode {name}")]


@functools.lru_cache(maxsize=2048)
def decode(code: CodeType, file: str) -> tuple[Step, ...]:
    """A code object's steps. `file` is in the cache's key, since equal code may come from different files."""
    if VERSION not in KNOWN_VERSIONS:
        raise Unsupported(Reason.PYTHON_VERSION, f"Python {VERSION[0]}.{VERSION[1]} has unknown bytecode")
    bytecode: Any = dis.Bytecode(code)
    instructions = list(bytecode)
    translated = [_translate(code, instructions, at) for at in range(len(instructions))]
    positions, count = {}, 0
    for instruction, actions in zip(instructions, translated):
        positions[instruction.offset] = count
        count += len(actions)

    # Every generator has such a handler from 3.12 on. `Generator` does its work in all versions.
    implicit = {i.offset for i in instructions if i.argrepr == "INTRINSIC_STOPITERATION_ERROR"}
    handlers = {
        offset: Handler(positions[entry.target], entry.depth, entry.lasti)
        for entry in bytecode.exception_entries
        if entry.target not in implicit
        for offset in range(entry.start, entry.end, 2)
    }

    steps, source, start = [], Location(file, code.co_firstlineno), 0
    ends = [*(instruction.offset for instruction in instructions[1:]), len(code.co_code)]
    for instruction, actions, end in zip(instructions, translated, ends):
        if instruction.positions.lineno not in (None, source.line):
            source = Location(file, instruction.positions.lineno)
        for action, argument in actions:
            argument = positions[argument] if action in _JUMPS else argument
            steps.append(Step(action, argument, source, handlers.get(instruction.offset), Span(start, end)))
        start = start if instruction.opname == "EXTENDED_ARG" else end
    return tuple(_to_last_test(steps, at) if step.action == "jump" else step for at, step in enumerate(steps))


def _to_last_test(steps: list[Step], at: int) -> Step:
    """Sends `continue` to the copy of a `while`'s test that ends its body, which makes it one loop."""
    first = steps[at].argument
    end = next((n for n in range(first, at) if steps[n].action in _JUMPS), None)
    if end is not None and steps[end].action in _OPPOSITES:
        test, back = [step[:4] for step in steps[first:end]], (_OPPOSITES[steps[end].action], end + 1)
        for last in range(at + 1 + len(test), len(steps) - 1):
            jumps = steps[last][:2], steps[last + 1][:2]  # from 3.12 on, only a plain jump goes backwards
            goes_back = jumps[0] == back or (jumps[0][0], jumps[1]) == (steps[end].action, ("jump", end + 1))
            if goes_back and [step[:4] for step in steps[last - len(test) : last]] == test:
                return steps[at]._replace(argument=last - len(test))
    return steps[at]


def only_raises(steps: tuple[Step, ...], start: int) -> bool:
    """Whether the steps from here lead straight to a `raise`."""
    for position in range(start, len(steps)):
        if (action := steps[position].action) in _JUMPS or action in ("finish", "suspend", "throw"):
            return action == "throw"
    return False


def variable_names(code: CodeType) -> tuple[str, ...]:
    """The name of each numbered variable. The closure's cells come last."""
    own_cells = (name for name in code.co_cellvars if name not in code.co_varnames)
    return (*code.co_varnames, *own_cells, *code.co_freevars)
