import re
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_speedup_checks_its_result_and_prints_a_ratio(capsys):
    runpy.run_path(str(EXAMPLES / "speedup.py"), run_name="__main__")
    checked, timed = capsys.readouterr().out.splitlines()
    assert checked == "The results match NumPy's."
    assert re.fullmatch(r"NumPy [\d.]+ ms, tracejit [\d.]+ ms: [\d.]+x speed-up", timed)
