"""Single numbers, with the bits and the errors that Python gives.

python_arithmetic, complex_numbers: operators. builtins_and_math, libm_math, cmath_functions: functions.
numpy_types: scalar types, and questions about dtypes and shapes.
"""
