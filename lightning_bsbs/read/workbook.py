"""The sheet of a workbook that holds the table."""

import datetime
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from python_calamine import CalamineSheet, CalamineWorkbook

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.layout import (
    Lines,
    Verbatim,
    column_names,
    filled,
    find_column,
    find_header,
    matching_names,
    tidy,
)
from lightning_bsbs.read.reading import Reading, check_size
from lightning_bsbs.read.values import remember_marks


def read_workbook(path: Path, reading: Reading, expect: Sequence[str], text: Verbatim) -> pd.DataFrame:
    """The table on the sheet that the user names, or else on the one with most of the `expect`ed columns."""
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
    verbatim = matching_names(frame.columns, text)
    for column in set(frame.columns) - verbatim:
        frame[column] = frame[column].tolist()  # pandas infers the type
    remember_marks(frame, None, doubted=".,")
    return tidy(frame, header, verbatim, reading)


def _sheet_rows(sheet: CalamineSheet) -> Lines:
    rows = enumerate(sheet.to_python(skip_empty_area=False), 1)
    return {line: [_sheet_cell(cell) for cell in cells] for line, cells in rows if filled(cells)}


def _sheet_cell(cell: object) -> object:
    """A sheet's cell with a whole float as an integer, unless it is so long that it has lost digits."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    if type(cell) is datetime.date:
        return pd.Timestamp(cell)
    return cell.strip() if isinstance(cell, str) else cell
