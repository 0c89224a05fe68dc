"""A column of dates."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_bsbs.columns.base import Column
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.conventions import Conventional
from lightning_bsbs.columns.left_out import left_out
from lightning_bsbs.columns.quantity import Quantity
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.values import (
    EARLIEST_YEAR,
    Parsed,
    earliest_year,
    holds_dates,
    parse_dates,
    parse_numbers,
    unix_unit,
)
from lightning_bsbs.read.zones import changes_of, offsets_at, on_clock, zone_of
from lightning_bsbs.support.arrays import namespace
from lightning_bsbs.support.outliers import soft_clip, usual_range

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
class Date(Quantity, Conventional):
    """A date's place in time, and in the year, the week and the day. Values are days since 1970."""

    cycles: list[str] = field(default_factory=list)
    dayfirst: bool | None = None
    trend: Literal["continued", "bounded", "none"] = "continued"
    """What becomes of its place in time beyond the training range: it is read as just beyond, or as the middle of the
    range, since the last days of training say little of later ones. With "none", its cycles alone are categories."""
    unix: float | None = None
    """For a column of Unix times, the seconds in its unit."""
    zone: str | None = "UTC"
    """The time zone on whose clock dates that name a zone are read. With None, each is read on its own."""
    earliest: int = EARLIEST_YEAR
    """The first year of two digits that lies before 2000."""

    kind = "date"
    verbatim = True

    @classmethod
    def declared(cls, cells: pd.Series, context: FitContext) -> Column | None:
        """The column that dates the rows gives its cycles only: later rows lie beyond every place seen in training."""
        if cells.name != context.time_column or cells.name in context.declared:
            return None
        clock = cls.of_time(cells, context.reading)
        return clock[0].with_features(cells, clock[1], "none") if clock else left_out(cells, "the time")

    @classmethod
    def claim(cls, cells: pd.Series, context: FitContext) -> Column | None:
        if not holds_dates(cells):
            return None
        date, parsed = cls(str(cells.name), "date").settled(cells, context.reading)
        return date.with_features(cells, parsed, "continued" if span_of(parsed.values) > GENERATION else "bounded")

    @classmethod
    def of_time(cls, cells: pd.Series, reading: Reading) -> tuple[Self, Parsed] | None:
        """How to read the column that dates the rows, and its values. None if it is a count, such as of cycles."""
        if holds_dates(cells):
            return cls(str(cells.name), "date").settled(cells, reading)
        unit = unix_unit(parse_numbers(cells, reading.decimal).values)
        return cls(str(cells.name), "Unix time", unix=unit).settled(cells, reading) if unit else None

    def settled(self, cells: pd.Series, reading: Reading) -> tuple[Self, Parsed]:
        """This date with the column's way of writing settled, and the column's values."""
        if self.unix:
            return self, self.parse(cells, reading)
        earliest = earliest_year(cells)
        dates = parse_dates(cells, reading.dayfirst, earliest=earliest)
        zone = zone_of(cells, dates)
        order = {None: "", True: ", day first", False: ", month first"}[dates.dayfirst]
        note = self.note + order + ", local time" * (dates.offsets is not None and zone != "UTC")
        date = replace(self, dayfirst=dates.dayfirst, zone=zone, earliest=earliest, note=note)
        return date, date._days(dates)

    @property
    def convention(self) -> str | None:
        return ORDERS[self.dayfirst]

    def convention_in(self, cells: pd.Series) -> str | None:
        orders = {parse_dates(cells, None, usual=usual).dayfirst for usual in (True, False)}
        return ORDERS[orders.pop()] if len(orders) == 1 else None

    def turned(self, conventions: set[str]) -> Self:
        return replace(self, dayfirst=not self.dayfirst) if self.convention in conventions else self

    def with_features(self, cells: pd.Series, parsed: Parsed, trend: Literal["continued", "bounded", "none"]) -> Column:
        """The date with this `trend`, and with the cycles that its values span. It is left out if that is nothing."""
        days = pd.Series(parsed.values).dropna()
        # Seen only once, a cycle would be the place in time under another name.
        span = (days.max() - days.min()) / (1.9 if trend == "none" else 1)
        cycles = [cycle for cycle, length in CYCLES.items() if span >= length and (days % length).std() > 1e-6]
        if trend != "none":
            note = ", time of ".join([f"{self.note}: time", *cycles])
            return replace(self, cycles=cycles, trend=trend, note=note, scales=[]).scaled_to(cells, parsed)
        if not cycles:
            return left_out(cells, "a date with no cycle that repeats")
        note = f"{self.note}: {', '.join(STEPS[cycle][0] for cycle in cycles)}"
        unscaled = [[0.0, 0.0, 1.0] for _ in cycles]  # a gap becomes code 0
        return replace(self, cycles=cycles, trend=trend, note=note, scales=unscaled, usual=usual_range(days.to_numpy()))

    @property
    def cardinalities(self) -> list[int]:
        return [STEPS[cycle][1] + 1 for cycle in self.cycles] if self.trend == "none" else super().cardinalities

    def parse(self, cells: pd.Series, reading: Reading) -> Parsed:
        if self.unix and not holds_dates(cells):
            numbers = parse_numbers(cells, reading.decimal)
            return numbers._replace(values=numbers.values * self.unix / DAY)
        return self._days(parse_dates(cells, reading.dayfirst, usual=self.dayfirst, earliest=self.earliest))

    def seconds(self, cells: pd.Series, reading: Reading) -> np.ndarray:
        """The cells as true Unix seconds, which unlike a local clock never go back. A gap is NaN."""
        if self.unix and not holds_dates(cells):
            return parse_numbers(cells, reading.decimal).checked(cells) * self.unix
        dates = parse_dates(cells, reading.dayfirst, usual=self.dayfirst, earliest=self.earliest)
        values = dates.checked(cells)
        if self.zone not in (None, "UTC"):  # a cell that names no zone is on the clock of training
            local = np.ones(len(values), bool) if dates.offsets is None else np.isnat(dates.offsets)
            if local.any():
                ahead = offsets_at(values - offsets_at(values, str(self.zone)), str(self.zone))
                values = np.where(local, values - ahead, values)
        return (values - np.datetime64(0, "us")) / np.timedelta64(1, "s")

    def _days(self, dates: Parsed) -> Parsed:
        return dates._replace(values=(on_clock(dates, self.zone) - np.datetime64(0, "us")) / np.timedelta64(1, "D"))

    def parts(self, values: Any, usual: Any) -> Iterator[Any]:
        xp = namespace(values)
        if self.trend == "continued":
            yield (values := next(super().parts(values, usual)))
        elif self.trend == "bounded":
            low, high = usual
            beyond = xp.maximum(low - values, values - high)
            yield xp.where((beyond > 0) & (beyond < PLACEHOLDER), (low + high) / 2, soft_clip(values, low, high))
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

    def shift(self, now: np.ndarray, then: np.ndarray) -> str | None:
        """Always None: new rows have later dates, so those are no drift."""
        return None

    # The ONNX file takes dates as Unix seconds.

    @property
    def trace_key(self) -> Hashable:
        return self.kind, self.trend, *self.cycles

    def example_inputs(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        scales = (
            (self.usual[0], float(np.mean(self.usual)), float(np.ptp(self.usual))) if self.usual else self.scales[0]
        )
        return {self.name: (self.example_values(rng, rows, *scales).clip(-1e5, 1e5) * DAY).round()}

    def traced_values(self, inputs: Mapping[str, Tensor]) -> Tensor:
        seconds = inputs[self.name]
        return (seconds if self.zone in (None, "UTC") else seconds + _offsets(seconds, str(self.zone))) / DAY

    def as_cells(self, values: np.ndarray, folder: Path) -> Any:
        return pd.to_datetime(values, unit="s", utc=True)


def day_orders(bound: Iterable[tuple[Column, Any]], reading: Reading) -> dict[str, bool]:
    """For each column of dates such as 01/02/2024, whether its cells here are read with the day first."""
    dates = [(one, cells) for one, cells in bound if isinstance(one, Date) and one.dayfirst is not None]
    orders = {date.name: date.parse(cells, reading).dayfirst for date, cells in dates if reading.dayfirst is None}
    return {name: order for name, order in orders.items() if order is not None}


def span_of(days: np.ndarray) -> float:
    """The days from the first date to the last, without placeholders."""
    known = days[np.isfinite(days)]
    return float(np.ptp(usual_range(known))) if len(known) else 0.0


def _offsets(seconds: Tensor, zone: str) -> Tensor:
    """How far the zone's clocks are ahead at these Unix times, by a binary search among their changes."""
    starts, offsets = changes_of(zone)
    steps = len(starts).bit_length()
    padded = seconds.new_tensor([*starts.tolist(), *[np.nan] * (2**steps - len(starts))])
    place = torch.zeros_like(seconds, dtype=torch.long)
    for step in reversed(range(steps)):
        place = place + 2**step * (padded[place + 2**step] <= seconds).long()
    return seconds.new_tensor(offsets.tolist())[place]
