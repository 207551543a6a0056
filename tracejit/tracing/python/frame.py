"""Steps through one call of a Python function."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any, NamedTuple

from tracejit import ops
from tracejit.errors import Unsupported, a_or_an
from tracejit.hlo import Instruction
from tracejit.reasons import OF_LOOPS, Reason
from tracejit.rules import Abstract
from tracejit.rules.core.context import interval
from tracejit.rules.core.partial_evaluation import constant_value, steers, work_out
from tracejit.rules.core.traced_terms import Term, fail_if, select
from tracejit.tracing.control.counted_iterators import CountedSequence, Counter, composed, counted
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.lists.growing import Lists
from tracejit.tracing.lists.tapes import is_growing
from tracejit.tracing.models.temporary_elision import in_place_if_temporary
from tracejit.tracing.outside.sources import ABSENT, is_library
from tracejit.tracing.python import imports, object_model, operator_dispatch, prelude
from tracejit.tracing.python.bytecode import EMPTY, only_raises, variable_names
from tracejit.tracing.python.frame_state import FrameState, Paths
from tracejit.tracing.python.kinds import Mixed, Raised, Split, definite, describe

# The refusals that speak of code, and not of the values that it has been given.
_OF_CODE = {Reason.NO_RULE, Reason.PYTHON_FEATURE, Reason.EFFECT, Reason.ARRAY_TYPE, Reason.OBJECT_TYPE}


class Branch(NamedTuple):
    """A step's answer when the way on depends on the data."""

    condition: Instruction
    if_true: int
    if_false: int
    ends_loop: bool = False  # the iterator is dropped if it is false


