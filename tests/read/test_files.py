import csv
import datetime
import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.chart import BarChart
from scipy import sparse

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.layout import find_column
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.target.target import Target
from tests.frames import FrameEncoder
from tests.kit import read_table

PLAIN = "id,size,town,y\n007,1234.5,Oslo,no\n008,,São Paulo,yes\n009,-2,None,no\n"
LONG = 10_000  # rows enough for Arrow's reader


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def cells(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


FORMS = {
    "plain": (PLAIN, [2, 3, 4]),
    "tabs": (PLAIN.replace(",", "\t"), [2, 3, 4]),
    "decimal commas": (PLAIN.replace(",", ";").replace(".", ","), [2, 3, 4]),
    "thousands points": (PLAIN.replace(",", ";").replace("1234.5", "1.234,5"), [2, 3, 4]),
    "thousands spaces": (PLAIN.replace(",", ";").replace("1234.5", "1\N{NO-BREAK SPACE}234,5"), [2, 3, 4]),
    "currency": (PLAIN.replace("1234.5", '"$1,234.50"').replace("-2", "($2)"), [2, 3, 4]),
    "byte-order mark": ("\ufeff" + PLAIN.replace("\n", "\r\n"), [2, 3, 4]),
    "old Mac": (PLAIN.replace("\n", "\r"), [2, 3, 4]),
    "sep line": ("sep=|\n" + PLAIN.replace(",", "|"), [3, 4, 5]),
    "title": ("Sales, 2024\n\n" + PLAIN, [4, 5, 6]),
    "two header rows": (",X1,X2,Z\n" + PLAIN, [3, 4, 5]),
    "empty rows": (PLAIN.replace("008", "\n  \n,,,\n008") + ",,,\n\n", [2, 6, 7]),
    "empty columns": (PLAIN.replace("\n", ",,\n"), [2, 3, 4]),
    "spaces": (PLAIN.replace(",", " , "), [2, 3, 4]),
    "spaces before quotes": (PLAIN.replace(",Oslo", ', "Oslo"'), [2, 3, 4]),
    "question mark": (PLAIN.replace(",,", ",?,"), [2, 3, 4]),
    "NA": (PLAIN.replace(",,", ",NA,"), [2, 3, 4]),
}


@pytest.mark.parametrize("expect", [[], ["y"]])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_cells_and_their_own_lines(save, form, expect):
    content, lines = FORMS[form]
    frame = read_table(save(content), expect=expect, text=["ID"])
    assert frame.index.tolist() == lines
    assert cells(frame) == {
        "id": ["007", "008", "009"],
        "size": [1234.5, None, -2],
        "town": ["Oslo", "São Paulo", "None"],
        "y": ["no", "yes", "no"],
    }


@pytest.mark.parametrize("form", FORMS)
def test_a_long_file_reads_like_a_short_one(save, form):
    content, _ = FORMS[form]
    short = read_table(save(content), text=["id"])
    body = "".join(content.splitlines(keepends=True)[short.index[0] - 1 :])
    long = read_table(save(content + body * (LONG // 3)), text=["id"])
    assert cells(long.tail(3)) == cells(short)
    assert long.index[-1] == short.index[-1] + len(body.splitlines()) * (LONG // 3)


@pytest.mark.parametrize("rows", [1, LONG])
def test_a_line_break_in_a_cell_counts_as_a_line(save, rows):
    frame = read_table(save("a,b\n" + "1,plain\n" * rows + '2,"two\nlines"\n3,last\n'))
    assert frame.index[-2:].tolist() == [rows + 2, rows + 4]


@pytest.mark.parametrize(("header", "row", "gaps"), [("a,b", "100,200", "?,NA"), ("a", "1000000", '""')])
@pytest.mark.parametrize("rows", [2, LONG])
def test_a_row_of_marked_gaps_is_kept(save, header, row, gaps, rows):
    frame = read_table(save("\n".join([header, *[row] * rows, "", gaps, ""])))
    assert len(frame) == rows + 1 and frame.loc[rows + 3].isna().all()


def test_a_late_word_leaves_earlier_cells_as_typed(save):
    frame = read_table(save("code,b\n" + "007,1.500000000000000\n" * 60_000 + "A1,2\n"))
    assert frame["code"].iloc[[0, -1]].tolist() == ["007", "A1"]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("repeats", [0, LONG])
def test_another_encoding_is_asked_for_and_then_read(save, encoding, repeats):
    path = save((PLAIN + "1,2,Oslo,no\n" * repeats).encode(encoding))
    with pytest.raises(UsageError, match=r"--data\.encoding"):
        read_table(path)
    assert read_table(path, Reading(encoding=encoding))["town"][3] == "São Paulo"


def test_compressed_text_is_read(save):
    assert cells(read_table(save(gzip.compress(PLAIN.encode()), "t.csv.gz"))) == cells(read_table(save(PLAIN)))


@pytest.mark.parametrize(
    ("content", "point", "comma"), [("a;b\n7;x\n1.234;y\n", 1.234, 1234), ('a,b\n7,x\n"1,234",y\n', 1234, 1.234)]
)
def test_an_ambiguous_mark_is_refused_until_an_option_settles_it(save, content, point, comma):
    with pytest.raises(UsageError, match=r"Line 3 has '1.234' in column 'a'.*--data\.decimal"):
        read_table(save(content))
    assert read_table(save(content), Reading(decimal="."))["a"][3] == point
    assert read_table(save(content), Reading(decimal=","))["a"][3] == comma


@pytest.mark.parametrize(("other", "value"), [("0,5", 1234), ("0.5", 1.234)])
def test_another_column_settles_an_ambiguous_mark(save, other, value):
    assert read_table(save(f"a;b\n1.234;{other}\n"))["a"][2] == value


def test_one_column_with_decimal_commas_is_not_split(save):
    assert cells(read_table(save("a\n1,5\n2,5\n3,5\n"), expect=["a"])) == {"a": [1.5, 2.5, 3.5]}


def test_a_label_spelled_like_the_target_is_not_the_header(save):
    assert list(read_table(save("label,a\nwell,1\nsick,2\n"), expect=["sick"])) == ["label", "a"]


def test_the_header_option_overrules_the_search(save):
    assert cells(read_table(save("a,b\nc,d\n1,2\n"), Reading(header=2))) == {"c": [1], "d": [2]}


def test_blank_and_repeated_names_are_those_of_pandas(save):
    path = save(",a,a,b\n0,1,2,\n")
    assert list(read_table(path)) == list(pd.read_csv(path))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "empty"),
        ("\n \n", "t.csv", "empty"),
        ("a,b\n", "t.csv", "no rows"),
        ("a,b,c\n1,2,3\n4,5", "t.csv", "Line 3 .* cut off"),
        ("a,b,c\n" + "10,20,30\n" * LONG + "4,5", "t.csv", f"Line {LONG + 2} .* cut off"),
        ('a,b\n1,"x\n' + "10,words\n" * LONG, "t.csv", "Line 2 .* quote"),
        ("a,b\n1,2\n1,2,3\n", "t.csv", "Line 3 .* quotes"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "t.csv", "Line 4 .* totals"),
        ("1,2\n3,4\n", "t.csv", r"looks like data.*--data\.header"),
        ("PAR1 and no more", "t.parquet", "cut off"),
        ("PK\3\4 and no more", "t.xlsx", "cut off"),
        (gzip.compress(PLAIN.encode())[:-20], "t.csv.gz", "cut off"),
        ("{}", "t.json", "Only a CSV"),
        ("a," * 30_000 + "a\n", "t.csv", "limit is"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_gets_a_message_with_its_name(save, content, name, message):
    with pytest.raises(UsageError, match=f"{name}.*{message}"):
        read_table(save(content, name), expect=["a"])


def test_a_missing_file_suggests_its_neighbour(save):
    with pytest.raises(UsageError, match=r"no such file.*'churn\.csv'"):
        read_table(save(PLAIN, "churn.csv").with_name("chrun.csv"))


def test_too_many_rows_to_hold_are_refused_from_the_first_chunk(save, monkeypatch):
    monkeypatch.setattr("lightning_bsbs.read.reading.MAX_ROWS", 1000)
    monkeypatch.setattr("lightning_bsbs.read.reading.CHUNK_CELLS", 1)
    monkeypatch.setattr("lightning_bsbs.read.delimited.CHUNK_CHARACTERS", 50_000)
    with pytest.raises(UsageError, match="held whole, 1,000 rows"):
        read_table(save("a,b\n" + "1,2\n" * 100_000 + "broken\n"))


def test_a_sparse_matrix_is_refused_by_name():
    with pytest.raises(UsageError, match="csr_matrix"):
        read_table(sparse.csr_matrix(np.eye(2)))


@pytest.mark.parametrize("option", [{"separator": ";;"}, {"decimal": ";"}, {"header": 0}, {"encoding": "klingon"}])
def test_a_bad_option_is_named(option):
    with pytest.raises(UsageError, match=f"--data.{next(iter(option))}"):
        Reading(**option)


def test_a_dataframe_keeps_every_row_and_is_not_changed(tmp_path):
    given = pd.DataFrame({0: [1.0, None], " b ": ["x", None]}, index=[7, 7])
    before = given.copy()
    frame = read_table(given)
    assert (frame.index.tolist(), cells(frame)) == ([1, 2], {"0": [1, None], "b": ["x", None]})
    frame.iloc[0, 0] = 5
    pd.testing.assert_frame_equal(given, before)
    read_table(given).to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.parquet"), read_table(given))


def test_a_workbook_is_found_by_its_names_and_indexed_by_sheet_row(tmp_path):
    day = datetime.datetime(2024, 2, 1)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"notes": ["Read me"]}).to_excel(book, sheet_name="About", index=False)
        table = pd.DataFrame({"a": [1.234, "?"], "on": [day, None], "y": ["None", 1]})
        table.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    frame = read_table(tmp_path / "t.xlsx", expect=["y"], text=["y"])
    assert (frame.index.tolist(), cells(frame)) == ([4, 5], {"a": [1.234, None], "on": [day, None], "y": ["None", 1]})
    assert list(read_table(tmp_path / "t.xlsx", Reading(sheet="about"))) == ["notes"]
    with pytest.raises(UsageError, match=r"'About' or 'Data'.*--data\.sheet"):
        read_table(tmp_path / "t.xlsx")


def test_a_column_is_found_whatever_its_case_unless_that_is_ambiguous():
    frame = pd.DataFrame(columns=["Churn", "ab", "AB"])
    assert [find_column(frame, name, "--x") for name in (" churn", "AB")] == ["Churn", "AB"]
    with pytest.raises(UsageError, match="'ab' or 'AB'"):
        find_column(frame, "Ab", "--x")
    with pytest.raises(UsageError, match=r"--x.*Did you mean 'Churn'"):
        find_column(frame, "Chrun", "--x")


@given(
    numbers=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5),
    marks=st.sampled_from([",.", ";,", ";.", "\t,", "|."]),
)
def test_numbers_come_back_exactly_in_any_dialect(tmp_path_factory, numbers, marks):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    pd.DataFrame({"a": numbers, "b": 0.5}).to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    assert read_table(path)["a"].tolist() == numbers


@pytest.mark.parametrize(
    ("name", "target", "shape", "positives", "left_out"),
    [
        ("credit/credit_two_headers.csv", "default payment next month", (30_000, 23), 6636, ["ID"]),
        ("credit/default of credit card clients.xls", "default payment next month", (30_000, 23), 6636, ["ID"]),
        ("tables/bank_marketing.csv", "y", (41_188, 20), 4640, []),
        ("tables/telco_churn.csv", "Churn", (7043, 20), 1869, ["customerID"]),
        ("tables/hypothyroid.csv", "label", (3163, 32), 151, []),
        ("tables/oil_spill.csv", "label", (937, 47), 41, ["x22"]),
        ("tables/yeast.csv", "label", (1484, 8), 5, ["sequence"]),
    ],
)
def test_real_tables_read_as_they_are(real_data, name, target, shape, positives, left_out):
    frame = read_table(real_data / name, expect=[target], text=[target])
    values = frame.pop(target)
    labels, encoder = Target.fit(values), FrameEncoder.fit(frame)
    assert encoder.transform(frame).shape == shape
    assert (labels.encode(values) == labels.positive).sum() == positives
    assert [column for column in frame if column not in encoder.inputs] == left_out


@pytest.mark.parametrize(("late", "expected"), [("7.5", 7.5), ("?", None), ("", None), ('"1,234.5"', 1234.5)])
def test_a_long_column_of_plain_numbers_may_end_in_any_spelling(late, expected, tmp_path):
    path = tmp_path / "long.csv"
    path.write_text("a,b\n" + "1.25,x\n" * 20_000 + f",\n{late},y\n")
    frame = read_table(path)
    assert len(frame) == 20_001 and frame.index[-1] == 20_003 and frame.a.iloc[0] == 1.25
    assert pd.isna(frame.a.iloc[-1]) if expected is None else frame.a.iloc[-1] == expected


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_lines_of_many_thousand_columns_are_read(separator, tmp_path):
    frame = pd.DataFrame(np.arange(24_000).reshape(3, -1)).add_prefix("expression_of_gene_")
    frame.to_csv(tmp_path / "wide.csv", sep=separator, index=False)
    assert (read_table(tmp_path / "wide.csv").to_numpy() == frame.to_numpy()).all()


def test_quotes_hold_separators_whatever_the_spaces_and_spare_cells(save):
    frame = read_table(save('a, b\n1, "x, ""y"", " ,,\n2, 5" pipe,""\n3,"one\n\ntwo"\n4,z\n'))
    assert frame.index.tolist() == [2, 3, 4, 7]
    assert frame["b"].tolist() == ['x, "y",', '5" pipe', "one\n\ntwo", "z"]


def test_a_chart_sheet_is_passed_over(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        book.book.create_chartsheet().add_chart(BarChart())
        pd.DataFrame({"a": [1]}).to_excel(book, index=False)
    assert cells(read_table(tmp_path / "t.xlsx")) == {"a": [1]}


def test_importing_the_file_reader_loads_no_heavy_library():
    script = "import sys, lightning_bsbs.read.files; sys.exit(bool({'scipy', 'sklearn', 'torch'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", script], check=True)


@given(st.lists(st.tuples(*[st.text('a ,"\n').map("x{}x".format)] * 2), min_size=1, max_size=5))
def test_quoted_text_comes_back_as_the_csv_module_wrote_it(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([("a", "b"), *rows])
    assert list(read_table(path, expect=["a", "b"]).itertuples(index=False, name=None)) == rows


def test_the_first_lines_may_end_within_a_quoted_cell(save):
    assert len(read_table(save("a,b\n" + '"x, y","one\ntwo"\n' * 300))) == 300
