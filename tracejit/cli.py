"""Runs, optimises and exports HLO in XLA's text syntax, and shows or clears what tracejit keeps."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit import importing, ops, settings
from tracejit.comparison import difference
from tracejit.errors import CompileError, DeviceError
from tracejit.hlo import Shape
from tracejit.hlo.text.parser import Parsed
from tracejit.hlo.text.printer import module_text
from tracejit.hlo.text.scanner import ParseError
from tracejit.perturbation import perturbed
from tracejit.runtime import disk_cache

DIFFERENT, REFUSED = 1, 2
# Random integers stay below this, since they often count a loop's trips.
RANDOM_INTEGERS = 8


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return options.command(options) or 0
    except ParseError as error:
        print(f"{options.file}:{error.line}:{error.column}: {error.cause}", file=sys.stderr)
    except (OSError, ValueError, TypeError, RuntimeError, MemoryError, ImportError, CompileError) as error:
        print(f"tracejit: {str(error) or type(error).__name__}", file=sys.stderr)
    return REFUSED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tracejit", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Any, reads: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        added.set_defaults(command=command)
        if reads:
            added.add_argument("file", metavar="FILE", help="HLO text, or - for standard input")
            added.add_argument(
                "--trusted", action="store_true", help="let it call NumPy's and SciPy's routines"
            )
        return added

    run = add("run", _run)
    run.add_argument("inputs", nargs="*", metavar="NPY", help="one for each array (default: random ones)")
    run.add_argument("--seed", type=int, default=0, help="for the random inputs")
    run.add_argument("--slack", type=float, default=10, help="widens the tolerance for floats (default: 10)")
    run.add_argument("--save", metavar="NPZ", help="write the results to this file")
    opt = add("opt", _opt)
    opt.add_argument("--passes", metavar="A,B", help="run just these, in this order (default: the pipeline)")
    export = add("export", _export)
    export.add_argument(
        "-o", "--output", metavar="PATH", help="gives PATH.o and PATH.h (default: FILE's stem)"
    )
    export.add_argument("--cpu", help="a processor such as x86-64-v3 (default: this one)")
    add("info", _info, reads=False)
    add("cache", _cache, reads=False).add_argument("action", choices=["clear"])
    return parser


def _read(options: argparse.Namespace) -> Parsed:
    data = sys.stdin.buffer.read() if options.file == "-" else Path(options.file).read_bytes()
    return importing.read(data, options.trusted)


def _run(options: argparse.Namespace) -> int:
    """Compile a module, run it, and compare its results with the evaluator's."""
    module, taken, returned = _read(options)
    shapes, rng = taken.arrays, np.random.default_rng(options.seed)
    if options.inputs and len(options.inputs) != len(shapes):
        raise ValueError(
            f"the module takes {len(shapes)} arrays, {taken}, but got {len(options.inputs)} files"
        )
    inputs = [*map(_load, options.inputs)] or [_random(shape, rng) for shape in shapes]
    inputs = importing.arguments(Shape.tuple_of(shapes), *inputs)
    lowered = importing.lowered(module, Shape.tuple_of(shapes), Shape.tuple_of(returned.arrays))
    results = lowered.compile()(*inputs)
    expected, status = ops.evaluate(module.entry, *inputs), 0
    for number, (got, want) in enumerate(
        zip(results, expected if isinstance(expected, tuple) else [expected])
    ):
        reruns = (version(*inputs)[number] for version in perturbed(lambda *_: lowered, options.slack))
        problem = difference(got, want, options.slack, reruns)
        status = DIFFERENT if problem else status
        verdict = f"DIFFERS from the evaluator's: {problem}" if problem else "agrees with the evaluator's"
        print(f"result {number}, {returned.arrays[number]}, {verdict}")
        print(np.array2string(got, threshold=100))
    if options.save:
        np.savez(options.save, *results)
    return status


def _load(path: str) -> NDArray[Any]:
    with open(path, "rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise ValueError(f"{path} is not an array of numbers in .npy format: {error}") from None


def _random(shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
    """Floats are positive, which keeps most roots and logarithms real."""
    if shape.dtype.kind in "biu":
        return rng.integers(2 if shape.dtype.kind == "b" else RANDOM_INTEGERS, size=shape.dims).astype(
            shape.dtype
        )
    real = rng.uniform(0.1, 1, shape.dims)
    return np.asarray(
        real + 1j * rng.uniform(0.1, 1, shape.dims) if shape.dtype.kind == "c" else real, shape.dtype
    )


def _opt(options: argparse.Namespace) -> None:
    """Print a module after the passes."""
    from tracejit.passes import pipeline

    stages = pipeline.PIPELINE
    if options.passes is not None:
        known = pipeline.passes_by_name()
        names = options.passes.replace(",", " ").split()
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"there is no pass called {unknown[0]!r}. There are: {', '.join(known)}")
        stages = tuple(known[name] for name in names)
    print(module_text(pipeline.optimise(_read(options).module, stages)), end="")


def _export(options: argparse.Namespace) -> None:
    """Write a module as an object file and a C header."""
    from tracejit.codegen.cpu.export import export

    path = options.output or Path(options.file).stem
    export(*importing.standalone(_read(options).module), path, options.cpu)
    print(f"wrote {path}.o and {path}.h")


def _info(options: argparse.Namespace) -> None:
    """Show the processor, the threads, the GPU and the disk cache."""
    from tracejit.codegen.cpu import native
    from tracejit.runtime.cuda import device

    try:
        gpu = device.architecture(device.current_ordinal())
    except DeviceError as error:
        gpu = f"none ({error})"
    host, sizes = native.host(), [path.lstat().st_size for path in disk_cache.files()]
    print(f"processor: {host.processor}, {8 * host.vector_bytes}-bit vectors")
    print(f"threads: {settings.thread_count()}")
    print(f"GPU: {gpu}")
    used = f"{len(sizes)} files, {sum(sizes) / 2**20:.1f} of {settings.cache_bytes() >> 20} MB"
    print(f"cache: {settings.cache_directory()}, {used}")


def _cache(options: argparse.Namespace) -> None:
    """Remove the machine code that is kept on disk."""
    files = disk_cache.files()
    for path in files:
        path.unlink(missing_ok=True)
    print(f"removed {len(files)} files from {settings.cache_directory()}")
