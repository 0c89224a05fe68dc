"""The days between two columns of dates."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from lightning_bsbs.columns.base import Column
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.kinds.date import DAY, Date
from lightning_bsbs.columns.quantity import Quantity
from lightning_bsbs.read.measurements import with_gaps
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.table import Table
from lightning_bsbs.read.values import Parsed, parse_numbers


@dataclass(kw_only=True)
class Interval(Quantity):
    """The days between two dates, as from booking to visit. Unlike a date, it means the same in later rows."""

    start: Date
    end: Date

    kind = "interval"
    verbatim = True

    @classmethod
    def derive(cls, columns: list[Column], context: FitContext) -> list[Column]:
        """Where a row has several dates, each gives its cycles and the days from the first, not its place in time."""
        frame, reading = context.table.frame, context.reading
        start, dates = _start_and_dates(columns, context)
        found = []
        for column in columns:
            if start is None or column.name not in dates:
                found.append(column)
                continue
            end, parsed = Date(column.name, "date").settled(cells := frame[column.name], reading)
            found.append(end.with_features(cells, parsed, "none"))
            if end.name != start.name:
                interval = cls(f"days from {start.name} to {end.name}", "number", start=start, end=end)
                days = interval.cells_in(context.table, frame, reading)
                found.append(interval.scaled_to(days, interval.parse(days, reading)))
        return found

    @property
    def inputs(self) -> list[str]:
        return [self.start.name, self.end.name]

    def cells_in(self, table: Table, found: Mapping[str, pd.Series], reading: Reading) -> pd.Series:
        start, end = (
            with_gaps(date.parse(found[date.name], reading), found[date.name], date.what)
            for date in (self.start, self.end)
        )
        return pd.Series(end - start, found[self.end.name].index, name=self.name)

    def parse(self, cells: pd.Series, reading: Reading) -> Parsed:
        return parse_numbers(cells, None)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return super().from_state(state | {name: Date.from_state(state[name]) for name in ("start", "end")})

    def example_inputs(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        starts = rng.uniform(10_000, 20_000, rows)
        ends = starts + rng.uniform(*self.usual or (0, 1), rows)
        return {self.start.name: (starts * DAY).round(), self.end.name: (ends * DAY).round()}

    def traced_values(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return self.end.traced_values(inputs) - self.start.traced_values(inputs)

    def as_cells(self, values: np.ndarray, folder: Path) -> Any:
        return self.end.as_cells(values, folder)


def _start_and_dates(columns: list[Column], context: FitContext) -> tuple[Date | None, list[str]]:
    """The date to count from, and the names of the dates that are to lose their place in time.

    That is the time column and all other dates. Without one, it is the dates of events, if there are several.
    """
    start, dates = context.time_column, [one for one in columns if isinstance(one, Date)]
    names = [date.name for date in dates if date.name != start]
    if start is None or start in context.declared:
        names = [date.name for date in dates if date.trend == "bounded"]
        start = names[0] if len(names) > 1 else None
    clock = Date.of_time(context.table.frame[start], context.reading) if start and names else None
    return clock[0] if clock else None, names
