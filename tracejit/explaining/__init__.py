"""Tells users what the compiler did with a function, and why.

report: what `explain` returns. kernel_reports, guard_reports: its two parts. graphs: drawings of a module
"""