class Frame(FrameState, ABC):
    """Takes a function's steps. The methods from `refuse` on are the actions that the decoder names.

    An action gives None, or True to suspend the frame, or a `Branch`.
    """

    def __init__(
        self, tracer: Interpreter, function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        super().__init__(tracer.outside, function, args, kwargs)
        self.tracer = tracer
        self.is_users = tracer.source is None or not is_library(self.code.co_filename)
        is_method = args and self.code.co_varnames[:1] in (("self",), ("cls",))
        self._receiver = (args[0] if isinstance(args[0], type) else type(args[0])) if is_method else None
        self.loop_iterators: dict[int, Any] = {}
        self.open_regions = 0  # how many of its loops and branches on data are being traced
        # The new iterators that only the stack holds, by id, each with what it goes through.
        self._unshared: dict[int, tuple[Any, CountedSequence]] = {}

    @abstractmethod
    def follow(self, event: Branch | Mixed | None) -> None:
        """Traces every way on from a branch or a loop's head, until the frame is at one position again."""

    @abstractmethod
    def run_loop(self) -> Paths:
        """Traces the loop whose head the frame is at, and gives the ways out of it."""

    def run(self, thrown: BaseException | None = None) -> Any:
        """Step to the next `return` or `yield`, and give its value."""
        tracer, end, loops = self.tracer, len(self.steps), self.flow.loops
        caller, was_conditional = tracer.source, tracer.is_conditional
        if thrown is not None:
            self._unwind(thrown)
        tracer.frames.append(self)
        try:
            while self.position != end:
                if self.position in loops:
                    self.follow(None)
                elif (event := self.step()) is True:
                    break
                elif event is not None:
                    self.follow(event)
        except Unsupported as stop:
            # What a library's own code does means nothing to the user, whose line has called it.
            is_own_loop = stop.reason in OF_LOOPS and not (was_conditional or tracer.is_exhausted)
            if (is_own_loop or stop.reason in _OF_CODE) and tracer.source is caller and self._is_foreign:
                stop.reason, stop.args = Reason.NO_RULE, (f"this call of {self._name()} cannot be compiled",)
            raise
        finally:
            tracer.frames.pop()
        self.finished = self.position == end
        if caller:
            tracer.move_to(caller)
        return self.stack.pop()

    def _name(self) -> str:
        """A method goes by the class of its object, as the one that defines it may be private."""
        if self._receiver is None:
            return describe(self.function)
        method = self.function.__name__
        return describe(self._receiver) + ("" if method in ("__init__", "__new__") else f".{method}")

    @property
    def _is_foreign(self) -> bool:
        """Whether its code is a library's, other than ours or the jitted function's own."""
        own, top = (str(x.function.__module__).partition(".")[0] for x in (self, self.tracer.frames[0]))
        return not self.is_users and own not in (top, "tracejit")

    def step(self) -> Any:
        """None, or True to suspend, or else the `Branch` or the `Mixed` on which the way on depends."""
        tracer, position = self.tracer, self.position
        action, argument, source, _, _ = self.steps[position]
        self.position += 1
        if self.is_users and source is not tracer.source:
            tracer.move_to(source)
        tracer.count_step()
        stack, steps = (self.stack[:], tracer.steps) if tracer.has_mixed else ([], 0)
        try:
            return _ACTIONS[action](self, argument)
        except Split as split:
            if tracer.steps != steps:
                raise  # other code has run since the step began
            self.position, self.stack = position, stack
            return split.mixed
        except Exception as error:
            self._unwind(error)
        return None

    def _unwind(self, error: BaseException) -> None:
        """Goes to the handler for an exception of the last step, or passes it on to the caller."""
        if not self.tracer.is_expected(error):
            raise Raised(error)
        if self.open_regions:
            raise error  # only some calls get here, and those run as plain NumPy
        if (handler := self.steps[self.position - 1].handler) is None:
            self.finished = True
            raise error
        self.stack[handler.depth :] = [None, error] if handler.pushes_position else [error]
        self.position = handler.target

    def _take(self, count: int) -> list[Any]:
        start = len(self.stack) - count
        taken = self.stack[start:]
        del self.stack[start:]
        return taken

    def refuse(self, what: str) -> None:
        raise Unsupported(Reason.PYTHON_FEATURE, f"{what} cannot be compiled")

    # The stack

    def constant(self, value: Any) -> None:
        self.stack.append(value)

    def pop(self, _: None) -> None:
        self._unshared.clear()
        self.stack.pop()

    def copy(self, depth: int) -> None:
        self._unshared.clear()
        self.stack.append(self.stack[-depth])

    def swap(self, depth: int) -> None:
        self.stack[-1], self.stack[-depth] = self.stack[-depth], self.stack[-1]

    # Variables

    def load_local(self, number: int) -> None:
        if self.variables[number] is EMPTY:
            raise UnboundLocalError(f"{variable_names(self.code)[number]!r} has no value")
        self.variables[number] = self._bound(self.variables[number])
        self.stack.append(self.variables[number])

    def _bound(self, value: Any) -> Any:
        """The value of a variable that only some paths assign. On the others the call fails."""
        if type(value) is not Mixed or all(option is not EMPTY for option in value.options):
            return value
        tag, unbound = Term(value.tag), [option is EMPTY for option in value.options].index(True)
        fail_if(tag.eq(unbound), Reason.RAISE_REACHED)
        options = value.options[:unbound] + value.options[unbound + 1 :]
        return options[0] if len(options) == 1 else Mixed(select(tag > unbound, tag - 1, tag).value, options)

    def take_local(self, number: int) -> None:
        self.stack.append(self.variables[number])
        self.variables[number] = EMPTY

    def store_local(self, number: int) -> None:
        self._unshared.clear()
        self.variables[number] = self.stack.pop()

    def make_cell(self, number: int) -> None:
        value = self.variables[number]
        self.variables[number] = CellType() if value is EMPTY else CellType(value)

    def load_cell(self, number: int) -> None:
        self.stack.append(self._bound(self.tracer.outside.cell_contents(self.variables[number])))

    def store_cell(self, number: int) -> None:
        self._unshared.clear()
        self.variables[number].cell_contents = self.stack.pop()

    def delete_cell(self, number: int) -> None:
        if self.tracer.outside.place(cell := self.variables[number]):
            raise Unsupported(Reason.PYTHON_FEATURE, "it deletes a variable of an enclosing function")
        self.tracer.outside.cell_contents(cell)  # raises if it has no value
        del cell.cell_contents

    def load_global(self, name: str) -> None:
        outside = self.tracer.outside
        value = outside.item(self.globals, name)
        if value is ABSENT:
            function: Any = self.function  # the stubs have `__builtins__` only for some versions
            value = object_model.member(self.tracer, function.__builtins__, name)
        if value is ABSENT:
            raise self.tracer.expected(NameError(f"name {name!r} is not defined", name=name))
        self.stack.append(value)

    def store_global(self, name: str) -> None:
        self._unshared.clear()
        self.globals[name] = self.stack.pop()

    def load_attribute(self, name: str) -> None:
        self.stack.append(object_model.load(self.tracer, definite(self.stack.pop()), name))

    def import_module(self, name: str) -> None:
        level, members = self._take(2)
        self.stack.append(imports.imported(self.tracer, name, members, level))

    def import_member(self, name: str) -> None:
        member = object_model.find(self.tracer, self.stack[-1], name)
        if member is ABSENT:
            raise self.tracer.expected(ImportError(f"cannot import name {name!r}"))
        self.stack.append(member)

    # Containers

    def pack_tuple(self, count: int) -> None:
        self.stack.append(tuple(self._take(count)))

    def pack_list(self, count: int) -> None:
        self.stack.append(self._take(count))

    def pack_slice(self, count: int) -> None:
        self.stack.append(slice(*self._take(count)))

    def pack_dict(self, count: int) -> None:
        items = self._take(2 * count)
        self.stack.append(dict(zip(map(self.tracer.key, items[::2]), items[1::2])))

    def pack_dict_by_keys(self, count: int) -> None:
        keys = self.stack.pop()
        self.stack.append(dict(zip(keys, self._take(count))))

    def unpack(self, counts: tuple[int, int | None]) -> None:
        """Into `before` targets or, around a starred target, `before` and `after`."""
        before, after = counts
        iterator = operator_dispatch.iterate(self.tracer, self.stack.pop())
        items = self.tracer.native(list, itertools.islice(iterator, before + 1 if after is None else None))
        if len(items) < before + (after or 0):
            wanted = before if after is None else f"at least {before + after}"
            problem = f"not enough values to unpack (expected {wanted}, got {len(items)})"
            raise self.tracer.expected(ValueError(problem))
        if after is not None:
            items[before : len(items) - after] = [items[before : len(items) - after]]
        elif len(items) > before:
            raise self.tracer.expected(ValueError(f"too many values to unpack (expected {before})"))
        self.stack += reversed(items)

    # Calls

    def apply(self, call: tuple[Callable[..., Any], int]) -> None:
        result = self.tracer.call(call[0], *(operands := self._take(call[1])))
        self.stack.append(in_place_if_temporary(self.tracer, call[0], operands, result))

    def call(self, form: tuple[int, bool]) -> None:
        count, has_keywords = form
        names = self.stack.pop() if has_keywords else ()
        named = dict(zip(names, self._take(len(names))))
        callee, *args = (value for value in self._take(count - len(names) + 2) if value is not EMPTY)
        if callee is super and not args:
            args = self._implicit_super_arguments()
        elif callee is globals:
            self.stack.append(self.globals)
            return
        self.stack.append(result := self._call(callee, args, named))
        if callee is zip or callee is enumerate or callee is reversed or callee is itertools.count:
            parts = [self._counted(value) for value in (args if callee is zip else args[:1])]
            if sequence := composed(self.tracer, callee, parts, args, named):
                self._unshared[id(result)] = result, sequence
        elif self._unshared:
            for value in (*args, *named.values()):
                self._unshared.pop(id(value), None)

    def _call(self, callee: Any, args: Sequence[Any], named: dict[str, Any]) -> Any:
        self.callee = callee
        try:
            return self.tracer.call(callee, *args, **named)
        finally:
            self.callee = None

    def _implicit_super_arguments(self) -> list[Any]:
        contents = self.tracer.outside.cell_contents
        owner = contents(self.variables[variable_names(self.code).index("__class__")])
        first = self.variables[0]
        return [owner, contents(first) if self.code.co_varnames[0] in self.code.co_cellvars else first]

    def call_unpacked(self, _: None) -> None:
        named = {} if (keywords := self.stack.pop()) is EMPTY else keywords
        args = self.tracer.call(tuple, self.stack.pop())
        (callee,) = (value for value in self._take(2) if value is not EMPTY)
        self.stack.append(self._call(callee, args, named))

    def make_function(self, names: list[str]) -> None:
        code = self.stack.pop()
        parts = {name: self.stack.pop() for name in names}
        function = FunctionType(code, self.function.__globals__, closure=parts.pop("__closure__", None))
        for name, part in parts.items():
            setattr(function, name, dict(zip(part[::2], part[1::2])) if name == "__annotations__" else part)
        self.stack.append(function)

    def fold(self, function: Any) -> None:
        """In place of a `yield`, takes the item into a total that is at the bottom of the stack."""
        total, self.stack[0] = self.stack[0], None
        self.stack[0] = self.tracer.call(function, total, self.stack[-1])
        self.stack[-1] = None

    def finish(self, gives_total: bool | None) -> None:
        if gives_total:
            self.stack.append(self.stack[0])
        self.position = len(self.steps)

    def make_generator(self, _: None) -> bool:
        self.stack.append(None)  # the caller puts a `Generator` around the frame
        return True

    def suspend(self, _: None) -> bool:
        return True

    # Jumps

    def jump(self, target: int) -> None:
        self.position = target

    def jump_if_true(self, target: int) -> Branch | None:
        return self._branch(definite(self.stack.pop()), target, self.position)

    def jump_if_false(self, target: int) -> Branch | None:
        return self._branch(definite(self.stack.pop()), self.position, target)

    def _branch(self, condition: Any, if_true: int, if_false: int, is_test: bool = True) -> Branch | None:
        """Jumps by the condition if its truth is known, or can be made a guard or a check."""
        tracer = self.tracer
        condition = tracer.call(bool, condition) if is_growing(condition) else condition
        if isinstance(condition, Abstract) and not tracer.formulas.covers(condition):
            test = tracer.call(bool, condition).read()
            low, high = interval(test)
            known = low if low == high else constant_value(test)
            # A branch that only raises becomes a check. A call that fails it runs as plain NumPy.
            for fails, raising, other in ((test, if_true, False), (ops.not_(test), if_false, True)):
                if known is None and only_raises(self.steps, raising):
                    tracer.fail_if(fails, Reason.RAISE_REACHED)
                    known = other
            if known is None and tracer.is_cautious:
                known = work_out(test, steers)
            if known is None:
                tracer.branched += 1
                return Branch(test, if_true, if_false)
            condition = bool(known)
        is_true = operator_dispatch.truth(tracer, condition)
        self.position, skipped = (if_true, if_false) if is_true else (if_false, if_true)
        if is_test and self.is_users and tracer.is_conditional:
            leaves = any(self.position in body and skipped not in body for body in self.flow.loops.values())
            is_own_flag = tracer.outside.watches.has_just_read_own_flag()
            if leaves or only_raises(self.steps, skipped):
                tracer.skipped_exits.append(is_own_flag)
        return None

    def _counted(self, value: Any) -> CountedSequence | None:
        if id(value) in self._unshared:
            return self._unshared.pop(id(value))[1]
        return self.tracer.part(Lists).rows(value) if is_growing(value) else counted(self.tracer, value)

    def begin_loop(self, _: None) -> None:
        value = definite(self.stack.pop())
        # A comprehension's counter is handed to a function of its own, which may begin the loop again.
        if type(value) is not Counter:
            value = Counter(items) if (items := self._counted(value)) else self.tracer.call(iter, value)
            self.loop_iterators[id(value)] = value
        self.stack.append(value)

    def advance(self, end: int) -> Branch | None:
        """Finds out whether there is another item. `take` then leaves it on the stack."""
        if type(iterator := self.stack[-1]) is Counter:
            if event := self._branch(iterator.has_next(), self.position, end, is_test=False):
                return event._replace(ends_loop=True)
        elif (item := self.tracer.call(next, iterator, EMPTY)) is EMPTY:
            self.position = end
        else:
            self.stack.append((item,))
        if self.position == end:
            self.stack.pop()
        return None

    def take(self, _: None) -> None:
        top = self.stack.pop()
        self.stack += top.take() if type(top) is Counter else top

    def delegate(self, end: int) -> None:
        """One round of `yield from`."""
        tracer, sent, inner = self.tracer, self.stack.pop(), self.stack[-1]
        try:
            if sent is None:
                self.stack.append(tracer.call(next, inner))
            else:
                self.stack.append(tracer.call(object_model.load(tracer, inner, "send"), sent))
        except StopIteration as stop:
            self.stack[-1] = stop.value
            self.position = end

    # Exceptions

    def throw(self, count: int) -> None:
        error = self._take(count)[0] if count else self.tracer.handling
        if isinstance(error, type):
            error = self.tracer.call(error)
        if not isinstance(error, Exception) or self.tracer.outside.place(error):
            raise Raised(error)
        raise self.tracer.expected(error, verbatim=self.function.__globals__ is not vars(prelude))

    def enter_handler(self, _: None) -> None:
        self.stack.insert(-1, self.tracer.handling)
        self.tracer.handling = self.stack[-1]

    def leave_handler(self, _: None) -> None:
        self.tracer.handling = self.stack.pop()

    def load_special(self, name: str) -> None:
        manager = definite(self.stack.pop())
        if (method := object_model.special(self.tracer, manager, name)) is None:
            raise Unsupported(Reason.PYTHON_FEATURE, f"it uses `with` on {a_or_an(type(manager))}")
        self.stack.append(method)

    def exit_context(self, _: None) -> None:
        leave, error = self._take(2)
        self.stack.append(self.tracer.call(leave, type(error), error, error.__traceback__))


_ACTIONS: dict[str, Callable[[Frame, Any], Any]] = dict(vars(Frame))
