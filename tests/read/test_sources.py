import gzip
import json
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.chunks import is_tabular
from lightning_bsbs.read.options import DataOptions
from tests.kit import read, read_table

COLUMNS = {
    "id": [2**60 + 1, None, 2**60 + 3, 2**60 + 4],
    "size": [1.5, 2.25, None, 4.0],
    "code": ["007", "010", "V57", None],
    "region": ["North/East", "North/East", "South", "South"],
}
RECORDS = [
    {name: cell for name, cell in zip(COLUMNS, row, strict=True) if cell} for row in zip(*COLUMNS.values(), strict=True)
]
LINES = ["id,size,code,region", *(",".join(str(record.get(name, "")) for name in COLUMNS) for record in RECORDS)]


class Streamed:
    """All that is asked of a polars frame."""

    def __arrow_c_stream__(self, requested_schema=None):
        return pa.table(COLUMNS).__arrow_c_stream__()


def files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def zipped(folder, contents):
    with zipfile.ZipFile(folder / "t.zip", "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return folder / "t.zip"


def partitioned(folder):
    pa.parquet.write_to_dataset(pa.table(COLUMNS), folder / "t.parquet", partition_cols=["region"])
    return files(folder / "t.parquet", {"_SUCCESS": "", ".part.crc": "x"})


def csv_parts(folder):
    parts = {
        "part-2.csv": LINES[:3],
        "part-10.csv": [LINES[0], *LINES[3:]],
        "part-11.csv": LINES[:1],
        "part-12.csv": [],
    }
    return files(folder, {name: "\n".join(lines) for name, lines in parts.items()} | {"README.txt": "Parts"})


JSON = "\n".join(map(json.dumps, RECORDS))
SOURCES = {
    "Arrow": lambda folder: pa.table(COLUMNS),
    "Arrow stream": lambda folder: Streamed(),
    "dict": lambda folder: COLUMNS,
    "records": lambda folder: RECORDS,
    "JSON Lines": lambda folder: files(folder, {"t.jsonl": JSON}) / "t.jsonl",
    "packed JSON Lines": lambda folder: files(folder, {"t.jsonl.gz": gzip.compress(JSON.encode())}) / "t.jsonl.gz",
    "zip": lambda folder: zipped(folder, {"a/t.csv": "\n".join(LINES), "README": "", "__MACOSX/a/._t.csv": ""}),
    "partitions": partitioned,
    "pattern of partitions": lambda folder: f"{partitioned(folder)}/*/*.parquet",
    "CSV parts": csv_parts,
    "pattern of CSV parts": lambda folder: csv_parts(folder) / "part-*.csv",
}


def as_text(columns):
    return {name: [None if pd.isna(cell) else str(cell) for cell in cells] for name, cells in columns.items()}


@pytest.mark.parametrize("container", SOURCES)
def test_every_container_gives_the_same_cells(container, tmp_path):
    source = SOURCES[container](tmp_path)
    assert is_tabular(source)
    assert as_text(read_table(source)) == as_text(COLUMNS)


def test_a_polars_frame_is_read():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame(COLUMNS, schema_overrides={"region": polars.Categorical})
    assert is_tabular(frame) and not is_tabular(frame["size"])
    assert as_text(read_table(frame)) == as_text(COLUMNS)


def test_one_record_is_one_row():
    assert read_table({"age": 41, "tags": ["a", "b"]}).to_dict("index") == {1: {"age": 41, "tags": ["a", "b"]}}


def test_json_lines_keep_their_lines(tmp_path):
    frame = read_table(files(tmp_path, {"t.ndjson": '{"a": 1}\n\n{"a": "pending"}\n'}) / "t.ndjson")
    assert frame["a"].to_dict() == {1: 1, 3: "pending"}


def test_all_columns_can_stay_as_typed(tmp_path):
    path = files(tmp_path, {"t.csv": "a;b\n007;1,50\n"}) / "t.csv"
    assert read_table(path, text=True).to_numpy().tolist() == [["007", "1,50"]]


def test_other_folders_arrays_and_datasets_are_no_tables(tmp_path):
    files(tmp_path, {"cat/1.jpg": ""})
    others = [tmp_path, np.eye(2), [[1, 2]], [(np.ones(2), 0)], [{"x": np.ones(2), "y": 0}]]
    assert not any(map(is_tabular, others))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda folder: {"a": [1, 2], "b": [1]}, "'a' has 2 and 'b' has 1"),
        (lambda folder: [{"a": 1}, [2]], "Line 2 is a list"),
        (lambda folder: [], "no rows"),
        (lambda folder: files(folder, {"t.jsonl": '{"a": 1}\n{"a"'}) / "t.jsonl", "Line 2 is not one whole JSON"),
        (lambda folder: zipped(folder, {"a.csv": "", "b.csv": ""}), "one table, but this has a.csv, b.csv"),
        (lambda folder: files(folder, {"t.zip": "PK"}) / "t.zip", "damaged"),
        (lambda folder: folder / "*.csv", "has no Parquet, CSV"),
        (lambda folder: files(folder, {"a.csv": "x,y\n1,2", "b.csv": "x,z\n1,2"}), "only one has 'y', 'z'"),
        (lambda folder: files(folder, {"train.csv": "x\n1", "test.csv": "x\n2"}), r"held-out.*--data\.test_path"),
        (lambda folder: files(folder, {"a.csv": "x,y\n1,2", "b.csv": "x,y\n1,2\n3"}), r"b\.csv: Line 3"),
        (lambda folder: files(folder, {"t.csv": "a;b\n1.234;5.678"}) / "t.csv", "column 'a'.*\n.*column 'b'"),
    ],
)
def test_a_source_that_is_not_one_table_is_refused_with_the_reason(source, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        read_table(source(tmp_path))


@pytest.mark.parametrize(
    ("log", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")]
)
@pytest.mark.parametrize("named", ["", "data", "data/*.csv"])
def test_a_table_with_a_log_of_deleted_rows_is_refused_by_name(log, kind, named, tmp_path):
    with pytest.raises(UsageError, match=f"{kind} table.*as Parquet"):
        read_table(files(tmp_path / "t", {"data/0.csv": "x\n1", log: "{}"}) / named)


def test_parts_may_differ_in_columns_that_are_not_used(tmp_path):
    folder = files(tmp_path, {"0.csv": "x,y,old\n1,a,5", "1.csv": "new,y,x\n6,b,2"})

    def rows(drop=None, **options):
        return read(folder, DataOptions(drop=drop).reading, {"target": "y"}, **options).frame["x"].tolist()

    assert rows(features=["x"]) == rows(drop="Old,new") == [1, 2]
    for options in ({"features": ["x", "new"]}, {"drop": "old", "optional": {}}, {"features": ["x"], "carry": "new"}):
        with pytest.raises(UsageError, match=r"only one has 'new'\."):
            rows(**options)
