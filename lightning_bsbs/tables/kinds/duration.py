"""A column of durations or times of day."""

from dataclasses import dataclass

import pandas as pd

from lightning_bsbs.tables.durations import has_minutes_first, holds_durations, parse_durations, shared_unit
from lightning_bsbs.tables.kinds.base import Feature
from lightning_bsbs.tables.kinds.quantity import Quantity
from lightning_bsbs.tables.options import Reading
from lightning_bsbs.tables.values import (
    Parsed,
    is_text,
)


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
