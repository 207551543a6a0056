"""Error states and warning filters, around a function and inside it, and the warnings that NumPy gives."""

import contextlib
import functools
import io
import operator
import warnings

import numpy as np
import pytest

import tracejit
from tests.rules.harness import program

CLEAN, ZERO, NEGATIVE = np.array([1.0, 2.0]), np.array([1.0, 0.0]), np.array([1.0, -1.0])


def observed(function, *args):
    """The result or the exception, and the warnings that are shown."""
    shown, before = [], warnings.showwarning
    warnings.showwarning = lambda message, category, file, line, *_: shown.append((repr(message), file, line))
    try:
        return repr(function(*(np.copy(x) for x in args))), shown
    except Exception as error:
        return repr(error), shown
    finally:
        warnings.showwarning = before


def logarithm(x):
    return np.log(x)


def plain_runs(function, *inputs):
    """Asserts that each call does what the plain one does. Gives how many after the first ran plainly."""
    jitted = tracejit.jit(function)
    for x in inputs:
        with np.errstate():
            wanted = observed(function, x), np.geterr()
        with np.errstate():
            assert (observed(jitted, x), np.geterr()) == wanted
    assert jitted.cache_info().misses == 1
    return len(inputs) - 1 - jitted.cache_info().hits


@pytest.mark.parametrize(
    ("filters", "plain"),
    [
        ([{"action": "error"}], 2),
        ([{"action": "always", "category": RuntimeWarning}], 2),
        ([{"action": "error", "module": __name__}], 2),
        ([{"action": "ignore"}, {"action": "error", "message": "divide by zero"}], 1),
        ([{"action": "ignore"}, {"action": "error", "message": ".* in log$"}], 2),
        ([{"action": "error"}, {"action": "ignore", "message": "invalid value"}], 1),
        ([{"action": "error"}, {"action": "ignore", "module": "another"}], 2),
        ([{"action": "ignore"}, {"action": "error", "message": "another"}], 0),
        ([{"action": "error"}, {"action": "ignore", "category": RuntimeWarning}], 0),
    ],
)
def test_the_callers_filters(filters, plain):
    for each in filters:
        warnings.filterwarnings(**each)
    assert plain_runs(logarithm, CLEAN, CLEAN + 1, ZERO, NEGATIVE) == plain


def test_a_change_of_the_filters_or_the_modes_is_seen():
    jitted = tracejit.jit(logarithm)
    for action in ("ignore", "error", "ignore", "always", "error"):
        warnings.simplefilter(action)
        for mode in ("warn", "ignore", "raise", "warn"):
            with np.errstate(divide=mode):
                assert observed(jitted, ZERO) == observed(logarithm, ZERO)
    assert jitted.cache_info().misses <= 4


def test_code_for_the_default_settings_has_no_checks():
    assert "pred[]" not in tracejit.jit(logarithm).lower(CLEAN).as_text()


@pytest.mark.parametrize("mode", ["call", "log", "print"])
def test_handlers_are_told_once(mode, capfd):
    told = io.StringIO()
    handler = (lambda kind, _: told.write(f"{kind}\n")) if mode == "call" else told

    def inside(x):
        with np.errstate(all=mode, call=handler):
            return np.log(x)

    for function in (inside, np.errstate(all=mode, call=handler)(tracejit.jit(logarithm, strict=True))):
        jitted = tracejit.jit(inside, strict=True) if function is inside else function
        assert [jitted(x)[1] for x in (CLEAN, ZERO)] == [np.log(2), -np.inf]
    assert (told.getvalue() + capfd.readouterr().err).count("divide by zero") == 2


@contextlib.contextmanager
def strictly():
    with np.errstate(all="raise"):
        yield


def in_a_helpers_state(x):
    with strictly():
        y = np.sqrt(x)
    return y / x


def with_an_early_return(x):
    with np.errstate(divide="raise"):
        if x[1] < 0:
            return 1 / (x - x[0] + 1)
        y = 1 / x
    return y / 0


def nested(x):
    with np.errstate(all="raise"):
        with np.errstate(divide="ignore"):
            y = 1 / x
        return y + np.sqrt(x)


@np.errstate(invalid="raise")
def decorated(x):
    return np.log(x)


def restored_by_hand(x):
    old = np.seterr(divide="raise")
    try:
        y = 1 / x
    finally:
        np.seterr(**old)
    return y / 0


def left_changed(x):
    np.seterr(invalid="raise", under="ignore")
    return np.log(x), np.geterr()["invalid"]


def handled(x):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "invalid")
        try:
            return np.log(x)
        except RuntimeWarning:
            return None


def in_a_loop(x):
    for _ in range(500):
        with warnings.catch_warnings(action="error"):
            x = np.sqrt(x)
    return x / 0


