"""From cells as people spell them to numbers and dates. Each distinct cell is parsed once."""

import re
from collections.abc import Iterable
from numbers import Number
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_datetime64_any_dtype, is_list_like, is_numeric_dtype
from pyarrow.compute import replace_substring_regex as replace

from lightning_bsbs.errors import UsageError
from lightning_bsbs.portable.text import BLANKS, NULLS
from lightning_bsbs.read.reading import AUTOMATIC, Reading

GAPS = sorted(BLANKS | NULLS | {"none", "nat", "n.a.", "missing", "unknown", "-", "--", "\N{EM DASH}", "."})

_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_NUMBER = {
    mark: rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d\d\d?)*[{other}{_SPACES}]\d\d\d)(?:[{mark}]\d*)?"
    rf"|[{mark}]\d+)(?:e[+-]?\d+)?|[+-]?inf(?:inity)?"
    for mark, other in (".,", ",.")
}
EITHER_MARK = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
SIGNS = "$€£¥₹%"
FEW_NUMBERS = 10
"""Up to so many different numbers, among words, are categories."""
LONG_ID = r"\d{16,}"
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b"
EARLIEST_YEAR = 69
"""Years of two digits from this one on lie before 2000, unless their column shows otherwise."""
# With points, day and month need two digits too, or 1.2.10 would be a date.
_SHORT_YEAR = r"^(\d\d?[-/]\d\d?[-/]|\d\d\.\d\d\.)({})( .*)?$"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?(?:[T ].*)?|(?:19|20)\d\d-\d\d"
    rf"|(?:[A-Za-z]+,? )?(?:\d\d?\.?[ -]{_MONTH}[ -]\d\d(?:\d\d)?"
    rf"|{_MONTH}[ -](?:\d\d?,? )?\d{{4}})(?:,? .*)?"
)
# The last form reads them all, but twenty times more slowly.
_DATE_FORMS = ["ISO8601", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "mixed"]
_ZONED = r"(:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?) ?(?:Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?)$"


class Parsed(NamedTuple):
    """A column's values, which of its cells are neither a value nor a gap, and the order of day and month."""

    values: np.ndarray
    strays: np.ndarray
    dayfirst: bool | None = None
    offsets: np.ndarray | None = None
    """For dates of which some name a zone, how far each one's clock is ahead of UTC. NaT where it names none."""

    @property
    def share(self) -> float:
        """The share of values among the cells that are not gaps."""
        values = pd.notna(self.values).sum()
        return float(values / max(1, values + self.strays.sum()))

    def checked(self, column: pd.Series) -> np.ndarray:
        """The values, unless some cell is neither a value nor a gap."""
        if count := self.strays.sum():
            kind, option = ("date", "dayfirst") if self.values.dtype.kind == "M" else ("number", "decimal")
            more = f" (nor are {count - 1:,} more)" if count > 1 else ""
            raise UsageError(
                f"{cite(column, self.strays)}, which is not a {kind}{more}. "
                f"Correct or empty the cell, or check --data.{option}."
            )
        return self.values


def cite(column: pd.Series, rows: np.ndarray) -> str:
    """The start of a message that names the line, content and column of the first cell in the mask `rows`."""
    row = int(rows.argmax())
    return f"Line {column.index[row]} has {str(column.iloc[row]).strip()[:60]!r} in column {column.name!r}"


