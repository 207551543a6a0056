import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.arrays import special_values
from tests.rules.harness import check, program
from tests.rules.strategies import FLOATS, arrays, numbers, numpy_scalars, shapes
from tracejit.rules.scalars.builtins_and_math import MATH

OF_TWO = {"atan2", "copysign", "fmod", "hypot", "pow"}


def is_huge(x):
    return bool(np.any(np.abs(np.asarray(x, complex)) >= 2.0**63))


def is_tiny(name, *numbers):
    return name == "hypot" and all(abs(complex(x)) < 1e-307 for x in numbers)


@pytest.mark.parametrize("name", sorted(MATH.keys() - OF_TWO))
def test_math_of_one_number(name):
    for x in special_values(np.dtype(float))[::2].tolist() + [-1.0, 0.0, -0.0, math.inf, -math.inf]:
        check(program(f"math.{name}(a)"), x, may_refuse=is_huge(x))


@pytest.mark.parametrize("name", sorted(OF_TWO | {"log"}))
@given(FLOATS, FLOATS | numpy_scalars())
def test_math_of_two_numbers(name, a, b):
    check(program(f"math.{name}(a, b)"), a, b, may_refuse=is_tiny(name, a, b))


@pytest.mark.parametrize("source", ["int(a)", "float(a)", "round(a)", "math.floor(a)", "math.ceil(a)"])
@given(numbers() | numpy_scalars() | arrays(shape=()))
def test_conversions(source, a):
    check(program(source), a, may_refuse=is_huge(a))


@given(arrays(shape=shapes(max_rank=2)))
def test_item_and_tolist(a):
    check(program("a.tolist()"), a, may_refuse=is_huge(a))
    check(program("a.item(-1)"), a, may_refuse=is_huge(a))


@pytest.mark.parametrize("name", ["min", "max", "any", "all"])
@given(arrays(shape=shapes(1, 1)))
def test_builtins_over_an_array(name, a):
    check(program(f"{name}(a)"), a)


@given(arrays(shape=shapes(1, 2), values="whole"), st.sampled_from([0, 1.0]))
def test_builtin_sum(a, start):
    check(program(f"sum(a, {start})"), a)


@given(FLOATS, FLOATS, arrays(shape=(2,)))
def test_min_and_max_keep_the_first(a, b, c):
    check(program("max(a, b), min(a, b, 1.0), max(c[0], c[1]), min([c[1], c[0]])"), a, b, c)


@given(numpy_scalars())
def test_methods_of_scalars(a):
    check(program("a.sum(), a.reshape(1), a.astype(float), a.T, a.real, a.shape, a[None], a[()], a[...]"), a)
