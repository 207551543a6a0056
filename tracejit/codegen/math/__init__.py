"""Arithmetic that takes more than an instruction, written inline for any number of lanes.

real, coefficients: the float formats, fused multiply-add and the polynomials
exponential, logarithm, trigonometry, power, fixed_powers: the math functions
libm: calls of the C library, and the float remainder
integer, conversion: integer division, powers and shifts, and casts
"""
