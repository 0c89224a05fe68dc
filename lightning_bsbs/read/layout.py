"""Where a table's header is, and what its columns are called."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import median_high
from typing import Literal, NamedTuple

import pandas as pd

from lightning_bsbs.errors import UsageError, all_or_refuse, suggest
from lightning_bsbs.read.cells import readable_text
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.spelling import holds_versions
from lightning_bsbs.read.values import (
    distinct,
    has_string_dtype,
    holds_long_ids,
    integers_if_all,
    is_number,
    parse_numbers,
    share_of_numbers,
    shown_mark,
    signs_in,
)

HEADER_WITHIN = 50
Verbatim = Sequence[str] | Literal[True]  # the columns that stay as typed, or all
RawChunks = Iterator[tuple[pd.DataFrame, float]]  # frames as a file's reader cuts them, each with the share read
Lines = dict[int, Sequence]  # the cells on each line


class Header(NamedTuple):
    """The row of column names, and how many of the expected ones it holds."""

    line: int
    cells: list[str]
    hits: int

    def check(self, expect: Sequence[str], given: int | None) -> None:
        """Refuse a header that looks like data and has no expected name, unless the user has `given` its line."""
        if expect and not given and not self.hits and 3 * sum(map(is_number, self.cells)) > len(self.cells):
            raise UsageError(
                f"No line names the column {expect[0]!r}, and line {self.line} looks like data. Add a line of column "
                f"names, or point to it with --data.header. {suggest(expect[0], self.cells)}"
            )


def name_key(name: object) -> str:
    """A column's name without case, spaces and underscores, for matching."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def find_column(names: Collection[str], name: str, option: str, kind: str = "column") -> str:
    """Which of a table's `names` the user gave with `option`, whatever its case and spaces."""
    matches = [name] if name in names else sorted(matching_names(names, [name]), reverse=True)
    if not matches:
        raise UsageError(f"{option}: the table has no {kind} {name!r}. {suggest(name, names)}")
    if len(matches) > 1:
        raise UsageError(f"{option}: {name!r} could be {' or '.join(map(repr, matches))}. Spell it exactly.")
    return matches[0]


def matching_names(names: Collection[str], wanted: Verbatim) -> set[str]:
    """The `names` that match a `wanted` one, whatever their case and spaces."""
    keys = set(map(name_key, names if wanted is True else wanted))
    return {name for name in names if name_key(name) in keys}


def column_names(cells: Iterable[object]) -> list[str]:
    """Distinct names. Blank and repeated ones are filled in as pandas does, so a file and its DataFrame agree."""
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, cell in enumerate(cells):
        name = stem = readable_text(str(cell)).strip() or f"Unnamed: {position}"
        while name in names:
            repeats[stem] += 1
            name = f"{stem}.{repeats[stem]}"
        names[name] = None
    return list(names)


def filled(cells: Sequence) -> list[str]:
    """The cells that are not blank, as trimmed text."""
    return [text for cell in cells if (text := str(cell).strip())]


def find_header(head: Lines, expect: Sequence[str], line: int | None) -> Header:
    """The row at `line`, else the one with most of the expected names, else the first that spans the table."""
    lines = [at for at, cells in head.items() if at >= (line or 1) and filled(cells)][:HEADER_WITHIN]
    if line and line not in lines:
        raise UsageError(f"--data.header is {line}, but that line is empty or past the end of the file.")
    if not lines:
        raise UsageError("The file is empty.")
    texts = [filled(head[at]) for at in lines]
    wanted = set(map(name_key, expect))
    hits = [len(wanted.intersection(map(name_key, cells))) for cells in texts]
    best = 0
    if not line:
        numeric = [any(map(is_number, cells)) for cells in texts]
        width = median_high(map(len, texts))
        best = next(i for i, cells in enumerate(texts) if 2 * len(cells) > width)
        if numeric[best + 1 : best + 3] == [False, True] and len(texts[best]) < len(texts[best + 1]):
            best += 1  # the row above only groups the columns
        # A single hit beside numbers is more likely a label that is spelled like the target.
        named = [i for i in range(len(lines)) if hits[i] > numeric[i] or (hits[i] and i <= best)]
        best = max(named, key=lambda i: (hits[i], 2 * len(texts[i]) > width), default=best)
    return Header(lines[best], [str(cell).strip() for cell in head[lines[best]]], hits[best])


def tidy(frame: pd.DataFrame, header: Header, text: Collection[str], reading: Reading) -> pd.DataFrame:
    """A file's table without its nameless empty columns, and with numbers for text that `parse_numbers` reads.

    The table remembers how those numbers were written. For a fitted model they stay text.
    """
    nameless = [name for name, cell in zip(frame, header.cells, strict=True) if not cell]
    frame = frame.drop(columns=[name for name in nameless if frame[name].isna().all()])
    if len(frame) > 2 and (last := frame.iloc[-1].dropna()).size:
        name, cell = next(iter(last.items()))
        if re.fullmatch(r"(?i)(grand )?(totals?|sum):?", str(cell)) and (frame[name] == cell).sum() == 1:
            raise UsageError(
                f"Line {frame.index[-1]} starts with {cell!r}: delete it if it holds totals, else move it up."
            )

    def convert(name: str) -> None:
        if has_string_dtype(column := frame[name]) and share_of_numbers(column) == 1 and not holds_long_ids(column):
            parsed, cells = parse_numbers(column, reading.decimal), distinct(column)[1]
            if not (parsed.strays.any() or holds_versions(cells)):
                mark, signs = shown_mark(column), signs_in(cells)
                if signs or mark not in (None, frame.attrs["marks"]["usual"]):
                    written[name] = {"mark": mark, "signs": signs}
                frame[name] = integers_if_all(parsed.values)

    written: dict[str, dict[str, str | None]] = {}
    all_or_refuse(convert, [name for name in frame if name not in text and not reading.fitted])
    frame.attrs["written"] = written
    return frame
