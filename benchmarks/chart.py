"""Draw each family's speed beside NumPy's."""

import statistics
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.report import Results, setting

COLOURS = {"tracejit": "#0b6e99", "jax": "#e8a33d"}


def draw(results: Results, path: Path) -> None:
    """A family's bars are geometric means over the cases that each contender with a bar has a time for."""
    contenders = [name for name in results if name != "numpy"]
    families = list(dict.fromkeys(case.family for case in results["tracejit"]))
    families = [family for family in families if family != "network"] or families  # it has no NumPy form
    figure = Figure((7.5, 1.2 + 0.24 * len(families) * len(contenders)), layout="constrained")
    axes = figure.subplots()
    height, labelled = 0.8 / len(contenders), set()
    for row, family in enumerate(families):
        cases = [case for case in results["numpy"] if case.family == family]
        timed = [name for name in contenders if any(results[name][case].seconds for case in cases)]
        shared = [case for case in cases if all(results[name][case].seconds for name in ["numpy", *timed])]
        for place, name in enumerate(timed if shared else ()):
            ratio = statistics.geometric_mean(
                results["numpy"][case].seconds / results[name][case].seconds for case in shared
            )
            colour = COLOURS.get(name, f"C{contenders.index(name)}")
            label = None if name in labelled else name
            middle = row + (place - (len(timed) - 1) / 2) * height
            bars = axes.barh(middle, ratio - 1, height, left=1, color=colour, label=label)
            axes.bar_label(bars, [f"{ratio:.1f}x"], padding=3, fontsize=8)
            labelled.add(name)
    axes.set(xscale="log", xlabel="times as fast as NumPy", yticks=range(len(families)), yticklabels=families)
    axes.set_title(setting(results), fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.12)
    axes.invert_yaxis()
    axes.legend(frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
