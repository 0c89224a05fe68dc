"""Delimited text, which Arrow splits into cells. The first lines tell the separator, header and decimal mark."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lightning_bsbs.errors import UsageError
from lightning_bsbs.tables.layout import (
    HEADER_WITHIN,
    Header,
    Rows,
    Text,
    among,
    column_names,
    filled,
    find_header,
    tidy,
)
from lightning_bsbs.tables.options import Reading, check_size
from lightning_bsbs.tables.values import (
    LONG_ID,
    decimal_marks,
    integers_if_all,
    is_gap,
    marked,
    matches,
    remember_marks,
)

HEAD_CHARACTERS = 2**20
HEAD_ROWS = 200
Batches = Iterator[pa.RecordBatch]


def read_delimited(path: Path, reading: Reading, expect: Sequence[str], text: Text) -> pd.DataFrame:
    head, separators = _head(path, reading), reading.separator
    if declared := re.match(r'"?sep=(.)"? *(?=\n)', head, re.IGNORECASE):
        separators, head = separators or declared[1], head[declared.end() :]
    # The comma comes last, and so loses ties: in a file with another separator it is a decimal mark.
    separators = separators or ";" + "".join(mark for mark in "\t|," if mark in head)
    layouts = [_layout(head, separator, expect, reading.header) for separator in separators]
    _, separator, header, body = max(layouts, key=lambda layout: layout[0])
    header.check(expect, reading.header)
    names = column_names(header.cells)
    check_size(path.stat().st_size * len(body) // len(head) // 2, len(names))  # halved: later lines may be longer
    if not body:
        return pd.DataFrame()
    marks = decimal_marks(pa.array([cell.strip() for cells in body.values() for cell in cells]))
    usual = reading.decimal or (marks[0] if len(marks) == 1 else None)
    decimal, verbatim = usual or ("." if separator == "," else None), among(names, text)

    frame, first = None, min(body)
    if len(names) > 1 and not re.search(f'{re.escape(separator)} +"', _text(path, reading, 2**16)):
        with suppress(pa.ArrowInvalid):
            frame = _frame(partial(_split, path, separator, names, first - 1, reading.encoding), verbatim, decimal)
            frame.index += first
    if frame is None:
        lines, rows = zip(*_mended(_text(path, reading), separator, header), (0, ""), strict=True)
        frame = _frame(partial(_split, "".join(rows), separator, names), verbatim, decimal)
        frame.index = np.take(lines, frame.index)
    remember_marks(frame, usual, doubted="," if separator == "," else ".,")
    return tidy(frame, header, verbatim, reading.decimal)


def _text(path: Path, reading: Reading, size: int = -1) -> str:
    with io.TextIOWrapper(pa.input_stream(path), reading.encoding or "utf-8-sig") as stream:
        return stream.read(size)


def _head(path: Path, reading: Reading) -> str:
    start = _text(path, reading, HEAD_CHARACTERS)
    if start.count("\0") > len(start) / 4:
        raise UnicodeError
    lines = start.split("\n")
    if len(start) == HEAD_CHARACTERS and not (lines := lines[:-1]):
        raise UsageError(f"Its first line has over {HEAD_CHARACTERS:,} characters, which is the limit.")
    return "\n".join(lines[: HEAD_ROWS + (reading.header or 0)])


def _layout(head: str, separator: str, expect: Sequence[str], line: int | None) -> tuple[tuple, str, Header, Rows]:
    """How well the first lines fit a separator, with the header and rows that it gives."""
    records = list(_records(head, separator))
    width = max(len(outline) for _, _, outline in records)
    padded = "".join(
        (separator.join(outline).replace('"', "") if _unclosed(outline) else text)
        + separator * (width - len(outline))
        + "\n"
        for _, text, outline in records
    )
    table = pa.Table.from_batches(_split(padded, separator, list(map(str, range(width)))))
    cells = zip(*(column.fill_null("").to_pylist() for column in table.columns), strict=True)
    rows: Rows = {start: row[: len(outline)] for (start, _, outline), row in zip(records, cells, strict=True)}
    header = find_header(rows, expect, line)
    body = {start: cells for start, cells in rows.items() if start > header.line}
    fitting = sum(len(cells) == len(header.cells) for cells in list(body.values())[:HEADER_WITHIN])
    return (header.hits, len(header.cells) > 1, fitting - header.line), separator, header, body


def _split(source: Path | str, separator: str, names: list[str], skip: int = 0, encoding: str | None = None) -> Batches:
    """The cells of a text, or of a file with one row on each line. Each row needs a cell for each name."""
    is_text, block = isinstance(source, str), int(np.clip(len(names) * 2**16, 2**20, 2**25))
    for batch in pa.csv.open_csv(
        pa.BufferReader(source.encode() or b"\n") if isinstance(source, str) else source,
        pa.csv.ReadOptions(block_size=block, skip_rows=skip, column_names=names, encoding=encoding or "utf8"),
        pa.csv.ParseOptions(delimiter=separator, newlines_in_values=is_text, ignore_empty_lines=False),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(names, "string"), null_values=[""], strings_can_be_null=True),
    ):
        contents = (cells.buffers()[2].to_pybytes() for cells in batch.columns)
        if not is_text and any(b"\n" in content or b"\r" in content for content in contents):
            raise pa.ArrowInvalid("A cell spans several lines.")
        yield batch


def _frame(batches: Callable[[], Batches], text: set[str], decimal: str | None) -> pd.DataFrame:
    """The rows that are not empty, by position. Numbers are parsed batch by batch, so their text is never held."""
    numbers: dict[str, bytearray] = defaultdict(bytearray)
    words, positions, rows = defaultdict(list), [], 0
    for batch in batches():
        kept = np.full(len(batch), batch.num_columns == 1)
        for cells in batch.columns:
            if not kept.all():
                kept |= marked(pc.not_equal(pc.utf8_trim_whitespace(cells), ""))
        positions.append(rows + np.flatnonzero(kept))
        check_size(rows := rows + len(batch), batch.num_columns)
        for name, cells in zip(batch.column_names, (batch if kept.all() else batch.filter(kept)).columns, strict=True):
            values = None if name in text or name in words else _plain_numbers(cells, decimal)
            if values is None or _has_long_ids(cells, values):
                words[name].append(cells)
            else:
                numbers[name] += values.tobytes()
    if numbers.keys() & words.keys():  # a word came late, after cells that were kept only as numbers
        return _frame(batches, set(words), decimal)
    columns = {name: integers_if_all(np.frombuffer(numbers.pop(name))) for name in list(numbers)}
    columns |= {name: _words(words.pop(name)) for name in list(words)}
    return pd.DataFrame({name: columns[name] for name in batch.column_names}, np.concatenate(positions), copy=False)


def _records(text: str, separator: str) -> Iterator[tuple[int, str, list[str]]]:
    """Each row's first line, its text without spaces around quotes, and an outline of it with quoted cells masked."""
    inside, line = f"[^{re.escape(separator)}\n]", 1
    quoted = re.compile(f'(?<!{inside}) *("[^"]*(?:""[^"]*)*") *(?!{inside})')
    for row in re.finditer(f'((?:{quoted.pattern}|[^"\n]+|")*)\n', quoted.sub(r"\1", text.removesuffix("\n")) + "\n"):
        outline = quoted.sub(lambda cell: "x" * (len(cell[0]) > 2), row[1]) if '"' in row[1] else row[1]
        yield line, row[1], outline.split(separator)
        line += row[0].count("\n")


