"""A dataset of the user's own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lightning_bsbs.columns.base import Identifying, Standalone
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.read.copies import copies_in_array
from lightning_bsbs.read.datasets import BatchedDataset
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.table import Table
from lightning_bsbs.support.arrays import hashes_of
from lightning_bsbs.support.batches import inputs_and_label, inputs_in_memory


@dataclass
class Dataset(Standalone, Identifying):
    """A user's dataset, whose batches stay as they are. Only tensors in memory are searched for copies."""

    kind = reads = "dataset"

    @classmethod
    def of(cls, context: FitContext) -> Self:
        return cls("x", "a dataset of your own")

    @classmethod
    def is_picture(cls, context: FitContext) -> bool:
        return np.ndim(inputs_and_label(context.table.array.dataset[0])[0]) == 3

    @classmethod
    def copies(cls, table: Table, y: np.ndarray, options: DataOptions) -> np.ndarray:
        x = inputs_in_memory(table.array.dataset)
        return np.zeros(len(y), bool) if x is None else copies_in_array(x, y)

    def encode(self, cells: Any, options: DataOptions) -> Iterator[np.ndarray]:
        return iter(())

    def dataset(self, cells: BatchedDataset, y: np.ndarray, options: DataOptions) -> BatchedDataset:
        return cells

    def hashes(self, cells: BatchedDataset) -> np.ndarray:
        """A 0 for each row, since real hashes would load every row."""
        return np.zeros(len(cells), np.int64)

    def identities(self, cells: BatchedDataset) -> np.ndarray:
        x = inputs_in_memory(cells.dataset)
        return np.zeros(0, np.int64) if x is None else hashes_of(x)
