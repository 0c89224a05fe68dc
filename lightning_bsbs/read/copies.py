"""Which columns of a table count when its rows are searched for copies."""

import numpy as np
import pandas as pd

from lightning_bsbs.read.layout import name_key
from lightning_bsbs.read.options import DataOptions, columns_in
from lightning_bsbs.read.repeats import find_copies
from lightning_bsbs.read.table import Table
from lightning_bsbs.read.text import is_prose
from lightning_bsbs.read.values import holds_dates, holds_lists


def copies_in_frame(table: Table, y: np.ndarray, options: DataOptions) -> np.ndarray:
    """A mask of the rows that repeat an earlier one in class and in all but a row number, and not by chance."""
    frame, among = table.frame, table.whole.rows if table.whole else len(y)
    kept = {name: _comparable(frame[name]) for name in _kept(frame, options)}
    copies = find_copies([cells.array for cells in kept.values()], y, among)
    rest = np.flatnonzero(~copies)
    lines = np.ptp(table.origin) + 1 if table.origin.dtype.kind == "i" else 0
    features = [
        cells.array
        for name, cells in kept.items()
        if name == table.time_column or not _is_row_number(cells.take(rest[:100_000]), max(among, lines))
    ]
    if len(features) < len(kept):
        features = [own.take(rest) for own in features] if copies.any() else features
        copies[rest] = find_copies(features, y[rest], among * len(rest) // len(y))
    return copies


def copies_in_array(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A mask of the rows of an array that are copies of an earlier one."""
    return find_copies(list(x.reshape(len(x), -1).T), y)


def undeclared_columns(frame: pd.DataFrame, options: DataOptions, categorical: bool = False) -> list[str]:
    """The usable columns that the user has named neither as text nor, unless `categorical`, as categories."""
    named = [*columns_in(frame, options.text), *([] if categorical else columns_in(frame, options.categorical))]
    return [name for name in _plain(frame, options) if name_key(name) not in set(map(name_key, named))]


def compared_columns(frame: pd.DataFrame, options: DataOptions) -> list[str]:
    """The columns by which a long table's sample keeps copies together: none that may be an ID or is the time."""
    texts = set(map(name_key, columns_in(frame, options.text)))
    kept = [name for name in _plain(frame, options) if name_key(name) != name_key(options.roles.get("time", ""))]
    return [name for name in kept if name_key(name) in texts or not _is_id(frame[name])]


def _kept(frame: pd.DataFrame, options: DataOptions) -> list[str]:
    """The names of the columns that are not in --data.drop."""
    dropped = set(map(name_key, columns_in(frame, options.drop)))
    return [name for name in frame if name_key(name) not in dropped]


def _plain(frame: pd.DataFrame, options: DataOptions) -> list[str]:
    """The names of the columns that are not dropped, and hold no lists."""
    return [name for name in _kept(frame, options) if not holds_lists(frame[name])]


def _comparable(cells: pd.Series) -> pd.Series:
    """The cells, with lists and records as their text, since those have no hash."""
    return cells.map(lambda cell: f"a list of {cell}") if holds_lists(cells) else cells


def _is_row_number(column: pd.Series, rows: int) -> bool:
    """Whether the column numbers the `rows` of its table, as 17 or R0017 do. Copies may differ in such a column."""
    if not _is_id(column):
        return False
    numbers = (
        column if column.dtype.kind in "iuf" else column.astype(str).str.extract(r"(\d{1,15})\D*$")[0].astype(float)
    )
    return bool(numbers.count() == column.count() and numbers.max() - numbers.min() < 3 * rows)


def _is_id(column: pd.Series) -> bool:
    """Whether the column holds whole numbers or short texts that hardly ever repeat."""
    cells = column.dropna().head(100)
    plain = (cells % 1 == 0).all() if cells.dtype.kind in "iuf" else (cells.astype(str).str.count(" ") < 2).all()
    return bool(plain) and column.nunique() >= 0.95 * column.count() and not (holds_dates(column) or is_prose(column))
