"""Rewrites a workload's syntax tree into other spellings of the same computation.

The rewrites know nothing of types, so they are not right for every Python program. A test checks that
each one keeps every workload's results.
"""

import ast
import copy
import inspect
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]
_SIMPLE_STATEMENTS = (ast.Assign, ast.AugAssign, ast.Return)


def _statements(source: str) -> list[ast.stmt]:
    return ast.parse(source).body


def _expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


def _uses(tree: ast.AST, name: str) -> int:
    return sum(isinstance(node, ast.Name) and node.id == name for node in ast.walk(tree))


class WhileLoops(ast.NodeTransformer):
    """`for i in range(n): ...` becomes `i = 0; while i < n: ...; i += 1`."""

    def visit_For(self, loop):
        self.generic_visit(loop)
        if not (isinstance(loop.iter, ast.Call) and ast.unparse(loop.iter.func) == "range"):
            return loop
        bounds = [ast.unparse(bound) for bound in loop.iter.args]
        start, stop, step = (["0", *bounds, "1"] if len(bounds) == 1 else [*bounds, "1"])[:3]
        counter, test = loop.target.id, ">" if step.startswith("-") else "<"
        first, rolled = _statements(
            f"{counter} = {start}\nwhile {counter} {test} {stop}: {counter} += {step}"
        )
        [advance] = rolled.body
        rolled.body = [*_AdvanceBeforeContinue(advance).generic_visit(loop).body, advance]
        return [first, rolled]


class _AdvanceBeforeContinue(ast.NodeTransformer):
    def __init__(self, advance):
        self.advance = advance

    def visit_Continue(self, node):
        return [self.advance, node]

    def visit_While(self, inner_loop):
        return inner_loop

    visit_For = visit_While


class SwappedOperands(ast.NodeTransformer):
    """`i * 2` becomes `2 * i`, `a < b` becomes `b > a`, and the two arms of an `if` change places."""

    MIRRORED = {ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE}

    def visit_BinOp(self, node):
        self.generic_visit(node)
        joins_tuples = isinstance(node.left, ast.Tuple) or isinstance(node.right, ast.Tuple)
        if isinstance(node.op, ast.Add | ast.Mult | ast.BitAnd | ast.BitOr | ast.BitXor) and not joins_tuples:
            node.left, node.right = node.right, node.left
        return node

    def visit_Compare(self, node):
        self.generic_visit(node)
        [kind] = map(type, node.ops)
        return ast.Compare(node.comparators[0], [self.MIRRORED.get(kind, kind)()], [node.left])

    def visit_If(self, node):
        self.generic_visit(node)
        if node.orelse:
            node.test, node.body, node.orelse = ast.UnaryOp(ast.Not(), node.test), node.orelse, node.body
        return node

    visit_IfExp = visit_If


class Synonyms(ast.NodeTransformer):
    """`np.sum(x)` and `x.sum()` change places, and some operators are written out."""

    METHODS = {"sum", "mean", "std", "var", "max", "min", "argmax", "argmin", "cumsum", "clip", "dot", "copy"}
    FUNCTIONS = {"np.abs": "abs", "abs": "np.abs", "math.sqrt": "np.sqrt"}

    def visit_Call(self, call):
        self.generic_visit(call)
        callee = call.func
        if synonym := self.FUNCTIONS.get(ast.unparse(callee)):
            call.func = _expression(synonym)
        elif isinstance(callee, ast.Attribute) and callee.attr in self.METHODS:
            if ast.unparse(callee.value) == "np":
                callee.value = call.args.pop(0)
            else:
                call.args.insert(0, callee.value)
                callee.value = _expression("np")
        return call

    def visit_BinOp(self, node):
        self.generic_visit(node)
        if isinstance(node.op, ast.MatMult):
            return ast.Call(_expression("np.matmul"), [node.left, node.right], [])
        if isinstance(node.op, ast.Pow) and ast.unparse(node.right) == "2":
            return ast.BinOp(node.left, ast.Mult(), node.left)
        return node

    def visit_AugAssign(self, node):
        """`a[i] += b` becomes `a[i] = a[i] + b`."""
        self.generic_visit(node)
        if not isinstance(node.target, ast.Subscript):
            return node
        return ast.copy_location(ast.Assign([node.target], ast.BinOp(node.target, node.op, node.value)), node)


