"""Any table that a user has, as a DataFrame indexed by line."""

import datetime
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from lightning_bsbs.errors import UsageError, suggest
from lightning_bsbs.tables.delimited import read_delimited
from lightning_bsbs.tables.layout import Rows, among, column_names, filled, find_column, find_header, tidy
from lightning_bsbs.tables.options import AUTOMATIC, Reading, check_size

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
        return (_read_workbook if suffix in WORKBOOKS else read_delimited)(path, reading, expect, text)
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
        raise UsageError(f"{path} is empty, cut off, damaged or not what its name says: {error}") from None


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
    with CalamineWorkbook.from_path(path) as book:
        names = book.sheet_names
        if reading.sheet is not None:
            known = {str(position): name for position, name in enumerate(names, 1)} | {name: name for name in names}
            names = [known[find_column(known, str(reading.sheet), "--data.sheet", "sheet")]]
        sheets = {name: book.get_sheet_by_name(name) for name in names}
    rows = {name: _sheet_rows(sheet) for name, sheet in sheets.items()}
    headers = {name: find_header(rows[name], expect, reading.header) for name in names if rows[name]}
    if not headers:
        raise UsageError("The sheet is empty.")
    most = max(header.hits for header in headers.values())
    name, *rivals = (name for name, header in headers.items() if header.hits == most)
    if rivals:
        raise UsageError(f"The table could be on {' or '.join(map(repr, [name, *rivals]))}. Choose with --data.sheet.")
    header, body = headers[name], {line: cells for line, cells in rows[name].items() if line > headers[name].line}
    header.check(expect, reading.header)
    check_size(len(body), len(header.cells))
    cells = [[None if cell == "" else cell for cell in row] for row in body.values()]
    frame = pd.DataFrame(cells, list(body), column_names(header.cells), object)
    for (top, left), (bottom, _) in sheets[name].merged_cell_ranges or []:
        if top + 1 in body and left < len(header.cells):
            frame.loc[top + 1 : bottom + 1, frame.columns[left]] = frame.loc[top + 1].iloc[left]
    verbatim = among(frame.columns, text)
    for column in set(frame.columns) - verbatim:
        frame[column] = frame[column].tolist()  # pandas infers the type
    return tidy(frame, header, verbatim, reading.decimal, None, doubted=".,")


def _sheet_rows(sheet: CalamineSheet) -> Rows:
    rows = enumerate(sheet.to_python(skip_empty_area=False), 1)
    return {line: [_sheet_cell(cell) for cell in cells] for line, cells in rows if filled(cells)}


def _sheet_cell(cell: object) -> object:
    """A workbook's numbers are all floats. As an integer, a long one would show digits that it has lost."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    if type(cell) is datetime.date:
        return pd.Timestamp(cell)
    return cell.strip() if isinstance(cell, str) else cell
