"""A column of numbers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from lightning_bsbs.columns.base import Column
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.conventions import Conventional
from lightning_bsbs.columns.exporting import Lookup, code_of, lookup_of
from lightning_bsbs.columns.kinds.category import RARE_BELOW, Category
from lightning_bsbs.columns.left_out import left_out
from lightning_bsbs.columns.quantity import Quantity
from lightning_bsbs.errors import UsageError, listed
from lightning_bsbs.read.measurements import has_known_units, holds_codes, parse_measurements, unit_of
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.spelling import holds_versions
from lightning_bsbs.read.values import (
    FEW_NUMBERS,
    Parsed,
    cite,
    distinct,
    has_digits,
    has_string_dtype,
    holds_long_ids,
    integers_if_all,
    matches,
    parse_numbers,
    sample,
    shown_mark,
    signs_in,
)

LARGEST_SHARE = 5
"""The largest value in a column of shares. Among larger numbers, 12% is unlikely to mean 0.12."""
ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|key|index|row|no|nr|number)$|^id[^a-z])|[a-z](ID|Id|Number)$|^Unnamed: \d+$")


@dataclass
class Number(Quantity, Conventional):
    """Numbers, also with a unit, a currency or a percent sign."""

    unit: str | None = None
    codes: list[float] = field(default_factory=list)
    """Integers that are categories as well."""
    marks: str = ""
    """Its decimal mark in training, and then that of thousands. Numbers that were never text settle only the point."""
    signs: str | None = None
    """The currency and percent signs that it had in training. With None, any are taken."""

    kind = "number"

    @classmethod
    def claim(cls, cells: pd.Series, context: FitContext) -> Column | None:
        if cells.dtype.kind == "b" or holds_long_ids(cells):
            return None
        number, reading, stands_for = cls(str(cells.name), "number"), context.reading, context.table.stands_for
        if has_string_dtype(cells):
            some = sample(cells.dropna())
            if not has_digits(some):
                return None
            number.unit, different = unit_of(some), some.drop_duplicates()
            if max(parse_measurements(different, mark, number.unit).share for mark in ".,") < 0.2:
                return None
            if holds_versions(distinct(cells)[1]):
                return None
            number.note += f", in {number.unit}" if number.unit else ""
        parsed = number.parse(cells, reading)
        if has_string_dtype(cells) and not number._measures(cells, parsed):
            category, others = Category.claim(cells, context), parse_numbers(cells, None, usual=".").strays
            if parsed.share > 0.4 and others.any():
                category.note += f". {cite(cells, others)}, which is not a number"
            return category
        among = len(cells) if stands_for is None else stands_for.sum()
        if not number.unit and _is_row_id(number.name, parsed.values, among):
            return left_out(cells, "a row ID")
        number.marks, number.signs = _separators(cells, parsed.values, reading), _signs(cells)
        column = number.scaled_to(cells, parsed)
        if column is number and (codes := number._blurred(parsed.values, context.options)):
            # In a sample of a long table rare rows were likelier to be drawn, so repeating would tell the class.
            number.codes = (
                codes if stands_for is None else np.unique(parsed.values[np.isfinite(parsed.values)]).tolist()
            )
            number.note += ", and also a category"
        return column

    def _blurred(self, values: np.ndarray, options: DataOptions) -> list[float]:
        """Its repeated integers, if float32 would merge some, as it does serial numbers after different prefixes."""
        if (sample(pd.Series(values)) % 1 > 0).any() or np.nanmax(values) - np.nanmin(values) < 1e5:
            return []
        counts = pd.Series(values).value_counts()
        repeated = counts.index[counts >= RARE_BELOW]
        if len(counts) > len(values) / 2 or repeated.empty:
            return []
        seen = next(self.encode(pd.Series(repeated), options)).astype(np.float32)
        return repeated.tolist() if len(np.unique(seen)) < 0.98 * len(repeated) else []

    @property
    def cardinalities(self) -> list[int]:
        return super().cardinalities + [len(self.codes) + 1] * bool(self.codes)

    def encode(self, cells: pd.Series, options: DataOptions) -> Iterator[np.ndarray]:
        yield from super().encode(cells, options)
        if self.codes:
            yield pd.Index(self.codes).get_indexer(self.parse(cells, options.reading).values) + 1

    def _measures(self, cells: pd.Series, parsed: Parsed) -> bool:
        """Whether the cells are a measurement: many numbers among few words. 0, 1, 2 and 3+ are categories."""
        different, words = pd.Series(parsed.values).nunique(), cells[parsed.strays].nunique()
        if not words:
            return different > FEW_NUMBERS or not matches(distinct(cells)[1], r"[<>≤≥].*|.*\d[+A-Za-z]").any()
        if different <= FEW_NUMBERS or (not self.unit and holds_codes(cells, parsed.strays)):
            return False
        other_units = self.unit and has_known_units(cells[parsed.strays])
        return bool(parsed.share >= 0.9 or different >= 10 * words or other_units)

    def parse(self, cells: pd.Series, reading: Reading) -> Parsed:
        parsed = parse_measurements(cells, reading.decimal, self.unit, self.marks)
        if self.signs is not None and self.usual:
            self._check_signs(cells, parsed.values, self.signs, max(map(abs, self.usual)))
        return parsed

    def _check_signs(self, cells: pd.Series, values: np.ndarray, signs: str, largest: float) -> None:
        """Refuse another currency, and a percentage that would be read a hundred times too large or too small."""
        percent = np.zeros(len(cells), bool)
        if has_string_dtype(cells):
            codes, different = distinct(cells)
            percent = matches(different, ".*%")[codes]
            if signs and (others := "".join(sign for sign in signs_in(different) if sign not in signs)):
                rows = matches(different, f".*[{others}].*")[codes]
                raise UsageError(f"{cite(cells, rows)}, but training had {listed(signs)} there. Convert the values.")
        bare = ~percent & (abs(values) > max(1, 2 * largest)) & (abs(values) <= 200 * largest)
        if signs == "%" and bare.any():
            raise UsageError(f"{cite(cells, bare)}, but training had percentages there. Write 12% or 0.12, not 12.")
        if not signs and largest > LARGEST_SHARE and percent.any():
            raise UsageError(
                f"{cite(cells, percent)}, but training had no percent signs there, and numbers up to {largest:g}. "
                "Write it as in training."
            )

    @property
    def convention(self) -> str | None:
        return self.marks[0] if len(self.marks) == 2 else None

    def convention_in(self, cells: pd.Series) -> str | None:
        return shown_mark(cells)

    def turned(self, conventions: set[str]) -> Self:
        return replace(self, marks=self.marks[::-1]) if self.convention in conventions else self

    @property
    def what(self) -> str:
        return f"a number in {self.unit}" if self.unit else "a number"

    def example_inputs(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        values = self.example_values(rng, rows, *self.scales[0])
        if self.signs == "%":  # among which a wild value is refused
            values = values.clip(*self.usual or (None, None))
        return {
            self.name: np.where(rng.random(rows) < 0.1, rng.choice(self.codes, rows), values) if self.codes else values
        }

    def lookups(self) -> dict[str, Lookup]:
        return {code_of(self.name): lookup_of(self, [float(code) for code in self.codes])} if self.codes else {}


def _separators(cells: pd.Series, values: np.ndarray, reading: Reading) -> str:
    """The decimal mark by which the column was read and then the other one, as far as its cells or its file tell."""
    of_file = cells.attrs.get("marks", {})
    if mark := reading.decimal or shown_mark(cells) or of_file.get("usual"):
        return ".," if mark == "." else ",."
    return "." if (np.floor(values) < values).any() else ""


def _signs(cells: pd.Series) -> str:
    if has_string_dtype(cells):
        return signs_in(distinct(cells)[1])
    return cells.attrs.get("written", {}).get(cells.name, {}).get("signs", "")


def _is_row_id(name: str, values: np.ndarray, among: float) -> bool:
    named, rows = ID_NAME.search(name), len(values)
    # Training rows are a part of the file, so a counter has holes.
    counter = rows >= 30 and np.isfinite(values).all() and rows - 1 <= np.ptp(values) < 2 * among
    whole = (counter or (named and rows > 2)) and integers_if_all(values).dtype == np.int64
    return bool(whole and len(pd.unique(values)) >= rows * (0.95 if named else 1))
