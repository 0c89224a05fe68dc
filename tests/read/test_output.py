import csv

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.output import write_table


def rows(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream))


@pytest.mark.parametrize("cell", ["=1+1", "+x", "@x", "-x", "-1+1", "\tx", "\rx", " =1"])
def test_a_formula_gets_an_apostrophe_in_cells_and_headers(tmp_path, cell):
    write_table(pd.DataFrame({cell: pd.Categorical([cell])}), tmp_path / "out.csv")
    assert rows(tmp_path / "out.csv") == [[f"'{cell}"]] * 2


def test_values_are_written_as_they_are_spelled(tmp_path):
    frame = pd.DataFrame(
        {"a": [-1, 2], "b": ["-1", "+2.5"], "c": [True, False], "d": [1.0, None], "e": np.float32([0.1, 1e-9])}
    )
    write_table(frame.set_axis([5, 5]), tmp_path / "new" / "out.csv")
    assert (tmp_path / "new" / "out.csv").read_text() == "a,b,c,d,e\n-1,-1,True,1.0,0.1\n2,+2.5,False,,1e-9\n"


@given(st.lists(st.text('a,;"\n é'), min_size=1, max_size=5))
def test_text_survives_quoting(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "text.csv"
    write_table(pd.DataFrame({"t": cells}), path)
    assert rows(path)[1:] == [[cell] for cell in cells]


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(column):
        raise OSError(28, "full")

    (tmp_path / "out.csv").write_text("earlier")
    monkeypatch.setattr("lightning_bsbs.read.output._cells", full_disk)
    with pytest.raises(UsageError, match=r"out\.csv: No space left"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_parquet_keeps_types_digits_and_formulas(tmp_path):
    columns = {"id": pd.array([2**60 + 1, None]), "p": [0.5, 0.25], "label": ["=1", "b"], "mixed": [1, "a"]}
    write_table(pd.DataFrame(columns, [7, 7]), tmp_path / "out.parquet")
    expected = columns | {"id": [2**60 + 1, None], "mixed": ["1", "a"]}
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pydict() == expected


def test_a_format_that_cannot_be_written_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"\.csv or a \.parquet"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "out.xlsx")
