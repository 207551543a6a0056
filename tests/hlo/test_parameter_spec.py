"""Everything that checks an argument's layout gives the answer of its `ParameterSpec`."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.runtime.programs import interface, program
from tracejit import call_function, jit
from tracejit.cache import key_of
from tracejit.hlo.parameter_spec import ParameterSpec
from tracejit.runtime.cuda.interface import Interface
from tracejit.runtime.signature import Refusal
from tracejit.tracing.outside.guard_script import Script

PLAIN_DTYPES = [np.dtype(code) for code in ("f8", "l", "q")]
DTYPES = [*PLAIN_DTYPES, np.dtype(">f8"), np.dtype("f8", metadata={"unit": "m"})]


def array(dims, strides, dtype=float, offset=0, writeable=True):
    made = np.ndarray(dims, dtype, np.zeros(1024, np.uint8), 512 + offset, strides)
    made.flags.writeable = writeable
    return made


@st.composite
def pairs(draw):
    """An array, and one that differs from it in a few ways or none."""
    rank = draw(st.integers(0, 3))
    dims = draw(st.tuples(*[st.sampled_from([0, 1, 1, 2, 3])] * rank))
    strides = draw(st.tuples(*[st.sampled_from([-8, 0, 8, 24])] * rank))
    dtype = draw(st.sampled_from(PLAIN_DTYPES))

    def varied(value, others):
        return draw(st.sampled_from(others)) if draw(st.integers(0, 4)) == 0 else value

    other_dims = tuple(varied(size, [size, 1, 2]) for size in dims)
    other_strides = tuple(varied(stride, [0, 16]) for stride in strides)
    other = array(other_dims, other_strides, varied(dtype, DTYPES), varied(0, [1]), varied(True, [False]))
    return array(dims, strides, dtype), other


def passes_guards(spec, value):
    script = Script()
    script.layouts["args[0]"] = spec
    script.guard_layouts()
    return call_function.for_refusal(script, lambda _: True, counts=False)(lambda *_: False, None)(value)


@settings(max_examples=100)
@given(pairs(), st.booleans())
@example((array((1, 3), (24, 8)), array((1, 3), (0, 8))), True)
@example((array((0, 3), (24, 8)), array((0, 3), (8, 16))), False)
@example((array((2,), (8,), "l"), array((2,), (8,), "q")), False)
@example((array((2,), (8,)), array((2,), (8,), DTYPES[4])), False)
@example((array((2,), (8,)), array((2,), (8,), writeable=False)), True)
def test_all_checks_agree(pair, is_written):
    first, second = pair
    options = {"aliases": {0: 0} if is_written else {}}
    module, signature = interface([first], [first], **options)
    (spec,) = signature.parameters(module)
    same_places = first.size == 0 or (
        first.shape == second.shape
        and all(np.dot(at, first.strides) == np.dot(at, second.strides) for at in np.ndindex(first.shape))
    )
    same_dtype = second.dtype.char == first.dtype.char and second.dtype.isnative and not second.dtype.metadata
    same_layout = first.shape == second.shape and same_places
    fits = same_layout and same_dtype and (second.flags.writeable or not is_written)

    assert spec.accepts(second) == fits
    assert passes_guards(spec, second) == fits
    assert (program([first], [first], **options)(second) is not Refusal.MISMATCH) == fits
    on_gpu = Interface(module, module, signature)
    assert (on_gpu.refusal([second]) is None) == fits
    if fits or not same_layout:  # a key may be coarser about the rest
        assert (key_of((first,), {}) == key_of((second,), {})) == fits


@given(pairs())
def test_the_guard_of_a_refusal_tells_flags_apart_too(pair):
    for first, second in pair, pair[::-1]:
        spec = ParameterSpec.of(first)
        same_flags = all(first.flags[flag] == second.flags[flag] for flag in ("WRITEABLE", "ALIGNED"))
        fits = spec._replace(writeable=None, aligned=None).accepts(second) and same_flags
        assert passes_guards(spec, first)
        assert passes_guards(spec, second) == fits


@pytest.mark.parametrize(("value", "fits"), [(2**63 - 1, True), (2**63, False), (True, False), (1.0, False)])
def test_an_int_must_be_one_and_have_64_bits(value, fits):
    assert passes_guards(ParameterSpec.of(0), value) == fits
    assert (program([0])(value) is not Refusal.MISMATCH) == fits


def test_strides_that_no_element_uses_never_cost_a_compilation():
    noisy, rng = jit(lambda x, rng: x + rng.random(x.shape), strict=True), np.random.default_rng(0)
    for x in np.ones((3, 1)), np.ones((4, 1)), np.ones((5, 1)), np.ones(3)[:, None], np.ones((1, 4)).T:
        noisy(x, rng)
    assert noisy.cache_info().misses == 3
