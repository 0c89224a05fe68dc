"""What the user may say about a file, and how large it may be."""

import codecs
from dataclasses import dataclass

from lightning_bsbs.errors import UsageError, require

MAX_ROWS = 50_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 1_000_000_000
"""Rows and cells are limited only where a table is held whole."""
MAX_CLASSES = 10_000
CHUNK_CELLS, FEWEST_CHUNK_ROWS = 6_000_000, 20_000
"""The cells in a chunk of a long file, and the fewest rows in one."""


@dataclass(frozen=True)
class Reading:
    """The options that settle an ambiguous file. None leaves each to the file's own evidence.

    Args:
        separator: The character between cells, or `tab`.
        decimal: The decimal mark, a point or a comma.
        header: The line that holds the column names, counted from 1.
        sheet: The name of a workbook's sheet, or its position counted from 1.
        encoding: The text encoding, if it is not UTF-8.
        dayfirst: Whether 01/02/2024 is the first of February.
        fitted: Whether a fitted model reads the rows. Cells that training may settle then stay text.
        dropped: Columns that a fit leaves out, in which a table's parts may therefore differ.
    """

    separator: str | None = None
    decimal: str | None = None
    header: int | None = None
    sheet: str | int | None = None
    encoding: str | None = None
    dayfirst: bool | None = None
    fitted: bool = False
    dropped: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        one = self.separator is None or (len(self.separator) == 1 and self.separator not in '"\r\n')
        require(one, "--data.separator", self.separator, "one character, such as ';', or tab")
        require(self.decimal in (None, ".", ","), "--data.decimal", self.decimal, "'.' or ','")
        require(self.header is None or self.header >= 1, "--data.header", self.header, "a line, counted from 1")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(f"--data.encoding {self.encoding!r} is unknown. Try utf-8, utf-16 or cp1252.") from None


AUTOMATIC = Reading()


def chunk_rows(columns: int) -> int:
    """The number of rows in a chunk of a table with so many columns."""
    return max(FEWEST_CHUNK_ROWS, CHUNK_CELLS // max(1, columns))


def check_size(rows: int, columns: int) -> None:
    """Refuse a table that has too many rows, columns or cells to be held whole."""
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise UsageError(
            f"The table is too large, with {columns:,} columns and at least {rows:,} rows. The limit is "
            f"{MAX_COLUMNS:,} columns, and for a table held whole, {MAX_ROWS:,} rows and {MAX_CELLS:,} cells."
        )
