"""Run-time checks for the floating-point errors that NumPy would raise or report.

watching: which errors count. error_tests: the tests that checks are made of.
ufunc_errors, reduction_errors: the checks of elementwise loops, and of reductions and products.
"""
