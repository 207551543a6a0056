"""Turns Python's loops and branches on data into HLO's loops and `conditional`.

heap_snapshots, regions: recording the objects that traced code can change, and going back to them
merge, loop_heads: joining two states with phis, after a branch and at the head of a loop
branching: following both ways of a branch
counted_iterators, table_lookup: a `for` loop's induction variable, and reading a list at it
loop_rolling, unrolling: building a loop, and deciding whether to
"""
