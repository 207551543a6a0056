"""The operations that passes and back ends know, each with its shape rule and its evaluator.

leaves, elementwise, structure      parameters and constants, arithmetic, and tuples and fusions
movement, gather_scatter            moves of elements, and where each element of a result comes from
reduction, windows                  sums and products, running totals, and sliding windows
control, loops, safepoint           branches and checks, loops, and where a long loop can stop
ufunc_calls, python_calls           calls of libraries, which `custom_calls` builds from text
"""
