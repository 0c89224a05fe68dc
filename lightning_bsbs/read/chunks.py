"""Reading any table that a user has, in memory, in a file or in parts, as chunks of rows indexed by line."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import inf
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from lightning_bsbs.errors import NoRows, UsageError, listed
from lightning_bsbs.read.files import is_table_file, read_file
from lightning_bsbs.read.frames import as_frame, by_position, from_columns, from_records, is_frame, joined
from lightning_bsbs.read.layout import RawChunks, Verbatim
from lightning_bsbs.read.reading import AUTOMATIC, FEWEST_CHUNK_ROWS, Reading, check_size, chunk_rows
from lightning_bsbs.read.values import has_string_dtype
from lightning_bsbs.support.prefetch import prefetched

LAKEHOUSE_FORMATS = {
    "a Delta": ("_delta_log", "deltalake's DeltaTable(path).to_pandas() or with Spark"),
    "an Iceberg": ("metadata/*.metadata.json", "pyiceberg's table.scan().to_pandas() or with Spark"),
    "a Hudi": (".hoodie", "Spark's read.format('hudi')"),
}
"""For each format whose log says which rows count, what identifies its folder and what can read it."""
Unused = Callable[[str], bool]
"""Tells by its name whether a column is left out of the fit."""


def is_tabular(source: object) -> bool:
    """Whether `read_chunks` may read the source: it is no array, no dataset and no folder without tables."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        return not path.is_dir() or any(map(is_table_file, _visible(path)))
    if isinstance(source, list | tuple):
        first = source[0] if source else None
        return isinstance(first, Mapping) and not any(getattr(cell, "ndim", 0) for cell in first.values())
    return isinstance(source, Mapping) or is_frame(source)


class Chunk(NamedTuple):
    """Consecutive rows of a table. A long table is read as several chunks, and a short one as one."""

    frame: pd.DataFrame
    done: float
    """The share of the table that has been read."""
    alone: bool = False
    """Whether it is the whole table."""


def read_chunks(
    source: Any,
    reading: Reading = AUTOMATIC,
    *,
    expect: Sequence[str] = (),
    text: Verbatim = (),
    unused: Unused = lambda name: False,
) -> Iterator[Chunk]:
    """Read a table, chunk by chunk. The index is each row's line in a text file or sheet, else its position from 1.

    Args:
        source: A file, a folder or pattern of files, a pandas, polars or Arrow table, a dict of columns, one record
            or a list of records. It is left unchanged.
        reading: Options that settle an ambiguous file.
        expect: Column names that help to find the header and the sheet.
        text: Columns of a file that stay as typed, even if they look like numbers. True means all.
        unused: Tells the columns that only some of the parts need have.
    """
    if not isinstance(source, str | os.PathLike):
        if (frame := _from_memory(source)).empty:
            raise NoRows(f"The {type(source).__name__} has no rows of data.")
        yield Chunk(frame, 1, True)
        return
    groups = prefetched(_gathered(_raw_chunks(Path(source).expanduser(), reading, expect, text, unused)))
    if not (first := next(groups, None)):
        raise NoRows(f"{source} has no rows of data.")
    # Codes such as 007 may look like numbers in one raw chunk and not in another.
    raw_chunks = first[0]
    mixed = {
        name for name in raw_chunks[0] if len({has_string_dtype(raw[name]) for raw in raw_chunks if name in raw}) > 1
    }
    if text is not True and mixed - set(text):
        yield from read_chunks(source, reading, expect=expect, text=[*text, *mixed], unused=unused)
        return
    yield Chunk(joined(raw_chunks), min(first[1], 1), first[1] == inf)
    del first, raw_chunks
    yield from (Chunk(joined(raw_chunks), min(done, 1)) for raw_chunks, done in groups)


