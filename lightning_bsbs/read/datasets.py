"""Loading a batch of a map-style dataset at once."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from torch.utils.data import Subset, default_collate

from lightning_bsbs.selection.sampler import Draw, key, require_map_style, seeded
from lightning_bsbs.support.batches import Fetcher, gather, holds_tensors


class BatchedDataset:
    """A map-style dataset that is indexed by whole batches, which it loads in the quickest way that it offers.

    Args:
        slow: Whether a GPU would wait for the batches, as it would for image files.
    """

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any] | None = None, slow: bool = False) -> None:
        require_map_style(dataset)
        self.dataset, self.collate, self.slow = dataset, collate or default_collate, slow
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

    @property
    def width(self) -> int | None:
        """The number of features, where the dataset is a matrix in memory."""
        x = self.dataset[0][0] if self.gathers else None
        return len(x) if x is not None and x.ndim == 1 and x.is_floating_point() else None

    def take(self, rows: np.ndarray, axis: int = 0) -> BatchedDataset:
        return BatchedDataset(Subset(self.dataset, rows.tolist()), self.collate, self.slow)

    @cached_property
    def _fetcher(self) -> Fetcher:
        with seeded(0):
            return Fetcher(self.dataset)
