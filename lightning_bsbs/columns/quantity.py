"""Columns whose values lie on a scale."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_bsbs.columns.base import Column, counted
from lightning_bsbs.columns.drift import is_far, shares
from lightning_bsbs.columns.exporting import Exportable
from lightning_bsbs.columns.left_out import left_out
from lightning_bsbs.errors import listed
from lightning_bsbs.read.measurements import with_gaps
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.values import (
    Parsed,
    cite,
)
from lightning_bsbs.support.arrays import namespace
from lightning_bsbs.support.outliers import far_outside, soft_clip, usual_range

MEDIAN_ROWS = 200_000
FARTHEST = 1e6


@dataclass
class Quantity(Column, Exportable):
    """What the kinds share that lie on a scale: they are standardised, and their gaps filled and flagged."""

    scales: list[list[float]] = field(default_factory=list)
    """The median, mean and deviation of each part."""
    flagged: bool = False
    usual: list[float] | None = None
    """The range of the training values, without wild ones."""

    @abstractmethod
    def parse(self, cells: pd.Series, reading: Reading) -> Parsed:
        """The cells as numbers, with NaN for gaps."""

    def parts(self, values: Any, usual: Any) -> Iterator[Any]:
        """The numbers that the values become, before scaling."""
        yield values if usual is None else soft_clip(values, *usual)

    def wild(self, values: np.ndarray) -> np.ndarray:
        """A mask of the values that lie so far from those of training that the user should hear of it."""
        return far_outside(values, *self.usual) if self.usual else np.zeros(len(values), bool)

    @property
    def what(self) -> str:
        """What each cell should be, for a message."""
        return f"a {self.kind}"

    @property
    def cardinalities(self) -> list[int]:
        return [0] * len(self.scales) + [2] * self.flagged

    def scaled_to(self, cells: pd.Series, parsed: Parsed) -> Column:
        """The column with the scales of these cells, or else left out as empty or constant."""
        values = with_gaps(parsed, cells, self.what)
        present = np.isfinite(values)
        seen = values if present.all() else values[present]
        if not len(seen):
            return left_out(cells, "empty")
        if gaps := len(values) - len(seen):
            self.flagged = True
            self.note += f", {counted(gaps, 'gap')} filled with the median and flagged"
        elif seen.min() == seen.max():
            return left_out(cells, "constant")
        self.usual = usual_range(seen)
        for part in self.parts(seen, self.usual):
            median = float(np.median(part[:: 1 + len(part) // MEDIAN_ROWS]))
            size = float(max(part.max(), -part.min())) or 1.0  # squares of very large or small numbers leave float64
            unit = (np.append(part, np.full(gaps, median)) if gaps else part) / size
            deviation = float(unit.std())
            self.scales.append([median, float(unit.mean()) * size, deviation * size if deviation > 1e-15 else size])
        return self

    def encode(self, cells: pd.Series, options: DataOptions) -> Iterator[np.ndarray]:
        return self.scaled(with_gaps(self.parse(cells, options.reading), cells, self.what), self.scales, self.usual)

    def scaled(self, values: Any, scales: Any, usual: Any) -> Iterator[Any]:
        """The features of the values. An export gives tensors, with many columns and their figures at once."""
        xp = namespace(values)
        present = xp.isfinite(values)
        for part, (median, mean, deviation) in zip(self.parts(values, usual), scales, strict=True):
            with np.errstate(over="ignore"):
                scaled = (xp.where(present, part, median) - mean) / deviation
            yield scaled.clip(-FARTHEST, FARTHEST)
        if self.flagged:
            yield ~present

    def looks_plain(self, encoded: np.ndarray) -> bool:
        """Whether its first feature shows that there are no odd cells, which spares reading them again."""
        median, mean, deviation = self.scales[0]
        gap, low, high = (np.float32((own - mean) / deviation) for own in (median, *(self.usual or (median, median))))
        return bool(((low <= encoded) & (encoded <= high) & (encoded != gap)).all())

    def odd_cells(self, cells: pd.Series, features: np.ndarray, reading: Reading) -> Iterator[str]:
        if self.looks_plain(features):
            return
        values, strays, *_ = self.parse(cells, reading)
        if strays.any():
            lines = listed((f"line {line} ({str(cell)[:30]!r})" for line, cell in cells[strays][:11].items()), 10)
            number = counted(strays.sum(), "cell")
            yield f"Column {self.name!r} has {number} taken as empty, for not being {self.what}: {lines}."
        if (wild := self.wild(values)).any():
            yield (
                f"{cite(cells, wild)}, far from the column's usual values. It is read as just beyond them. "
                "If it stands for a gap, empty the cell."
            )

    def drift(self, new: np.ndarray, usual: np.ndarray) -> str | None:
        median, mean, deviation = self.scales[0]
        # Where training had no gaps there is no flag for them, and they show as the median.
        gaps = [
            own[:, len(self.scales)] > 0 if self.flagged else np.isclose(own[:, 0], (median - mean) / deviation)
            for own in (new, usual)
        ]
        if is_far(abs(gaps[0].mean() - gaps[1].mean()), new, usual) and (
            self.flagged or gaps[0].mean() > gaps[1].mean()
        ):
            return f"is empty{'' if self.flagged else f' or {median:g}'} in {shares(gaps[0].mean(), gaps[1].mean())}"
        now, then = (np.sort(own[~(gap & self.flagged), 0]) for own, gap in zip((new, usual), gaps, strict=True))
        return self.shift(now, then)

    def shift(self, now: np.ndarray, then: np.ndarray) -> str | None:
        """How the sorted values of its first feature have moved, as the end of a sentence. None if they hardly have."""
        if not (len(now) and len(then)):
            return None
        points = np.concatenate([now, then])
        below = [np.searchsorted(own, points, "right") / len(own) for own in (now, then)]
        if not is_far(abs(below[0] - below[1]).max(), now, then):
            return None
        beyond = np.mean((now > then[-1]) | (now < then[0]))
        side = "higher" if below[0].mean() < below[1].mean() else "lower"
        return f"has {side} values than in training" + (
            f", {beyond:.0%} of them out of its range" if beyond > 0.05 else ""
        )

    # Export

    @property
    def trace_key(self) -> Hashable:
        return self.kind

    def example_inputs(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        return {self.name: self.example_values(rng, rows, *self.scales[0])}

    def example_values(
        self, rng: np.random.Generator, rows: int, median: float, mean: float, deviation: float
    ) -> np.ndarray:
        """Made-up values: usual ones, whole ones, the median, gaps and wild ones."""
        values = rng.normal(mean, deviation, rows).clip(*self.usual or (None, None))
        choices = [values, values, values.round(), values.round(), median, np.nan, mean + 100 * deviation]
        return np.choose(rng.integers(len(choices), size=rows), choices)

    def traced_values(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """What `parse` would give, from the file's inputs."""
        return inputs[self.name]

    @classmethod
    def trace(cls, columns: Sequence[Self], inputs: Mapping[str, Tensor]) -> Tensor:
        values = torch.stack([column.traced_values(inputs) for column in columns], 1)
        scales = values.new_tensor([column.scales for column in columns]).permute(1, 2, 0)
        usual = values.new_tensor([column.usual or [0, 0] for column in columns]).T
        parts = [part.to(values) for part in replace(columns[0], flagged=True).scaled(values, scales, usual)]
        codes = [inputs[name][:, None].to(values) for column in columns for name in column.lookups()]
        places, next_code = [], count(len(parts) * len(columns))
        for at, column in enumerate(columns):
            places += [part * len(columns) + at for part in range(len(column.scales) + column.flagged)]
            places += [next(next_code) for _ in column.lookups()]
        return torch.cat([*parts, *codes], 1)[:, places]
