"""Reading one file as its suffix says, with one clear message for whatever is wrong with it."""

import json
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from itertools import islice
from math import ceil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineError

from lightning_bsbs.errors import UsageError, listed, suggest
from lightning_bsbs.read.delimited import PACKED, opened, read_delimited
from lightning_bsbs.read.frames import NULLABLE, by_position, from_records
from lightning_bsbs.read.layout import RawChunks, Verbatim
from lightning_bsbs.read.reading import Reading, check_size, chunk_rows
from lightning_bsbs.read.workbook import read_workbook

DELIMITED = {".csv", ".tsv"}
WORKBOOKS = {".xls", ".xlsx", ".xlsm", ".xlsb", ".ods"}
PARQUET = {".parquet", ".pq"}
JSON_LINES = {".jsonl", ".ndjson"}
REFUSED = {".xz", ".7z", ".tar", ".json", ".npy", ".npz", ".pkl", ".feather"}


def format_of(path: Path) -> str:
    """The file's suffix in lower case. Of a compressed file, the suffix before that of the compression."""
    return (path.with_suffix("") if path.suffix.lower() in PACKED else path).suffix.lower()


def is_table_file(path: Path) -> bool:
    """Whether the file's suffix is that of a table. Any other file is read only if the user names it."""
    return format_of(path) in DELIMITED | WORKBOOKS | PARQUET | JSON_LINES


def read_file(path: Path, reading: Reading, expect: Sequence[str], text: Verbatim) -> RawChunks:
    """Read one file of any known format chunk by chunk. The arguments are those of `read_chunks`."""
    try:
        yield from _read(path, reading, expect, text)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except UnicodeError:
        raise UsageError(
            f"{path} is not {reading.encoding or 'UTF-8'} text. Name its encoding, such as --data.encoding cp1252 "
            "(Excel's CSV on Windows) or --data.encoding utf-16 (Excel's Unicode text)."
        ) from None
    except PermissionError:
        raise UsageError(f"{path}: There is no permission to read it.") from None
    except (OSError, pa.ArrowInvalid, CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path} is empty, cut off, damaged or not what its name says: {error}") from None


def _read(path: Path, reading: Reading, expect: Sequence[str], text: Verbatim) -> RawChunks:
    suffix = format_of(path)
    if not path.exists():
        alike = [file.name for file in path.parent.glob("*") if format_of(file) == suffix and file.is_file()]
        raise UsageError(f"There is no such file. {suggest(path.name, sorted(alike)) if alike else ''}".strip())
    if suffix in REFUSED or not path.is_file():
        raise UsageError("Only a CSV, TSV, Excel, Parquet or JSON Lines (.jsonl) file can be read. Convert it.")
    if suffix == ".zip":
        with tempfile.TemporaryDirectory() as folder:
            yield from _read(_unzipped(path, folder), reading, expect, text)
    elif suffix in PARQUET:
        yield from _read_parquet(path)
    elif suffix in JSON_LINES:
        yield from _read_json_lines(path, reading)
    elif suffix in WORKBOOKS:
        yield read_workbook(path, reading, expect, text), 1.0
    else:
        yield from read_delimited(path, reading, expect, text)


def _unzipped(path: Path, folder: str) -> Path:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and Path(name).name[0] != "."]
        tables = [name for name in names if is_table_file(Path(name))] or names
        if len(tables) != 1 or format_of(Path(tables[0])) == ".zip":
            raise UsageError(f"A zip must hold one table, but this has {listed(tables) or 'no files'}. Unpack it.")
        try:
            return Path(archive.extract(tables[0], folder))
        except RuntimeError as error:  # a password, or an unusual compression
            raise UsageError(f"It cannot be opened here ({error}). Unpack it.") from None


def _read_parquet(path: Path) -> RawChunks:
    with pa.parquet.ParquetFile(path, buffer_size=2**18, pre_buffer=False) as file:
        rows, columns, done = file.metadata.num_rows, len(file.schema_arrow), 0
        check_size(min(rows, 1), columns)
        # pandas stores an index that counts the rows by its start and step alone.
        indices = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        counters = [index for index in indices if isinstance(index, dict) and index["name"]]
        for batch in file.iter_batches(ceil(rows / ceil(rows / chunk_rows(columns))) if rows else 1):
            frame = batch.to_pandas(split_blocks=True, types_mapper=NULLABLE.get)
            for index in counters:
                frame.index = pd.Index(
                    index["start"] + index["step"] * (done + np.arange(len(frame))), name=index["name"]
                )
            yield by_position(frame, done), (done := done + len(frame)) / rows


def _read_json_lines(path: Path, reading: Reading) -> RawChunks:
    """Read line by line, since Arrow's reader refuses a column of numbers and words, and pandas' rounds long IDs."""
    with opened(path, reading) as (stream, share):
        lines = enumerate(stream, 1)
        while some := list(islice(lines, 100_000)):
            yield from_records({number: _record(number, line) for number, line in some if line.strip()}), share()


def _record(number: int, line: str) -> object:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise UsageError(f"Line {number} is not one whole JSON record: {error.msg}.") from None
    except ValueError, RecursionError:
        raise UsageError(f"Line {number} has a number that is too long, or is nested too deeply.") from None
