"""Turns fused HLO into LLVM IR and machine code. The modules here serve both `cpu` and `cuda`.

expressions, loop_ir: the loop IR, which is nests of loops around the expressions of one element
nest_lowering: makes a nest from a fusion
transforms, runtime_extents, partial_totals: reorder and split loops, shorten them, cut up reductions
llvm: a builder of LLVM IR text, in the dialect of either target
value_emitter, accumulators: the IR of expressions and indices, and of running totals
elementwise_emitters, math: the IR of each elementwise operation
sizes: rounding
"""
