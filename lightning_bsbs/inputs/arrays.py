"""Numeric arrays, and datasets that users made."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from lightning_bsbs import tables
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.inputs.copies import find_copies
from lightning_bsbs.inputs.encoder import Encoder
from lightning_bsbs.inputs.needs import Needs
from lightning_bsbs.inputs.options import DataOptions
from lightning_bsbs.inputs.projection import Projection
from lightning_bsbs.inputs.rows import Rows, TensorRows, hashes_of
from lightning_bsbs.inputs.samples import Samples
from lightning_bsbs.nets import Block
from lightning_bsbs.support.arrays import namespace
from lightning_bsbs.support.batches import inputs_and_label, inputs_in_memory


@dataclass
class ArrayEncoder(Encoder):
    """Arrays stay as they are, but that gaps get the training mean and that they are scaled on request."""

    row_shape: list[int]
    fill: list[float]
    centre: list[float] | None = None
    spread: list[float] | None = None

    kind = "array"

    @classmethod
    def fit(cls, samples: Samples, options: DataOptions, needs: Needs) -> Self:
        x = samples.inputs.reshape(len(samples), -1)
        known = np.isfinite(x)
        mean = x.sum(0, np.float64, where=known) / known.sum(0).clip(1)
        encoder = cls(list(samples.inputs.shape[1:]), mean.tolist())
        if samples.scale:
            x = np.where(known, x, mean)
            centre, spread = (mean, x.std(0)) if samples.scale == "standard" else (x.min(0), np.ptp(x, 0))
            encoder.centre, encoder.spread = centre.tolist(), np.where(spread > 0, spread, 1).tolist()
        elif needs.reads_codes and (offsets := _offsets(x[:: 1 + len(x) // 10_000])).any():
            encoder.centre, encoder.spread = offsets.tolist(), [1.0] * len(offsets)
        return encoder

    @classmethod
    def copies(cls, samples: Samples, y: np.ndarray, options: DataOptions) -> np.ndarray:
        return _copies(samples.inputs, y)

    @classmethod
    def are_pictures(cls, samples: Samples, options: DataOptions, needs: Needs) -> bool:
        return samples.inputs.ndim == 4

    def rows(self, samples: Samples, y: np.ndarray, options: DataOptions) -> Rows:
        shape = samples.inputs.shape
        require(list(shape[1:]) == self.row_shape, "The shape of a row", shape[1:], f"{tuple(self.row_shape)}")
        x = self.scaled(samples.inputs.reshape(len(samples), -1))
        with np.errstate(over="ignore"):
            x = np.ascontiguousarray(x, options.dtype)
        if np.isinf(x).any():
            row, column = np.argwhere(np.isinf(x))[0]
            raise UsageError(f"X holds inf, or a number too large for float32, in row {row}, column {column}.")
        return TensorRows(x.reshape(shape), y)

    def scaled(self, x: Any) -> Any:
        """From flat rows, as an array or as the tensor that an export traces."""
        xp = namespace(x)
        figures = partial(xp.asarray, dtype=xp.float64)
        if xp is not np or np.isnan(x).any():
            x = xp.where(xp.isnan(x), figures(self.fill), x)
        return x if self.centre is None else (x - figures(self.centre)) / figures(self.spread)

    @property
    def sources(self) -> dict[str, list[int]]:
        return {f"column {at}": [at] for at in range(self.row_shape[0])} if len(self.row_shape) == 1 else {}

    def cells(self, samples: Samples) -> dict[str, pd.Series]:
        return {name: pd.Series(samples.inputs[:, at]) for name, (at,) in self.sources.items()}

    def describe(self, samples: Samples, rows: Rows, trained: np.ndarray, options: DataOptions) -> list[str]:
        x = samples.inputs
        for column, values in enumerate(x.T if x.ndim == 2 and x.dtype.kind != "b" else ()):
            if (wild := tables.wild_values(values.astype(np.float64))).any():
                row = wild.argmax()
                return [f"X holds {values[row]:g} in row {row}, column {column}, far from the column's usual values."]
        return []


@dataclass
class SparseEncoder(Encoder):
    """A sparse matrix that is too wide to be made dense, such as a vectoriser's."""

    columns_in: int
    projection: Projection

    kind = "sparse"

    @classmethod
    def fit(cls, samples: Samples, options: DataOptions, needs: Needs) -> Self:
        order = np.random.default_rng(0).permutation(len(samples))
        return cls(samples.inputs.shape[1], Projection.fit(samples.inputs[order]))

    @classmethod
    def copies(cls, samples: Samples, y: np.ndarray, options: DataOptions) -> np.ndarray:
        return find_copies([_sparse_hashes(samples.inputs)], y)

    def rows(self, samples: Samples, y: np.ndarray, options: DataOptions) -> Rows:
        width = samples.inputs.shape[1]
        require(width == self.columns_in, "The number of columns", width, f"{self.columns_in}, as in training")
        return TensorRows(self.projection(samples.inputs).astype(options.dtype), y, (), _sparse_hashes(samples.inputs))

    @property
    def blocks(self) -> list[Block]:
        return [self.projection.block]

    def state_dict(self) -> dict[str, Any]:
        return {"columns_in": self.columns_in, "projection": vars(self.projection)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(state["columns_in"], Projection(**state["projection"]))


@dataclass
class DatasetEncoder(Encoder):
    """A user's dataset encodes itself."""

    kind, in_memory = "dataset", False

    @classmethod
    def fit(cls, samples: Samples, options: DataOptions, needs: Needs) -> Self:
        return cls()

    @classmethod
    def copies(cls, samples: Samples, y: np.ndarray, options: DataOptions) -> np.ndarray:
        x = inputs_in_memory(samples.inputs.dataset)
        return np.zeros(len(y), bool) if x is None else _copies(x, y)

    @classmethod
    def are_pictures(cls, samples: Samples, options: DataOptions, needs: Needs) -> bool:
        return np.ndim(inputs_and_label(samples.inputs.dataset[0])[0]) == 3

    def rows(self, samples: Samples, y: np.ndarray, options: DataOptions) -> Rows:
        return samples.inputs

    def marks(self, rows: Rows) -> np.ndarray:
        x = None if isinstance(rows, TensorRows) else inputs_in_memory(rows.dataset)
        return rows.hashes if x is None else hashes_of(x)


def _copies(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return find_copies(list(x.reshape(len(x), -1).T), y)


def _sparse_hashes(matrix: Any) -> np.ndarray:
    return (matrix @ np.random.default_rng(0).random(matrix.shape[1])).view(np.int64)


def _offsets(x: np.ndarray) -> np.ndarray:
    """The median of each column whose differences are too small beside it for float32, and 0 for the others."""
    known = np.ma.masked_invalid(x.astype(np.float64))
    median = np.ma.median(known, axis=0)
    with np.errstate(over="ignore"):
        rounded = (known.astype(np.float32) != known).any(axis=0)
    return np.ma.where(rounded & (abs(median) > 100 * np.ma.median(abs(known - median), axis=0)), median, 0).filled(0)