class NamedTemporaries(ast.NodeTransformer):
    """`y = f(a * b) + c` becomes `t1 = a * b; t2 = f(t1); y = t2 + c`."""

    def __init__(self):
        self.count, self.assignments = 0, []

    def visit(self, node):
        if not isinstance(node, _SIMPLE_STATEMENTS):
            return self.generic_visit(node)
        self.assignments = []
        self._name_parts(node.value)
        return [*self.assignments, node]

    def _name_parts(self, node):
        """Leaves alone what is not always evaluated, such as a comprehension's element."""
        if isinstance(node, ast.BinOp):
            node.left, node.right = self._named(node.left), self._named(node.right)
        elif isinstance(node, ast.Call):
            node.args = [self._named(argument) for argument in node.args]
        elif isinstance(node, ast.Tuple):
            node.elts = [self._named(item) for item in node.elts]

    def _named(self, node):
        if not isinstance(node, ast.BinOp | ast.Call | ast.Subscript | ast.Compare):
            return node
        self._name_parts(node)
        self.count += 1
        self.assignments += _statements(f"temporary{self.count} = {ast.unparse(node)}")
        return _expression(f"temporary{self.count}")


class InlinedTemporaries(ast.NodeTransformer):
    """`t = a * b; y = t + t` becomes `y = a * b + a * b`, where only that next statement uses `t`."""

    def visit_FunctionDef(self, function):
        for parent in list(ast.walk(function)):
            if isinstance(parent, ast.FunctionDef | ast.For | ast.While):
                for position in reversed(range(len(parent.body) - 1)):
                    if self._inline(function, *parent.body[position : position + 2]):
                        del parent.body[position]
        return function

    def _inline(self, function, assignment, user):
        match assignment:
            case ast.Assign([ast.Name(name)], value) if isinstance(user, _SIMPLE_STATEMENTS):
                if _uses(function, name) == 1 + _uses(user.value, name):
                    user.value = _Substitution(name, value).visit(user.value)
                    return True
        return False


class _Substitution(ast.NodeTransformer):
    def __init__(self, name, value):
        self.name, self.value = name, value

    def visit_Name(self, node):
        return copy.deepcopy(self.value) if node.id == self.name else node


SPELLINGS = {
    "while": [WhileLoops],
    "swapped": [SwappedOperands],
    "synonyms": [Synonyms],
    "named": [NamedTemporaries],
    "inlined": [InlinedTemporaries],
    "mixed": [InlinedTemporaries, WhileLoops, SwappedOperands, Synonyms, NamedTemporaries],
}


def _definitions(function: Function) -> dict[str, ast.FunctionDef]:
    """The function, and the helpers in its module that it calls, without their decorators."""
    [definition] = _statements(inspect.getsource(function))
    definition.decorator_list = []
    found = {definition.name: definition}
    for name in (node.id for node in ast.walk(definition) if isinstance(node, ast.Name)):
        if inspect.isfunction(helper := function.__globals__.get(name)) and name not in found:
            found |= _definitions(helper)
    return found


def respelled_source(function: Function, spelling: str) -> str | None:
    """The source of the function and its helpers in that spelling, or None if it changes nothing."""
    source = original = "\n\n".join(map(ast.unparse, _definitions(function).values()))
    for rewrite in SPELLINGS[spelling]:
        source = ast.unparse(rewrite().visit(ast.parse(source)))
    return None if source == original else source


def respelled(function: Function, spelling: str) -> Function | None:
    """The function in that spelling, or None if it changes nothing."""
    if (source := respelled_source(function, spelling)) is None:
        return None
    names = dict(function.__globals__)
    exec(compile(source, f"<{function.__name__}, {spelling}>", "exec"), names)
    return names[function.__name__]
