import pandas as pd
import pytest

from benchmarks.store import cells, verdict


def test_a_cell_lasts_as_long_as_the_code_that_made_it(tmp_path, monkeypatch):
    monkeypatch.setenv("BSBS_RESULTS", "results")
    scripts, package = tmp_path / "scripts", tmp_path / "package"
    for folder in (scripts, package):
        folder.mkdir()
        (folder / "code.py").write_text("one")

    def stored(value):
        return [cells(*sources)("score", lambda: value) for sources in ([scripts, package], [scripts])]

    assert stored(1) == stored(2) == [1, 1]
    (package / "code.py").write_text("two")
    assert stored(3) == [3, 1]
    (scripts / "code.py").write_text("two")
    assert stored(4) == [4, 4]
    with pytest.raises(RuntimeError, match="changed while"):
        cells(package)("other", lambda: (package / "code.py").write_text("three"))


def test_a_difference_within_its_paired_spread_is_a_tie():
    gaps = [1, 2, 3], [-1, 1, 3], [-1, -2, -3], [0, 0], [5]
    assert [verdict(pd.Series(own)) for own in gaps] == ["win", "tie", "loss", "tie", "tie"]
