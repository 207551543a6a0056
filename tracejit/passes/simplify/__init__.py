"""Passes that remove work from straight code, and keep every result's bits.

dce, cse, constant_folding, dead_stores: drop what is unused, repeated, constant or overwritten
algebraic, rule_table: apply local identities until none matches
arithmetic_rules, movement_rules, window_rules, reduction_rules: those identities
check_merging, all_reduce_combining: make one reduction of several
"""
