"""Writes random classes, functions that use them, and changes to make between calls. Every method logs."""

import random
from typing import NamedTuple

PRELUDE = """
import abc, collections, functools, operator
import numpy as np
log = []
class Callable:
    def __call__(self, *args): log.append("Callable"); return 1
    def __bool__(self): log.append("Callable.bool"); return False
class Virtual(abc.ABC): pass
class Classy(classmethod): pass
"""
NAMES = ("p", "q")
RESULTS = ("0", "1", "2", "True", "False", "None", "1.5", "'text'", "NotImplemented", "[1]", "-1")
ERRORS = ("AttributeError", "TypeError", "IndexError", "StopIteration", "KeyError")
ENDLESS = ("__getitem__", "__next__")  # iteration ends only when they raise
OPERATORS = {"add": "+", "mul": "*", "mod": "%", "or": "|"}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "gt": ">"}
OPERANDS = ("2", "2.5", "'%s'", "None", "(1, 2)", "[1]", "{}", "{1}", "x", "x[0]")
BASES = ("tuple", "collections.namedtuple('Pair', 'p r')", "int", "float", "str", "dict", "list")

# For each topic, the methods that its classes may have, with what each usually does.
METHODS = {
    "attributes": {
        "__getattr__": ("return 'fallback'", "raise AttributeError(args[0])"),
        "__setattr__": ("super().__setattr__(*args)", "object.__setattr__(self, args[0], 9)", "pass"),
        "__delattr__": ("super().__delattr__(*args)", "pass"),
    },
    "operators": {
        **{
            f"__{side}{name}__": ("return NotImplemented", "return TAG")
            for name in OPERATORS
            for side in ("", "r", "i")
        },
        **{f"__{name}__": ("return NotImplemented", "return True", "return 0") for name in COMPARISONS},
        "__index__": ("return 1",),
    },
    "containers": {
        "__bool__": ("return False", "return True"),
        "__len__": ("return 0", "return 2"),
        "__contains__": ("return 0", "return [1]"),
        "__iter__": ("return iter((1, 2))", "yield 2", "return self"),
        "__next__": ("raise StopIteration", "raise KeyError"),
        "__reversed__": ("return iter((5,))",),
        "__getitem__": ("return (1, 2)[args[0]]", "return super().__getitem__(*args)", "raise StopIteration"),
        "__setitem__": ("pass",),
        "__delitem__": ("pass",),
        "__missing__": ("return 7",),
        "__eq__": ("return True", "return NotImplemented"),
        "__hash__": ("return 1",),
        "__class_getitem__": ("return 3",),
    },
    "conversions": {
        **dict.fromkeys(("__index__", "__int__", "__neg__", "__abs__"), ("return 1",)),
        **dict.fromkeys(("__str__", "__repr__", "__format__"), ("return TAG",)),
        **dict.fromkeys(("__round__", "__call__", "__enter__", "__exit__"), ("return len(args)",)),
        "__float__": ("return 0.5",),
        "__complex__": ("return 1j",),
        "__array__": ("return np.ones(2)",),
        "__array_ufunc__": ("return TAG",),
    },
    "instances": {
        "__new__": ("return super().__new__(self)", "return object.__new__(B)", "return a"),
        "__init__": ("self.p = args", "super().__init__()", "super().__init__(*args)"),
        "__instancecheck__": ("return True",),
        "__subclasscheck__": ("return True",),
        "__call__": ("return super().__call__(*args)", "return 4"),
    },
}
USES = {
    "attributes": (
        *("r = {o}.{n}", "r = getattr({o}, '{n}', 'default'), hasattr({o}, '{n}')", "r = {o}.{n}()"),
        *("{o}.{n} = 5; r = {o}.{n}", "{o}.{n} = 6; r = a.{n}, b.{n}"),
        *("del {o}.{n}; r = getattr({o}, '{n}', 0)", "r = operator.attrgetter('{n}')({o})"),
        *("r = super(B, {o}).{n}", "r = super(B, b).__class__, {o}.__class__", "r = 1 if {o}.{n} else 2"),
        *("{o}.{n} += 1", "r = vars({o}).get('{n}')", "r = object.__getattribute__({o}, '{n}')"),
        *("r = B(); r.{n} = 3; r = r.{n}, r.p", "r = A().{n}", "r = B(); del r.{n}"),
    ),
    "operators": (
        *("r = {o} {op} {any}", "r = {any} {op} {o}", "r = {any}; r {op}= {o}", "r = {o}; r {op}= {any}"),
        *("r = {o} {cmp} {any}", "r = {any} {cmp} {o}", "r = a {op} b, b {op} a", "r = a {cmp} b"),
        *("r = {o} in [{any}], [a] == [b], (a, b).count({any})", "r = max(a, b), sorted([b, 1])"),
        *("r = sum([a, b])", "r = a {cmp} a", "r = (a, 1) {cmp} (b, 2)"),
    ),
    "containers": (
        *("r = bool({o}), not {o}", "r = len({o})", "r = 2 in {o}", "r = '' in {o}", "r = [v for v in {o}]"),
        *("r = list({o})", "r = (*{o},)", "r, *s = {o}", "r = next(iter({o}), 8)", "r = iter({o}) is {o}"),
        *("r = [v for v in reversed({o})]", "r = {o}[0]", "r = {o}[5]", "{o}[0] = 1", "del {o}[0]"),
        *("r = {{{o}: 1}}.get(b)", "r = {o} in {{1}}", "r = any({o}), sum({o})", "r = {o} == (1, 2)"),
    ),
    "conversions": (
        *("r = int({o})", "r = float({o})", "r = complex({o})", "r = -{o}", "r = abs({o})"),
        *("r = (4, 5)[{o}]", "r = 'A' in '%s' % ({o},)", "r = 'A' in str([{o}])"),
        *("r = operator.index({o})", "r = x[{o}]"),
        *("r = round({o})", "r = round({o}, None)", "r = round({o}, ndigits=1)", "r = [1] * {o}"),
        *("r = [*range({o})]", "r = x + {o}", "r = np.asarray({o}).shape", "r = callable({o}) and {o}(1)"),
        *("r = 'A' in str({o})", "r = 'A' in f'{{{o}!r}}'", "r = 'A' in f'{{{o}}}'", "with {o} as r: 1 / 0"),
    ),
    "instances": (
        *("r = A()", "r = B()", "r = A(1)", "r = B(1).p", "r = type({o})", "r = {o}.__class__"),
        *("r = isinstance({o}, A), isinstance({o}, B)", "r = issubclass(A, B), issubclass(B, (int, A))"),
        *("r = isinstance({o}, Virtual)", "r = isinstance(1, A)"),
        *("r = B(p=1)", "match {o}:\n            case A(p=r): pass"),
    ),
}  # fmt: skip
FUNCTION = """
def f{number}(x, a, b):
    r = 'unset'
    try:
        {use}
    except (AttributeError, TypeError, LookupError, ValueError) as error:
        r = 'caught', type(error)
    return r
"""


