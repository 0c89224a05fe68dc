"""A user's batch sampler, such as one that buckets by length, as a step of planning.

It is run on each part of a plan as soon as that is made, and the part is stored in the order of its batches. So losses
still find their rows by position, and a checkpoint holds the batches that are yet to come.
"""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.selection.rule import Plan, Rule
from lightning_bsbs.selection.sampler import BSBSSampler, key, seeded
from lightning_bsbs.selection.schedule import Schedule, StepShare
from lightning_bsbs.support.processes import interleave, on_rank_zero, world


class BucketSampler(BSBSSampler):
    """Stands in for a `batcher` that reads from `source`, and yields this process's share of its batches."""

    def __init__(self, source: BSBSSampler, batcher: Iterable[Iterable[int]]) -> None:
        self.source, self.batcher, self.given_seed = source, batcher, source.given_seed
        self.length, self.labels, self.classes = source.length, source.labels, source.classes
        self.losses = source.losses
        rows = np.random.default_rng(0).permutation(self.length)
        self.group(rows[::2], 0)  # this stops a batcher that takes its rows from elsewhere
        self.trial = [rows[batch] for batch in self.group(rows, 0)]
        require(len(self.trial) > 0, f"The number of batches from {type(batcher).__name__}", 0, "at least 1")
        self.batch_size = ceil(self.length / len(self.trial))

    @property
    def uneven(self) -> bool:
        """Whether the batches vary in size, so that their number may vary from epoch to epoch."""
        sizes = np.array([len(batch) for batch in self.trial])
        return bool((sizes < sizes.max()).sum() > 1)

    def group(self, rows: np.ndarray, seed: int) -> list[list[int]]:
        """The batches that the batcher makes of `rows`, as positions in them. All processes get the first one's."""
        return on_rank_zero(lambda: self._group(rows.tolist(), seed))

    def new_schedule(self, rules: Sequence[Rule], epochs: int | None = None) -> Schedule:
        members = self.all_members()
        return BucketSchedule(self.group, members, rules, length=self.length, step=1, labels=self.labels, epochs=epochs)

    def follow(self, schedule: Schedule, prefetch: int) -> None:
        super().follow(schedule, prefetch)
        assert isinstance(schedule, BucketSchedule)
        schedule.group = self.group

    def __len__(self) -> int:
        return ceil(len(self.trial) / world()[1])

    def __iter__(self) -> Iterator[list[int]]:
        rank, size = world()
        return self.batches() if self.driven else (batch.tolist() for batch in self.trial[rank::size])

    def _group(self, rows: list[int], seed: int) -> list[list[int]]:
        waiting: dict[int, deque[int]] = defaultdict(deque)
        for position, row in enumerate(rows):
            waiting[row].append(position)

        def take(row: Any) -> int:
            if not isinstance(row, int | np.integer | Tensor) or not waiting[int(row)]:
                raise UsageError(
                    f"{type(self.batcher).__name__} put {row!r} into a batch, which is no row that the BSBSSampler "
                    "gave it, or not that often. Each time that it is iterated, a batch sampler must read the "
                    "BSBSSampler anew, and may only reorder, group or drop its rows."
                )
            return waiting[int(row)].popleft()

        with self.source.offering(rows), seeded(seed):
            batches = [[take(row) for row in batch] for batch in self.batcher]
        return [batch for batch in batches if batch]


class BucketSchedule(Schedule):
    """One member's schedule, cut into a batch sampler's batches at `bounds`. A step gives one to each process."""

    def __init__(self, group: Callable[[np.ndarray, int], list[list[int]]], *args: Any, **options: Any) -> None:
        self.group = group
        super().__init__(*args, **options)
        self.shrinks = False  # the batch sampler sets the sizes

    def advance(self) -> None:
        super().advance()
        self.bounds = [0]

    @property
    def end(self) -> int:
        return self.bounds[-1]

    def share(self, low: int) -> StepShare:
        first = bisect_left(self.bounds, low)
        cuts = [bound - low for bound in self.bounds[first : first + self.size + 1]]
        idle = self.rank + 1 >= len(cuts)
        start, stop = cuts[:2] if idle else cuts[self.rank : self.rank + 2]
        return StepShare(cuts[-1], slice(start, stop), stop - start, idle)

    def alike(self, share: StepShare) -> int:
        return 1

    def steps_done(self) -> int:
        return ceil(bisect_left(self.bounds, self.cursor) / self.size)

    def gather(self, held: Sequence[tuple[StepShare, Tensor]]) -> np.ndarray:
        steps = []
        for share, losses in held:
            steps.append(losses.new_zeros(share.places))
            if not share.idle:
                steps[-1][share.own] = losses
        return interleave(torch.cat(steps)[None].float().cpu().numpy()).reshape(1, -1, self.size).sum(2)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"bounds": torch.tensor(self.bounds)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.bounds = state["bounds"].tolist() if "bounds" in state else [state["cursor"]]
        super().load_state_dict(state)
        if "bounds" not in state:
            self._regroup(int(np.count_nonzero(self.slots >= 0)))

    def _due(self, start: int, lag: int) -> int:
        ahead = (lag + 2) * self.size  # the loader's steps, the running one, and one that tells it is not the last
        return self.bounds[-ahead] if len(self.bounds) >= ahead else 0

    def _write(self, index: int, positions: np.ndarray, plan: Plan) -> None:
        super()._write(index, positions, plan)
        self._regroup(int(positions[0]) + len(plan.rows))

    def _regroup(self, high: int) -> None:
        """Put the planned rows that are in no batch yet into the order of their batches."""
        low = self.end
        batches = self.group(self.slots[0, low:high], key(self.seeds[0], self.epoch, low))
        if batches and high < self.length:  # it is short only because the part ends, so its rows wait for the next
            batches.remove(min(reversed(batches), key=len))
        taken = np.fromiter(chain.from_iterable(batches), np.int64)
        order = np.concatenate([taken, np.setdiff1d(np.arange(high - low), taken)])
        for grid in (self.slots, self.weights, self.extra):
            if grid is not None:
                grid[0, low:high] = grid[0, low + order]
        self.bounds += [low + rows for rows in accumulate(map(len, batches))]
