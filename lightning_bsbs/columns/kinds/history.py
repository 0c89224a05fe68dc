"""A family of history columns, such as a card's recent activity."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_bsbs.columns.base import Column
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.exporting import Exportable
from lightning_bsbs.columns.quantity import FARTHEST
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.table import Table
from lightning_bsbs.support.arrays import namespace

UNITS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


@dataclass
class History(Column, Exportable):
    """Numbers that `history/` has made from the rows before each row. They are explained and weighed as one."""

    statistics: list[str]
    """Their names, each as "whose: what"."""
    forms: list[str]
    """For each: a "count", "seconds", a "duration" in the time's own unit, or any other "number"."""
    medians: list[float]
    scales: list[list[float]]
    """What fills a gap, the mean and the deviation of each, with counts and times as logarithms."""

    kind = "history"

    @classmethod
    def derive(cls, columns: list[Column], context: FitContext) -> list[Column]:
        """Each family of the table's history columns follows its own columns."""
        if (history := context.table.history) is None:
            return columns
        found: list[Column] = []
        for name, family in history.plan.families.items():
            statistics, forms = [one.name for one in family], [history.plan.form_of(one) for one in family]
            found.append(cls.fit(name, statistics, forms, history.frame(statistics).to_numpy()))
        return columns + found

    @classmethod
    def fit(cls, name: str, statistics: list[str], forms: list[str], values: np.ndarray) -> Self:
        """From `[rows, statistics]` of training rows."""
        column, values = (
            cls(name, "history", statistics, forms, [], []),
            values[:: 1 + len(values) // 100_000].astype(float),
        )
        evened = pd.DataFrame(column._evened(values))
        # A row that has no earlier one to count from is taken as one whose last lies furthest back.
        fill = evened.max().where(np.isin(forms, ("seconds", "duration")), evened.median()).fillna(0)
        evened = evened.fillna(fill).clip(evened.quantile(0.001), evened.quantile(0.999), axis=1)
        scales = [fill.tolist(), evened.mean().tolist(), evened.std().where(evened.std() > 1e-12, 1).tolist()]
        return replace(column, medians=pd.DataFrame(values).median().tolist(), scales=scales)

    @property
    def inputs(self) -> list[str]:
        return []

    @property
    def cardinalities(self) -> list[int]:
        return [0] * len(self.statistics)

    def cells_in(self, table: Table, found: Mapping[str, pd.Series], reading: Reading) -> pd.DataFrame:
        assert table.history is not None
        return table.history.frame(self.statistics)

    def encode(self, cells: pd.DataFrame, options: DataOptions) -> Iterator[np.ndarray]:
        yield self._scaled(cells.to_numpy(float))

    def hashes(self, cells: pd.DataFrame) -> np.ndarray:
        """All 0, since a row is the same row whatever history it is given."""
        return np.zeros(len(cells), np.int64)

    def reason(self, cell: Any) -> str:
        """The statistic that is furthest from usual."""
        values = np.asarray(cell, float)
        if np.isnan(values).all():
            return f"{self.name} is unknown"
        at = int(np.argmax(np.where(np.isnan(values), -1, abs(self._scaled(values[None])[0]))))
        (who, what), form = self.statistics[at].split(": ", 1), self.forms[at]
        value, usual = (spelled_value(own, form) for own in (values[at], self.medians[at]))
        return f"{who}: {f'{what} is {value}' if form == 'number' else f'{value} {what}'}, usually {usual}"

    def _evened(self, values: Any) -> Any:
        """With counts and times as logarithms. `values` is an array or a tensor."""
        xp = namespace(values)
        return xp.where(xp.asarray([form != "number" for form in self.forms]), xp.log1p(xp.abs(values)), values)

    def _scaled(self, values: Any) -> Any:
        xp, evened = namespace(values), self._evened(values)
        fill, mean, deviation = xp.asarray(self.scales, dtype=values.dtype)
        return ((xp.where(xp.isnan(evened), fill, evened) - mean) / deviation).clip(-FARTHEST, FARTHEST)

    # The ONNX file has an input for each statistic.

    @property
    def trace_key(self) -> Hashable:
        return self.kind, self.name

    def example_inputs(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        evened = rng.normal(self.scales[1], self.scales[2], (rows, len(self.forms)))
        values = np.where(np.equal(self.forms, "number"), evened, np.expm1(evened.clip(0, 30)).round())
        values = np.where(rng.random(values.shape) < 0.1, np.nan, values.astype(np.float32)).astype(float)
        return dict(zip(self.statistics, values.T.copy(), strict=True))

    @classmethod
    def trace(cls, columns: Sequence[Self], inputs: Mapping[str, Tensor]) -> Tensor:
        (column,) = columns
        return column._scaled(torch.stack([inputs[name] for name in column.statistics], 1))


def spelled_value(value: float, form: str) -> str:
    """A value of one of the `History.forms`, for people."""
    if np.isnan(value):
        return "unknown"
    if form != "seconds":
        return f"{value:,.0f}" if form == "count" or abs(value) >= 1000 else f"{value:.3g}"
    unit = next((name for name, seconds in UNITS.items() if value >= 2 * seconds), "seconds")
    return f"{value / UNITS[unit]:,.0f} {unit}"