class World(NamedTuple):
    source: str  # defines the classes `A` and `B`, and `f0`, `f1` and so on
    functions: int
    changes: list[str]  # statements, of which the first makes `a` and `b`


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.topic = self.pick([*METHODS, "attributes", "attributes", "operators"])

    def chance(self, share):
        return self.random.random() < share

    def body(self, tag, usual):
        if self.chance(0.15) and not tag.endswith(ENDLESS):
            usual = [f"return {self.pick(RESULTS)}", f"raise {self.pick(ERRORS)}"]
        return f"log.append({tag!r}); {self.pick(usual).replace('TAG', repr(tag))}"

    def method(self, owner, name, usual):
        if self.chance(0.07) and name not in ENDLESS:
            return f"{name} = {self.pick(['None', 'None', 'Callable()', 'dict.get', 'object.__ne__'])}"
        kind = self.pick(["@staticmethod\n    ", "@classmethod\n    "]) if self.chance(0.05) else ""
        return f"{kind}def {name}(self=None, *args, **named): {self.body(f'{owner}.{name}', usual)}"

    def methods(self, owner, is_meta):
        table, share = METHODS[self.topic], 0.2 if is_meta else 0.4
        lines = [self.method(owner, name, usual) for name, usual in table.items() if self.chance(share)]
        if self.chance(0.03) and not is_meta:
            lines.append(self.method(owner, "__getattribute__", ["return super().__getattribute__(*args)"]))
        if self.chance(0.03):
            lines.append("__class__ = property(lambda self: log.append('class') or B)")
        if self.topic == "operators" and self.chance(0.4):
            lines.append(self.pick(["__array_ufunc__ = None", "__array_priority__ = 100"]))
        return lines

    def descriptor(self, name):
        usual = {
            "__get__": ["return 'got', args[0] is None, args[1]"],
            "__set__": ["self.value = args[1]", "args[0].__dict__['p'] = args[1]"],
            "__delete__": ["pass"],
        }
        lines = [self.method(name, method, usual[method]) for method in usual if self.chance(0.5)]
        return _class(name, "property" if self.chance(0.1) else "", lines)

    def attribute(self, owner):
        def function(name):
            return f"lambda *args: log.append(('{owner}.{name}', len(args))) or {self.pick(RESULTS[:4])}"

        parts = ", ".join(function(name) if self.chance(0.7) else "None" for name in ("get", "set", "del"))
        wrapper = self.pick(["classmethod", "staticmethod", "functools.cached_property", "Classy", ""])
        return self.pick(
            [
                *("D()", "E()", "D()", f"property({parts})", f"{wrapper}({function('call')})"),
                self.pick([*RESULTS, "classmethod(property(len))", "property(lambda self: self.absent)"]),
            ]
        )

    def user_class(self, name, bases, is_meta=False):
        lines = self.methods(name, is_meta)
        slots = [each for each in NAMES if self.chance(0.5)] if self.chance(0.2) and not is_meta else None
        if slots is not None:
            lines.append(f"__slots__ = {slots}")
        if self.topic == "attributes":
            free = [each for each in NAMES if each not in (slots or ()) and self.chance(0.5)]
            lines += [f"{each} = {self.attribute(name)}" for each in free]
        return _class(name, bases, lines)

    def use(self):
        return self.pick(USES[self.topic]).format(
            o=self.pick("aabbbAB"),
            n=self.pick(NAMES),
            op=self.pick([*OPERATORS.values()]),
            cmp=self.pick([*COMPARISONS.values()]),
            any=self.pick([*OPERANDS, *"aaabbb"]),
        )

    def change(self):
        name, cls, instance = self.pick(NAMES), self.pick("AABBM"), self.pick("ab")
        method, value = self.pick([*METHODS[self.topic]]), self.pick(RESULTS)
        hook = self.pick(["__get__", "__set__", "__delete__"])
        value = f"[{value}][args[1]]" if method in ENDLESS else value
        function = f"lambda *args: log.append('patch') or {value}"
        changes = [f"{cls}.{method} = {function}", f"del {cls}.{method}", f"{cls}.{method} = None"] * 2
        changes += [
            f"{instance}.__class__ = {self.pick('AB')}",
            "B.__bases__ = (Other,)",
            "a, b = b, a",
            "b = a",
        ]
        changes += ["Virtual.register(A)", "A.register(B)", f"{self.pick('AB')}.__class__ = OtherMeta"]
        if self.topic == "attributes":
            changes += [
                *(f"vars({instance})['{name}'] = {value}", f"vars({instance}).pop('{name}')") * 2,
                *(f"{cls}.{name} = {self.attribute(cls)}", f"del {cls}.{name}", f"D.{hook} = {function}") * 2,
                *(f"del D.{hook}", f"{instance}.__dict__ = {{'{name}': 8}}", f"{instance}.{name} = 4"),
                f"{instance}.__dict__ = collections.{self.pick(['Counter', 'OrderedDict'])}({name}=8)",
            ]
        return self.pick(changes)

    def world(self):
        base = self.pick(BASES) if self.chance(0.2) else "object"
        meta = ", metaclass=M" if self.chance(0.3) else ""
        parts = [PRELUDE, self.descriptor("D"), self.descriptor("E")]
        parts.append(self.user_class("M", self.pick(["type", "abc.ABCMeta"]), is_meta=True))
        parts += [self.user_class("OtherMeta", "type", is_meta=True), self.user_class("Other", "")]
        parts.append(self.user_class("A", base + meta))
        parts.append(self.user_class("B", "A" if self.chance(0.7) else base))
        parts += [FUNCTION.format(number=number, use=self.use()) for number in range(4)]
        arguments = "tuple.__new__({}, (1, 2))" if "tuple" in base else base + ".__new__({})"
        changes = [f"a, b = {arguments.format('A')}, {arguments.format('B')}"]
        changes[0] += "".join(
            f"\nobject.__getattribute__({instance}, '__dict__')['{name}'] = {self.pick(RESULTS)}"
            for instance in "ab"
            for name in NAMES
            if self.chance(0.4)
        )
        return World("\n".join(parts), 4, [*changes, self.change(), self.change()])


def _class(name, bases, lines):
    return "\n    ".join([f"class {name}({bases}):", *(lines or ["pass"])])
