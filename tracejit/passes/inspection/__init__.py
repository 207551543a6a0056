"""Analyses that passes and code generators share. None changes a module.

access: which elements an instruction or a fusion reads and writes
hazards: what must not run once a check has failed
separability: whether a loop's rows are independent of each other
cost_analysis: the operations and bytes that `cost_analysis()` reports
"""