def _unclosed(outline: list[str]) -> bool:
    return any(cell.lstrip().startswith('"') for cell in outline if '"' in cell)


def _mended(text: str, separator: str, header: Header) -> Iterator[tuple[int, str]]:
    """The rows below the header, in its width. Only blank cells at the end may be spare, or nameless ones absent."""
    width = len(header.cells)
    for line, row, outline in _records(text, separator):
        count = len(outline)
        if line <= header.line or not row.replace(separator, "").strip():
            continue
        if _unclosed(outline):
            raise UsageError(f"Line {line} has a quote that is not closed properly. Is the file cut off?")
        if filled(outline[width:]) or filled(header.cells[count:]):
            cause = "Is the file cut off, or is that line a note?" if count < width else "Does a cell need quotes?"
            raise UsageError(
                f"Line {line} ({row[:60]!r}) has {count} cells, but the header on line {header.line} has {width}. "
                f"{cause} If not, set --data.separator or --data.header."
            )
        yield line, row.rsplit(separator, max(0, count - width))[0] + separator * (width - count) + "\n"


def _words(chunks: list[pa.Array]) -> pd.api.extensions.ExtensionArray:
    """Trimmed text with blanks as gaps, stored once for each different cell if they repeat."""
    cells = pa.chunked_array(chunks)
    if not (trimmed := pc.utf8_trim_whitespace(cells)).equals(cells):
        cells = pc.if_else(pc.equal(trimmed, ""), None, trimmed)
    repeats = 2 * len(chunks[0].unique()) <= len(chunks[0])
    return (cells.dictionary_encode() if repeats else cells).to_pandas().array


def _has_long_ids(cells: pa.Array, values: np.ndarray) -> bool:
    return bool((values >= 1e15).any() and matches(cells, rf" *{LONG_ID} *").any())


def _plain_numbers(cells: pa.Array, decimal: str | None) -> np.ndarray | None:
    """The cells as float64, or None unless each is a gap or a number with no mark but `decimal`."""
    if decimal != "." and marked(pc.match_substring(cells, ".")).any():
        return None
    if decimal == ",":
        cells = pc.replace_substring(cells, ",", ".")
    with suppress(pa.ArrowInvalid):
        return np.asarray(cells.cast(pa.float64()))
    cells = pc.utf8_trim_whitespace(cells)
    with suppress(pa.ArrowInvalid):
        return np.asarray(pc.if_else(is_gap(cells), None, cells).cast(pa.float64()))
    return None
