"""Going back to an earlier moment of a trace, and which exceptions the traced code may catch."""

import numpy as np
import pytest

import tracejit
from tracejit import ops
from tracejit.errors import numpy_error
from tracejit.reasons import Reason
from tracejit.rules import CURRENT, Array
from tracejit.rules.core.registry import RULES
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.tracer import Tracer


@pytest.fixture
def tracer():
    token = CURRENT.set(Tracer(Outside({})))
    yield CURRENT.get()
    CURRENT.reset(token)


@pytest.mark.parametrize(("is_kept", "operations"), [(False, 1), (True, 3)])
def test_rollback_undoes_only_what_follows_the_checkpoint(tracer, is_kept, operations):
    storage = Array.holding(ops.literal(0.0)).storage

    def work(number):
        storage.replace(ops.literal(number))
        tracer.fail_if(ops.literal(True), Reason.RAISE_REACHED)
        tracer.count_operation()
        tracer.count_step()

    work(1.0)
    checkpoint, value, failures = tracer.checkpoint(), storage.value, tracer.failures[:]
    work(2.0)
    work(3.0)
    tracer.handling = ValueError()
    tracer.rollback(checkpoint, is_kept)
    assert storage.value is value and tracer.failures == failures and tracer.handling is None
    assert (tracer.operations, tracer.steps) == (operations, 3)


@pytest.mark.parametrize("is_marked", [False, True])
def test_a_handler_sees_only_the_errors_that_a_rule_marks(monkeypatch, is_marked):
    def rule(x):
        raise numpy_error(ValueError()) if is_marked else ValueError()

    def f(x):
        try:
            return np.sinc(x)
        except ValueError:
            return x + 5

    monkeypatch.setitem(RULES, id(np.sinc), (np.sinc, rule))
    if is_marked:
        assert tracejit.jit(f, strict=True)(np.zeros(1)) == 5
    else:
        with pytest.warns(tracejit.FallbackWarning):
            assert tracejit.jit(f)(np.zeros(1)) == 1
