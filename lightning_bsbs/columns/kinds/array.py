"""A numeric array."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from torch import Tensor

from lightning_bsbs.columns.base import Standalone
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.exporting import Exportable
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.read.copies import copies_in_array
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.table import Table
from lightning_bsbs.support.arrays import namespace
from lightning_bsbs.support.outliers import outlier_mask


@dataclass
class Array(Standalone, Exportable):
    """A numeric array, which stays as it is, except that gaps get the training mean and it is scaled on request."""

    row_shape: list[int]
    fill: list[float]
    centre: list[float] | None = None
    spread: list[float] | None = None

    kind = reads = "array"

    @classmethod
    def of(cls, context: FitContext) -> Self:
        table = context.table
        x = table.array.reshape(len(table), -1)
        known = np.isfinite(x)
        mean = x.sum(0, np.float64, where=known) / known.sum(0).clip(1)
        column = cls("x", "an array", list(table.array.shape[1:]), mean.tolist())
        if table.scale:
            x = np.where(known, x, mean)
            centre, spread = (mean, x.std(0)) if table.scale == "standard" else (x.min(0), np.ptp(x, 0))
            column.centre, column.spread = centre.tolist(), np.where(spread > 0, spread, 1).tolist()
        elif context.needs.reads_codes and (offsets := _offsets(x[:: 1 + len(x) // 10_000])).any():
            column.centre, column.spread = offsets.tolist(), [1.0] * len(offsets)
        return column

    @classmethod
    def is_picture(cls, context: FitContext) -> bool:
        return context.table.array.ndim == 4

    @classmethod
    def copies(cls, table: Table, y: np.ndarray, options: DataOptions) -> np.ndarray:
        return copies_in_array(table.array, y)

    def encode(self, cells: Any, options: DataOptions) -> Iterator[np.ndarray]:
        shape = cells.shape
        require(list(shape[1:]) == self.row_shape, "The shape of a row", shape[1:], f"{tuple(self.row_shape)}")
        x = self.scaled(cells.reshape(len(cells), -1))
        with np.errstate(over="ignore"):
            x = np.ascontiguousarray(x, options.dtype)
        if np.isinf(x).any():
            row, column = np.argwhere(np.isinf(x))[0]
            raise UsageError(f"X holds inf, or a number too large for float32, in row {row}, column {column}.")
        yield x.reshape(shape)

    def scaled(self, x: Any) -> Any:
        """Flat rows, filled and scaled. They come as an array or as the tensor that an export traces."""
        xp = namespace(x)
        figures = partial(xp.asarray, dtype=xp.float64)
        if xp is not np or np.isnan(x).any():
            x = xp.where(xp.isnan(x), figures(self.fill), x)
        return x if self.centre is None else (x - figures(self.centre)) / figures(self.spread)

    @property
    def sources(self) -> dict[str, list[int]]:
        return {f"column {at}": [at] for at in range(self.row_shape[0])} if len(self.row_shape) == 1 else {}

    def describe(self, context: FitContext) -> list[str]:
        x = context.table.array
        for column, values in enumerate(x.T if x.ndim == 2 and x.dtype.kind != "b" else ()):
            if (wild := outlier_mask(values.astype(np.float64))).any():
                row = wild.argmax()
                return [f"X holds {values[row]:g} in row {row}, column {column}, far from the column's usual values."]
        return []

    def example_inputs(self, rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        x = self.fill + rng.normal(size=(rows, len(self.fill))) * (self.spread or 1)
        return {self.name: np.where(rng.random(x.shape) < 0.05, np.nan, x).reshape(rows, *self.row_shape)}

    @classmethod
    def trace(cls, columns: Sequence[Self], inputs: Mapping[str, Tensor]) -> Tensor:
        (array,) = columns
        return array.scaled(inputs[array.name].flatten(1)).unflatten(1, array.row_shape)


def _offsets(x: np.ndarray) -> np.ndarray:
    """The median of each column whose differences are too small beside it for float32, and 0 for the others."""
    known = np.ma.masked_invalid(x.astype(np.float64))
    median = np.ma.median(known, axis=0)
    with np.errstate(over="ignore"):
        rounded = (known.astype(np.float32) != known).any(axis=0)
    return np.ma.where(rounded & (abs(median) > 100 * np.ma.median(abs(known - median), axis=0)), median, 0).filled(0)
