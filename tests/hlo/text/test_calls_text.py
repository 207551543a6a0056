"""Calls in HLO text. `calls.hlo` has a module of each kind, as an earlier version printed it."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import tracejit
from tracejit import ops
from tracejit.hlo import Shape, ShapeError
from tracejit.hlo.attributes import computations
from tracejit.hlo.text.parser import parse_module
from tracejit.hlo.text.printer import module_text
from tracejit.ops.host.call_spec import CallSpec, Const, Group
from tracejit.ops.host.call_syntax import config_text, parse_config
from tracejit.ops.host.host_call import bound
from tracejit.ops.primitives.ufunc_calls import Lapack, Transform

TEXTS = {
    re.match(r"HloModule jit_(\w+)", text)[1]: text
    for text in re.split(r"(?m)^(?=HloModule)", (Path(__file__).parent / "calls.hlo").read_text())[1:]
}
X = np.random.default_rng(0).random((5, 5)) + np.eye(5)

# By its module's name: a function of `X`, and the operations of its calls.
PURE = {
    "product": (lambda x: (y := np.tile(x, (8, 8))) @ y, "matmul"),
    "sort": (lambda x: np.sort(x) + 1, "sort-values"),
    "sort_transposed": (lambda x: np.sort(x.T, 0, "stable") + 1, "sort-values"),
    "sort_flat": (lambda x: np.sort(x.T, axis=None) + 1, "sort-values"),
    "argsort": (lambda x: np.argsort(x.T, axis=1, stable=True) + 1, "sort-indices"),
    "heapsort": (lambda x: np.argsort(x, kind="heapsort") + 1, "host-call"),
    "partition": (lambda x: np.partition(x, 2)[:, 2] + 1, "host-call"),
    "compaction": (lambda x: np.cumsum((y := np.tile(x.ravel(), 400))[y > 0.5])[7], "true-places"),
    "masked_sort": (lambda x: np.sort(x[x > 0.5])[1], "host-call"),
    "counted": (lambda x: np.unique_values((x * 5).astype(int)).sum(), "host-call"),
    "transform": (lambda x: np.fft.rfft(x) * 2, "fft"),
    "solve": (lambda x: np.linalg.solve(x, x[0]) + 1, "linalg"),
    "ufunc": (lambda x: scipy.special.gammaln(x) + 1, "ufunc-call"),
    "percentile": (lambda x: np.percentile(x.T, x[0, 1] * 50, axis=(0,), method="lower") + 1, "host-call"),
    "several_results": (lambda x: np.linalg.qr(x).R + 1, "host-call"),
    "passed_twice": (lambda x: scipy.linalg.block_diag(x, x) + 1, "host-call"),
    "constants": (lambda x: np.percentile(x, [np.float32(2.5), 50], keepdims=True) + 1, "host-call"),
    "number": (lambda x: math.erf(x[0, 0]) + x, "host-call"),
    "error_state": (lambda x: scipy.special.gammaln(x) + 1, "host-call"),
}
EFFECTS = {
    "prints": {"print"},
    "draws": {"native-draw", "draw"},
    "lists": {"put", "get", "list"},
    "exchanges": {"all-reduce", "send", "recv", "infeed", "outfeed"},
    "machine_code": {"c-call", "c-call-of-tuple"},
}


def calls(module):
    return [node for each in computations(module.entry) for node in each.instructions if node.op.is_call]


def test_every_stored_module_is_tested():
    assert TEXTS.keys() == PURE.keys() | EFFECTS.keys()


@pytest.mark.parametrize("name", PURE)
def test_stored_text_runs(name):
    function, opcode = PURE[name]
    assert {node.op.opcode for node in calls(parse_module(TEXTS[name]))} == {opcode}
    got = tracejit.from_hlo(TEXTS[name], trusted=True).compile()(X)
    np.testing.assert_allclose(got[0] if type(got) is tuple else got, function(X), rtol=1e-12)


@pytest.mark.parametrize("name", EFFECTS)
def test_stored_effects_read_but_do_not_run(name):
    found = calls(parse_module(TEXTS[name]))
    assert {node.op.opcode for node in found if node.op.has_effect} == EFFECTS[name]
    with pytest.raises(tracejit.ParseError, match="only in the function that was traced"):
        tracejit.from_hlo(TEXTS[name], trusted=True)


@pytest.mark.parametrize("name", TEXTS)
def test_printed_calls_read_back_here_and_in_xla(name):
    module = parse_module(TEXTS[name])
    text = module_text(module)
    assert [node.key() for node in calls(parse_module(text))] == [node.key() for node in calls(module)]
    pytest.importorskip("jaxlib.xla_client").hlo.hlo_module_from_text(text)


def test_calls_keep_their_meaning():
    def function(x):
        total = ops.all_reduce(np.linalg.cholesky(x @ x.T), np.maximum)
        return np.sort(np.fft.irfft(total), axis=0, kind="stable")

    found = calls(parse_module(tracejit.jit(function).lower(X).as_text()))
    attrs = {name: value for node in found for name, value in node.attrs.items()}
    assert attrs["routine"] is Lapack.CHOLESKY_LO and attrs["transform"] is Transform.IRFFT
    assert (attrs["combiner"], attrs["axis"], attrs["is_stable"]) == (np.maximum, 0, True)


CONSTANTS = st.one_of(
    st.sampled_from([None, ..., float, np.int8, np.dtype("f4"), np.float32(0.1), np.True_, range(1, 9, 2)]),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.complex_numbers(allow_nan=False),
    st.text(),
)


@given(st.lists(CONSTANTS, max_size=3))
def test_constants_keep_their_types_and_bits(values):
    call = CallSpec((Group(list, tuple(map(Const, values))),))
    assert parse_config(config_text(call), 0, is_effect=False) == call
    assert list(map(Const, bound(list, call, 0)())) == list(map(Const, values))


def test_calls_that_differ_in_a_constant_are_not_merged():
    assert len({Const(x) for x in (0, 0.0, -0.0, False, np.float64(0), np.float32(0))}) == 6


@pytest.mark.parametrize(
    "config",
    [
        "x1 -> array()",
        "a0 -> array()",
        "x0.base -> array()",
        "open('f') -> array()",
        "x0, **x0 -> array()",
        "x0, shift=1, shift=2 -> array()",
        "x0, errstate='loud' -> array()",
        "x0, dtype('nothing') -> array()",
        "x0) + (x0 -> array()",
        "x0 -> array(), array()",
        "x0 -> sequence('tuple', array(), array())",
        "x0 -> in_place()",
        "x0",
    ],
)
def test_a_bad_config_is_refused(config):
    shape = Shape.tuple_of([Shape.array(float, [3]), Shape.array(bool)])
    with pytest.raises(ShapeError):
        ops.custom_call(np.ones(3), custom_call_target="numpy.roll", backend_config=config, shape=shape)
