"""Writes docs/numpy.md from what really compiles: `python -m tools.numpy_page`."""

import collections
import operator
import re
import textwrap
from pathlib import Path

import numpy as np

import tracejit
from benchmarks.numpy_calls import CALLS, GROUPS, example
from tracejit.hlo.text.parser import parse_module
from tracejit.passes import pipeline
from tracejit.passes.memory import buffer_assignment

PAGE = Path(__file__).parents[1] / "docs" / "numpy.md"
SIZE = 2000
# A function that is nothing but one host call is not worth compiling, so each example does a little more.
BESIDE_OTHER_WORK = "({}, -c)"
FUSES, INNER_LOOP, HOST_CALL, FALLS_BACK = VERDICTS = "Fuses", "Inner loop", "Host call", "Falls back"
MODULES = ("linalg", "fft", "emath", "lib.stride_tricks", "polynomial.polynomial")

OUT_OF_SCOPE = {
    "Files and foreign memory": """load loadtxt genfromtxt save savetxt savez savez_compressed fromfile
        fromregex frombuffer from_dlpack ndarray.dump ndarray.dumps ndarray.tofile ndarray.tobytes""",
    "Text": """array2string array_repr array_str base_repr binary_repr format_float_positional
        format_float_scientific fromstring""",
    "Dates": "busday_count busday_offset datetime_as_string datetime_data is_busday isnat",
    "Questions about types, shapes and memory, which return no array": """broadcast_shapes can_cast
        common_type einsum_path iscomplexobj isdtype isfortran isrealobj isscalar issubdtype iterable
        may_share_memory min_scalar_type mintypecode ndim promote_types result_type shape shares_memory size
        typename""",
    "Settings and help": """get_include get_printoptions getbufsize geterr geterrcall info printoptions
        set_printoptions setbufsize seterr seterrcall show_config show_runtime test ndarray.setflags""",
    "Iterators, objects, fields and subclasses": """asmatrix bmat fromiter frompyfunc nested_iters
        ndarray.getfield ndarray.setfield""",
    "Deprecated or removed in the newest NumPy": "fix in1d row_stack trapz",
}

INTRODUCTION = f"""\
# NumPy, name by name

| Verdict | Meaning |
|---|---|
| {FUSES} | It becomes generated code that can merge with the operations around it, or a view or a constant |
| {INNER_LOOP} | Compiled code calls NumPy's own native loop, with no Python involved |
| {HOST_CALL} | Compiled code calls NumPy's routine through Python, for all or part of the work |
| {FALLS_BACK} | The whole function runs as plain NumPy |

Each verdict comes from compiling one typical call, beside other work, on about {SIZE:,} float64 elements.
`benchmarks/numpy_calls.py` has the calls. Other options, sizes and dtypes can change a verdict, as
[Library calls](library-calls.md) and [Indexing](indexing.md) describe: `cost_analysis().host_calls` and
`strict=True` tell for your own function. `python -m tools.numpy_page` writes this page.
"""


def public_names():
    """The functions, ufuncs and methods of the NumPy that is installed."""

    def functions(owner, prefix):
        names = getattr(owner, "__all__", None) or [name for name in vars(owner) if name[0] != "_"]
        found = {name: vars(owner).get(name) for name in names}
        return {prefix + name for name, f in found.items() if callable(f) and not isinstance(f, type)}

    names = {"vectorize"} | functions(np, "") | functions(np.ndarray, "ndarray.")
    names |= functions(np.ufunc, "ufunc.") - {"ufunc.resolve_dtypes"}
    return names.union(*(functions(operator.attrgetter(module)(np), f"{module}.") for module in MODULES))


def verdict(name):
    function, arguments = example(name, SIZE, np.float64, template=BESIDE_OTHER_WORK)
    try:
        text = tracejit.jit(function, strict=True).lower(*arguments).as_text()
    except tracejit.CompileError:
        return FALLS_BACK
    if "custom-call(" not in text and " dot(" not in text:
        return FUSES  # the passes add calls for products alone
    steps = buffer_assignment.walk(buffer_assignment.assign(pipeline.optimise(parse_module(text))).steps)
    calls = [step.instruction.op for step in steps if step.instruction.op.is_call]
    return HOST_CALL if any(op.calls_python for op in calls) else INNER_LOOP if calls else FUSES


def installed_verdicts():
    return {name: verdict(name) for name in sorted(public_names() & CALLS.keys())}


def listed():
    """The verdicts on the page. It covers every supported NumPy, so the installed one may lack some names."""
    items = re.findall(r"^- \*\*(.*):\*\* (.*(?:\n  .*)*)", PAGE.read_text("utf-8"), re.MULTILINE)
    return {name: label for label, names in items if label in VERDICTS for name in names.split("`")[1::2]}


def _item(label, names):
    text = f"- **{label}:** " + ", ".join(f"`{name}`" for name in sorted(names))
    return textwrap.fill(text, 110, subsequent_indent="  ")


def page(verdicts):
    rows = [f"| Group | {' | '.join(VERDICTS)} | Compiles |", "|---" * 6 + "|"]
    sections = []
    for title, names in GROUPS.items():
        found = collections.defaultdict(list)
        for name in names:
            found[verdicts[name]].append(name)
        counts = " | ".join(str(len(found[each])) for each in VERDICTS)
        rows.append(f"| {title} | {counts} | {1 - len(found[FALLS_BACK]) / len(names):.1%} |")
        sections += [f"\n## {title}\n", *(_item(each, found[each]) for each in VERDICTS if found[each])]
    sections += [
        "\n## Not counted\n",
        "Some of these compile all the same, as `shape` and `result_type` do.\n",
        *(_item(reason, names.split()) for reason, names in OUT_OF_SCOPE.items()),
    ]
    return "\n".join([INTRODUCTION, *rows, *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(listed() | installed_verdicts()), "utf-8")
