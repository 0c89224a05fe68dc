"""Tables on disk, never half written: Parquet, or CSV that is safe to open in a spreadsheet."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.files import JSON_LINES, PARQUET, REFUSED, WORKBOOKS, format_of
from lightning_bsbs.support.atomic import replacing

BATCH_CELLS = 500_000


def check_writable(path: str | os.PathLike) -> None:
    """Refuses a path that cannot take a table, which lets a command do so before its work."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise UsageError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    if format_of(path) in {".zip", *JSON_LINES, *WORKBOOKS, *REFUSED}:
        raise UsageError(f"Cannot write {path}: name a .csv or a .parquet file.")


def write_table(frame: pd.DataFrame, path: str | os.PathLike) -> None:
    """Write one frame, without its index: as Parquet if the suffix says so, and else as CSV."""
    write_chunks([frame], path)


def write_chunks(frames: Iterable[pd.DataFrame], path: str | os.PathLike) -> None:
    """Write the frames as they come, without their index: as Parquet if the suffix says so, and else as CSV.

    They go to a file without a name first, of which nothing is left if the run is killed.
    """
    check_writable(path := Path(path))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path.parent) as spool:
            (_write_parquet if path.suffix.lower() in PARQUET else _write_csv)(iter(frames), spool)
            spool.seek(0)
            with replacing(path) as draft, pa.output_stream(draft) as stream:
                shutil.copyfileobj(spool, stream, 2**22)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {os.strerror(error.errno) if error.errno else error}.") from None


def _write_parquet(frames: Iterator[pd.DataFrame], file: IO[bytes]) -> None:
    tables = (pa.table([_array(column) for _, column in frame.items()], list(map(str, frame))) for frame in frames)
    first = next(tables)
    schema = pa.schema(field.with_type(_roomy(field.type)) for field in first.schema)
    with pa.parquet.ParquetWriter(file, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(pa.table(list(map(_cast, table.columns, schema, strict=True)), schema=schema))


def _cast(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    try:
        return column.cast(field.type)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        raise UsageError(
            f"Column {field.name!r} starts as {field.type} and goes on as {column.type}, which Parquet cannot hold. "
            "Write CSV, or do not carry it through."
        ) from None


def _roomy(kind: pa.DataType) -> pa.DataType:
    """A type that later chunks fit too: they may have more categories than the first, or text where that is empty."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    return pa.string() if pa.types.is_null(kind) else kind


def _array(column: pd.Series) -> pa.Array:
    """The column as an Arrow array. One of no single type, such as a sheet's numbers and words, becomes text."""
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException, OverflowError:
        return pa.array(column.map(str, na_action="ignore"), from_pandas=True)


def _write_csv(frames: Iterator[pd.DataFrame], file: IO[bytes]) -> None:
    """Write the frames as CSV. Text that a spreadsheet would evaluate gets a leading apostrophe."""
    first = next(frames)
    file.write(f"{','.join(_cells(pd.Series([str(name) for name in first.columns])))}\n".encode())
    step = max(1, BATCH_CELLS // first.shape[1])
    for frame in chain([first], frames):
        for start in range(0, len(frame), step):
            lines, *others = (_cells(column) for _, column in frame.iloc[start : start + step].items())
            for cells in others:
                lines = lines + "," + cells
            file.write(("\n".join(lines.replace("", '""').tolist()) + "\n").encode())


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
