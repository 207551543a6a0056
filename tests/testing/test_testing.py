import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

from tracejit import CompileError, jit, testing
from tracejit.runtime import cpu_executable


def normalise(x, picks, scale=1.0):
    x -= x.mean(axis=0)
    return x[picks] * scale


def test_examples_stand_for_other_values_and_layouts_and_stay_as_they_were():
    x = np.arange(12.0).reshape(4, 3)
    testing.check(jit(normalise), x, np.array([3, 0]), scale=2.0, examples=6)
    assert x.tolist() == np.arange(12.0).reshape(4, 3).tolist()


def test_strategies_draw_the_arguments():
    testing.check(lambda x, y: x * y, testing.arrays("float32"), testing.numbers("f"), examples=6)


@pytest.mark.parametrize("victim", ["result", "arguments"])
def test_a_wrong_result_or_write_is_found_beside_a_large_element(monkeypatch, victim):
    class Faulty(cpu_executable.CpuExecutable):
        def __init__(self, *args):
            super().__init__(*args)
            call = self.call

            def faulty(*arrays):
                if type(results := call(*arrays)) is tuple:
                    (arrays if victim == "arguments" else results)[0][1] += 0.09
                return results

            self.call = faulty

    monkeypatch.setattr(cpu_executable, "CpuExecutable", Faulty)
    with pytest.raises(AssertionError, match=f"'{victim}'.*values differ"):
        testing.check(lambda x: x * 3, st.just(np.float32([1e6, 0.07])))


def test_a_fallback_fails_the_check():
    with pytest.raises(CompileError, match="eval"):
        testing.check(jit(lambda x: eval("x")), np.ones(3), examples=2)


def test_arguments_that_always_raise_fail_the_check():
    with pytest.raises(AssertionError, match="nothing was checked.*broadcast"):
        testing.check(lambda x, y: x + y, np.ones(3), np.ones(4), examples=3)


def log_softmax(x):
    shifted = x - x.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


CANCELLING = {
    "mean": lambda x: (x - x.mean()).mean(),
    "centred": lambda x: x - x.mean(axis=1, keepdims=True),
    "product": lambda x: (x - x.mean(axis=0)).T @ x,
    "fft": lambda x: np.fft.rfft(x - x.mean(axis=1, keepdims=True)),
    "solve": lambda x: np.linalg.solve(m := x.reshape(-1, 2, 2) + np.eye(2), m * 3),
    "gelu": lambda x: x * (1 + np.tanh(x / 4)),
    "log_softmax": log_softmax,
    "no_float_argument": lambda x: np.sin(np.linspace(0, 2 * np.pi, x.size)).sum(),
}


@pytest.mark.parametrize("name", CANCELLING)
def test_a_right_program_whose_terms_cancel_passes(name):
    testing.check(CANCELLING[name], np.full((20, 40), 0.1, np.float32), examples=settings().max_examples // 5)
