import numpy as np
import pandas as pd
import pytest

from lightning_bsbs.read.totals import without_totals
from tests.kit import read_table


def table(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "first": rng.normal(size=rows).round(3),
            "shop": rng.choice(["a", "b"], rows),
            "paid": rng.gamma(2, 50, rows).round(2),
            "items": rng.integers(1, 9, rows),
            "y": (rng.random(rows) < 0.2).astype(int),
        }
    )


def summary(frame, how="sum", decimals=2, first=None):
    return frame.drop(columns="shop").agg([how]).round(decimals).assign(first=first)


def kept(parts, path, **dialect):
    pd.concat(parts)[list(table())].to_csv(path / "t.csv", index=False, **dialect)
    frame, notes = without_totals(read_table(path / "t.csv", text=["y"]))
    return frame.index.tolist(), "".join(notes)


@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}])
@pytest.mark.parametrize("first", [None, "Gesamt", 200])
@pytest.mark.parametrize(("how", "decimals"), [("sum", 0), ("sum", 2), ("mean", 2), ("mean", 9)])
def test_a_last_row_of_sums_or_means_is_named_and_left_out(tmp_path, how, decimals, first, dialect):
    lines, note = kept([table(), summary(table(), how, decimals, first)], tmp_path, **dialect)
    assert lines == list(range(2, 202)) and note.endswith("left out: line 202.")


def test_totals_may_come_first_or_in_several_rows(tmp_path):
    assert kept([summary(table()), table()], tmp_path)[0] == list(range(3, 203))
    assert kept([table(), summary(table()), summary(table(), "mean")], tmp_path)[0] == list(range(2, 202))


def test_the_label_alone_can_show_a_total(tmp_path):
    assert kept([table(), summary(table())[["y"]]], tmp_path)[0] == list(range(2, 202))


@pytest.mark.parametrize("grand", [False, True])
def test_subtotals_are_left_out(tmp_path, grand):
    sections = [table()[:50], table()[50:51], table()[51:]]
    parts = [part for section in sections for part in (section, summary(section))] + [summary(table())] * grand
    assert kept(parts, tmp_path)[0] == [line for line in range(2, 205) if line not in (52, 54, 204)]


@pytest.mark.parametrize("rows", [4, 12, 300])
def test_ordinary_rows_are_kept(rows):
    for seed in range(30):
        flags = pd.DataFrame(np.random.default_rng(seed).poisson(0.1 * (1 + seed % 20), (rows, 6)))
        for frame in (
            table(rows, seed),
            flags,
            flags[[0, 1, 1]].clip(0, 1),
            table(rows, seed).loc[np.arange(rows).repeat(2)],
        ):
            assert without_totals(read_table(frame))[1] == []
