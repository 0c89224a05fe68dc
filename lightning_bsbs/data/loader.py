"""Fetching batches of rows, in training and for scoring."""

import sys
from collections.abc import Iterator
from math import ceil
from typing import Any

import torch
from torch.utils.data import DataLoader

from lightning_bsbs.data.rows import Rows
from lightning_bsbs.selection.sampler import Draw, MemberSampler
from lightning_bsbs.support.processes import world

FORKS = sys.platform == "linux"
"""Whether loader workers are forked. Python does so only on request."""
SCORED_ROWS = 20_480
"""Table rows, over all members, in one batch that is only scored."""


def scoring_loader(rows: Rows, batch_size: int = 64, members: int = 0, workers: int = 0, shard: bool = False) -> Loader:
    """A loader of the rows in order. Given the number of `members`, it makes batches as large as is fast."""
    if members and (width := rows.width):
        batch_size = max(batch_size, min(SCORED_ROWS, 2**19 // width) // members)
    return Loader(rows, InOrder(rows, batch_size, shard), workers)


class InOrder:
    """Batches over a part in order. Each process takes every n-th row, with no padding."""

    def __init__(self, part: Rows, batch_size: int, shard: bool) -> None:
        (rank, size), layout = world() if shard else (0, 1), part.layout
        # Lightning refuses an empty shard, so that one repeats a row, which `interleave` cuts off again.
        self.layout = (layout[:, rank::size] if rank < layout.shape[1] else layout[:, :1]).clip(0)
        self.part, self.batch_size = part, batch_size

    def __len__(self) -> int:
        return ceil(self.layout.shape[1] / self.batch_size)

    def draws(self) -> Iterator[Draw]:
        for low in range(0, self.layout.shape[1], self.batch_size):
            yield Draw(self.layout[:, low : low + self.batch_size].ravel())


class Loader:
    """Fetches a sampler's batches. It is no `DataLoader`, whose overhead is a tenth of a small network's step."""

    batch_sampler, prefetch_factor = None, 2

    def __init__(self, rows: Rows, sampler: InOrder | MemberSampler, num_workers: int = 0) -> None:
        self.dataset, self.sampler, self.batch_size = rows, sampler, sampler.batch_size
        self.num_workers = 0 if rows.in_memory else num_workers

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
                multiprocessing_context="fork" if FORKS else None,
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
