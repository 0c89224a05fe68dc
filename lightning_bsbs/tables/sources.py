"""Any table that a user has, in memory, in a file or in parts, as a DataFrame indexed by line."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
from pandas.api.types import is_list_like

from lightning_bsbs.errors import UsageError, listed
from lightning_bsbs.tables.files import is_table_file, read_file
from lightning_bsbs.tables.frames import as_frame, by_position, from_columns, from_records, is_frame
from lightning_bsbs.tables.layout import Text
from lightning_bsbs.tables.options import AUTOMATIC, Reading, check_size
from lightning_bsbs.tables.values import is_text


def is_table(source: object) -> bool:
    """Whether `read_table` may read it: it is no array, no dataset and no folder without tables."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        return not path.is_dir() or any(map(is_table_file, _visible(path)))
    if isinstance(source, list | tuple):
        first = source[0] if source else None
        return isinstance(first, Mapping) and not any(getattr(cell, "ndim", 0) for cell in first.values())
    return isinstance(source, Mapping) or is_frame(source)


def read_table(
    source: Any, reading: Reading = AUTOMATIC, *, expect: Sequence[str] = (), text: Text = ()
) -> pd.DataFrame:
    """Read a table. Its index is each row's line in a text file or sheet, and otherwise its position from 1.

    Args:
        source: A file, a folder or pattern of files, a pandas, polars or Arrow table, a dict of columns, one record
            or a list of records. It is left unchanged.
        reading: Options that settle an ambiguous file.
        expect: Column names that help to find the header and the sheet.
        text: Columns of a file that stay as typed, even if they look like numbers. True means all.
    """
    on_disk = isinstance(source, str | os.PathLike)
    frame = _from_path(Path(source).expanduser(), reading, expect, text) if on_disk else _from_memory(source)
    if frame.empty:
        raise UsageError(f"{source if on_disk else f'The {type(source).__name__}'} has no rows of data.")
    return frame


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


def _from_path(path: Path, reading: Reading, expect: Sequence[str], text: Text) -> pd.DataFrame:
    if (files := files_of(path)) == [path]:
        return read_file(path, reading, expect, text)
    if not (files := [file for file in files if file.stat().st_size]):
        raise UsageError(f"{path} has no Parquet, CSV or JSON Lines files.")
    shared = len(os.path.commonpath(files))
    words = {word for file in files for word in re.findall("[a-z]+", str(file)[shared:].lower())}
    if words & {"train", "training"} and words & {"test", "val", "valid", "validation"}:
        raise UsageError(
            f"{path} holds both training and held-out files: {listed(file.name for file in files)}. "
            "Name them apart, with --data.path and --data.val_path or --data.test_path."
        )
    return _joined(files, reading, expect, text)


def _joined(files: list[Path], reading: Reading, expect: Sequence[str], text: Text) -> pd.DataFrame:
    """The parts' rows, one part after the other. A folder named `year=2024` adds that column."""
    parts: dict[Path, pd.DataFrame] = {}
    for file in files:
        part = read_file(file, reading, expect, text)
        for name, value in re.findall(r"([^/=]+)=([^/]*)/", file.as_posix()):
            if unquote(name) not in part:
                part[unquote(name)] = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        if len(part):
            parts[file] = part
            check_size(sum(map(len, parts.values())), part.shape[1])
    if not parts:
        return pd.DataFrame()
    (first, names), *others = ((file, set(part)) for file, part in parts.items())
    for file, own in others:
        if own != names:
            raise UsageError(
                f"{first} and {file} are no parts of one table: only one has {listed(map(repr, sorted(own ^ names)))}. "
                "Name one file, or a pattern such as 'part-*.csv'."
            )
    # Codes such as 007 may look like numbers in one part and not in another.
    mixed = [name for name in names if len({is_text(part[name]) for part in parts.values()}) > 1]
    if text is not True and set(mixed) - set(text):
        return _joined(files, reading, expect, [*text, *mixed])
    frame = by_position(pd.concat(parts.values(), ignore_index=True))
    frame.attrs = parts[first].attrs
    return frame


def _visible(folder: Path) -> Iterator[Path]:
    """Its files at any depth, without hidden ones and markers such as _SUCCESS."""
    for file in folder.rglob("*"):
        if not any(re.match(r"\.|_[^=]*$", name) for name in file.relative_to(folder).parts) and file.is_file():
            yield file


def _natural_order(path: Path) -> str:
    """So that part-2 comes before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())
