"""A column of dates."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from lightning_bsbs.support.arrays import namespace
from lightning_bsbs.tables.kinds.base import Feature, left_out
from lightning_bsbs.tables.kinds.quantity import Quantity
from lightning_bsbs.tables.options import Reading
from lightning_bsbs.tables.outliers import drawn_in, usual_range
from lightning_bsbs.tables.values import (
    EARLIEST_YEAR,
    Parsed,
    earliest_year,
    holds_dates,
    parse_dates,
    parse_numbers,
    unix_unit,
)
from lightning_bsbs.tables.zones import on_clock, zone_of

DAY, YEAR = 86_400, 365.2425
CYCLES = {"year": YEAR, "week": 7.0, "day": 1.0}
ORDERS = {None: None, True: "day first", False: "month first"}
STEPS = {"year": ("month", 12), "week": ("weekday", 7), "day": ("hour", 24)}
"""The categories into which each cycle is cut, where a date has no trend. Finer ones would be learnt by heart."""
GENERATION = 25 * YEAR
"""Dates that span more days than this, as dates of birth do, say how old something is and not when the row happened."""
PLACEHOLDER = 50 * YEAR
"""A date that lies farther than this from those of training, such as 9999-12-31, stands for something else."""


@dataclass
class Date(Quantity):
    """A date's place in time, and in the year, the week and the day. Values are days since 1970."""

    cycles: list[str] = field(default_factory=list)
    dayfirst: bool | None = None
    trend: Literal["continued", "bounded", "none"] = "continued"
    """What becomes of its place in time beyond the training range: it is read as just beyond, or as the middle of the
    range, since the last days of training say little of later ones. With "none", its cycles alone are categories."""
    unix: float | None = None
    """For a column of Unix times, the seconds in its unit."""
    zone: str | None = "UTC"
    """On whose clock a date that names a zone is read. With None, each is read on its own."""
    earliest: int = EARLIEST_YEAR
    """The first year of two digits that lies before 2000."""

    kind = "date"
    verbatim = True

    @classmethod
    def claim(cls, column: pd.Series, reading: Reading) -> Feature | None:
        if not holds_dates(column):
            return None
        date, parsed = cls(str(column.name), "date").reading(column, reading)
        return date.fitted(column, parsed, "continued" if span_of(parsed.values) > GENERATION else "bounded")

    @classmethod
    def of_time(cls, column: pd.Series, reading: Reading) -> tuple[Self, Parsed] | None:
        """How to read the column that dates the rows, and its values. None if it is a count, such as of cycles."""
        if holds_dates(column):
            return cls(str(column.name), "date").reading(column, reading)
        unit = unix_unit(parse_numbers(column, reading.decimal).values)
        return cls(str(column.name), "Unix time", unix=unit).reading(column, reading) if unit else None

    def reading(self, column: pd.Series, reading: Reading) -> tuple[Self, Parsed]:
        """This date with the column's way of writing settled, and the column's values."""
        if self.unix:
            return self, self.parse(column, reading)
        earliest = earliest_year(column)
        dates = parse_dates(column, reading.dayfirst, earliest=earliest)
        zone = zone_of(column, dates)
        order = {None: "", True: ", day first", False: ", month first"}[dates.dayfirst]
        note = self.note + order + ", local time" * (dates.offsets is not None and zone != "UTC")
        date = replace(self, dayfirst=dates.dayfirst, zone=zone, earliest=earliest, note=note)
        return date, date._days(dates)

    @property
    def convention(self) -> str | None:
        return ORDERS[self.dayfirst]

    def convention_in(self, column: pd.Series) -> str | None:
        orders = {parse_dates(column, None, usual=usual).dayfirst for usual in (True, False)}
        return ORDERS[orders.pop()] if len(orders) == 1 else None

    def turned(self, conventions: set[str]) -> Self:
        return replace(self, dayfirst=not self.dayfirst) if self.convention in conventions else self

    def fitted(self, column: pd.Series, parsed: Parsed, trend: Literal["continued", "bounded", "none"]) -> Feature:
        days = pd.Series(parsed.values).dropna()
        # Seen only once, a cycle would be the place in time under another name.
        span = (days.max() - days.min()) / (1.9 if trend == "none" else 1)
        cycles = [cycle for cycle, length in CYCLES.items() if span >= length and (days % length).std() > 1e-6]
        if trend != "none":
            note = ", time of ".join([f"{self.note}: time", *cycles])
            return replace(self, cycles=cycles, trend=trend, note=note, scales=[]).scaled_to(column, parsed)
        if not cycles:
            return left_out(column, "a date with no cycle that repeats")
        note = f"{self.note}: {', '.join(STEPS[cycle][0] for cycle in cycles)}"
        unscaled = [[0.0, 0.0, 1.0] for _ in cycles]  # a gap becomes code 0
        return replace(self, cycles=cycles, trend=trend, note=note, scales=unscaled, usual=usual_range(days.to_numpy()))

    @property
    def levels(self) -> list[int]:
        return [STEPS[cycle][1] + 1 for cycle in self.cycles] if self.trend == "none" else super().levels

    def parse(self, column: pd.Series, reading: Reading) -> Parsed:
        if self.unix and not holds_dates(column):
            numbers = parse_numbers(column, reading.decimal)
            return numbers._replace(values=numbers.values * self.unix / DAY)
        return self._days(parse_dates(column, reading.dayfirst, usual=self.dayfirst, earliest=self.earliest))

    def _days(self, dates: Parsed) -> Parsed:
        return dates._replace(values=(on_clock(dates, self.zone) - np.datetime64(0, "us")) / np.timedelta64(1, "D"))

    def parts(self, values: Any, usual: Any) -> Iterator[Any]:
        xp = namespace(values)
        if self.trend == "continued":
            yield (values := next(super().parts(values, usual)))
        elif self.trend == "bounded":
            low, high = usual
            beyond = xp.maximum(low - values, values - high)
            yield xp.where((beyond > 0) & (beyond < PLACEHOLDER), (low + high) / 2, drawn_in(values, low, high))
        for cycle in self.cycles:
            # As plain numbers, an export would round these to float32.
            length, turn = (xp.asarray(own, dtype=values.dtype) for own in (CYCLES[cycle], 2 * np.pi / CYCLES[cycle]))
            if self.trend == "none":  # a moment is added, so that rounding leaves a full hour in its own step
                yield xp.floor((values + 1e-6) % length * STEPS[cycle][1] / length) + 1
            else:
                yield xp.sin(angle := values % length * turn)
                yield xp.cos(angle)

    def looks_plain(self, encoded: np.ndarray) -> bool:
        return self.trend != "none" and super().looks_plain(encoded)

    def wild(self, values: np.ndarray) -> np.ndarray:
        if self.trend == "continued" or not self.usual:
            return super().wild(values)
        return np.maximum(self.usual[0] - values, values - self.usual[1]) >= PLACEHOLDER

    @property
    def what(self) -> str:
        order = {None: "", True: " with the day first", False: " with the month first"}[self.dayfirst]
        return "a Unix time" if self.unix else f"a date{order}"


def span_of(days: np.ndarray) -> float:
    """The days from the first date to the last, without placeholders."""
    known = days[np.isfinite(days)]
    return float(np.ptp(usual_range(known))) if len(known) else 0.0
