import contextlib
import linecache
import logging
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import tracejit
from tests.rules.harness import check, program
from tests.runtime.conftest import cache_folder  # noqa: F401
from tracejit.reasons import Reason
from tracejit.tracing.python.kinds import describe

DOCS = Path(__file__).parents[1] / "docs"
X = np.array([1.0, -2.0, 3.0, 4.0])
M = np.arange(9.0).reshape(3, 3)
PLACES = np.array([[0, 1], [1, 2]])


@pytest.mark.parametrize("reason", Reason)
def test_each_reason_points_into_the_manual(reason):
    page, anchor = reason.docs.split("#")
    headings = re.findall(r"^#+ (.*)", (DOCS / page).read_text("utf-8"), re.MULTILINE)
    assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def fallback_warning(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.resetwarnings()  # a filter for all warnings would ask for floating-point errors too
        tracejit.jit(function)(*args)
    (warning,) = caught
    return str(warning.message)


WRITE_THROUGH_DIAGONAL = "np.einsum('ii->i', a)[...] = 0\na"
REFUSALS = [
    ("a.byteswap(True)", [X], Reason.NO_RULE, "byteswap in place"),
    ("a.repeat(-1)", [X], Reason.RAISES, "a negative count"),
    ("a.astype(float)", [X * 1j], Reason.WARNS, "imaginary part"),
    ("a.view(type=np.matrix)", [M], Reason.ARRAY_TYPE, "subclass"),
    ("a == None", [X], Reason.OBJECT_TYPE, "NoneType"),
    ("np.ones((int(a[0] > 0) * 9000,) * 2)", [X], Reason.VALUE_NEEDED, "a shape depends on data"),
    ("a[a > 0].strides", [X], Reason.VARYING_LENGTH, "ndarray.strides"),
    ("a[b.T] = c.T\na", [X, PLACES, PLACES * 1.0], Reason.MEMORY_LAYOUT, "C order"),
    (WRITE_THROUGH_DIAGONAL, [M], Reason.WRITE_THROUGH_VIEW, "diagonal"),
    ("np.putmask(a, a > 0, a[::-1])\na", [X], Reason.OVERLAP, "same memory"),
    ("a.flat", [X], Reason.OBJECT_ESCAPES, "flatiter"),
    ("v = a[a > 0]\nv, v[1:]", [X], Reason.VIEW_ESCAPES, "outlives the call"),
]


@pytest.mark.parametrize(("source", "args", "reason", "words"), REFUSALS)
def test_a_refusal_gives_the_remedy_of_its_reason(source, args, reason, words):
    advice = tracejit.jit(program(source)).explain(*args).fallback
    assert words in advice and reason.remedy in advice


@pytest.mark.parametrize(
    ("source", "args"),
    [
        ("a * 2.0 + 1", [X]),
        ("a[b.T.copy()] = c.T.copy()\na", [X, PLACES, PLACES * 1.0]),
        ("a[range(3), range(3)] = 0\na", [M]),
        ("np.putmask(a, a > 0, a[::-1].copy())\na", [X]),
        ("v = a[a > 0]\nv, v[1:].copy()", [X]),
    ],
)
def test_what_follows_a_remedy_compiles(source, args):
    assert check(program(source), *args)


def test_a_write_through_a_diagonal_is_not_taken_for_overlapping_arguments():
    warning = fallback_warning(program(WRITE_THROUGH_DIAGONAL), M.copy())
    assert Reason.WRITE_THROUGH_VIEW.remedy in warning and Reason.OVERLAP.remedy not in warning


@pytest.mark.parametrize(
    "source",
    [
        "a.repeat(-1)",
        "np.add(a, a, out=3)",
        "np.add(a, a, no=1)",
        "a.sum(no=1)",
        "a + None",
        "{} * a",
        "a[0] < None",
    ],
)
@pytest.mark.parametrize("strict", [False, True])
def test_no_warning_comes_before_numpys_own_error(source, strict):
    with warnings.catch_warnings(record=True) as caught, pytest.raises((ValueError, TypeError)):
        warnings.resetwarnings()
        tracejit.jit(program(source), strict=strict)(X)
    assert not caught


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="ufuncs have no signatures")
def test_a_keyword_that_only_the_rule_lacks_is_refused_before_any_effect():
    x, jitted = X.copy(), tracejit.jit(program("np.add(a, a, out=a, signature='dd->d')"), strict=True)
    with pytest.raises(tracejit.CompileError):
        jitted(x)
    assert x.tolist() == X.tolist() and Reason.NO_RULE.remedy in jitted.explain(x).fallback