@pytest.mark.parametrize(
    "function",
    [
        *(in_a_helpers_state, with_an_early_return, nested, decorated),
        *(restored_by_hand, left_changed, handled, in_a_loop),
    ],
)
def test_the_functions_own_settings(function):
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", RuntimeWarning)
    assert plain_runs(function, CLEAN, CLEAN + 1, ZERO, NEGATIVE) == 1


@pytest.mark.parametrize("action", ["always", "error"])
def test_a_condition_on_numpys_scalars(action):
    function = program("1 if a / b > 1 else 'small'")
    jitted = tracejit.jit(function)
    warnings.simplefilter(action)
    for b in map(np.float64, (0.5, 0, 0, 4)):
        calls = (functools.partial(each, np.float64(1), b) for each in (jitted, function))
        assert operator.eq(*map(observed, calls))
    assert jitted.cache_info().misses == 1


def test_an_error_in_a_function_that_has_a_cache():
    table = functools.cache(lambda n: np.log(np.arange(n)))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        tracejit.jit(lambda x: x + table(len(x)))(CLEAN)


def test_a_function_that_silences_an_error_stays_compiled():
    def function(x):
        with np.errstate(divide="ignore"):
            y = 1 / x
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return y + np.sqrt(x)

    warnings.simplefilter("error")
    assert plain_runs(function, CLEAN, ZERO, NEGATIVE) == 0


@pytest.mark.parametrize(
    ("outer", "own", "plain"),
    [
        ("ignore", "'error'", 1),
        ("error", "'ignore'", 0),
        ("always", "'ignore', RuntimeWarning", 0),
        ("error", "'ignore', UserWarning", 1),
        ("error", "'ignore', append=True", 1),
    ],
)
def test_the_functions_filters_hold_for_a_host_call(outer, own, plain):
    source = f"""import warnings
with warnings.catch_warnings():
  warnings.simplefilter({own})
  b = np.nanmedian(a * 2)
b"""
    warnings.simplefilter(outer)
    assert plain_runs(program(source), CLEAN, CLEAN * np.nan) == plain


def test_no_warning_of_ours_is_raised_after_the_effects():
    def function(x, positions):
        x += 1
        try:
            return x[positions]
        except IndexError:
            return None

    warnings.simplefilter("error")
    x = np.zeros(2, int)
    assert tracejit.jit(function)(x, np.array([5])) is None and x.tolist() == [1, 1]


@pytest.mark.parametrize("action", ["always", "error"])
@pytest.mark.parametrize(
    "source",
    [
        "np.maximum(a, 1, a)",
        "b = a + 1\nb.shape = (1, 2)\nb",
        "~(float(a[0]) > 0) + a",
        "b, _ = np.broadcast_arrays(a + 1, a[None])\nb[0, 0] = 1\nb",
        "(a + 1j).astype(float)",
        "float(a[0] + 1j) + a",
        "np.add(a, 1, where=a > 2).shape",
        "a + np.dtype(float, align=1).type(1)",
        "np.mean(a[a > 9]), np.nanmax(a * nan)",
        "np.polyfit(a * 0 + 1, a, 1) + 1",
        "np.histogram(a > 1)[0] + 1",
        "np.cov(a[:1]) + a",
    ],
)
def test_numpys_own_warnings(source, action):
    warnings.simplefilter(action)
    if action == "always":
        warnings.simplefilter("ignore", tracejit.FallbackWarning)
    jitted, wanted = tracejit.jit(program(source)), observed(program(source), CLEAN)
    assert [observed(jitted, CLEAN) for _ in range(2)] == [wanted] * 2


def test_tracing_gives_no_warning_and_forgets_none_that_was_shown():
    def warn():
        warnings.warn("once", stacklevel=1)

    with warnings.catch_warnings(record=True, action="default") as seen:
        warn()
        source = "np.nanmedian(a * nan) + np.polyfit(a * 0 + 1, a, 1)"
        tracejit.jit(program(source)).lower(CLEAN).compile()
        warn()
    assert len(seen) == 1


def test_a_module_that_the_function_imports_gives_its_warning(tmp_path, monkeypatch):
    (tmp_path / "warns_on_import.py").write_text("import warnings\nwarnings.warn('old')\nVALUE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(UserWarning, match="old"):
        tracejit.jit(program("import warns_on_import\na + warns_on_import.VALUE"), strict=True)(CLEAN)


def test_code_compiled_ahead_follows_the_settings_of_each_call():
    zeros = np.zeros(3)
    with warnings.catch_warnings():
        warnings.resetwarnings()
        compiled = tracejit.jit(lambda x: 1 / x).lower(zeros).compile()
        warnings.simplefilter("error")
        assert compiled(zeros + 2).tolist() == [0.5] * 3
        with pytest.raises(RuntimeWarning, match="divide by zero"):
            compiled(zeros)
        with np.errstate(all="ignore"):
            assert compiled(zeros).tolist() == [np.inf] * 3
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            compiled(zeros)