def sample(column: pd.Series, size: int = 2000) -> pd.Series:
    """Rows from all over the column."""
    return column.iloc[:: max(1, len(column) // size)]


def distinct(column: pd.Series) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the distinct cells, and the cells as text. An empty one comes last, at position -1."""
    try:
        codes, cells = pd.factorize(column)
        plain = cells.to_numpy() if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iu" else None
        text = pa.table({"cells": pd.Series(cells).astype(str) if plain is None else plain})[0].cast(pa.string())
        return codes, pc.utf8_trim_whitespace(pa.concat_arrays([*text.chunks, pa.array([""])]))
    except TypeError, NotImplementedError, UnicodeError:
        raise UsageError(f"Column {column.name!r} holds lists or bytes. Name it in --data.drop.") from None


def as_mask(flags: pa.Array) -> np.ndarray:
    """Arrow's booleans as a NumPy mask, with False for null."""
    return np.asarray(flags.fill_null(False))


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    """A mask of the cells that match the pattern from start to end."""
    return as_mask(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def is_gap(cells: pa.Array, gaps: Iterable[str] = GAPS) -> np.ndarray:
    """A mask of the cells that stand for a missing value."""
    return as_mask(pc.is_in(pc.utf8_lower(cells), pa.array(list(gaps))))


def _bare(cells: pa.Array) -> pa.Array:
    """Cells without currency and percent signs, and with plain digits and a plain minus in front."""
    if (wide := matches(cells, ".*[\N{FULLWIDTH DIGIT ZERO}-\N{FULLWIDTH DIGIT NINE}].*")).any():
        cells = pc.if_else(wide, pc.utf8_normalize(cells, "NFKC"), cells)
    cells = replace(pc.utf8_lower(cells), f"[{_SPACES}]?(?:[{SIGNS}]|(?:us|[acr])[$])[{_SPACES}]?", "")
    return replace(replace(cells, "\N{MINUS SIGN}", "-"), r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")


def is_number(cell: object) -> bool:
    """Whether one cell is a number, with either decimal mark."""
    return any(re.fullmatch(pattern, str(cell).strip().lower()) for pattern in _NUMBER.values())


def decimal_marks(cells: pa.Array) -> list[str]:
    """The decimal marks that some cell needs in order to be a number, the more needed first."""
    bare = _bare(cells)
    point, comma = (matches(bare, pattern) for pattern in _NUMBER.values())
    needed = {".": (point & ~comma).sum(), ",": (comma & ~point).sum()}
    return [mark for mark in sorted(needed, key=lambda mark: -needed[mark]) if needed[mark]]


def shown_mark(column: pd.Series) -> str | None:
    """The decimal mark that the column needs, or needed before its file's reader made numbers of it."""
    if has_string_dtype(column):
        typed = column[[isinstance(cell, str) for cell in column]] if column.dtype == object else column
        return next(iter(decimal_marks(replace(distinct(typed)[1], r"(\d) ?[A-Za-z°].*", r"\1"))), None)
    if column.dtype.kind != "f":
        return None
    own = column.attrs.get("written", {}).get(column.name, {}).get("mark")
    return own or (column.attrs.get("marks", {}).get("usual") if (column % 1 > 0).any() else None)


def remember_marks(frame: pd.DataFrame, usual: str | None, doubted: str) -> None:
    """Let a file's columns know its decimal mark, and which marks are in doubt, for when they are parsed later."""
    frame.attrs["marks"] = {"usual": usual, "doubted": doubted}


def signs_in(cells: pa.Array) -> str:
    """The currency and percent signs that some cell has."""
    signed = cells.filter(matches(cells, f".*[{SIGNS}].*"))
    return "".join(sign for sign in SIGNS if len(signed) and as_mask(pc.match_substring(signed, sign)).any())


def parse_numbers(column: pd.Series, decimal: str | None, *, usual: str | None = None, trained: str = "") -> Parsed:
    """Read by the `decimal` mark, else by the one that the column needs, else as in training, else by its file's.

    With none of these and no `usual` mark, a number such as 1,234 is refused if its file leaves that mark in doubt.

    Args:
        trained: The column's decimal mark in training, and then its mark of thousands if that is known too.
    """
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return Parsed(np.asarray(column.array, np.float64), np.zeros(len(column), bool))
    marks = column.attrs.get("marks", {})
    usual, doubted = marks.get("usual") or usual, marks.get("doubted", ",")
    if len(trained) == 2:
        usual = trained[0]
    elif trained:
        usual, doubted = None if usual == "." else usual, ","
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if is_numeric_dtype(column):
        return Parsed(column.to_numpy(np.float64, na_value=np.nan), np.zeros(len(column), bool))
    if column.dtype == object and (typed := np.array([isinstance(cell, Number) for cell in column], bool)).any():
        parsed = parse_numbers(column.mask(typed, "").astype(str), decimal, usual=usual, trained=trained)
        parsed.values[typed] = column[typed].to_numpy(np.float64)
        return parsed
    codes, cells = distinct(column)
    settled = decimal or next(iter(decimal_marks(cells)), usual)
    mark, bare = settled or ".", _bare(cells)
    valid = matches(bare, _NUMBER[mark])
    strays = (~valid & ~is_gap(cells))[codes]
    if not settled and (valid.sum() > FEW_NUMBERS or not strays.any()):
        unclear = (matches(bare, EITHER_MARK) & matches(bare, f".*[{doubted}].*"))[codes]
        if unclear.any():
            raise UsageError(
                f"{cite(column, unclear)}, where the mark could set off decimals or thousands. "
                "Name the file's decimal mark with --data.decimal . or --data.decimal ,"
            )
    plain = replace(replace(bare, f"[{'.,'.replace(mark, '')}{_SPACES}]", ""), ",", ".")
    values = np.asarray(pc.if_else(valid, plain, None).cast(pa.float64()))
    return Parsed(np.where(matches(cells, ".*%"), values / 100, values)[codes], strays)


def parse_dates(
    column: pd.Series, dayfirst: bool | None, *, usual: bool | None = None, earliest: int = EARLIEST_YEAR
) -> Parsed:
    """Read as UTC, in the `dayfirst` order, else in the one that the column needs, else in the `usual` one."""
    if is_datetime64_any_dtype(column):
        values = _utc(column)
        offsets = None if column.dt.tz is None else _utc(column.dt.tz_localize(None)) - values
        return Parsed(values, np.zeros(len(column), bool), offsets=offsets)
    codes, cells = distinct(column)
    text = replace(cells, _SHORT_YEAR.format("|".join(f"{year:02}" for year in range(earliest, 100))), r"\119\2\3")
    text = replace(text, _SHORT_YEAR.format(r"\d\d"), r"\120\2\3")
    if (year_last := matches(text, f"{_YEAR_LAST}.*")).any():
        fronts = pc.if_else(year_last, text, None)
        first, second = (np.asarray(replace(fronts, f"{_YEAR_LAST}.*", part).cast("double")) for part in (r"\1", r"\2"))
        if dayfirst is None:
            lead = (first > 12).sum() - (second > 12).sum()
            dayfirst = bool(lead > 0) if lead else usual
        if dayfirst is None and (unclear := year_last & (first != second)).any():
            raise UsageError(
                f"{cite(column, unclear[codes])}, where the day or the month could come first. "
                "Say which with --data.dayfirst true or --data.dayfirst false."
            )
        text = pc.if_else((second if dayfirst else first) > 12, None, text)
        text = replace(text, _YEAR_LAST, r"\3-\2-\1" if dayfirst else r"\3-\1-\2")
    values, offsets = _instants(text), None
    if (zoned := matches(text, f".*{_ZONED}")).any():
        offsets = (_instants(pc.if_else(zoned, replace(text, _ZONED, r"\1"), None)) - values)[codes]
    return Parsed(values[codes], (np.isnat(values) & ~is_gap(cells))[codes], dayfirst, offsets)


def earliest_year(column: pd.Series) -> int:
    """The year of two digits at which the column's century starts: in the longest run of years that it lacks."""
    if not has_string_dtype(column):
        return EARLIEST_YEAR
    cells, short = distinct(column)[1], _SHORT_YEAR.format(r"\d\d")
    years = np.unique(np.asarray(replace(cells.filter(matches(cells, short)), short, r"\2").cast(pa.int64())))
    if not (len(years) and years[0] < EARLIEST_YEAR <= years[-1]):
        return EARLIEST_YEAR
    gaps = np.diff(years, append=years[0] + 100)
    return min(99, int(years[gaps.argmax()] + (gaps.max() + 1) // 2))


def _instants(text: pa.Array) -> np.ndarray:
    values, dates = np.full(len(text), "NaT", "datetime64[us]"), matches(text, _DATE)
    for form in _DATE_FORMS:
        if (unread := dates & np.isnat(values)).any():
            values[unread] = _utc(text.filter(unread).to_pandas(), form)
    return values


def _utc(dates: pd.Series, form: str | None = None) -> np.ndarray:
    parsed = pd.to_datetime(dates, format=form, utc=True, errors="coerce", cache=False)
    return parsed.dt.tz_localize(None).to_numpy("datetime64[us]", copy=True)


def share_of_numbers(column: pd.Series) -> float:
    """The share of numbers, with either decimal mark, in a sample of the cells that are not gaps."""
    cells = sample(sample(column, 100_000).dropna())
    return max(parse_numbers(cells, mark).share for mark in _NUMBER)


def integers_if_all(values: np.ndarray) -> np.ndarray:
    """The values as int64 if all are exact integers, and else unchanged."""
    exact = (values == np.rint(values)).all() and (np.abs(values) < 2**53).all()
    return values.astype(np.int64) if exact else values


def has_string_dtype(column: pd.Series) -> bool:
    """Whether the column's dtype is one of strings, objects or categories, which leaves open what it holds."""
    return column.dtype.kind in "OU"


def has_digits(column: pd.Series) -> bool:
    """Whether any cell has a digit. This quick look spares most text from being parsed."""
    return any(re.search(r"\d", str(cell)) for cell in column.unique())


def holds_lists(column: pd.Series) -> bool:
    """Whether a sample of the column has a cell that is a list or an array."""
    return has_string_dtype(column) and any(map(is_list_like, sample(column.dropna(), 200)))


def holds_long_ids(column: pd.Series) -> bool:
    """Whether most cells are integers of 16 digits or more. As floats, only those of 19 digits are taken for such."""
    if column.dtype.kind in "iuf":
        values = column.to_numpy(np.float64, na_value=np.nan)[:: 1 + len(column) // 2000]
        low, high = (1e18, 1e19) if column.dtype.kind == "f" else (1e15, np.inf)
        return bool(2 * np.count_nonzero((low <= values) & (values < high)) > np.isfinite(values).sum())
    cells = sample(column.dropna(), 200)
    codes, text = distinct(cells)
    return bool(2 * matches(text, LONG_ID)[codes].sum() > len(cells))


def holds_dates(column: pd.Series) -> bool:
    """Whether the column has a date type, or most cells of a sample read as dates."""
    if is_numeric_dtype(column) or is_datetime64_any_dtype(column):
        return is_datetime64_any_dtype(column)
    cells = sample(column.dropna(), 200)
    return has_digits(cells) and any(parse_dates(cells, dayfirst).share > 0.8 for dayfirst in (True, False))


def unix_unit(values: np.ndarray) -> float | None:
    """The seconds in the unit in which nearly all these numbers are Unix times from 1990 to 2100, if there is one."""
    known = values[np.isfinite(values)]
    low, high = np.quantile(known, [0.01, 0.99]) if len(known) else (0, 0)
    return next((unit for unit in (1, 1e-3, 1e-6, 1e-9) if low * unit > 6.3e8 and high * unit < 4.1e9), None)


def as_numbers(column: pd.Series, reading: Reading = AUTOMATIC) -> np.ndarray:
    """The column as float64, with NaN for gaps."""
    return parse_numbers(column, reading.decimal).checked(column)


def as_times(column: pd.Series, reading: Reading = AUTOMATIC) -> np.ndarray:
    """Dates as datetime64 in UTC with NaT for gaps, or numbers as float64 with NaN."""
    return parse_dates(column, reading.dayfirst).checked(column) if holds_dates(column) else as_numbers(column, reading)
