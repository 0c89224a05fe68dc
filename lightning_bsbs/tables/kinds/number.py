"""A column of numbers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from lightning_bsbs.errors import UsageError, listed
from lightning_bsbs.tables.kinds.base import Feature, left_out
from lightning_bsbs.tables.kinds.category import RARE_BELOW, Category
from lightning_bsbs.tables.kinds.quantity import Quantity
from lightning_bsbs.tables.measurements import has_known_units, holds_codes, parse_measurements, unit_of
from lightning_bsbs.tables.options import Reading
from lightning_bsbs.tables.spelling import holds_versions
from lightning_bsbs.tables.values import (
    FEW_NUMBERS,
    Parsed,
    cite,
    distinct,
    has_digits,
    holds_long_ids,
    integers_if_all,
    is_text,
    matches,
    parse_numbers,
    sample,
    shown_mark,
    signs_in,
)

LARGEST_SHARE = 5
"""A column of larger numbers holds no shares, so 12% there is unlikely to mean 0.12."""
ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|key|index|row|no|nr|number)$|^id[^a-z])|[a-z](ID|Id|Number)$|^Unnamed: \d+$")


@dataclass
class Number(Quantity):
    unit: str | None = None
    codes: list[float] = field(default_factory=list)
    """Integers that are categories as well."""
    marks: str = ""
    """Its decimal mark in training, and then that of thousands. Numbers that were never text settle only the point."""
    signs: str | None = None
    """The currency and percent signs that it had in training. With None, any are taken."""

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
            if holds_versions(distinct(column)[1]):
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
        number.marks, number.signs = _marks(column, parsed.values, reading), _signs(column)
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
        parsed = parse_measurements(column, reading.decimal, self.unit, self.marks)
        if self.signs is not None and self.usual:
            self._check_signs(column, parsed.values, self.signs, max(map(abs, self.usual)))
        return parsed

    def _check_signs(self, column: pd.Series, values: np.ndarray, signs: str, largest: float) -> None:
        """Refuse another currency, and a percentage that would be read a hundred times too large or too small."""
        percent = np.zeros(len(column), bool)
        if is_text(column):
            codes, cells = distinct(column)
            percent = matches(cells, ".*%")[codes]
            if signs and (others := "".join(sign for sign in signs_in(cells) if sign not in signs)):
                rows = matches(cells, f".*[{others}].*")[codes]
                raise UsageError(f"{cite(column, rows)}, but training had {listed(signs)} there. Convert the values.")
        bare = ~percent & (abs(values) > max(1, 2 * largest)) & (abs(values) <= 200 * largest)
        if signs == "%" and bare.any():
            raise UsageError(f"{cite(column, bare)}, but training had percentages there. Write 12% or 0.12, not 12.")
        if not signs and largest > LARGEST_SHARE and percent.any():
            raise UsageError(
                f"{cite(column, percent)}, but training had no percent signs there, and numbers up to {largest:g}. "
                "Write it as in training."
            )

    @property
    def convention(self) -> str | None:
        return self.marks[0] if len(self.marks) == 2 else None

    def convention_in(self, column: pd.Series) -> str | None:
        return shown_mark(column)

    def turned(self, conventions: set[str]) -> Self:
        return replace(self, marks=self.marks[::-1]) if self.convention in conventions else self

    @property
    def what(self) -> str:
        return f"a number in {self.unit}" if self.unit else "a number"


def _marks(column: pd.Series, values: np.ndarray, reading: Reading) -> str:
    """The decimal mark by which the column was read and then the other one, as far as its cells or its file tell."""
    of_file = column.attrs.get("marks", {})
    if mark := reading.decimal or shown_mark(column) or of_file.get("usual"):
        return ".," if mark == "." else ",."
    return "." if (values[np.isfinite(values)] % 1).any() else ""


def _signs(column: pd.Series) -> str:
    if is_text(column):
        return signs_in(distinct(column)[1])
    return column.attrs.get("written", {}).get(column.name, {}).get("signs", "")


def _is_row_id(name: str, values: np.ndarray, among: float) -> bool:
    named, rows = ID_NAME.search(name), len(values)
    # Training rows are a part of the file, so a counter has holes.
    counter = rows >= 30 and np.isfinite(values).all() and rows - 1 <= np.ptp(values) < 2 * among
    whole = (counter or (named and rows > 2)) and integers_if_all(values).dtype == np.int64
    return bool(whole and len(pd.unique(values)) >= rows * (0.95 if named else 1))
