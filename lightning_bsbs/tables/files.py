"""Any table that a user has, as a DataFrame indexed by line."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineError

from lightning_bsbs.errors import UsageError, suggest
from lightning_bsbs.tables.delimited import DelimitedFile
from lightning_bsbs.tables.layout import Row, among, check_header, column_names, find_header, name_key, tidy
from lightning_bsbs.tables.options import AUTOMATIC, Reading, check_size
from lightning_bsbs.tables.values import numbers_if_all

WORKBOOKS = {".xls", ".xlsx", ".xlsm", ".xlsb", ".ods"}
PARQUET = {".parquet", ".pq"}
NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}  # with a gap, NumPy's would become floats
REFUSED = {".zip", ".xz", ".7z", ".tar", ".json", ".jsonl", ".npy", ".npz", ".pkl", ".feather"}


def read_table(
    source: str | os.PathLike | pd.DataFrame,
    reading: Reading = AUTOMATIC,
    *,
    expect: Sequence[str] = (),
    text: Sequence[str] = (),
) -> pd.DataFrame:
    """Read a table. Its index is each row's line in the file, or position in a DataFrame or Parquet, from 1.

    Args:
        source: Delimited text, a workbook, Parquet or a DataFrame, which is left unchanged.
        reading: Options that settle an ambiguous file.
        expect: Column names that help to find the header and the sheet.
        text: Columns of a file that stay as typed, even if they look like numbers.
    """
    if isinstance(source, pd.DataFrame):
        frame, name = _by_position(source), "The DataFrame"
    elif isinstance(source, str | os.PathLike):
        frame, name = _read_file(Path(source).expanduser(), reading, expect, text), str(source)
    else:
        raise UsageError(f"A table is a file's path or a pandas DataFrame. Got a {type(source).__name__}.")
    if frame.empty:
        raise UsageError(f"{name} has no rows of data.")
    return frame


def _read_file(path: Path, reading: Reading, expect: Sequence[str], text: Sequence[str]) -> pd.DataFrame:
    suffix = path.suffix.lower()
    try:
        if not path.exists():
            alike = [file.name for file in path.parent.glob("*") if file.suffix.lower() == suffix and file.is_file()]
            raise UsageError(f"There is no such file. {suggest(path.name, sorted(alike)) if alike else ''}".strip())
        if suffix in PARQUET:
            return _read_parquet(path)
        if suffix in REFUSED or not path.is_file():
            raise UsageError("Only a CSV, TSV, Excel or Parquet file can be read. Unpack or convert it.")
        if not path.stat().st_size:
            raise UsageError("The file is empty.")
        if suffix in WORKBOOKS:
            return _read_workbook(path, reading, expect, text)
        return DelimitedFile(path, reading, expect).read(text)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except UnicodeError:
        raise UsageError(
            f"{path} is not {reading.encoding or 'UTF-8'} text. Name its encoding, such as --data.encoding cp1252 "
            "(Excel's CSV on Windows) or --data.encoding utf-16 (Excel's Unicode text)."
        ) from None
    except PermissionError:
        raise UsageError(f"{path}: There is no permission to read it.") from None
    except (OSError, pa.ArrowInvalid, CalamineError) as error:
        raise UsageError(f"{path} is cut off, damaged or not what its name says: {error}") from None


def _by_position(frame: pd.DataFrame) -> pd.DataFrame:
    check_size(*frame.shape)
    # A named index is a column that the user has set aside, often the ID or the time.
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    return frame.set_axis(column_names(frame.columns), axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))


def _read_parquet(path: Path) -> pd.DataFrame:
    dataset = pa.parquet.ParquetDataset(path)
    check_size(sum(part.count_rows() for part in dataset.fragments), len(dataset.schema))
    frame = dataset.read().to_pandas(split_blocks=True, self_destruct=True, types_mapper=NULLABLE.get)
    pa.default_memory_pool().release_unused()
    return _by_position(frame)


def _read_workbook(path: Path, reading: Reading, expect: Sequence[str], text: Sequence[str]) -> pd.DataFrame:
    with pd.ExcelFile(path, engine="calamine") as book:
        names = book.sheet_names if reading.sheet is None else [_find_sheet(book.sheet_names, reading.sheet)]
        sheets = pd.read_excel(book, names, header=None, dtype=object, na_filter=False)
        merged = {name: book.book.get_sheet_by_name(name).merged_cell_ranges or [] for name in names}
    rows = {name: _sheet_rows(sheet.to_numpy()) for name, sheet in sheets.items()}
    headers = {name: find_header(rows[name], expect, reading.header) for name in names if rows[name]}
    if not headers:
        raise UsageError("The sheet is empty.")
    most = max(header.hits for header in headers.values())
    name, *rivals = (name for name, header in headers.items() if header.hits == most)
    if rivals:
        raise UsageError(f"The table could be on {' or '.join(map(repr, [name, *rivals]))}. Choose with --data.sheet.")
    header = headers[name]
    if not reading.header:
        check_header(header, expect)
    cells = sheets[name].to_numpy(copy=True)
    for (top, left), (bottom, _) in merged[name]:
        if header.line <= top < len(cells) and left < cells.shape[1]:
            cells[top : bottom + 1, left] = cells[top, left]
    body = [row for row in _sheet_rows(cells) if row.line > header.line]
    check_size(len(body), len(header.cells))
    frame = pd.DataFrame([row.cells for row in body], [row.line for row in body], column_names(header.cells), object)
    numbers = partial(numbers_if_all, decimal=reading.decimal, usual=None, doubted=".,")
    frame, verbatim = frame.mask(frame == ""), among(frame.columns, text)
    for column in frame.columns.difference(list(verbatim)):
        frame[column] = frame[column].infer_objects()
    return tidy(frame, header, verbatim, numbers)


def _find_sheet(names: list[str], sheet: str | int) -> str:
    known = {str(position): name for position, name in enumerate(names, 1)} | {name_key(name): name for name in names}
    if name_key(sheet) not in known:
        raise UsageError(f"--data.sheet: there is no sheet {sheet!r}. {suggest(sheet, names)}")
    return known[name_key(sheet)]


def _sheet_rows(sheet: np.ndarray) -> list[Row]:
    trimmed = ([_sheet_cell(cell) for cell in row] for row in sheet.tolist())
    return [Row(line, cells) for line, cells in enumerate(trimmed, 1) if any(cell != "" for cell in cells)]


def _sheet_cell(cell: object) -> object:
    """A workbook's numbers are floats, and one that pandas has made a long integer of would show made-up digits."""
    if isinstance(cell, int) and abs(cell) >= 2**53:
        return float(cell)
    return cell.strip() if isinstance(cell, str) else cell
