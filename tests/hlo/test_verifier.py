"""The verifier finds each kind of fault."""

import dataclasses

import pytest

from tracejit import ops
from tracejit.hlo import Computation, Module, Shape
from tracejit.hlo.verifier import VerificationError, verify

X = ops.parameter(number=0, shape=Shape.array("float32", (2, 3)))
NEGATED = ops.negate(X)
FLIPPED = ops.reverse(X, dimensions=(0,))
MISSHAPEN = dataclasses.replace(NEGATED, shape=Shape.array("float32", (6,)))
FUSED = ops.fusion(X, kind="kLoop", calls=Computation("inner", [X], MISSHAPEN))


@pytest.mark.parametrize(
    ("parameters", "root", "order", "message"),
    [
        ([X], MISSHAPEN, None, r"in computation main: instruction 1, .*should be f32\[2,3\]"),
        ([X], FUSED, None, "in computation inner: instruction 1"),
        ([X], NEGATED, [NEGATED, X], "not defined before it"),
        ([X], NEGATED, [X, NEGATED, NEGATED], "appears twice"),
        ([X], NEGATED, [X], "root is not among"),
        ([], NEGATED, None, "not the computation's parameters"),
        ([X, dataclasses.replace(X)], NEGATED, None, r"numbered \[0, 0\]"),
        ([X], dataclasses.replace(NEGATED, operands=(X, X)), None, "takes 1 operands"),
        ([X], dataclasses.replace(NEGATED, attrs={"axis": 0}), None, "negate has no attribute axis"),
        ([X], dataclasses.replace(FLIPPED, attrs={}), None, "needs the attribute dimensions"),
        ([X], ops.reverse.build(X, dimensions=[0]), None, "dimensions must be a tuple"),
        ([X], ops.tuple_(ops.tuple_(X)), None, "tuple instruction of arrays"),
    ],
)
def test_faulty_computation(parameters, root, order, message):
    with pytest.raises(VerificationError, match=message):
        verify(Module("m", Computation("main", parameters, root, order)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"aliases": {0: 0, 1: 0}}, "two results alias one parameter"),
        ({"aliases": {0: 1}}, "one of them is missing"),
        ({"aliases": {3: 0}}, "one of them is missing"),
        ({"aliases": {2: 0}}, r"pred\[\] is not f32"),
        ({"aliases": {0: 0}, "layouts": {0: (0, 1)}}, "both a layout and an alias"),
        ({"layouts": {0: (0,)}}, "not a permutation"),
        ({"layouts": {5: ()}}, "does not exist"),
        ({"failure": 0}, r"must be a pred\[\]"),
        ({"failure": 3}, r"must be a pred\[\]"),
    ],
)
def test_faulty_interface(fields, message):
    entry = Computation("main", [X], ops.tuple_(NEGATED, FLIPPED, ops.literal(False)))
    verify(Module("m", entry, {0: 0}, {1: (0, 1)}, 2))
    with pytest.raises(VerificationError, match=message):
        verify(Module("m", entry, **fields))
