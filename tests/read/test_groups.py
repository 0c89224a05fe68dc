import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.groups import as_groups, as_ids
from lightning_bsbs.read.output import write_table
from tests.kit import read_table

LONG_IDS = [None, *(1_234_567_890_123_456_789 + row for row in range(5))]


def column(*cells):
    return pd.Series(cells, range(2, len(cells) + 2), object, "g")


def workbook(path, rows, *merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("cells", "groups", "note"),
    [
        (["Ann", " ann", "Bo", "Ann"], [0, 0, 1, 0], "'Ann' and 'ann' count as one group"),
        ([1, "1.0", 1.0, "2"], [0, 0, 0, 1], ""),
        (["7", "007", "7"], [0, 1, 0], "'7' and '007' count as two groups"),
        (["1.1", "1.10", "1.1"], [0, 1, 0], "two groups"),
        (["aB3x", "Ab3X", "aB3x"], [0, 1, 0], "two groups"),
        (["NA", "EU", "NA"], [0, 1, 0], ""),
        (["a", None, "", "b", "c", None], [0, 0, 0, 1, 2, 2], "continue the group above them. That makes 3 groups"),
    ],
)
def test_groups_are_told_apart_and_each_choice_is_said(cells, groups, note):
    codes, notes = as_groups(column(*cells))
    assert pd.factorize(codes)[0].tolist() == groups
    assert note in "".join(notes) and bool(notes) == bool(note)


@pytest.mark.parametrize("cells", [["a", "a", None, "b"], ["1", "2", "NA", "1"]])
def test_a_blank_among_repeated_groups_is_refused_with_its_line(cells):
    with pytest.raises(UsageError, match=r"Line 4 has no group in column 'g'.*Fill"):
        as_groups(column(*cells))


def test_merged_cells_count_for_each_of_their_rows_and_no_others(tmp_path):
    rows = [["Visits"], [], ["g", "x", "y"], ["a", 1, "no"], [None, 2], [None, 3, "no"], ["a", 4, "yes"], [None, 5]]
    path = workbook(tmp_path / "t.xlsx", rows, "A1:C2", "A4:A5", "C4:C5", "A7:A8")
    frame = read_table(path, expect=["y"]).fillna("")
    assert frame["g"].tolist() == ["a", "a", "", "a", "a"]
    assert frame["y"].tolist() == ["no", "no", "no", "yes", ""]


@pytest.mark.parametrize("form", ["csv", "parquet", "xlsx", "xlsx numbers", "Int64", "object", "category", "float"])
def test_ids_with_a_gap_keep_every_digit(tmp_path, form):
    ids = [cell and cell % 10**15 for cell in LONG_IDS] if form in ("xlsx numbers", "float") else LONG_IDS
    typed = [str(cell or "") for cell in ids]
    source = tmp_path / f"t.{form.split()[0]}"
    if form == "csv":
        source.write_text("g,x\n" + "".join(f"{cell},1\n" for cell in typed))
    elif form == "parquet":
        pa.parquet.write_table(pa.table({"g": ids}), source)
    elif form.startswith("xlsx"):
        workbook(source, [["g", "x"], *([cell, 1] for cell in (typed if form == "xlsx" else ids))])
    else:
        source = pd.DataFrame({"g": pd.Series(ids, dtype="Int64").astype(form)})
    cells = read_table(source, expect=["g"], text=["g"])["g"]
    assert len(set(as_groups(cells)[0])) == 6
    write_table(as_ids(cells).to_frame().assign(x=1), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split()[1:] == [f"{cell},1" for cell in typed]


@pytest.mark.parametrize("use", [as_groups, as_ids])
def test_ids_that_were_rounded_beforehand_are_refused(tmp_path, use):
    sheet = read_table(workbook(tmp_path / "t.xlsx", [["g"], [1], [LONG_IDS[1]]]), text=["g"])["g"]
    for cells in (
        column(1, 2.0**60).astype(float),
        column(1, 2.0**25).astype(np.float32),
        column(1, "1.23E+18"),
        sheet,
    ):
        with pytest.raises(UsageError, match=r"Line 3 .* last digits were lost"):
            use(cells)
