"""The days between two columns of dates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from lightning_bsbs.tables.kinds.base import Feature
from lightning_bsbs.tables.kinds.date import Date
from lightning_bsbs.tables.kinds.quantity import Quantity
from lightning_bsbs.tables.measurements import with_gaps
from lightning_bsbs.tables.options import Reading
from lightning_bsbs.tables.values import Parsed, parse_numbers


@dataclass(kw_only=True)
class Interval(Quantity):
    """Such as the days from a booking to its appointment. Unlike either date, it means the same in later rows."""

    start: Date
    end: Date

    kind = "interval"
    verbatim = True

    @classmethod
    def between(cls, start: Date, end: Date, columns: Mapping[str, pd.Series], reading: Reading) -> Feature:
        interval = cls(f"days from {start.name} to {end.name}", "number", start=start, end=end)
        days = interval.column_in(columns, reading)
        return interval.scaled_to(days, interval.parse(days, reading))

    @property
    def inputs(self) -> list[str]:
        return [self.start.name, self.end.name]

    def turned(self, conventions: set[str]) -> Self:
        return replace(self, start=self.start.turned(conventions), end=self.end.turned(conventions))

    def column_in(self, columns: Mapping[str, pd.Series], reading: Reading) -> pd.Series:
        start, end = (
            with_gaps(date.parse(columns[date.name], reading), columns[date.name], date.what)
            for date in (self.start, self.end)
        )
        return pd.Series(end - start, columns[self.end.name].index, name=self.name)

    def parse(self, column: pd.Series, reading: Reading) -> Parsed:
        return parse_numbers(column, None)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return super().from_state(state | {name: Date.from_state(state[name]) for name in ("start", "end")})
