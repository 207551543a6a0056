"""Checks that a module is well formed."""

from tracejit.hlo import attributes
from tracejit.hlo.module import Computation, Instruction, Module
from tracejit.hlo.shape import Shape, ShapeError


class VerificationError(ValueError):
    """A module breaks one of HLO's rules."""


def verify(module: Module) -> None:
    for computation in attributes.computations(module.entry):
        try:
            verify_computation(computation)
        except VerificationError as error:
            raise VerificationError(f"in computation {computation.name}: {error}") from None
    verify_interface(module)


def _require(condition: object, message: str) -> None:
    if not condition:
        raise VerificationError(message)


def verify_computation(computation: Computation) -> None:
    defined: set[Instruction] = set()
    for position, instruction in enumerate(computation.instructions):
        if problem := _problem(instruction, defined):
            raise VerificationError(f"instruction {position}, {instruction!r}: {problem}")
        defined.add(instruction)
    _require(computation.root in defined, "the root is not among the instructions")
    _require(
        set(computation.parameters) == {i for i in defined if i.op.opcode == "parameter"},
        "the parameter instructions are not the computation's parameters",
    )
    numbers = [parameter.attrs["number"] for parameter in computation.parameters]
    _require(
        numbers == list(range(len(numbers))), f"parameters are numbered {numbers}, not 0, 1, 2 and so on"
    )


def _problem(instruction: Instruction, defined: set[Instruction]) -> str | None:
    if instruction in defined:
        return "it appears twice"
    if not defined.issuperset(instruction.operands):
        return "it uses a value that is not defined before it"
    if problem := attributes.mismatch(instruction.op, instruction.attrs):
        return problem
    for name, value in instruction.attrs.items():
        if isinstance(value, list):
            return f"its attribute {name} must be a tuple"
    try:
        shape = instruction.op.result_shape([o.shape for o in instruction.operands], instruction.attrs)
    except ShapeError as error:
        return str(error)
    if shape.without_layout() != instruction.shape.without_layout():
        return f"its shape should be {shape}"
    return None


def verify_interface(module: Module) -> None:
    """Check what the module says about its parameters and results."""
    parameters, results = module.entry.parameters, dict(enumerate(module.entry.results))
    _require(
        all(value.shape.elements is None for value in (*parameters, *results.values())),
        "the entry computation must take arrays, and return an array or a tuple instruction of arrays",
    )
    _require(len(set(module.aliases.values())) == len(module.aliases), "two results alias one parameter")
    for result, number in module.aliases.items():
        alias = f"result {result} aliases parameter {number}"
        _require(result in results and 0 <= number < len(parameters), f"{alias}, but one of them is missing")
        found, wanted = results[result].shape.without_layout(), parameters[number].shape.without_layout()
        _require(found == wanted, f"{alias}, but {found} is not {wanted}")
    for result, layout in module.layouts.items():
        _require(result in results, f"result {result} has a layout but does not exist")
        _require(result not in module.aliases, f"result {result} has both a layout and an alias")
        _require(
            sorted(layout) == list(range(results[result].shape.rank)),
            f"the layout {layout} of result {result} is not a permutation of its dimensions",
        )
    if module.failure is not None:
        _require(
            module.failure in results and results[module.failure].shape == Shape.array(bool),
            f"the failure result, {module.failure}, must be a pred[] result",
        )
