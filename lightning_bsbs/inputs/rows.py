"""Encoded rows, which are fetched a whole batch at a time."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Subset, default_collate

from lightning_bsbs.selection.sampler import Draw, key, require_map_style, seeded
from lightning_bsbs.support.arrays import namespace
from lightning_bsbs.support.batches import Fetcher, gather, holds_tensors

MOST_ONE_HOT = 100
"""One-hot columns for each category column. Rarer categories share the first, with the unseen ones."""


class OneHot:
    """Turns the codes in the last columns of some rows into one-hot columns."""

    def __init__(self, levels: Sequence[int]) -> None:
        self.widths = [min(count, MOST_ONE_HOT) for count in levels if count]
        self.numbers = len(levels) - len(self.widths)
        pairs = [(column, code) for column, width in enumerate(self.widths) for code in range(width)]
        self.column, self.code = np.array(pairs, np.int64).reshape(-1, 2).T.copy()

    def __call__(self, x: Any) -> Any:
        if not self.widths:
            return x
        xp, codes = namespace(x), x[:, self.numbers :]
        marks = xp.where(codes < MOST_ONE_HOT, codes, 0)[:, xp.asarray(self.column)] == xp.asarray(self.code)
        return xp.concatenate([x[:, : self.numbers], xp.asarray(marks, dtype=x.dtype)], axis=1)


class TensorRows:
    """Rows in memory. With `levels`, the codes in the last columns become one-hot columns, batch by batch."""

    slow = False

    def __init__(
        self, x: np.ndarray, y: np.ndarray, levels: Sequence[int] = (), hashes: np.ndarray | None = None
    ) -> None:
        self.x, self.y, self.levels = x, y, levels
        if hashes is not None:
            self.hashes = hashes
        self.one_hot = OneHot(levels)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, draw: Draw) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.inputs(draw.rows)), torch.from_numpy(self.y.take(draw.rows))

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        return self.one_hot(self.x.take(rows, axis=0))

    @property
    def columns(self) -> int | None:
        """Their number, where the rows are a matrix in memory."""
        return self.x.shape[1] if self.x.ndim == 2 else None

    @cached_property
    def hashes(self) -> np.ndarray:
        return hashes_of(self.x)


class LazyRows:
    """Rows of a map-style dataset, loaded when they are asked for, in the quickest way that it offers."""

    slow = False
    """Whether a GPU would wait for them."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any] | None = None) -> None:
        require_map_style(dataset)
        self.dataset, self.collate = dataset, collate or default_collate
        self.gathers = self.collate is default_collate and holds_tensors(dataset)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, draw: Draw) -> Any:
        if self.gathers:
            return gather(self.dataset, draw.rows)
        fetcher = self._fetcher
        # Seeded by the batch's place in the plan, augmentation is the same in any worker and after a resume.
        with seeded(key(draw.seed, int(draw.rows[0]))):
            return fetcher.batch(draw.rows.tolist(), self.collate)

    @cached_property
    def _fetcher(self) -> Fetcher:
        with seeded(0):
            return Fetcher(self.dataset)

    @property
    def columns(self) -> int | None:
        x = self.dataset[0][0] if self.gathers else None
        return len(x) if x is not None and x.ndim == 1 and x.is_floating_point() else None

    def take(self, rows: np.ndarray, axis: int = 0) -> LazyRows:
        return LazyRows(Subset(self.dataset, rows.tolist()), self.collate)

    @cached_property
    def hashes(self) -> np.ndarray:
        """None, since they would load the whole dataset."""
        return np.zeros(0, np.int64)


Rows = TensorRows | LazyRows


def hashes_of(x: np.ndarray) -> np.ndarray:
    """A number for each row."""
    x = x.reshape(len(x), prod(x.shape[1:]))
    factors = np.random.default_rng(0).integers(2**63, size=x.shape[1]) | 1
    blocks = np.array_split(x, 1 + x.size // 2**20)
    return np.concatenate([block.astype(np.float32).view(np.int32) @ factors for block in blocks])
