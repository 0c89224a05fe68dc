"""Tables on disk, never half written: Parquet, or CSV that is safe to open in a spreadsheet."""

import os
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from lightning_bsbs.errors import UsageError
from lightning_bsbs.support.atomic import replacing
from lightning_bsbs.tables.files import JSON_LINES, PARQUET, REFUSED, WORKBOOKS, format_of

BATCH_CELLS = 500_000


def writer_for(path: str | os.PathLike) -> Callable[[pd.DataFrame, Path], None]:
    """Refuses a path that cannot take a table, which lets a command do so before its work."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise UsageError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    if format_of(path) in {".zip", *JSON_LINES, *WORKBOOKS, *REFUSED}:
        raise UsageError(f"Cannot write {path}: name a .csv or a .parquet file.")
    return _write_parquet if path.suffix.lower() in PARQUET else _write_csv


def write_table(frame: pd.DataFrame, path: str | os.PathLike) -> None:
    """Write the frame without its index, as Parquet if the suffix says so, and else as CSV."""
    write = writer_for(path)
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            write(frame, draft)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {os.strerror(error.errno) if error.errno else error}.") from None


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    pa.parquet.write_table(pa.table([_array(column) for _, column in frame.items()], list(map(str, frame))), path)


def _array(column: pd.Series) -> pa.Array:
    """A column that has no one type, such as a sheet's numbers and words, becomes text."""
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(column.map(str, na_action="ignore"), from_pandas=True)


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would evaluate gets a leading apostrophe."""
    step = max(1, BATCH_CELLS // frame.shape[1])
    with pa.output_stream(path) as stream:
        stream.write(f"{','.join(_cells(pd.Series([str(name) for name in frame.columns])))}\n".encode())
        for start in range(0, len(frame), step):
            lines, *others = (_cells(column) for _, column in frame.iloc[start : start + step].items())
            for cells in others:
                lines = lines + "," + cells
            stream.write(("\n".join(lines.replace("", '""').tolist()) + "\n").encode())


def _cells(column: pd.Series) -> pd.Series:
    column = column.reset_index(drop=True)
    if column.dtype.kind in "iuf":
        cells = pa.array(column, from_pandas=True).cast(pa.string()).fill_null("").to_pandas()
        return cells.mask(cells.str.lstrip("-").str.isdigit(), cells + ".0") if column.dtype.kind == "f" else cells
    cells = (column.astype(object) if column.dtype == "category" else column).astype(str).where(column.notna(), "")
    formula = cells.str.match(r"[\t\r]|\s*[=+@-]") & ~cells.str.fullmatch(r"[+-](?:\d+[.,]?\d*|\.\d+)(?:[eE][+-]?\d+)?")
    cells = cells.mask(formula, "'" + cells)
    # Semicolons and tabs too: where a spreadsheet splits on those, the rest of the cell could be a formula.
    return cells.mask(cells.str.contains('[",;\t\r\n]'), '"' + cells.str.replace('"', '""') + '"')
