"""What records are made with, and how graphs of them are built and called.

shape_checks, result_forms    what shape rules share, and results that users state by example
terms, scalar_computations    formulas in Python's operators, and scalar functions applied to arrays
updates                       the in-place updates that write to an argument
eager, control_functions      operations as users call them, and `cond`, `scan` and `while_loop`
"""
