"""Lay out measurements as tables."""

import platform
import statistics
from collections.abc import Iterable, Iterator
from importlib.metadata import version

from benchmarks.contenders import package
from benchmarks.measure import Case, Measurement
from tracejit.settings import thread_count

Results = dict[str, dict[Case, Measurement]]  # by contender


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.1f} {unit}"


def _seconds(results: Results, contender: str, case: Case) -> float | None:
    if contender != "best":
        return results[contender][case].seconds
    times = (measured[case].seconds for name, measured in results.items() if name != "tracejit")
    return min(filter(None, times), default=None)


def _ratios(results: Results, other: str, cases: Iterable[Case]) -> list[float]:
    """The other's time over tracejit's, for the cases where both have one."""
    pairs = ((_seconds(results, other, case), results["tracejit"][case].seconds) for case in cases)
    return [theirs / ours for theirs, ours in pairs if theirs and ours]


def table(rows: list[list[str]]) -> str:
    """The rows in columns, of which the first is aligned left and the others right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)


def _label(case: Case, results: Results) -> str:
    return f"{case} (not compiled)" if results["tracejit"][case].fallback else str(case)


def _others(results: Results) -> list[str]:
    others = [contender for contender in results if contender != "tracejit"]
    return [*others, "best"] if len(others) > 1 else others


def _mean(values: list[float], possible: int) -> str:
    if not values:
        return "-"
    coverage = f" ({len(values)} of {possible})" if len(values) < possible else ""
    mean = statistics.geometric_mean(values)
    return f"{mean:{'.2f' if mean >= 0.1 else '.2g'}}x{coverage}"


def _warm_calls(results: Results) -> str:
    rows = [["Warm call, median", *results, *(f"vs {other}" for other in _others(results))]]
    for case in results["tracejit"]:
        times = [duration(measured[case].seconds) for measured in results.values()]
        speed_ups = [_mean(_ratios(results, other, [case]), 1) for other in _others(results)]
        rows.append([_label(case, results), *times, *speed_ups])
    return table(rows)


def _first_calls(results: Results) -> str:
    rows = [["First call, with compilation", *results]]
    for case in results["tracejit"]:
        rows.append([_label(case, results), *(duration(m[case].first_seconds) for m in results.values())])
    medians = []
    for measured in results.values():
        times = [m.first_seconds for m in measured.values() if m.first_seconds and not m.fallback]
        medians.append(duration(statistics.median(times) if times else None))
    return table([*rows, ["median, without fallbacks", *medians]])


def _means(results: Results) -> str:
    cases = list(results["tracejit"])
    groups = {case.family: [c for c in cases if c.family == case.family] for case in cases}
    # Plain Python is so slow on the scalar family that its ratios would flatter any mixed mean.
    # The network family calls `tracejit.ops`, so its plain form is our evaluator rather than NumPy code.
    # The held-out family is to be compared with these means, so it stays out of them.
    arrays = [case for case in cases if case.family not in ("scalar", "network", "held_out")]
    for case in arrays:
        groups.setdefault(f"array programs, {case.size}", []).append(case)
    if arrays:
        groups["array programs, all"] = arrays
    rows = [["Speed-up, geometric mean", "compiled", *(f"vs {other}" for other in _others(results))]]
    for name, group in groups.items():
        ours = [results["tracejit"][case] for case in group]
        compiled = sum(not (m.fallback or m.error) for m in ours)
        means = [_mean(_ratios(results, other, group), len(group)) for other in _others(results)]
        rows.append([name, f"{compiled} of {len(group)}", *means])
    return table(rows)


def _problems(results: Results) -> Iterator[str]:
    for case, measurement in results["tracejit"].items():
        if measurement.error:
            yield f"FAILED {case}: {measurement.error}"
        elif measurement.fallback:
            yield f"{case} ran as plain NumPy: {measurement.fallback}"


def _gaps(results: Results) -> Iterator[str]:
    """Why the others lack times, once for each program."""
    for contender, measured in results.items():
        causes: dict[str, str] = {}
        for case, measurement in measured.items():
            if measurement.error and contender != "tracejit":
                causes.setdefault(case.name, f"{contender} has no time for {case}: {measurement.error}")
        yield from causes.values()


def setting(results: Results) -> str:
    packages = dict.fromkeys(package(contender) for contender in results if contender != "tracejit")
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    return f"{platform.machine()}, {thread_count()} threads, Python {platform.python_version()}, {versions}"


def report(results: Results) -> str:
    tables = _first_calls(results), _warm_calls(results), _means(results)
    sections = setting(results), "\n".join(_gaps(results)), *tables, "\n".join(_problems(results))
    return "\n\n".join(filter(None, sections))
