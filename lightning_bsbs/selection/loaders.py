"""Finding the sampler in a user's `DataLoader`."""

from collections.abc import Iterator
from copy import copy
from itertools import islice

import numpy as np
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, default_collate

from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.selection.buckets import BucketSampler
from lightning_bsbs.selection.sampler import BSBSSampler, require_map_style
from lightning_bsbs.support.batches import gather, holds_tensors
from lightning_bsbs.support.torch_internals import with_samplers

NO_SAMPLER = (
    "BSBSCallback needs one training loader that draws from a BSBSSampler. Use an ImbalancedDataModule, or\n"
    "    DataLoader(dataset, batch_size=64, sampler=BSBSSampler(dataset))\n"
    "A batch sampler must keep its BSBSSampler in an attribute."
)


class PlannedBatches(BatchSampler):
    """Stands in for torch's batch sampler, so that a step can have fewer rows than the `batch_size`."""

    sampler: BSBSSampler

    def __iter__(self) -> Iterator[list[int]]:
        schedule = self.sampler.schedule if self.sampler.driven else None
        done = schedule.steps_done() if schedule and not schedule.finished else 0
        yield from islice(self.sampler.batches(), max(0, len(self) - done) if self.drop_last else None)


class TensorLoader(DataLoader):
    """A `DataLoader` for tensors in memory. It indexes each batch at once, rather than stacking it row by row."""

    def __iter__(self) -> Iterator[list[Tensor]]:  # type: ignore[override]
        assert self.batch_sampler is not None
        return (gather(self.dataset, np.array(rows)) for rows in self.batch_sampler)


def with_bsbs_sampler(loader: DataLoader) -> DataLoader:
    """The loader, or a copy, whose `sampler` is a `BSBSSampler` that knows the rows of each batch."""
    loader = _with_own_sampler(loader)
    plain = type(loader) is DataLoader and loader.collate_fn is default_collate and loader.batch_sampler is not None
    if plain and not (loader.num_workers or loader.pin_memory) and holds_tensors(loader.dataset):
        loader = copy(loader)
        loader.__class__ = TensorLoader
    return loader


def _with_own_sampler(loader: DataLoader) -> DataLoader:
    require_map_style(loader.dataset)
    require(loader.in_order, "The loader's in_order", False, "True, so that losses find their rows")
    batcher = loader.batch_sampler
    sampler = _held_by(loader.sampler if batcher is None else batcher)
    if sampler is None or (batcher is None and sampler is not loader.sampler):
        raise UsageError(NO_SAMPLER)
    if batcher is None or batcher is sampler or type(batcher) is PlannedBatches:
        return loader
    if type(batcher) is BatchSampler and type(batcher.sampler).__iter__ is BSBSSampler.__iter__:
        sampler.batch_size = batcher.batch_size
        return with_samplers(loader, sampler, PlannedBatches(sampler, batcher.batch_size, batcher.drop_last))
    buckets = BucketSampler(sampler, batcher)
    return with_samplers(loader, buckets, buckets)


def _held_by(holder: object, depth: int = 3) -> BSBSSampler | None:
    """The `BSBSSampler` that the object is, or holds in its attributes up to this depth."""
    if isinstance(holder, BSBSSampler):
        return holder
    parts = getattr(holder, "__dict__", {}).values() if depth else ()
    return next((found for part in parts if (found := _held_by(part, depth - 1)) is not None), None)
