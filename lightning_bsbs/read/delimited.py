"""Delimited text, which Arrow splits into cells. The first lines tell the separator, header and decimal mark."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.layout import (
    HEADER_WITHIN,
    Header,
    Lines,
    RawChunks,
    Verbatim,
    column_names,
    filled,
    find_header,
    matching_names,
    tidy,
)
from lightning_bsbs.read.reading import Reading, check_size
from lightning_bsbs.read.spelling import holds_versions
from lightning_bsbs.read.values import (
    EITHER_MARK,
    LONG_ID,
    as_mask,
    decimal_marks,
    integers_if_all,
    is_gap,
    matches,
    remember_marks,
)

PACKED = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
HEAD_CHARACTERS, CHUNK_CHARACTERS = 2**20, 2**25
HEAD_ROWS, VERSION_ROWS = 200, 4000
Batches = Iterator[pa.RecordBatch]


class NumberOptions(NamedTuple):
    """Which columns of plain numbers are read as numbers, and with which decimal mark."""

    text: set[str]
    """The columns that stay as typed."""
    decimal: str | None
    settled: bool
    """Whether training has settled the decimal marks. A column that could have either then stays text."""


def read_delimited(path: Path, reading: Reading, expect: Sequence[str], text: Verbatim) -> RawChunks:
    """Read a CSV or TSV file chunk by chunk. The arguments are those of `read_chunks`."""
    head, separators = _head(path, reading), reading.separator
    if declared := re.match(r'"?sep=(.)"? *(?=\n)', head, re.IGNORECASE):
        separators, head = separators or declared[1], head[declared.end() :]
    # The comma comes last, and so loses ties: in a file with another separator it is a decimal mark.
    separators = separators or ";" + "".join(mark for mark in "\t|," if mark in head)
    layouts = [_layout(head, separator, expect, reading.header) for separator in separators]
    _, separator, header, body = max(layouts, key=lambda layout: layout[0])
    header.check(expect, reading.header)
    names = column_names(header.cells)
    check_size(len(body), len(names))
    if not body:
        return
    marks = decimal_marks(pa.array([cell.strip() for cells in body.values() for cell in cells]))
    usual = reading.decimal or (marks[0] if len(marks) == 1 else None)
    decimal, verbatim = usual or ("." if separator == "," else None), matching_names(names, text)
    numbers = NumberOptions(verbatim, decimal, reading.fitted and not reading.decimal)

    line, rest = min(body), ""
    with opened(path, reading) as (stream, share):
        for _ in range(line - 1):
            stream.readline()
        size = CHUNK_CHARACTERS * min(16, 1 + len(names) // 512)
        while chunk := "".join([rest, new := stream.read(size), stream.readline()]):
            chunk += "" if chunk.endswith("\n") else "\n"
            frame, lines, rest = _rows(chunk, separator, header, line, numbers, len(new) < size)
            line += lines
            remember_marks(frame, usual, doubted="," if separator == "," else ".,")
            yield tidy(frame, header, verbatim, reading), share()


@contextmanager
def opened(path: Path, reading: Reading) -> Iterator[tuple[TextIO, Callable[[], float]]]:
    """The file's text, and a function that gives the share of it that has been read."""
    with pa.OSFile(str(path)) as file:
        size, unpacked = file.size(), pa.input_stream(file, PACKED.get(path.suffix.lower()))
        with io.TextIOWrapper(unpacked, reading.encoding or "utf-8-sig") as stream:
            yield stream, lambda: file.tell() / max(size, 1)


def _rows(
    chunk: str, separator: str, header: Header, line: int, numbers: NumberOptions, last: bool
) -> tuple[pd.DataFrame, int, str]:
    """The rows of a chunk that starts on this `line`, how many lines they take, and a last one that goes on later."""
    names = column_names(header.cells)
    if len(names) > 1 and not re.search(f'{re.escape(separator)} +"', chunk[: 2**16]):
        with suppress(pa.ArrowInvalid):
            frame = _frame(batches := [*_split(chunk, separator, names, one_line=True)], numbers)
            return frame.set_axis(frame.index + line), sum(map(len, batches)), ""
    lines, rows, count = [], [], chunk.count("\n")
    for start, row, outline in _records(chunk, separator):
        if _unclosed(outline) and start > 1 and not last:
            count = start - 1
            break
        if row.replace(separator, "").strip():
            lines.append(line + start - 1)
            rows.append(_fitted_to_header(lines[-1], row, outline, separator, header))
    frame = _frame([*_split("".join(rows), separator, names)], numbers)
    return frame.set_axis(np.take([*lines, 0], frame.index)), count, chunk.split("\n", count)[-1]


def _head(path: Path, reading: Reading) -> str:
    with opened(path, reading) as (stream, _):
        start = stream.read(HEAD_CHARACTERS)
    if start.count("\0") > len(start) / 4:
        raise UnicodeError
    lines = start.split("\n")
    if len(start) == HEAD_CHARACTERS and not (lines := lines[:-1]):
        raise UsageError(f"Its first line has over {HEAD_CHARACTERS:,} characters, which is the limit.")
    return "\n".join(lines[: HEAD_ROWS + (reading.header or 0)])


def _layout(head: str, separator: str, expect: Sequence[str], line: int | None) -> tuple[tuple, str, Header, Lines]:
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
    rows: Lines = {start: row[: len(outline)] for (start, _, outline), row in zip(records, cells, strict=True)}
    header = find_header(rows, expect, line)
    body = {start: cells for start, cells in rows.items() if start > header.line}
    fitting = sum(len(cells) == len(header.cells) for cells in list(body.values())[:HEADER_WITHIN])
    return (header.hits, len(header.cells) > 1, fitting - header.line), separator, header, body


