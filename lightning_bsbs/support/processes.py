"""What the processes of a DDP job do together. With one process, each of these is the identity."""

from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from lightning_bsbs.errors import UsageError

_alone = False


def join(processes: int | None) -> None:
    """Note how many processes the Trainer has. A run of one ignores the process group that an earlier run has left."""
    global _alone
    _alone = processes == 1


def world() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    together = not _alone and dist.is_available() and dist.is_initialized()
    return (dist.get_rank(), dist.get_world_size()) if together else (0, 1)


def on_rank_zero[T](compute: Callable[[], T]) -> T:
    """Compute on the first process and give all the result, or the user's mistake."""
    rank, size = world()
    if size == 1:
        return compute()
    box: list[Any] = [None]
    group = _patient_group(dist.group.WORLD)
    if rank == 0:
        try:
            box[0] = compute()
        except UsageError as error:
            box[0] = error
    dist.broadcast_object_list(box, group=group)
    if isinstance(box[0], UsageError):
        raise box[0]
    return box[0]


def agreed_seed() -> int:
    """The seed of `seed_everything` or `torch.manual_seed`; without either, the first process's own."""
    return on_rank_zero(lambda: torch.initial_seed() % 2**32)


def interleave(shard: np.ndarray, total: int | None = None) -> np.ndarray:
    """Join the `[members, rows, ...]` shards of processes that took every n-th row, and cut off any padding."""
    size = world()[1]
    if size == 1:
        return shard
    shards: list[Any] = [None] * size
    with torch.inference_mode(False):  # gloo cannot write into inference tensors
        dist.all_gather_object(shards, shard)
    places = np.concatenate([np.arange(part.shape[1]) * size + rank for rank, part in enumerate(shards)])
    return np.concatenate(shards, axis=1)[:, np.argsort(places)[:total]]


@cache
def _patient_group(everyone: object) -> Any:
    """A process group that waits for days: resampling may outlast the usual half hour. A death still ends the wait."""
    return dist.new_group(backend="gloo", timeout=timedelta(days=7))
