"""From cells as people spell them to numbers, dates and categories. Each distinct cell is parsed once."""

import re
from collections.abc import Iterable, Sequence
from numbers import Number
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_datetime64_any_dtype, is_list_like, is_numeric_dtype, is_timedelta64_dtype

from lightning_bsbs.errors import UsageError
from lightning_bsbs.tables.options import AUTOMATIC, Reading

BLANKS = {"", "?", "<na>", r"\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
# These are gaps among numbers and dates, but may be real categories: North America, no complication.
NULLS = {"na", "n/a", "nan", "null"}
GAPS = sorted(BLANKS | NULLS | {"none", "nat", "n.a.", "missing", "unknown", "-", "--", "\N{EM DASH}", "."})
BOOLEANS = [("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"), ("0", "1")]

_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_NUMBER = {
    mark: rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d\d\d?)*[{other}{_SPACES}]\d\d\d)(?:[{mark}]\d*)?"
    rf"|[{mark}]\d+)(?:e[+-]?\d+)?|[+-]?inf(?:inity)?"
    for mark, other in (".,", ",.")
}
_EITHER_MARK = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?(?:[T ].*)?|(?:19|20)\d\d-\d\d"
    rf"|(?:[A-Za-z]+,? )?(?:\d\d?\.?[ -]{_MONTH}[ -]\d\d(?:\d\d)?"
    rf"|{_MONTH}[ -](?:\d\d?,? )?\d{{4}})(?:,? .*)?"
)
# The last form reads them all, but twenty times more slowly.
_OTHER_FORMS = ["%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "mixed"]


class Parsed(NamedTuple):
    """A column's values, which of its cells are neither a value nor a gap, and the order of day and month."""

    values: np.ndarray
    strays: np.ndarray
    dayfirst: bool | None = None


def cite(column: pd.Series, rows: np.ndarray) -> str:
    """The first marked cell, as the start of a message."""
    row = int(rows.argmax())
    return f"Line {column.index[row]} has {str(column.iloc[row]).strip()[:60]!r} in column {column.name!r}"


def sample(column: pd.Series, size: int = 2000) -> pd.Series:
    """Rows from all over the column."""
    return column.iloc[:: max(1, len(column) // size)]


def distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each row's position among the distinct cells, and those as text. An empty one comes last, at position -1."""
    try:
        codes, cells = pd.factorize(column)
        return codes, pd.concat([pd.Series(cells).astype(str).str.strip(), pd.Series([""])], ignore_index=True)
    except (TypeError, NotImplementedError, UnicodeError):
        raise UsageError(f"Column {column.name!r} holds lists or bytes. Name it in --data.drop.") from None


def _matches(cells: pd.Series | pa.Array, pattern: str) -> np.ndarray:
    """Arrow's own match, since that of pandas is slower and lets other scripts' digits pass."""
    found = pc.match_substring_regex(cells if isinstance(cells, pa.Array) else pa.array(cells), f"^(?:{pattern})$")
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def spelling(cells: Iterable[object]) -> list[str]:
    """For each cell, what all spellings of its category share. A blank gives the empty string."""
    text = pc.utf8_lower(pc.utf8_normalize(pa.array(list(map(str, cells)), pa.string()), "NFKD"))
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r"[\s\x00]+", " "))
    keys = ["" if key in BLANKS else key.removesuffix(".") or key for key in text.to_pylist()]
    for row in np.flatnonzero(_matches(text, r"[+-]?\d+[.,]\d+|(?:\+|-?0)\d+")):
        key = keys[row].replace(",", ".")
        if "." in key and not re.fullmatch(_EITHER_MARK, key):  # 1,000 must not merge with 1
            key = key.rstrip("0").removesuffix(".")
        keys[row] = re.sub(r"^(?:\+|(-))?0*(?=\d)", r"\1", key)
    return keys


def spellings(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the column's merged spellings, and those."""
    codes, cells = distinct(column)
    merged, keys = pd.factorize(pd.Series(spelling(cells.tolist())))
    return merged[codes], keys.tolist()


def positions_of(known: Sequence[str]) -> dict[str, int]:
    """The position of each known spelling. Where they are a yes and a no, every other way to say those too."""
    positions = {key: position for position, key in enumerate(known)}
    for no, yes in BOOLEANS:
        if len(known) <= 3 and positions.keys() - {""} == {no, yes}:
            return positions | {
                key: positions[same] for pair in BOOLEANS for key, same in zip(pair, (no, yes), strict=True)
            }
    return positions


def _bare(cells: pd.Series) -> pd.Series:
    """Cells without currency and percent signs, and with plain digits and a plain minus in front."""
    if (wide := _matches(cells, ".*[\N{FULLWIDTH DIGIT ZERO}-\N{FULLWIDTH DIGIT NINE}].*")).any():
        cells = cells.mask(wide, cells[wide].str.normalize("NFKC"))
    cells = cells.str.lower().str.replace(f"[{_SPACES}]?[$€£¥₹%][{_SPACES}]?", "", regex=True)
    return cells.str.replace("\N{MINUS SIGN}", "-").str.replace(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", regex=True)


def is_number(cell: object) -> bool:
    return any(re.fullmatch(pattern, str(cell).strip().lower()) for pattern in _NUMBER.values())


def decimal_marks(cells: pd.Series) -> list[str]:
    """The decimal marks that some cell needs in order to be a number, the more needed first."""
    bare = _bare(cells)
    point, comma = (_matches(bare, pattern) for pattern in _NUMBER.values())
    needed = {".": (point & ~comma).sum(), ",": (comma & ~point).sum()}
    return [mark for mark in sorted(needed, key=lambda mark: -needed[mark]) if needed[mark]]


def parse_numbers(column: pd.Series, decimal: str | None, *, usual: str | None = None, doubted: str = ",") -> Parsed:
    """Read by the `decimal` mark, else by the one that the column needs, else by the file's `usual` one.

    With none of these, a number such as 1,234 is refused if its mark is among the `doubted`.
    """
    if is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    if is_numeric_dtype(column):
        return Parsed(column.to_numpy(np.float64, na_value=np.nan), np.zeros(len(column), bool))
    if column.dtype == object and (typed := np.array([isinstance(cell, Number) for cell in column], bool)).any():
        parsed = parse_numbers(column.mask(typed, "").astype(str), decimal, usual=usual, doubted=doubted)
        parsed.values[typed] = column[typed].to_numpy(np.float64)
        return parsed
    codes, cells = distinct(column)
    settled = decimal or next(iter(decimal_marks(cells)), usual)
    mark, bare = settled or ".", _bare(cells)
    valid = _matches(bare, _NUMBER[mark])
    strays = (~valid & ~cells.str.lower().isin(GAPS).to_numpy())[codes]
    if not settled and not strays.any():
        unclear = (_matches(bare, _EITHER_MARK) & _matches(bare, f".*[{doubted}].*"))[codes]
        if unclear.any():
            raise UsageError(
                f"{cite(column, unclear)}, where the mark could set off decimals or thousands. "
                "Name the file's decimal mark with --data.decimal . or --data.decimal ,"
            )
    plain = bare.where(valid).str.replace(f"[{'.,'.replace(mark, '')}{_SPACES}]", "", regex=True).str.replace(",", ".")
    values = plain.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
    return Parsed(np.where(cells.str.endswith("%"), values / 100, values)[codes], strays)


def parse_dates(column: pd.Series, dayfirst: bool | None, *, usual: bool | None = None) -> Parsed:
    """Read as UTC, in the `dayfirst` order, else in the one that the column needs, else in the `usual` one."""
    if is_datetime64_any_dtype(column):
        return Parsed(_utc(column), np.zeros(len(column), bool))
    codes, cells = distinct(column)
    text = _with_centuries(cells)
    if (year_last := _matches(text, f"{_YEAR_LAST}.*")).any():
        first, second = (
            text.where(year_last).str.replace(f"{_YEAR_LAST}.*", part, regex=True).astype(float)
            for part in (r"\1", r"\2")
        )
        if dayfirst is None:
            lead = (first > 12).sum() - (second > 12).sum()
            dayfirst = bool(lead > 0) if lead else usual
        if dayfirst is None and (unclear := year_last & (first != second).to_numpy()).any():
            raise UsageError(
                f"{cite(column, unclear[codes])}, where the day or the month could come first. "
                "Say which with --data.dayfirst true or --data.dayfirst false."
            )
        text = text.where(~((second if dayfirst else first) > 12))
        text = text.str.replace(_YEAR_LAST, r"\3-\2-\1" if dayfirst else r"\3-\1-\2", regex=True)
    text = text.where(_matches(text, _DATE))
    values = _utc(text, "ISO8601")
    for form in _OTHER_FORMS:
        if (unread := np.isnat(values) & text.notna().to_numpy()).any():
            values[unread] = _utc(text[unread], form)
    return Parsed(values[codes], (np.isnat(values) & ~cells.str.lower().isin(GAPS).to_numpy())[codes], dayfirst)


def _with_centuries(cells: pd.Series) -> pd.Series:
    """Two-digit years as 1969 to 2068. With points, day and month need two digits too, or 1.2.10 would be a date."""
    for century, years in (("19", r"69|[7-9]\d"), ("20", r"\d\d")):
        pattern = rf"^(\d\d?[-/]\d\d?[-/]|\d\d\.\d\d\.)({years})( .*)?$"
        short = _matches(cells, pattern)
        if short.any():
            cells = cells.mask(short, cells[short].str.replace(re.compile(pattern), rf"\g<1>{century}\2\3", regex=True))
    return cells


def _utc(dates: pd.Series, form: str | None = None) -> np.ndarray:
    parsed = pd.to_datetime(dates, format=form, utc=True, errors="coerce")
    return parsed.dt.tz_localize(None).to_numpy("datetime64[us]", copy=True)


def share_parsed(parsed: Parsed) -> float:
    """The share of values among the cells that are not gaps."""
    values = pd.notna(parsed.values).sum()
    return float(values / max(1, values + parsed.strays.sum()))


def _any_match(cells: pd.Series, pattern: str) -> bool:
    """A quick look that spares most text columns from being parsed."""
    return any(re.match(pattern, str(cell)) for cell in cells.unique())


def share_of_numbers(column: pd.Series) -> float:
    """The share of numbers, with either decimal mark, in a sample of the cells that are not gaps."""
    cells = sample(column.dropna())
    if not _any_match(cells, r"\W*\d"):
        return 0.0
    return max(share_parsed(parse_numbers(cells, mark)) for mark in _NUMBER)


def numbers_if_all(column: pd.Series, decimal: str | None, usual: str | None, doubted: str) -> pd.Series:
    """A file's column as numbers, if all its cells are: with thousands marks, currency signs and the like."""
    if share_of_numbers(column) < 1:
        return column
    parsed = parse_numbers(column, decimal, usual=usual, doubted=doubted)
    return column if parsed.strays.any() else pd.Series(integers_if_all(parsed.values), column.index)


def integers_if_all(values: np.ndarray) -> np.ndarray:
    exact = (values == np.rint(values)).all() and (np.abs(values) < 2**53).all()
    return values.astype(np.int64) if exact else values


def holds_lists(column: pd.Series) -> bool:
    return any(map(is_list_like, sample(column.dropna(), 200)))


def holds_dates(column: pd.Series) -> bool:
    if is_numeric_dtype(column) or is_datetime64_any_dtype(column):
        return is_datetime64_any_dtype(column)
    cells = sample(column.dropna(), 200)
    if not _any_match(cells, rf"\s*\d+[-/.]\d|.*{_MONTH}.*\d\d"):
        return False
    return any(share_parsed(parse_dates(cells, dayfirst)) > 0.8 for dayfirst in (True, False))


def checked(parsed: Parsed, column: pd.Series, advice: str = "") -> Parsed:
    """`parsed`, unless some cell is neither a value nor a gap."""
    if count := parsed.strays.sum():
        kind, option = ("date", "dayfirst") if parsed.values.dtype.kind == "M" else ("number", "decimal")
        more = f" (nor are {count - 1:,} more)" if count > 1 else ""
        raise UsageError(
            f"{cite(column, parsed.strays)}, which is not a {kind}{more}. "
            f"Correct or empty the cell, or check --data.{option}.{advice}"
        )
    return parsed


def as_numbers(column: pd.Series, reading: Reading = AUTOMATIC) -> np.ndarray:
    """The column as float64, with NaN for gaps."""
    return checked(parse_numbers(column, reading.decimal), column).values


def as_times(column: pd.Series, reading: Reading = AUTOMATIC) -> np.ndarray:
    """Dates as datetime64 in UTC with NaT for gaps, or numbers as float64 with NaN."""
    if holds_dates(column):
        return checked(parse_dates(column, reading.dayfirst), column).values
    return as_numbers(column, reading)
