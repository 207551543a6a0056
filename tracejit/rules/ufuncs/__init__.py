"""Ufuncs and operators.

dispatch: a call's promotion, broadcasting and keywords. operators: which ufunc an operator means.
exact_loops, transcendental, complex_loops, float16_loops: the formula for one element.
"""