def test_a_caught_index_error_is_not_told_to_pass_a_value_in():
    def lookup(table, places):
        try:
            return table[places] + 1
        except IndexError:
            return table

    warning = fallback_warning(lookup, X, np.full(20, 7))
    assert named(warning) == [("an index is out of range", "return table[places] + 1")]
    assert Reason.INDEX_OUT_OF_RANGE.remedy in warning and Reason.VALUE_NEEDED.remedy not in warning


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("np.add(a, a, signature='dd->d')", "add with these arguments cannot be compiled"),
        ("a.reshape(2, 2).choose(a, a, a)", "ndarray.choose with these arguments cannot be compiled"),
        ("a[a > 0] + np.ones(8)", "pairing an axis"),
        ("a[a > 0].byteswap()", "ndarray.byteswap cannot be compiled where a length depends on data"),
    ],
)
def test_a_refusal_speaks_of_what_the_user_called(source, words):
    advice = tracejit.jit(program(source)).explain(X).fallback
    assert words in advice and not re.search(r"\b_[a-z]|f64\[", advice)


@pytest.mark.parametrize(
    ("module", "source", "name"),
    [
        ("logging", "logging.getLogger().critical('%s', a.sum())", "logging.RootLogger.critical"),
        ("re", "re.match('a+', 'aa', re.I)", "re.match"),
        ("os", "open(os.devnull)", "open"),
        ("heapq", "heapq.heappush([], a[0])", "heapq.heappush"),
        ("collections", "collections.Counter(a.tolist())", "collections.Counter"),
        ("os", "np.save(os.devnull, a)", "numpy.save"),
        ("os", "np.loadtxt(os.devnull)", "numpy.loadtxt"),
        ("numpy.ma", "np.ma.masked_less(a, 0)", "numpy.ma.masked_less"),
        ("numpy.testing", "np.testing.assert_allclose(a, a)", "numpy.testing.assert_allclose"),
        ("scipy.sparse", "scipy.sparse.csr_matrix(a[None])", "scipy.sparse.csr_matrix"),
        ("pandas", "pandas.Series(a)", "pandas.Series"),
    ],
)
def test_a_refusal_inside_a_library_names_only_what_the_user_called(module, source, name):
    pytest.importorskip(module)
    report = tracejit.jit(program(f"import {module}\n{source}")).explain(X)
    assert re.search(rf" {name} cannot be compiled \(<string>, line 3\)", report.fallback), report.fallback
    assert Reason.NO_RULE.remedy in report.fallback


CHECKS = [
    ("np.choose(b, [a, a])", [X, np.array([0, 1, 2, 0])], Reason.INDEX_OUT_OF_RANGE),
    ("1 / float(a[0] - 1)", [X], Reason.DIVISION_BY_ZERO),
    ("np.average(a, weights=a * 0)", [X], Reason.DIVISION_BY_ZERO),
    ("math.sqrt(a[1])", [X], Reason.INVALID_VALUE),
    ("1 << int(a[1])", [X], Reason.INVALID_VALUE),
    ("np.bincount(a.astype(int)) + 1", [X], Reason.INVALID_VALUE),
    ("a[a > 9].max()", [X], Reason.EMPTY_ARRAY),
    ("a[a > 0] + a[a > 1]", [X], Reason.LENGTH_MISMATCH),
    ("int(a[2] * 1e18) * 4", [X], Reason.INTEGER_OVERFLOW),
    ("with np.errstate(invalid='raise'):\n    a = np.sqrt(a)\na", [X], Reason.FLOATING_POINT),
    ("round(float(a[0] / 4), 1)", [X], Reason.EXTREME_VALUE),
    ("np.searchsorted(a, a) + 1", [X], Reason.NOT_ASCENDING),
]


def logged_call(caplog, jitted, *args):
    """The log's words for a call that fails a check, whether or not the plain function then raises."""
    with caplog.at_level(logging.INFO, "tracejit"), warnings.catch_warnings(record=True):
        warnings.resetwarnings()
        with contextlib.suppress(ArithmeticError, LookupError, ValueError):
            jitted(*args)
    return caplog.messages[-1]


def logged_failure(caplog, function, *args):
    return logged_call(caplog, tracejit.jit(function, strict=True), *args)


@pytest.mark.parametrize(("source", "args", "reason"), CHECKS)
def test_a_failed_check_says_what_happened(caplog, source, args, reason):
    message = logged_failure(caplog, program(source), *args)
    assert reason.event in message and reason.remedy in message


def named(message):
    """The text of each line that a message names, by what it says has happened there."""
    found = re.findall(r"(?:NumPy: |, or )(.*?) \((.*?), line (\d+)\)", message)
    return [(event, linecache.getline(file, int(line)).strip()) for event, file, line in found]


def in_a_loop(x, places, scale):
    total = 0.0
    for i in range(len(places)):
        value = float(x[places[i]])
        total += scale / value
    return total


def in_branches(x, places, scale):
    total = 0.0
    for i in range(len(places)):
        if scale > 0:
            total += np.sort(x * total)[places[i]]
        else:
            total -= np.cumsum(x * total)[places[i]]
    return total


def hoisted(x, y, count, at):
    total = 0.0
    for i in range(count):
        total += x[i]
        total *= y[at]
    return total


def found_in_a_loop(x, count):
    is_bad = False
    for i in range(count):
        is_bad = is_bad | (x[i] < 0)
    if is_bad:
        raise ValueError
    return x * 2


def never_valid(x, at):
    if x[0] > 0:
        x[at] = 1
    return x


