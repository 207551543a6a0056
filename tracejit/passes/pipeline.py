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
from tracejit.passes.memory import bitcasts, copy_insertion, loop_aliasing, private_copies, scheduling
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

# Whether to verify the module after each pass that changes it. The tests turn this on.
verify_passes = False
# Every round leaves a correct module, so stopping early only leaves it less simplified.
MAX_ROUNDS = 8

_compilations = itertools.count()


class Pass(NamedTuple):
    """`run` returns the very module that it was given when it changes nothing."""

    name: str
    run: Callable[[Module], Module]
    required: bool = False  # the back end cannot do without it


class Fixpoint(NamedTuple):
    """Passes that run in turn until none of them changes anything."""

    passes: tuple[Pass, ...]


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
_CONVOLUTIONS = Pass("convolution-expansion", convolution_expansion.run, required=True)
PIPELINE: tuple[Pass | Fixpoint, ...] = (
    Pass("dce", dce.run),
    Pass("bfloat16", bfloat16.run, required=True),
    Pass("expansion", partial(composite_expansion.run, keeps=[ops.sort]), required=True),
    Pass("sort-simplification", sort_simplification.run),
    Pass("sort-expansion", composite_expansion.run, required=True),
    Pass("batch-norm-expansion", batch_norm_expansion.run, required=True),
    Pass("window-expansion", window_expansion.run, required=True),
    _CONVOLUTIONS,
    Pass("zero-sized", zero_sized.run, required=True),
    Pass("flatten", flatten.run, required=True),
    _SIMPLIFY,
    Pass("all-reduce-combining", all_reduce_combining.run),
    Pass("dot-lowering", dot_lowering.run, required=True),
    Pass("complex-expansion", complex_expansion.run, required=True),
    Pass("reduction-unrolling", reduction_unrolling.run),
    _ASSUMPTIONS,
    Pass("check-hoisting", check_hoisting.run),
    _SIMPLIFY,
    _ASSUMPTIONS,
    Pass("safepoint-strips", safepoint_thinning.in_strips),
    Pass("private-copies", private_copies.run),
    Pass("blocking", loop_blocking.run),
    Pass("check-merging", everywhere(check_merging.run)),
    Pass("early-exit", early_exit.run, required=True),
    Pass("bitcasts", everywhere(bitcasts.run)),
    Pass("carrying", loop_aliasing.run, required=True),
    Pass("single-reads", safepoint_thinning.with_single_reads, required=True),
    Pass("copy-insertion", everywhere(copy_insertion.run), required=True),
    Pass("lengths", everywhere(live_lengths.run)),
    Pass("fusion", everywhere(loop_fusion.run)),
    Pass("outlining", everywhere(loop_fusion.run_unfused), required=True),
    Pass("row-fusion", everywhere(row_fusion.run)),
    Pass("scheduling", everywhere(scheduling.run), required=True),
)


def tuned(choose: convolution_expansion.Chooser) -> list[Pass | Fixpoint]:
    """The pipeline, with algorithms chosen by `choose` in place of a rule of thumb."""
    choosing = _CONVOLUTIONS._replace(run=partial(convolution_expansion.run, choose=choose))
    return [choosing if stage is _CONVOLUTIONS else stage for stage in PIPELINE]


def optimise(
    module: Module, pipeline: Sequence[Pass | Fixpoint] = PIPELINE, folder: Path | None = None
) -> Module:
    disabled = _disabled(pipeline)
    record = _recorder(folder or dump_folder(module.name))
    record(module, None)
    settled: dict[Pass | Fixpoint, Module] = {}
    for stage in pipeline:
        if settled.get(stage) is module:
            continue
        passes = [each for each in _passes(stage) if each.name not in disabled]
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


def optional_passes(pipeline: Sequence[Pass | Fixpoint] = PIPELINE) -> list[str]:
    return list(
        dict.fromkeys(each.name for stage in pipeline for each in _passes(stage) if not each.required)
    )


def _passes(stage: Pass | Fixpoint) -> tuple[Pass, ...]:
    return stage.passes if isinstance(stage, Fixpoint) else (stage,)


def _disabled(pipeline: Sequence[Pass | Fixpoint]) -> frozenset[str]:
    disabled = settings.disabled_passes()
    known = {each.name: each for stage in pipeline for each in _passes(stage)}
    for name in sorted(disabled):
        if name not in known or known[name].required:
            cause = "the back end needs that pass" if name in known else "there is no such pass"
            optional = ", ".join(optional_passes(pipeline))
            raise ValueError(f"TRACEJIT_DISABLE_PASSES names {name!r}, but {cause}. It may name: {optional}")
    return disabled


def dump_folder(name: str) -> Path | None:
    """A new folder for what one compilation makes, if dumps are asked for."""
    directory = settings.dump_directory()
    if directory is None:
        return None
    folder = directory / f"{os.getpid()}.{next(_compilations):04}.{identifier(name)[:100]}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _recorder(folder: Path | None) -> Callable[[Module, Pass | None], None]:
    """What to call with the input, and with each module that a pass makes."""
    steps = itertools.count()

    def record(module: Module, maker: Pass | None) -> None:
        if folder is not None:
            path = folder / f"{next(steps):02}.{maker.name if maker else 'input'}.hlo"
            path.write_text(module_text(module), encoding="ascii")
        if verify_passes:
            try:
                verify(module)
            except VerificationError as error:
                blame = f"the pass {maker.name} broke the module" if maker else "the input module is invalid"
                raise VerificationError(f"{blame}: {error}") from None

    return record
