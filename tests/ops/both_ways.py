"""Runs a function of `tracejit.ops` outside `jit` and inside."""

import numpy as np

import tracejit


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple | list) else [value]


def both_ways(function, *arguments):
    with np.errstate(all="ignore"):
        outside = function(*arguments)
    inside = tracejit.jit(function, strict=True)(*arguments)
    assert list(map(type, leaves(outside))) == list(map(type, leaves(inside)))
    return outside, inside


def assert_gives(wanted, function, *arguments):
    for results in both_ways(function, *arguments):
        for got, want in zip(leaves(results), leaves(wanted), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