INDEX, ZERO, RAISE = (
    reason.event for reason in (Reason.INDEX_OUT_OF_RANGE, Reason.DIVISION_BY_ZERO, Reason.RAISE_REACHED)
)
FAR, NEAR, LONG = np.full(50, 7), np.zeros(50, int), np.ones(60)
SITES = [
    (in_a_loop, [X, FAR, 1.0], INDEX, "value = float(x[places[i]])"),
    (in_a_loop, [X * 0, NEAR, 1.0], ZERO, "total += scale / value"),
    (in_branches, [X, FAR, 1.0], INDEX, "total += np.sort(x * total)[places[i]]"),
    (in_branches, [X, FAR, -1.0], INDEX, "total -= np.cumsum(x * total)[places[i]]"),
    (hoisted, [LONG, X, 70, np.int64(0)], INDEX, "total += x[i]"),
    (hoisted, [LONG, X, 50, np.int64(9)], INDEX, "total *= y[at]"),
    (found_in_a_loop, [-LONG, 50], RAISE, "if is_bad:"),
    (never_valid, [X, 9], RAISE, "x[at] = 1"),
]


@pytest.mark.parametrize(("function", "args", "event", "line"), SITES)
def test_a_failed_check_names_its_own_line(caplog, function, args, event, line):
    assert named(logged_failure(caplog, function, *args)) == [(event, line)]


def three_lookups(x, a, b, c):
    y = x[a]
    y += x[b]
    return y + x[c]


@pytest.mark.parametrize(
    ("function", "args", "lines"),
    [
        (three_lookups, [X, FAR, NEAR, NEAR.copy()], ["y = x[a]", "y += x[b]", "return y + x[c]"]),
        (three_lookups, [X, FAR, FAR, FAR], ["y = x[a]", "y += x[b]", "return y + x[c]"]),
    ],
)
def test_checks_that_are_made_as_one_are_all_named(caplog, function, args, lines):
    assert [line for _, line in named(logged_failure(caplog, function, *args))] == lines


def test_a_message_names_only_a_few_checks(caplog):
    message = logged_failure(
        caplog, program("".join(f"a = a + a[b + {n}]\n" for n in range(9)) + "a"), X, NEAR[:4]
    )
    assert message.count(INDEX) == 4 and "or another check fails" in message


def test_each_failed_check_warns_once():
    def total(x, places):
        try:
            return in_a_loop(x, places, 1.0)
        except (IndexError, ZeroDivisionError):
            return 0.0

    jitted = tracejit.jit(total)
    with warnings.catch_warnings(record=True) as caught:
        warnings.resetwarnings()
        for args in [(X, FAR), (X * 0, NEAR), (X, NEAR)] * 2:
            jitted(*args)
    assert [named(str(warning.message)) for warning in caught] == [[site[2:]] for site in SITES[:2]]
    assert [linecache.getline(x.filename, x.lineno).strip() for x in caught] == [x[3] for x in SITES[:2]]


def test_explain_lists_the_checks_that_remain():
    report = tracejit.jit(in_a_loop).explain(X, NEAR, 1.0)
    assert [cause.reason for cause in report.checks] == [Reason.INDEX_OUT_OF_RANGE, Reason.DIVISION_BY_ZERO]
    assert ZERO in str(report) and Reason.DIVISION_BY_ZERO.remedy in str(report)


@pytest.mark.usefixtures("cache_folder")
def test_code_from_disk_names_the_lines_of_the_function_that_it_serves(caplog, monkeypatch):
    monkeypatch.setenv("TRACEJIT_CACHE_MB", "1")
    loop = "t = 0.0\nfor i in range(50):\n    v = float(a[b[i]])\n    t += 1 / v\nt"
    for source, line, disk_hits in [(loop, 5, 0), ("pass\n" + loop, 6, 1)]:
        jitted = tracejit.jit(program(source))
        assert f"{ZERO} (<string>, line {line})." in logged_call(caplog, jitted, X * 0, NEAR)
        assert jitted.cache_info().disk_hits == disk_hits


@pytest.mark.parametrize(
    "source",
    [
        "a + a[:3]",
        "np.zeros((2, -1))",
        "np.concatenate([a, a[None]])",
        "np.concatenate([])",
        "a @ a[:3]",
        "np.broadcast_to(a, (3,))",
        "np.roll(a, 1, axis=2)",
        "np.array_split(a, 0)",
        "np.finfo(int)",
        "a[:0].max()",
        "a[0, 0]",
        "a.nothing",
    ],
)
def test_compiled_code_catches_an_error_that_is_numpys(source):
    assert check(program(source), X)


@pytest.mark.parametrize(("callee", "name"), [(list.sort, "list.sort"), ({}.fromkeys, "dict.fromkeys")])
def test_a_method_of_a_builtin_has_no_module_in_its_name(callee, name):
    assert describe(callee) == name


def test_a_type_gets_its_own_article():
    assert "combined with an object" in tracejit.jit(program("a == object()")).explain(X).fallback
    with pytest.raises(TypeError, match="not an int"):
        tracejit.jit(3)