def within_size_limit(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Pass the chunks on, and refuse the table as soon as it shows that it would not fit into memory.

    Its length is guessed at half of what the share read suggests, since later lines may be longer.
    """
    rows = 0
    for chunk in chunks:
        rows += len(chunk.frame)
        check_size(max(rows, int(rows / chunk.done / 2)), chunk.frame.shape[1])
        yield chunk


def _gathered(raw_chunks: RawChunks) -> Iterator[tuple[list[pd.DataFrame], float]]:
    """The raw chunks that make up each chunk, and the share read, which is infinite for the last.

    Only a whole table makes a very short chunk.
    """
    full: list[pd.DataFrame] = []
    following: list[pd.DataFrame] = []
    reached = 0.0
    for frame, done in (raw for raw in raw_chunks if not raw[0].empty):
        if 2 * sum(map(len, full)) < chunk_rows(frame.shape[1]):
            full, reached = [*full, frame], done
            continue
        following.append(frame)
        if 2 * sum(map(len, following)) >= FEWEST_CHUNK_ROWS:
            yield full, reached
            full, following, reached = following, [], done
    if full:
        yield full + following, inf


def _from_memory(source: Any) -> pd.DataFrame:
    if is_frame(source):
        return by_position(as_frame(source))
    if isinstance(source, Mapping):
        columns = all(is_list_like(cells) and not isinstance(cells, Mapping) for cells in source.values())
        return from_columns(source) if columns else from_records({1: source})
    if isinstance(source, list | tuple):
        return from_records(dict(enumerate(source, 1)))
    raise UsageError(
        "A table is a path, a pandas, polars or Arrow table, a dict or a list of records. "
        f"Got a {type(source).__name__}."
    )


def files_of(path: Path) -> list[Path]:
    """The parts in a folder, the matches of a pattern, or else just the path."""
    if path.is_dir():
        return sorted(filter(is_table_file, _visible(path)), key=_natural_order)
    if path.exists() or not re.search(r"[*?[]", str(path)):
        return [path]
    matched = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207, as the pattern may be absolute
    return sorted((file for file in matched if file.is_file() and file.name[0] != "_"), key=_natural_order)


def _raw_chunks(path: Path, reading: Reading, expect: Sequence[str], text: Verbatim, unused: Unused) -> RawChunks:
    if (files := files_of(path)) == [path]:
        return read_file(path, reading, expect, text)
    _refuse_lakehouse(files)
    if not (files := [file for file in files if file.stat().st_size]):
        raise UsageError(f"{path} has no Parquet, CSV or JSON Lines files.")
    shared = len(os.path.commonpath(files))
    words = {word for file in files for word in re.findall("[a-z]+", str(file)[shared:].lower())}
    if words & {"train", "training"} and words & {"test", "val", "valid", "validation"}:
        raise UsageError(
            f"{path} holds both training and held-out files: {listed(file.name for file in files)}. "
            "Name them apart, with --data.path and --data.val_path or --data.test_path."
        )
    return _parts(files, reading, expect, text, unused)


def _refuse_lakehouse(files: list[Path]) -> None:
    """Refuse a Delta, Iceberg or Hudi table. Its files keep replaced and deleted rows, and only its log says which."""
    for folder in dict.fromkeys(folder for file in files for folder in file.absolute().parents):
        for kind, (log, reader) in LAKEHOUSE_FORMATS.items():
            if any(folder.glob(log)):
                raise UsageError(
                    f"{folder} is {kind} table, whose files also hold rows that were deleted or replaced. "
                    f"Save its current rows as Parquet, with {reader}."
                )


def _parts(files: list[Path], reading: Reading, expect: Sequence[str], text: Verbatim, unused: Unused) -> RawChunks:
    """The parts' rows, one part after the other. A folder named `year=2024` adds that column."""
    sizes, rows = np.array([file.stat().st_size for file in files]), 0
    first: tuple[Path, pd.Index] | None = None
    for file, before, size in zip(files, (sizes.cumsum() - sizes) / sizes.sum(), sizes / sizes.sum(), strict=True):
        for part, done in (raw for raw in read_file(file, reading, expect, text) if len(raw[0])):
            for name, value in re.findall(r"([^/=]+)=([^/]*)/", file.as_posix()):
                if unquote(name) not in part:
                    part[unquote(name)] = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            first = first or (file, part.columns)
            if odd := sorted(name for name in set(part) ^ set(first[1]) if not unused(name)):
                raise UsageError(
                    f"{first[0]} and {file} are no parts of one table: only one has {listed(map(repr, odd))}. "
                    "Name one file or a pattern such as 'part-*.csv', or in training name such columns in --data.drop."
                )
            first = first[0], first[1].union(part.columns, sort=False)
            yield by_position(part.reindex(columns=first[1]), rows), before + size * done
            rows += len(part)


def _visible(folder: Path) -> Iterator[Path]:
    """The folder's files at any depth, without hidden ones and markers such as _SUCCESS."""
    for file in folder.rglob("*"):
        if not any(re.match(r"\.|_[^=]*$", name) for name in file.relative_to(folder).parts) and file.is_file():
            yield file


def _natural_order(path: Path) -> str:
    """A sort key that puts part-2 before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())
