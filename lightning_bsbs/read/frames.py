"""Tables in memory as DataFrames, in which long integers with a gap never become floats."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.cells import readable, readable_text
from lightning_bsbs.read.layout import column_names
from lightning_bsbs.read.reading import check_size

NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def by_position(frame: pd.DataFrame, before: int = 0) -> pd.DataFrame:
    """The frame with distinct column names, every cell readable, and its rows numbered from `before + 1`."""
    frame = _numbered(frame, before)
    for name, dtype in frame.dtypes.items():
        if dtype.kind in "OSUc" and (mended := readable(column := frame[name])) is not column:
            frame[name] = mended
    return frame


def _numbered(frame: pd.DataFrame, before: int = 0) -> pd.DataFrame:
    check_size(1, frame.shape[1])
    # A named index is a column that the user has set aside, often the ID or the time.
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    frame, names = frame.set_axis(pd.RangeIndex(before + 1, before + len(frame) + 1)), frame.columns.tolist()
    return frame if names == column_names(names) else frame.set_axis(column_names(names), axis=1)


def joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The frames one after the other, with the first one's `attrs`, which say how its file wrote numbers."""
    if len(frames) == 1:
        return frames[0]
    frame = pd.concat(frames)
    frame.attrs = frames[0].attrs
    return frame


def is_frame(source: object) -> bool:
    """Whether the source is a DataFrame, or has columns and offers Arrow's stream interface, as polars does."""
    streams = hasattr(source, "__arrow_c_stream__") and len(getattr(source, "shape", (0, 0))) == 2
    return streams or isinstance(source, pd.DataFrame)


def as_frame(source: Any) -> pd.DataFrame:
    """A pandas, polars or Arrow table as a DataFrame."""
    if isinstance(source, pd.DataFrame):
        return source
    return pa.table(source).to_pandas(split_blocks=True, types_mapper=NULLABLE.get)


def from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    """A DataFrame of a dict that has the cells of each column."""
    if len(lengths := {len(cells): name for name, cells in columns.items()}) > 1:
        found = " and ".join(f"{name!r} has {length:,}" for length, name in list(lengths.items())[:2])
        raise UsageError(f"Every column needs the same number of cells, but {found}.")
    cells = {_name(name): inferred(readable(pd.Series(list(cells), dtype=object))) for name, cells in columns.items()}
    return by_position(pd.DataFrame(cells))


def from_records(records: Mapping[int, Any]) -> pd.DataFrame:
    """A DataFrame of records, which are given by their line. A name that a record lacks is a gap."""
    for line, record in records.items():
        if not isinstance(record, Mapping):
            raise UsageError(f"Line {line} is a {type(record).__name__}, but a record has names, as in {{'age': 41}}.")
    rows = list(records.values())
    if len(rows) == 1 and all(map(_is_plain, [*rows[0], *rows[0].values()])):  # its cells have their types
        return _numbered(pd.DataFrame(rows)).set_axis(list(records))
    if not all(map(_is_plain, set().union(*rows))):
        rows = [{_name(name): cell for name, cell in row.items()} for row in rows]
    return by_position(pd.DataFrame(rows, dtype=object)).apply(inferred).set_axis(list(records))


def _is_plain(cell: object) -> bool:
    if isinstance(cell, str):
        return readable_text(cell) == cell
    return cell is None or isinstance(cell, float | pd.Timestamp) or (isinstance(cell, int) and abs(cell) < 2**63)


def _name(name: object) -> object:
    return readable_text(name) if isinstance(name, str) else name


def inferred(cells: pd.Series) -> pd.Series:
    """A column of Python objects in the dtype that they share. Integers with gaps stay objects."""
    if cells.hasnans and infer_dtype(cells.dropna()) == "integer":
        return cells
    return pd.Series(cells.tolist(), cells.index)
