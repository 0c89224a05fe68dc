"""The sampler: hands this process its share of the schedule."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import DistributedSampler, IterableDataset

from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.selection.rule import Rule, Shuffle
from lightning_bsbs.selection.schedule import Member, MemberProbe, Schedule
from lightning_bsbs.support.batches import listed_labels
from lightning_bsbs.support.processes import agreed_seed, world


class Draw(NamedTuple):
    """The rows of one batch, member after member, and a seed for whatever is random in loading them."""

    rows: np.ndarray
    seed: int = 0


class BSBSSampler(DistributedSampler):
    """The sampler for your own `DataLoader`. It shuffles, until a `BSBSCallback` plans its epochs.

    It shards itself under DDP, and is a `DistributedSampler` so that Lightning does not replace it.

    Args:
        dataset: Any map-style dataset.
        labels: Each row's class, for the rules that use them. They are found unaided in a `TensorDataset` and in
            datasets with `targets`.
        losses: Each row's loss under an earlier or cheaper model, so that selection starts at once. It should be the
            loss that you train with, from a model that had not seen the row. NaN stands for an unknown one.
        seed: The seed of the shuffles and plans. By default, that of `seed_everything`.
    """

    given_seed: int | None = None
    losses: np.ndarray | None = None
    batch_size = least_rows = 1
    schedule: Schedule | None = None
    driven = False
    """Whether a callback moves the schedule on."""
    probe: MemberProbe | None = None
    """A member's class probabilities and last hidden features for some rows, for the rules that need them."""
    feature_spread: Callable[[], Tensor | None] | None = None
    """Each feature's standard deviation, for noise. Giving one promises that no batch is a view of the data."""
    _offered: list[int] | None = None

    def __init__(
        self,
        dataset: Any,
        *,
        labels: ArrayLike | None = None,
        losses: ArrayLike | Tensor | None = None,
        seed: int | None = None,
    ) -> None:
        # The parent's constructor needs a process group, which does not exist until `fit` starts.
        require_map_style(dataset)
        self.dataset, self.length, self.given_seed = dataset, len(dataset), seed
        self.losses = None if losses is None else _starting_losses(losses, self.length)
        found = listed_labels(dataset) if labels is None else np.asarray(labels)
        self.labels: np.ndarray | None = None
        self.classes: list[Any] = []
        if found is not None:
            require(found.shape == (self.length,), "labels", found.shape, f"one for each of the {self.length} rows")
            classes, codes = np.unique(found, return_inverse=True)
            self.classes, self.labels = classes.tolist(), codes.astype(np.min_scalar_type(len(classes)))

    def all_members(self) -> Sequence[Member]:
        """The members whose rows this sampler draws. For a user's own module there is one, with all rows."""
        seed = agreed_seed() if self.given_seed is None else int(self.given_seed)
        return [Member(np.arange(self.length, dtype=np.int32), seed, losses=self.losses)]

    def new_schedule(self, rules: Sequence[Rule], epochs: int | None = None) -> Schedule:
        """A schedule for these rows, under one rule for all members or one for each."""
        members = self.all_members()
        rules = [rule for rule in rules for _ in range(len(members) // len(rules))]
        step = self.batch_size * world()[1]
        return Schedule(
            members, rules, length=self.length, step=step, labels=self.labels, probe=self.probe, epochs=epochs
        )

    def follow(self, schedule: Schedule, prefetch: int) -> None:
        """Yield the rows of a callback's schedule, to a loader that reads `prefetch` batches ahead."""
        self.schedule, self.driven = schedule, True
        schedule.step, schedule.least_rows = self.batch_size * schedule.size, self.least_rows
        schedule.prefetch, schedule.due = prefetch, 0

    @contextmanager
    def offering(self, rows: list[int]) -> Iterator[None]:
        """Yield just these rows, to a batch sampler that is to group them."""
        self._offered = rows
        try:
            yield
        finally:
            self._offered = None

    def set_epoch(self, epoch: int) -> None:
        """Do nothing, since Lightning calls this after the first epoch has begun to load."""

    def __len__(self) -> int:
        return ceil(self.length / world()[1]) if self._offered is None else len(self._offered)

    def __iter__(self) -> Iterator[Any]:
        yield from chain.from_iterable(self.batches()) if self._offered is None else self._offered

    def batches(self) -> Iterator[list[int]]:
        """The row indices of each of this process's batches."""
        for draw in self.draws():
            if self.driven:  # so that augmentation in this process is the same after a resume
                torch.default_generator.manual_seed(draw.seed)
            yield draw.rows.tolist()

    def draws(self) -> Iterator[Draw]:
        """This process's batches, from the cursor to the end of the epoch."""
        if self.schedule is None:
            self.schedule = self.new_schedule([Shuffle()])
            self.schedule.least_rows = self.least_rows
        elif self.schedule.finished or not self.driven:
            self.schedule.advance()
        schedule, low = self.schedule, self.schedule.cursor
        schedule.plan()
        while low < schedule.end:
            share = schedule.share(low)
            slots = schedule.window(low, low + share.places)[:, share.own].ravel()
            yield Draw(schedule.rows_of(slots), key(schedule.seeds[0], schedule.epoch, low, schedule.rank))
            low += share.places


class MemberSampler(BSBSSampler):
    """The sampler of an `ImbalancedDataModule`: it yields whole batches, for any number of members."""

    least_rows = 2  # one row alone breaks batch normalisation

    def __init__(
        self, members: Sequence[Member], length: int, batch_size: int, labels: np.ndarray | None, classes: list[Any]
    ) -> None:
        self.members, self.length, self.batch_size = members, length, batch_size
        self.labels = None if labels is None else labels.astype(np.min_scalar_type(len(classes)))
        self.classes, self.schedule = classes, None

    def all_members(self) -> Sequence[Member]:
        return self.members

    def __len__(self) -> int:
        return ceil(super().__len__() / self.batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        return (draw.rows.tolist() for draw in self.draws())


def key(*parts: int) -> int:
    """A 32-bit seed made of some integers. Python's hash of integers is the same in every process."""
    return hash(parts) % 2**32


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of torch, Python and NumPy for a while."""
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()
    for reseed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
        reseed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        np.random.set_state(states[2])


def _starting_losses(losses: ArrayLike | Tensor, rows: int) -> np.ndarray:
    found = np.asarray(losses.detach().cpu().float() if isinstance(losses, Tensor) else losses)
    require(found.shape == (rows,), "losses", found.shape, f"one for each of the {rows} rows")
    require(found.dtype.kind in "biuf", "The type of losses", str(found.dtype), "a number")
    if len(bad := np.flatnonzero((found < 0) | np.isinf(found))):
        raise UsageError(
            f"losses[{bad[0]}] is {found[bad[0]]}. A loss must be finite and at least 0, or NaN if unknown."
        )
    return found.astype(np.float32)


def require_map_style(dataset: Any) -> None:
    """Refuse a dataset that is iterable-style or empty."""
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        raise UsageError(
            f"{type(dataset).__name__} is an iterable dataset. Selection picks rows by index, so it needs a map-style "
            "dataset, with __len__ and __getitem__."
        )
    if len(dataset) == 0:
        raise UsageError(f"The {type(dataset).__name__} has no rows.")
