"""The bytecode interpreter, and Python's own semantics.

kinds: the values that stand for strings, ranges and choices that are not known while tracing
bytecode, liveness: version-neutral steps, their loops, and their live variables
frame_state, frame, generators, generator_reductions: one call's state, and stepping through it
object_model, operator_dispatch, imports, hidden_calls: attributes, operators, `import`, and hooks in C
prelude: Python versions of what CPython does in C
"""
