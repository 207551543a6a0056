"""The passes in their order, and the runner that verifies, dumps and disables them."""

import itertools
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tracejit import ops, settings
from tracejit.hlo import Module
from tracejit.hlo.text.printer import identifier, module_text
from tracejit.hlo.verifier import VerificationError, verify
from tracejit.passes.control import (
    branch_sinking,
    check_hoisting,
    conditional_simplification,
    constant_sinking,
    dead_carries,
    early_exit,
    invariant_motion,
    loop_blocking,
    loop_simplification,
    range_folding,
    safepoint_thinning,
    select_conversion,
    trip_counts,
)
from tracejit.passes.fusion import live_lengths, loop_fusion, row_fusion
from tracejit.passes.lowering import (
    batch_norm_expansion,
    bfloat16,
    complex_expansion,
    composite_expansion,
    convolution_expansion,
    dot_lowering,
    flatten,
    reduction_unrolling,
    sort_simplification,
    window_expansion,
    zero_sized,
)
from tracejit.passes.memory import (
    bitcasts,
    buffer_assignment,
    copy_insertion,
    deferred_writes,
    loop_aliasing,
    private_copies,
    scheduling,
)
from tracejit.passes.rewriting.bodies import everywhere
from tracejit.passes.simplify import (
    algebraic,
    all_reduce_combining,
    check_merging,
    constant_folding,
    cse,
    dce,
    dead_stores,
)
from tracejit.passes.target import CPU, Target

# Every round leaves a correct module, so stopping early only leaves it less simplified.
MAX_ROUNDS = 8

_compilations = itertools.count()


class Pass(NamedTuple):
    """`run` returns the very module that it was given when it changes nothing."""

    name: str
    run: Callable[[Module], Module]
    required: bool = False  # the back end cannot do without it
    applies: bool = True  # False if it is not for this target, where settings may still name it


class Fixpoint(NamedTuple):
    """Passes that run in turn until none of them changes anything."""

    passes: tuple[Pass, ...]


Pipeline = Sequence[Pass | Fixpoint]

_SIMPLIFY = Fixpoint(
    (
        Pass("dead-values", dead_carries.run),
        Pass("cse", cse.run),
        Pass("simplify", algebraic.run),
        Pass("constant-folding", constant_folding.run),
        Pass("dead-stores", dead_stores.run),
        Pass("conditional-simplification", conditional_simplification.run),
        Pass("select-conversion", select_conversion.run),
        Pass("trip-counts", trip_counts.run),
        Pass("range-folding", range_folding.run),
        Pass("safepoint-pruning", safepoint_thinning.pruned),
        Pass("loop-simplification", loop_simplification.run),
        Pass("constant-sinking", constant_sinking.run),
        Pass("invariant-motion", invariant_motion.run),
        Pass("branch-sinking", branch_sinking.run),
    )
)
_ASSUMPTIONS = Pass("assumptions", range_folding.without_assumptions, required=True)


def pipeline_for(
    target: Target,
    choose: convolution_expansion.Chooser | None = None,
    reasons: loop_fusion.Reasons | None = None,
) -> Pipeline:
    """`choose` picks algorithms in place of a rule of thumb, and fusion fills in `reasons`."""
    return (
        Pass("dce", dce.run),
        Pass("bfloat16", bfloat16.run, required=True),
        Pass("expansion", partial(composite_expansion.run, keeps=[ops.sort]), required=True),
        Pass("sort-simplification", sort_simplification.run, applies=target.can_call_python),
        Pass("sort-expansion", composite_expansion.run, required=True),
        Pass("batch-norm-expansion", batch_norm_expansion.run, required=True),
        Pass("window-expansion", window_expansion.run, required=True),
        Pass("convolution-expansion", partial(convolution_expansion.run, choose=choose), required=True),
        Pass("zero-sized", zero_sized.run, required=True),
        Pass("flatten", flatten.run, required=True),
        _SIMPLIFY,
        Pass("all-reduce-combining", all_reduce_combining.run),
        Pass("dot-lowering", partial(dot_lowering.run, target=target), required=True),
        Pass("complex-expansion", complex_expansion.run, required=True),
        Pass("reduction-unrolling", reduction_unrolling.run),
        _ASSUMPTIONS,
        Pass("check-hoisting", check_hoisting.run),
        _SIMPLIFY,
        _ASSUMPTIONS,
        Pass("safepoint-strips", partial(safepoint_thinning.in_strips, target=target)),
        Pass("private-copies", private_copies.run),
        Pass("blocking", partial(loop_blocking.run, target=target), applies=target.blocks_loops),
        Pass("check-merging", everywhere(check_merging.run)),
        Pass("deferred-writes", deferred_writes.run, required=True, applies=not target.can_undo_writes),
        Pass("early-exit", early_exit.run, required=True),
        Pass("bitcasts", everywhere(bitcasts.run)),
        Pass("carrying", loop_aliasing.run, required=True),
        Pass("single-reads", safepoint_thinning.with_single_reads, required=True),
        Pass("copy-insertion", everywhere(copy_insertion.run), required=True),
        Pass("lengths", everywhere(live_lengths.run)),
        Pass("fusion", everywhere(partial(loop_fusion.run, target=target, reasons=reasons))),
        Pass("outlining", everywhere(partial(loop_fusion.run_unfused, target=target)), required=True),
        Pass("row-fusion", everywhere(partial(row_fusion.run, target=target))),
        Pass("scheduling", everywhere(scheduling.run), required=True),
    )


