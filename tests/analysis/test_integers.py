"""Ranges and affine forms agree with the evaluator on random expressions."""

import random

import numpy as np
import pytest

from tracejit import ops
from tracejit.analysis.affine import Affine, distance, multiples, offset
from tracejit.analysis.conditions import joined_flags, ordering, requirements
from tracejit.analysis.equality import same_value
from tracejit.analysis.ranges import Ranges
from tracejit.hlo import Computation, Shape
from tracejit.ops.building.terms import Term
from tracejit.ops.primitives.leaves import placeholder

BINARY = [ops.add, ops.subtract, ops.multiply, ops.minimum, ops.maximum, ops.divide, ops.remainder]
BINARY += [ops.and_, ops.or_, ops.xor, ops.shift_right_arithmetic, ops.add, ops.subtract]
X, Y = (ops.parameter(number=number, shape=Shape.array(np.int8)) for number in range(2))


def comparison(rng, values):
    return ops.compare(*rng.choices(values, k=2), direction=rng.choice(["LT", "LE", "GT", "GE", "EQ", "NE"]))


def expressions(rng):
    values = [X, Y, *(ops.literal(rng.randrange(-9, 20), np.int8) for _ in range(3))]
    for _ in range(12):
        a, b = rng.choices(values, k=2)
        choices = [rng.choice(BINARY)(a, b)] * 4 + [ops.select(comparison(rng, values), a, b), ops.negate(a)]
        values.append(rng.choice([*choices, (Term(a).bits("u").to(np.int16) + 3).to(np.int8).value]))
    return values


def evaluated(values, x, y):
    results = ops.evaluate(Computation("f", [X, Y], ops.tuple_(*values)), x, y)
    return dict(zip(values, map(int, results)))


@pytest.mark.parametrize("seed", range(60))
def test_values_lie_in_their_ranges_and_match_their_forms(seed):
    rng, ranges, forms = random.Random(seed), Ranges(), Affine()
    values = expressions(rng)
    test = comparison(rng, values)
    ranges.known |= {x: tuple(sorted(rng.choices(range(-20, 128), k=2))) for x in (X, Y)}
    leaves = [leaf for value in values for leaf in multiples(forms.of(value))]
    for _ in range(8):
        actual = evaluated([*values, *leaves, test], *(rng.randint(*ranges.of(x)) for x in (X, Y)))
        closer = ranges.given(test, bool(actual[test]))
        for value in values:
            (low, high), form = closer.get(value, ranges.of(value)), forms.of(value)
            assert low <= actual[value] <= high
            rest = actual[value] - sum(actual[leaf] * factor for leaf, factor in multiples(form).items())
            assert (rest - offset(form).low) % 256 <= offset(form).high - offset(form).low


@pytest.mark.parametrize("shift", [ops.shift_right_arithmetic, ops.shift_right_logical])
@pytest.mark.parametrize("most", [127, 128, 255])
def test_a_shifted_unsigned_number_lies_in_its_range(shift, most):
    ranges, x = Ranges(), ops.parameter(number=0, shape=Shape.array(np.uint8))
    ranges.known[x], shifted = (0, most), shift(x, ops.literal(3, np.uint8))
    low, high = ranges.of(shifted)
    assert low <= ops.evaluate(Computation("f", [x], shifted), most) <= high
    assert high == (255 if most > 127 and shift is ops.shift_right_arithmetic else most >> 3)


def test_a_distance_does_not_depend_on_spelling():
    x, y = Term(X), Term(Y)
    assert distance((x * y * 2).value, (3 + 2 * (x * y + 1)).value, lambda leaf: None) == 5
    assert distance((x * 2).value, (x + y).value, lambda leaf: None) is None


def test_values_of_different_types_have_no_distance():
    assert Affine().distance(X, (Term(X) + 1).value) == 1
    assert Affine().distance(X, (Term(X) + 1).to(np.uint8).value) is None


def test_two_placeholders_are_not_the_same_value():
    a, b = placeholder(shape=X.shape), placeholder(shape=X.shape)
    assert same_value(ops.negate(a), ops.negate(a)) and not same_value(ops.negate(a), ops.negate(b))


def test_flags_come_apart_in_order():
    a, b, c = ((Term(X) < limit).value for limit in (1, 2, 3))
    assert joined_flags([ops.or_(ops.or_(a, b), ops.or_(a, c))]) == [a, b, c]
    assert {(a, True), (b, False)} < set(requirements(ops.select(b, ops.literal(False), a)))
    assert ordering(a, True) == (X, a.operands[1], 1) and ordering(a, False) == (a.operands[1], X, 0)