def _split(text: str, separator: str, names: list[str], one_line: bool = False) -> Batches:
    """The cells of a text, in which each row needs a cell for each name. Lines of `one_line` are quicker to split."""
    for batch in pa.csv.read_csv(
        pa.BufferReader(text.encode() or b"\n"),
        pa.csv.ReadOptions(block_size=int(np.clip(len(names) * 2**17, 2**21, 2**25)), column_names=names),
        pa.csv.ParseOptions(delimiter=separator, newlines_in_values=not one_line, ignore_empty_lines=False),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(names, "string"), null_values=[""], strings_can_be_null=True),
    ).to_batches():
        contents = (cells.buffers()[2].to_pybytes() for cells in batch.columns)
        if one_line and '"' in text and any(b"\n" in content for content in contents):
            raise pa.ArrowInvalid("A cell spans several lines.")
        yield batch


def _frame(batches: list[pa.RecordBatch], how: NumberOptions) -> pd.DataFrame:
    """The rows that are not empty, by position."""
    text, decimal = how.text, how.decimal
    numbers: dict[str, bytearray] = defaultdict(bytearray)
    words, positions, rows = defaultdict(list), [], 0
    for batch in batches:
        kept = np.full(len(batch), batch.num_columns == 1)
        for cells in batch.columns:
            if not kept.all():
                kept |= as_mask(pc.not_equal(pc.utf8_trim_whitespace(cells), ""))
        positions.append(rows + np.flatnonzero(kept))
        rows += len(batch)
        for name, cells in zip(batch.column_names, (batch if kept.all() else batch.filter(kept)).columns, strict=True):
            values = None if name in text or name in words else _plain_numbers(cells, decimal)
            if values is None or _has_long_ids(cells, values):
                words[name].append(cells)
            else:
                numbers[name] += values.tobytes()
    if numbers.keys() & words.keys():  # a word came late, after cells that were kept only as numbers
        return _frame(batches, how._replace(text=set(words)))
    table = pa.Table.from_batches(batches)

    def stays(name: str, values: np.ndarray) -> bool:
        return _has_either_mark(table[name], decimal) if how.settled else _has_versions(table[name], values)

    if unclear := {name for name, values in numbers.items() if stays(name, np.frombuffer(values))}:
        return _frame(batches, how._replace(text={*words, *unclear}))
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


def _fitted_to_header(line: int, row: str, outline: list[str], separator: str, header: Header) -> str:
    """The row in the header's width. Only blank cells at the end may be spare, or nameless ones absent."""
    width, count = len(header.cells), len(outline)
    if _unclosed(outline):
        raise UsageError(f"Line {line} has a quote that is not closed properly. Is the file cut off?")
    if filled(outline[width:]) or filled(header.cells[count:]):
        cause = "Is the file cut off, or is that line a note?" if count < width else "Does a cell need quotes?"
        raise UsageError(
            f"Line {line} ({row[:60]!r}) has {count} cells, but the header on line {header.line} has {width}. "
            f"{cause} If not, set --data.separator or --data.header."
        )
    return row.rsplit(separator, max(0, count - width))[0] + separator * (width - count) + "\n"


def _words(chunks: list[pa.Array]) -> pd.api.extensions.ExtensionArray:
    """Trimmed text with blanks as gaps, stored once for each different cell if they repeat."""
    cells = pa.chunked_array(chunks)
    if not (trimmed := pc.utf8_trim_whitespace(cells)).equals(cells):
        cells = pc.if_else(pc.equal(trimmed, ""), None, trimmed)
    repeats = 2 * len(chunks[0].unique()) <= len(chunks[0])
    return (cells.dictionary_encode() if repeats else cells).to_pandas().array


def _has_long_ids(cells: pa.Array, values: np.ndarray) -> bool:
    return bool((values >= 1e15).any() and matches(cells, rf" *{LONG_ID} *").any())


def _has_either_mark(cells: pa.ChunkedArray, mark: str | None) -> bool:
    """Whether some number has the `mark`, and in each such it could set off decimals or thousands."""
    for some in (cells[:64], cells):  # the first few mostly tell
        different = pc.utf8_trim_whitespace(some.filter(pc.match_substring(some, mark or ".")).unique())
        either = matches(different, EITHER_MARK)
        if (matches(different, r".*\d[.,]\d.*") & ~either).any():
            return False
    return bool(either.any())


def _has_versions(cells: pa.ChunkedArray, values: np.ndarray) -> bool:
    if len(np.unique(values[:VERSION_ROWS])) > VERSION_ROWS / 2:  # they would repeat
        return False
    different = cells.unique().drop_null()
    return len(different) > pd.Series(values).nunique() and holds_versions(pc.utf8_trim_whitespace(different))


def _plain_numbers(cells: pa.Array, decimal: str | None) -> np.ndarray | None:
    """The cells as float64, or None unless each is a gap or a number with no mark but `decimal`."""
    if decimal != "." and as_mask(pc.match_substring(cells, ".")).any():
        return None
    if decimal == ",":
        cells = pc.replace_substring(cells, ",", ".")
    with suppress(pa.ArrowInvalid):
        return np.asarray(cells.cast(pa.float64()))
    cells = pc.utf8_trim_whitespace(cells)
    with suppress(pa.ArrowInvalid):
        return np.asarray(pc.if_else(is_gap(cells), None, cells).cast(pa.float64()))
    return None