PIPELINE = pipeline_for(CPU)


class Prepared(NamedTuple):
    """What a back end starts from."""

    optimised: Module
    assignment: buffer_assignment.Assignment
    reasons: loop_fusion.Reasons
    dump_folder: Path | None


def prepare(module: Module, target: Target, choose: convolution_expansion.Chooser | None = None) -> Prepared:
    """Runs the target's pipeline, and gives each array its memory."""
    folder, reasons = _dump_folder(module.name), loop_fusion.Reasons()
    optimised = optimise(module, pipeline_for(target, choose, reasons), folder)
    return Prepared(optimised, buffer_assignment.assign(optimised, target.can_undo_writes), reasons, folder)


def optimise(module: Module, pipeline: Pipeline = PIPELINE, folder: Path | None = None) -> Module:
    disabled = _disabled(pipeline)
    record = _recorder(folder or _dump_folder(module.name))
    record(module, None)
    settled: dict[Pass | Fixpoint, Module] = {}  # what each stage last found nothing to change in
    for stage in pipeline:
        if settled.get(stage) is module:
            continue
        passes = [each for each in _passes(stage) if each.applies and each.name not in disabled]
        unchanged = 0
        for each in passes * (MAX_ROUNDS if isinstance(stage, Fixpoint) else 1):
            before, module = module, each.run(module)
            if module is not before:
                record(module, each)
            unchanged = unchanged + 1 if module is before else 0
            if unchanged == len(passes):
                settled[stage] = module
                break
    return module


def passes_by_name(pipeline: Pipeline = PIPELINE) -> dict[str, Pass]:
    return {each.name: each for stage in pipeline for each in _passes(stage)}


def optional_passes(pipeline: Pipeline = PIPELINE) -> list[str]:
    return [name for name, each in passes_by_name(pipeline).items() if not each.required]


def _passes(stage: Pass | Fixpoint) -> tuple[Pass, ...]:
    return stage.passes if isinstance(stage, Fixpoint) else (stage,)


def _disabled(pipeline: Pipeline) -> frozenset[str]:
    disabled, known = settings.disabled_passes(), passes_by_name(pipeline)
    for name in sorted(disabled):
        if name not in known or known[name].required:
            cause = "the back end needs that pass" if name in known else "there is no such pass"
            optional = ", ".join(optional_passes(pipeline))
            raise ValueError(f"TRACEJIT_DISABLE_PASSES names {name!r}, but {cause}. It may name: {optional}")
    return disabled


def _dump_folder(name: str) -> Path | None:
    """A new folder for what one compilation makes, if dumps are asked for."""
    directory = settings.dump_directory()
    if directory is None:
        return None
    folder = directory / f"{os.getpid()}.{next(_compilations):04}.{identifier(name)[:100]}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _recorder(folder: Path | None) -> Callable[[Module, Pass | None], None]:
    """What to call with the input, and with each module that a pass makes."""
    steps, verifies = itertools.count(), settings.verifies_passes()

    def record(module: Module, maker: Pass | None) -> None:
        if folder is not None:
            path = folder / f"{next(steps):02}.{maker.name if maker else 'input'}.hlo"
            path.write_text(module_text(module), encoding="ascii")
        if verifies:
            try:
                verify(module)
            except VerificationError as error:
                blame = f"the pass {maker.name} broke the module" if maker else "the input module is invalid"
                raise VerificationError(f"{blame}: {error}") from None

    return record
