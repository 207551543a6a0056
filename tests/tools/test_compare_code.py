import shutil

from tools import compare_code


def test_names_alone_are_no_difference():
    one, other = "%add.7 = add(%x.1, %y.2)", "%add.9 = add(%x.3, %y.4)"
    assert compare_code.renumbered(one) == compare_code.renumbered(other)
    assert compare_code.renumbered(one) != compare_code.renumbered("%add.7 = add(%x.1, %x.1)")


def test_each_side_is_compiled_by_its_own_package(monkeypatch, capsys):
    def copied(commit, folder):
        shutil.copytree(compare_code.ROOT / "tracejit", folder / "tracejit")
        if commit == "changed":
            with open(folder / "tracejit" / "settings.py", "a") as settings:
                settings.write("os.environ['TRACEJIT_DISABLE_PASSES'] = 'row-fusion'\n")
        return folder

    monkeypatch.setattr(compare_code, "unpacked", copied)
    assert compare_code.main(["same", "changed", "-k", "/(masked_softmax|black_scholes)$"]) == 1
    *differences, total = capsys.readouterr().out.splitlines()
    assert [line.partition(" (")[0] for line in differences] == [
        "masked_softmax: hlo differs",
        "masked_softmax: code differs",
    ]
    assert total == "1 of 2 programs are unchanged"
