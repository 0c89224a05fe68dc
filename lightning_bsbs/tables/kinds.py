"""The kinds of column. Each is a small class that knows its own columns, and turns one into features."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from lightning_bsbs.errors import listed
from lightning_bsbs.support.arrays import namespace
from lightning_bsbs.tables.durations import has_minutes_first, holds_durations, parse_durations, shared_unit
from lightning_bsbs.tables.measurements import has_known_units, holds_codes, parse_measurements, unit_of, with_gaps
from lightning_bsbs.tables.options import Reading
from lightning_bsbs.tables.outliers import drawn_in, far_outside, usual_range
from lightning_bsbs.tables.spelling import BOOLEANS, case_counts, positions_of, spelling, spellings
from lightning_bsbs.tables.text import MOST_CHARACTERS, is_prose, texts_of
from lightning_bsbs.tables.values import (
    FEW_NUMBERS,
    NULLS,
    Parsed,
    cite,
    distinct,
    has_digits,
    holds_dates,
    holds_lists,
    holds_long_ids,
    integers_if_all,
    is_text,
    matches,
    parse_dates,
    parse_numbers,
    sample,
)

CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}
ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|key|index|row|no|nr|number)$|^id[^a-z])|[a-z](ID|Id|Number)$|^Unnamed: \d+$")
FEW_LEVELS = 50
RARE_BELOW = 3
MEDIAN_ROWS = 200_000
FARTHEST = 1e6


@dataclass
class Feature:
    """How one input column is read. As it stands it gives nothing, and so is a column that is left out."""

    name: str
    note: str

    kind: ClassVar[str | None] = None
    """The name in a stored state."""
    verbatim: ClassVar[bool] = False
    """Whether later files should keep the column as it was typed."""

    @classmethod
    def claim(cls, column: pd.Series, reading: Reading) -> Feature | None:
        """The fitted feature, or None if the column is not of this kind."""
        return left_out(column, "lists or records") if holds_lists(column) else None

    @property
    def levels(self) -> list[int]:
        """For each output column, 0 for a number, else its count of codes."""
        return []

    def encode(self, column: pd.Series, reading: Reading) -> Iterator[np.ndarray]:
        """The output columns, in the order of `levels`."""
        return iter(())

    def in_sample(self, column: pd.Series, stands_for: np.ndarray, reading: Reading) -> Feature:
        """The feature again, where the rows were drawn by their class from a longer table.

        Rare rows were likelier to be drawn, so whether a value repeats among these rows must decide nothing: it would
        tell their class.
        """
        return self

    def looks_plain(self, encoded: np.ndarray) -> bool:
        """Whether its first output column shows that there are no `odd_cells`, which spares reading them again."""
        return False

    def odd_cells(self, column: pd.Series, reading: Reading) -> Iterator[str]:
        """Notes on cells that are not read as they stand."""
        return iter(())


def left_out(column: pd.Series, reason: str) -> Feature:
    return Feature(str(column.name), f"left out: {reason}")


@dataclass
class Quantity(Feature):
    """What the kinds share that lie on a scale: they are standardised, and their gaps filled and flagged."""

    scales: list[list[float]] = field(default_factory=list)
    """The median, mean and deviation of each part."""
    flagged: bool = False
    usual: list[float] | None = None
    """The range of the training values, without wild ones."""

    def parse(self, column: pd.Series, reading: Reading) -> Parsed:
        raise NotImplementedError

    def parts(self, values: Any) -> Iterator[Any]:
        yield values

    @property
    def what(self) -> str:
        return f"a {self.kind}"

    @property
    def levels(self) -> list[int]:
        return [0] * len(self.scales) + [2] * self.flagged

    def scaled_to(self, column: pd.Series, parsed: Parsed) -> Feature:
        values = with_gaps(parsed, column, self.what)
        present = np.isfinite(values)
        seen = values if present.all() else values[present]
        if not len(seen):
            return left_out(column, "empty")
        if gaps := len(values) - len(seen):
            self.flagged = True
            self.note += f", {_counted(gaps, 'gap')} filled with the median and flagged"
        elif seen.min() == seen.max():
            return left_out(column, "constant")
        self.usual = usual_range(seen)
        for part in self.parts(drawn_in(seen, *self.usual)):
            median = float(np.median(part[:: 1 + len(part) // MEDIAN_ROWS]))
            size = float(max(part.max(), -part.min())) or 1.0  # squares of very large or small numbers leave float64
            unit = (np.append(part, np.full(gaps, median)) if gaps else part) / size
            deviation = float(unit.std())
            self.scales.append([median, float(unit.mean()) * size, deviation * size if deviation > 1e-15 else size])
        return self

    def encode(self, column: pd.Series, reading: Reading) -> Iterator[np.ndarray]:
        return self.scaled(with_gaps(self.parse(column, reading), column, self.what), self.scales, self.usual)

    def scaled(self, values: Any, scales: Any, usual: Any) -> Iterator[Any]:
        """The output columns. An export gives tensors, with many columns and their figures at once."""
        xp = namespace(values)
        present = xp.isfinite(values)
        parts = self.parts(values if usual is None else drawn_in(values, *usual))
        for part, (median, mean, deviation) in zip(parts, scales, strict=True):
            with np.errstate(over="ignore"):
                scaled = (xp.where(present, part, median) - mean) / deviation
            yield scaled.clip(-FARTHEST, FARTHEST)
        if self.flagged:
            yield ~present

    def looks_plain(self, encoded: np.ndarray) -> bool:
        median, mean, deviation = self.scales[0]
        gap, low, high = (np.float32((own - mean) / deviation) for own in (median, *(self.usual or (median, median))))
        return bool(((low <= encoded) & (encoded <= high) & (encoded != gap)).all())

    def odd_cells(self, column: pd.Series, reading: Reading) -> Iterator[str]:
        values, strays, _ = self.parse(column, reading)
        if strays.any():
            cells = listed((f"line {line} ({str(cell)[:30]!r})" for line, cell in column[strays][:11].items()), 10)
            count = _counted(strays.sum(), "cell")
            yield f"Column {self.name!r} has {count} taken as empty, for not being {self.what}: {cells}."
        if self.usual and (wild := far_outside(values, *self.usual)).any():
            yield (
                f"{cite(column, wild)}, far from the column's usual values. It is read as just beyond them. "
                "If it stands for a gap, empty the cell."
            )


@dataclass
class Number(Quantity):
    unit: str | None = None
    codes: list[float] = field(default_factory=list)
    """Integers that are categories as well."""

    kind = "number"

    @classmethod
    def claim(cls, column: pd.Series, reading: Reading) -> Feature | None:
        if column.dtype.kind == "b" or holds_long_ids(column):
            return None
        number = cls(str(column.name), "number")
        if is_text(column):
            cells = sample(column.dropna())
            if not has_digits(cells):
                return None
            number.unit, different = unit_of(cells), cells.drop_duplicates()
            if max(parse_measurements(different, mark, number.unit).share for mark in ".,") < 0.2:
                return None
            number.note += f", in {number.unit}" if number.unit else ""
        parsed = number.parse(column, reading)
        if is_text(column) and not number._measures(column, parsed):
            category, others = Category.claim(column, reading), parse_numbers(column, None, usual=".").strays
            if parsed.share > 0.4 and others.any():
                category.note += f". {cite(column, others)}, which is not a number"
            return category
        if not number.unit and _is_row_id(number.name, parsed.values, len(column)):
            return left_out(column, "a row ID")
        feature = number.scaled_to(column, parsed)
        if feature is number and (codes := number._blurred(parsed.values, reading)):
            number.codes, number.note = codes, f"{number.note}, and also a category"
        return feature

    def in_sample(self, column: pd.Series, stands_for: np.ndarray, reading: Reading) -> Feature:
        if not (self.codes or (sample(column).is_unique and not self.unit)):
            return self
        values = self.parse(column, reading).values
        if self.codes:
            return replace(self, codes=np.unique(values[np.isfinite(values)]).tolist())
        return left_out(column, "a row ID") if _is_row_id(self.name, values, stands_for.sum()) else self

    def _blurred(self, values: np.ndarray, reading: Reading) -> list[float]:
        """Its repeated integers, if float32 would merge some, as it does serial numbers after different prefixes."""
        if (sample(pd.Series(values)) % 1 > 0).any() or np.nanmax(values) - np.nanmin(values) < 1e5:
            return []
        counts = pd.Series(values).value_counts()
        repeated = counts.index[counts >= RARE_BELOW]
        if len(counts) > len(values) / 2 or repeated.empty:
            return []
        seen = next(self.encode(pd.Series(repeated), reading)).astype(np.float32)
        return repeated.tolist() if len(np.unique(seen)) < 0.98 * len(repeated) else []

    @property
    def levels(self) -> list[int]:
        return super().levels + [len(self.codes) + 1] * bool(self.codes)

    def encode(self, column: pd.Series, reading: Reading) -> Iterator[np.ndarray]:
        yield from super().encode(column, reading)
        if self.codes:
            yield pd.Index(self.codes).get_indexer(self.parse(column, reading).values) + 1

    def _measures(self, column: pd.Series, parsed: Parsed) -> bool:
        """A few values such as 0, 1, 2 and 3+ are categories. Many numbers among few words are a measurement."""
        different, words = pd.Series(parsed.values).nunique(), column[parsed.strays].nunique()
        if not words:
            return different > FEW_NUMBERS or not matches(distinct(column)[1], r"[<>≤≥].*|.*\d[+A-Za-z]").any()
        if different <= FEW_NUMBERS or (not self.unit and holds_codes(column, parsed.strays)):
            return False
        other_units = self.unit and has_known_units(column[parsed.strays])
        return bool(parsed.share >= 0.9 or different >= 10 * words or other_units)

    def parse(self, column: pd.Series, reading: Reading) -> Parsed:
        return parse_measurements(column, reading.decimal, self.unit)

    @property
    def what(self) -> str:
        return f"a number in {self.unit}" if self.unit else "a number"


def _is_row_id(name: str, values: np.ndarray, among: float) -> bool:
    named, rows = ID_NAME.search(name), len(values)
    # Training rows are a part of the file, so a counter has holes.
    counter = rows >= 30 and np.isfinite(values).all() and rows - 1 <= np.ptp(values) < 2 * among
    whole = (counter or (named and rows > 2)) and integers_if_all(values).dtype == np.int64
    return bool(whole and len(pd.unique(values)) >= rows * (0.95 if named else 1))


@dataclass
class Duration(Quantity):
    """A time of day is the duration since midnight."""

    minutes_first: bool = False
    unit: float | None = None
    """The seconds that a bare 1 stands for."""

    kind = "duration"
    verbatim = True

    @classmethod
    def claim(cls, column: pd.Series, reading: Reading) -> Feature | None:
        if not holds_durations(column):
            return None
        duration = cls(str(column.name), "number, from a time of day or a duration")
        if is_text(column):
            duration.minutes_first, duration.unit = has_minutes_first(column), shared_unit(column)
        return duration.scaled_to(column, duration.parse(column, reading))

    def parse(self, column: pd.Series, reading: Reading) -> Parsed:
        return parse_durations(column, self.minutes_first, self.unit)


@dataclass
class Date(Quantity):
    cycles: list[str] = field(default_factory=list)
    dayfirst: bool | None = None

    kind = "date"
    verbatim = True

    @classmethod
    def claim(cls, column: pd.Series, reading: Reading) -> Feature | None:
        if not holds_dates(column):
            return None
        date = cls(str(column.name), "date")
        parsed = date.parse(column, reading)
        days = pd.Series(parsed.values).dropna()
        span, date.dayfirst = days.max() - days.min(), parsed.dayfirst
        date.cycles = [cycle for cycle, length in CYCLES.items() if span >= length and (days % length).std() > 1e-6]
        date.note += {None: "", True: ", day first", False: ", month first"}[date.dayfirst]
        date.note += ": time" + "".join(f", time of {cycle}" for cycle in date.cycles)
        return date.scaled_to(column, parsed)

    def parse(self, column: pd.Series, reading: Reading) -> Parsed:
        dates = parse_dates(column, reading.dayfirst, usual=self.dayfirst)
        return dates._replace(values=(dates.values - np.datetime64(0, "us")) / np.timedelta64(1, "D"))

    def parts(self, values: Any) -> Iterator[Any]:
        yield values
        xp = namespace(values)
        for cycle in self.cycles:
            # As plain numbers, an export would round these to float32.
            length, turn = (xp.asarray(own, dtype=values.dtype) for own in (CYCLES[cycle], 2 * np.pi / CYCLES[cycle]))
            yield xp.sin(angle := values % length * turn)
            yield xp.cos(angle)

    @property
    def what(self) -> str:
        return "a date" + {None: "", True: " with the day first", False: " with the month first"}[self.dayfirst]


@dataclass
class Text(Feature):
    """Free text. It gives no column of its own here, since it becomes many: see `inputs/texts.py`."""

    kind = "text"
    verbatim = True

    @classmethod
    def claim(cls, column: pd.Series, reading: Reading) -> Feature | None:
        return cls.of(column) if is_text(column) and is_prose(column) else None

    @classmethod
    def of(cls, column: pd.Series) -> Feature:
        return (
            cls(str(column.name), "text")
            if len(set(texts_of(sample(column.dropna()))) | {""}) > 1
            else left_out(column, "empty")
        )

    def odd_cells(self, column: pd.Series, reading: Reading) -> Iterator[str]:
        if (huge := np.array([isinstance(cell, str) and len(cell) > MOST_CHARACTERS for cell in column])).any():
            yield (
                f"Column {self.name!r} has {_counted(huge.sum(), 'cell')} of over {MOST_CHARACTERS:,} characters, "
                f"first in line {column.index[huge][0]}. The first and the last {MOST_CHARACTERS // 2:,} are read."
            )


@dataclass
class Category(Feature):
    categories: list[str] = field(default_factory=list)
    """The commonest first. Code 0 is for all others."""
    cased: bool = False
    typed: list[str] = field(default_factory=list)
    """Their spellings in training that differ in more than case. An export knows cells by a list, not by rules."""
    unseen: float = 0.0
    """Where none are pooled, the share of new rows that are expected to have another value."""

    kind = "category"
    verbatim = True

    @classmethod
    def claim(cls, column: pd.Series, reading: Reading) -> Feature:
        reason = _too_varied(column.dropna())
        return left_out(column, reason) if reason else cls.of(column)

    @classmethod
    def of(cls, column: pd.Series, stands_for: np.ndarray | None = None) -> Feature:
        """The column as categories, whatever it looks like."""
        cased = case_counts(sample(column, 100_000))
        codes, keys = spellings(column, cased)
        counts = {keys[code]: rows for code, rows in enumerate(np.bincount(codes, stands_for).tolist()) if rows}
        if len(counts) < 2:
            return left_out(column, "constant" if any(counts) else "empty")
        pools = stands_for is None and len(counts) > FEW_LEVELS and max(counts.values()) >= RARE_BELOW
        least = RARE_BELOW if pools else 0
        kept = sorted(sorted(key for key in counts if counts[key] >= least), key=lambda key: -counts[key])
        named = counts.keys() - {""}
        note = "boolean" if named in map(set, BOOLEANS) else f"category, {_counted(len(named), 'value')}"
        note += " in which case counts" if cased else ""
        if rare := len(counts) - len(kept):
            note += f", {rare:,} rare ones pooled"
        if "" in counts:
            note += f", {_counted(int((codes == keys.index('')).sum()), 'gap')}"
        cells, known = distinct(column)[1], set(kept)
        pairs = zip(cells.to_pylist(), spelling(cells, cased), strict=True)
        typed = sorted(
            cell for cell, key in pairs if key in known and not (cell.isascii() and key in (cell, cell.lower()))
        )
        lone = np.bincount(codes)[codes] == 1  # Good and Turing's estimate
        unseen = 0.0 if stands_for is None else float(np.average(lone, weights=stands_for))
        return cls(str(column.name), note, kept, cased, typed, unseen)

    def in_sample(self, column: pd.Series, stands_for: np.ndarray, reading: Reading) -> Feature:
        return self.of(column, stands_for)

    @property
    def levels(self) -> list[int]:
        return [len(self.categories) + 1]

    def encode(self, column: pd.Series, reading: Reading) -> Iterator[np.ndarray]:
        codes, keys = spellings(column, self.cased)
        yield np.array([self._places.get(key, -1) + 1 for key in keys], np.float32)[codes]

    @cached_property
    def _places(self) -> dict[str, int]:
        known = positions_of(self.categories)
        # pandas reads NA and None as gaps, so a file and its DataFrame may differ in just these.
        gaps = ["", *sorted(NULLS), "none"]
        return dict.fromkeys(gaps, next((known[key] for key in gaps if key in known), -1)) | known


def _too_varied(present: pd.Series) -> str | None:
    cells = sample(present)
    if (different := len(cells.unique())) <= max(2, len(cells) / 2):
        return None
    prose = different > FEW_LEVELS and np.mean([len(str(cell).split()) for cell in cells]) >= 4
    if len(present.unique()) <= len(present) * (0.5 if prose else 0.95):
        return None
    return f"{'free text' if prose else 'a row ID, or text that rarely repeats'} (--data.text would use it)"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


KINDS: list[type[Feature]] = [Feature, Date, Duration, Number, Text, Category]
"""A column belongs to the first that claims it. The last claims any."""
