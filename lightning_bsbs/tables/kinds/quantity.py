"""Columns whose values lie on a scale."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lightning_bsbs.errors import listed
from lightning_bsbs.support.arrays import namespace
from lightning_bsbs.tables.kinds.base import Feature, counted, left_out
from lightning_bsbs.tables.measurements import with_gaps
from lightning_bsbs.tables.options import Reading
from lightning_bsbs.tables.outliers import drawn_in, far_outside, usual_range
from lightning_bsbs.tables.values import (
    Parsed,
    cite,
)

MEDIAN_ROWS = 200_000
FARTHEST = 1e6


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

    def parts(self, values: Any, usual: Any) -> Iterator[Any]:
        """The numbers that the values become, before scaling."""
        yield values if usual is None else drawn_in(values, *usual)

    def wild(self, values: np.ndarray) -> np.ndarray:
        """Marks the values that lie so far from those of training that the user should hear of it."""
        return far_outside(values, *self.usual) if self.usual else np.zeros(len(values), bool)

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
            self.note += f", {counted(gaps, 'gap')} filled with the median and flagged"
        elif seen.min() == seen.max():
            return left_out(column, "constant")
        self.usual = usual_range(seen)
        for part in self.parts(seen, self.usual):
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
        for part, (median, mean, deviation) in zip(self.parts(values, usual), scales, strict=True):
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
        values, strays, *_ = self.parse(column, reading)
        if strays.any():
            cells = listed((f"line {line} ({str(cell)[:30]!r})" for line, cell in column[strays][:11].items()), 10)
            count = counted(strays.sum(), "cell")
            yield f"Column {self.name!r} has {count} taken as empty, for not being {self.what}: {cells}."
        if (wild := self.wild(values)).any():
            yield (
                f"{cite(column, wild)}, far from the column's usual values. It is read as just beyond them. "
                "If it stands for a gap, empty the cell."
            )
