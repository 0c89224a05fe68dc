"""Times of day and durations, as seconds."""

import re
from math import inf

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.compute import replace_substring_regex as replace

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.values import (
    Parsed,
    as_mask,
    distinct,
    has_string_dtype,
    is_gap,
    matches,
    parse_numbers,
    sample,
)

UNITS = {
    "y(?:ears?|rs?)": 31_557_600,
    "mo(?:nths?|s)?": 2_629_800,
    "w(?:eeks?)?": 604_800,
    "d(?:ays?)?": 86_400,
    "h(?:ours?|rs?)?": 3600,
    "m(?:in(?:ute)?s?)?": 60,
    "s(?:ec(?:ond)?s?)?": 1,
    "ms": 0.001,
}
_AMOUNTS = "".join(rf"(?:(?P<unit{place}>\d+(?:\.\d+)?) ?{unit},? ?)?" for place, unit in enumerate(UNITS))
_NUMBER = r"-?\d+(?:\.\d+)?"
_CLOCK = r"(?P<first>\d+):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>\.\d+)?"
_SUFFIX = r" ?(?:(?P<half>[ap])\.?m\.?|z|[+-]\d\d:?\d\d)?"
_DURATION = rf"^(?P<minus>-)?{_AMOUNTS}(?:\+?{_CLOCK}{_SUFFIX})?$"


def parse_durations(column: pd.Series, minutes_first: bool = False, unit: float | None = None) -> Parsed:
    """Read `09:30`, `9:30 PM`, `1 days 02:00:00`, `1h 30min` or `PT1H30M`. A bare number needs its `unit`'s seconds."""
    if column.dtype.kind == "m":
        return parse_numbers(column, None)
    codes, cells = distinct(column)
    text = _plain(cells)
    parts = pc.extract_regex(text, _DURATION)
    valid = as_mask(parts.is_valid()) & matches(cells, r".*\d.*")

    def amount(name: str) -> np.ndarray:
        return np.asarray(replace(pc.struct_field(parts, name).fill_null(""), "^$", "0").cast(pa.float64()))

    def has(name: str, pattern: str = ".+") -> np.ndarray:
        return matches(pc.struct_field(parts, name), pattern)

    hours = np.where(has("half"), amount("first") % 12 + 12 * has("half", "p"), amount("first"))
    clock = 3600 * hours + 60 * amount("second") + amount("third")
    clock = np.where(~has("third") & (minutes_first | has("fraction")), clock / 60, clock) + amount("fraction")
    named = sum(amount(f"unit{place}") * seconds for place, seconds in enumerate(UNITS.values()))
    # As Python and pandas write it, -1 days +23:00:00 is an hour back.
    values = np.where(has("minus"), np.where(named, clock - named, -clock), named + clock)
    if unit:
        bare = np.asarray(pc.if_else(matches(text, _NUMBER), text, None).cast(pa.float64()))
        values, valid = np.where(valid, values, bare * unit), valid | np.isfinite(bare)
    return Parsed(np.where(valid, values, np.nan)[codes], (~valid & ~is_gap(cells))[codes])


def shared_unit(column: pd.Series) -> float | None:
    """The seconds in the one unit that all of the durations name, if there is one."""
    text = _plain(distinct(column)[1])
    text = text.filter(matches(text, _DURATION) & matches(text, r".*\d.*"))
    return next((seconds for unit, seconds in UNITS.items() if matches(text, f"{_NUMBER} ?{unit}").all()), None)


def _plain(cells: pa.Array) -> pa.Array:
    """The cells in lower case, with a decimal point, and without bounds or the P and T of ISO 8601."""
    text = replace(pc.utf8_lower(cells), r"^[<>≤≥~≈]=?\s*|(\d)\+( ?[a-z]|$)", r"\1\2")
    return replace(replace(text, r"^(-?)p(\d+[wd])?t?", r"\1\2"), r"(\d),(\d)", r"\1.\2")


def holds_durations(column: pd.Series) -> bool:
    """Whether most of the column's cells are durations or times of day."""
    if not has_string_dtype(column):
        return column.dtype.kind == "m"
    cells = sample(column.dropna(), 200)
    codes, text = distinct(cells)
    other = matches(text, r"[\d.,]+ ?m|P?\d+[A-Z]")[codes]  # metres, and codes such as 3D
    likely = matches(text, r"-?(?:\d|P).*")[codes] & ~other
    return 2 * likely.sum() > len(cells) and parse_durations(cells).share > 0.8


def has_minutes_first(column: pd.Series) -> bool:
    """Whether 12:30 is minutes and seconds, as it is beside 45:10 but not beside 75:10."""
    cells = distinct(column)[1]
    past_a_day, past_an_hour = matches(cells, r"(?:2[5-9]|[3-5]\d):\d\d"), matches(cells, r"(?:[6-9]|\d\d+)\d:\d\d")
    return bool(past_a_day.any() and not past_an_hour.any())


def as_span(value: str | float, option: str, dates: bool) -> float:
    """An option's length of time. Among `dates` it is in seconds, and a bare number means days."""
    try:
        if dates and isinstance(value, str) and not value.replace(".", "", 1).isdigit():
            length = pd.Timedelta(
                re.sub(r"(?<![a-z])[dw](?![a-z])", lambda unit: unit[0].upper(), value)
            ).total_seconds()
        else:
            length = float(value) * (86_400 if dates else 1)
    except ValueError:
        length = -1
    if not 0 <= length < inf:
        allowed = "a number of days, or a duration such as 12h" if dates else "a number in the time column's units"
        raise UsageError(f"{option} must be {allowed}, and not negative, but is {value!r}.")
    return length
