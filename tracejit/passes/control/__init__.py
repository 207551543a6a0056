"""Passes over loops and branches, in the order in which they first run.

dead_carries, conditional_simplification, select_conversion    drop what is unused, or needs no branch
trip_counts, range_folding, loop_simplification                count loops, and use what that tells
constant_sinking, invariant_motion, branch_sinking             move work into or out of bodies
check_hoisting, safepoint_thinning, loop_blocking              rid hot loops of checks, and block them
early_exit                                                     stops at the first check that fails
"""
