"""Rows that are fetched a whole batch at a time, and the loader over them."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from lightning_bsbs.processes import world
from lightning_bsbs.selection.sampler import Draw, key, seeded

MOST_ONE_HOT = 100
"""One-hot columns for each category column. Rarer categories share the first, with the unseen ones."""


def one_hot_widths(levels: Sequence[int]) -> list[int]:
    return [min(count, MOST_ONE_HOT) for count in levels if count]


class TensorRows:
    """Rows in memory. With `levels`, the codes in the last columns become one-hot columns, batch by batch."""

    def __init__(self, x: np.ndarray, y: np.ndarray, levels: Sequence[int] = ()) -> None:
        self.x, self.y = x, y
        self.widths = np.array(one_hot_widths(levels), np.int64)
        self.numbers = len(levels) - len(self.widths)
        self.starts = self.numbers + np.cumsum(self.widths) - self.widths

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, draw: Draw) -> tuple[Tensor, Tensor]:
        x = self.x.take(draw.rows, axis=0)
        if len(self.widths):
            codes = x[:, self.numbers :].astype(np.int64)
            wide = np.zeros((len(x), self.numbers + self.widths.sum()), x.dtype)
            wide[:, : self.numbers] = x[:, : self.numbers]
            np.put_along_axis(wide, self.starts + codes * (codes < self.widths), 1, axis=1)
            x = wide
        return torch.from_numpy(x), torch.from_numpy(self.y.take(draw.rows))


class LazyRows:
    """Rows of a map-style dataset, loaded when they are asked for."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any] | None = None) -> None:
        self.dataset, self.collate = dataset, collate or default_collate

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, draw: Draw) -> Any:
        # Seeded by the batch's place in the plan, augmentation is the same in any worker and after a resume.
        with seeded(key(draw.seed, int(draw.rows[0]))):
            return self.collate([self.dataset[row] for row in draw.rows.tolist()])


Rows = TensorRows | LazyRows


class Sweep:
    """Batches over a `[folds, rows]` layout in order. Each process takes every n-th row, with no padding."""

    def __init__(self, layout: np.ndarray, batch_size: int, shard: bool = True) -> None:
        rank, size = world() if shard else (0, 1)
        # Lightning refuses an empty shard, so that one repeats a row, which `interleave` cuts off again.
        self.layout = (layout[:, rank::size] if rank < layout.shape[1] else layout[:, :1]).clip(0)
        self.batch_size = batch_size

    def __len__(self) -> int:
        return ceil(self.layout.shape[1] / self.batch_size)

    def draws(self) -> Iterator[Draw]:
        for low in range(0, self.layout.shape[1], self.batch_size):
            yield Draw(self.layout[:, low : low + self.batch_size].ravel())


class Loader:
    """Fetches a sampler's batches. It is no `DataLoader`, whose overhead is a tenth of a small network's step."""

    batch_sampler = None

    def __init__(self, rows: Rows, sampler: Any, num_workers: int = 0, part: Any = None) -> None:
        """`part` is what is known of rows that are to be scored."""
        self.dataset, self.sampler, self.part = rows, sampler, part
        self.num_workers, self.prefetch_factor = num_workers if isinstance(rows, LazyRows) else 0, 2

    @property
    def batch_size(self) -> int:
        return self.sampler.batch_size

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        if self.num_workers:
            yield from DataLoader(
                self.dataset,  # type: ignore[arg-type]
                batch_size=None,
                sampler=self.sampler.draws(),
                collate_fn=_as_it_is,
                num_workers=self.num_workers,
                prefetch_factor=self.prefetch_factor,
                pin_memory=torch.cuda.is_initialized(),
            )
        else:
            yield from map(self.dataset.__getitem__, self.sampler.draws())

    def state_dict(self) -> dict[str, Any]:
        """Tells Lightning that this loader resumes in mid-epoch. The place itself is `BSBSCallback`'s to keep."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def _as_it_is(batch: Any) -> Any:
    return batch
