"""What all rules share.

context: the trace that a rule runs in. registry: how rules are registered and found, and how they refuse.
abstract_values, array_attributes: arrays, scalars and numbers while they are traced.
views, in_place, overlap: reading and writing through views. memory_order: NumPy's strides.
arguments, casts: axes, dtypes, `out=`, conversions and the like.
moves, indexed, traced_terms, index_positions: building HLO, and its run-time checks.
partial_evaluation: values that are known while tracing.
boundary: the parameters and results of the module.
"""
