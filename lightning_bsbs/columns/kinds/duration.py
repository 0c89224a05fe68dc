"""A column of durations or times of day."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_bsbs.columns.base import Column
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.quantity import Quantity
from lightning_bsbs.read.durations import has_minutes_first, holds_durations, parse_durations, shared_unit
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.values import (
    Parsed,
    has_string_dtype,
)


@dataclass
class Duration(Quantity):
    """A column of durations. A time of day counts as the duration since midnight."""

    minutes_first: bool = False
    unit: float | None = None
    """The seconds that a bare 1 stands for."""

    kind = "duration"
    verbatim = True

    @classmethod
    def claim(cls, cells: pd.Series, context: FitContext) -> Column | None:
        if not holds_durations(cells):
            return None
        duration = cls(str(cells.name), "number, from a time of day or a duration")
        if has_string_dtype(cells):
            duration.minutes_first, duration.unit = has_minutes_first(cells), shared_unit(cells)
        return duration.scaled_to(cells, duration.parse(cells, context.reading))

    def parse(self, cells: pd.Series, reading: Reading) -> Parsed:
        return parse_durations(cells, self.minutes_first, self.unit)

    def example_inputs(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        return {self.name: self.example_values(rng, rows, *self.scales[0]).round()}

    def as_cells(self, values: np.ndarray, folder: Path) -> Any:
        return pd.to_timedelta(values, unit="s")
