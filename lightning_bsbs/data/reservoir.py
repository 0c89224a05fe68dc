"""What a fit holds of a very long table: every row of the rare classes, and a draw of the common ones."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from lightning_bsbs import tables
from lightning_bsbs.inputs.options import DataOptions
from lightning_bsbs.inputs.samples import Census, Samples
from lightning_bsbs.inputs.table import compared_columns
from lightning_bsbs.tables.options import MAX_CLASSES

MOST_ROWS, MOST_CELLS, FEWEST_ROWS = 1_000_000, 50_000_000, 250_000
HASHED_COLUMNS, HEAD_ROWS = 8, 5000
COUNTERS, VARIED = 2**26, 1e-10
"""A table is varied if two of its rows are less likely than that to be equal by chance."""
SHARED_FATE, SHARED_FATE_IF_VARIED = 4, 250
"""So many equal rows are kept or passed over together, so that copies can be found. Further ones go one by one."""


def capacity(samples: Samples) -> int:
    return min(MOST_ROWS, max(FEWEST_ROWS, MOST_CELLS // max(1, samples.inputs.shape[1])))


def sample_of(blocks: Iterator[Samples], options: DataOptions) -> Samples:
    """All the rows if they fit. Which rows are drawn depends on their content and place, not on the blocks."""
    first: list[Samples] = []
    for block in blocks:
        first.append(block)
        if block.kind == "table" and sum(map(len, first)) > capacity(block):
            reservoir = Reservoir(first[0], options)
            for block in chain((first.pop(0) for _ in range(len(first))), blocks):
                reservoir.add(block)
            return reservoir.samples()
    return Samples.joined(first)


class Reservoir:
    """Each row has a number from 0 to 1, and stays while that is below its chance. Chances only ever fall."""

    def __init__(self, first: Samples, options: DataOptions) -> None:
        head = first.inputs[:HEAD_ROWS]
        varied = sorted(compared_columns(head, options), key=lambda name: -head[name].nunique())
        self.columns, self.capacity = varied[:HASHED_COLUMNS], capacity(first)
        alike = np.prod([(head[name].value_counts(True, dropna=False) ** 2).sum() for name in self.columns])
        self.shared_fate = SHARED_FATE_IF_VARIED if alike < VARIED else SHARED_FATE
        self.seen = np.zeros(COUNTERS, np.uint8)
        self.classes: dict[str, int] = {}
        self.counts, self.weights = np.zeros(0, np.int64), np.zeros(0)
        self.held: list[tuple[Samples, np.ndarray, np.ndarray]] = []
        self.groups: list[pd.Series] = []

    def add(self, block: Samples) -> None:
        places, classes = self.counts.sum() + np.arange(len(block)), self._classes(block)
        new = 0, len(self.classes) - len(self.counts)
        self.counts = np.pad(self.counts, new) + np.bincount(classes, minlength=len(self.classes))
        self.weights = np.pad(self.weights, new) + np.bincount(classes, block.weights, len(self.classes))
        if block.groups is not None:
            self.groups.append(
                pd.Series(0 if block.times is None else block.times, block.groups).groupby(level=0).min()
            )
        self.held.append(self._thinned(replace(block, places=places), self._numbers(block, places), classes))
        if sum(len(numbers) for _, numbers, _ in self.held) > 1.3 * self.capacity:
            self._settle()

    def samples(self) -> Samples:
        self._settle()
        kept, _, classes = zip(*self.held, strict=True)
        self.held, samples, labels = [], Samples.joined(kept), np.concatenate(classes)
        chances, weights = self._chances(samples, labels), 1 if samples.weights is None else samples.weights
        # The rows that were not sure to stay get exactly the rest of their class's weight.
        sure, drawn = (
            np.bincount(labels, weights / chances * own, len(self.counts)) for own in (chances == 1, chances < 1)
        )
        scale = np.divide(self.weights - sure, drawn, out=np.ones(len(drawn)), where=drawn > 0)
        stands_for = np.where(chances == 1, 1, scale[labels] / chances)
        census = Census(int(self.counts.sum()), self.groups[0] if self.groups else None)
        return replace(samples, census=census).standing_for(stands_for)

    def _settle(self) -> None:
        for at, held in enumerate(self.held):
            self.held[at] = self._thinned(*held)
        if self.groups:
            self.groups = [pd.concat(self.groups).groupby(level=0).min()]

    def _thinned(
        self, block: Samples, numbers: np.ndarray, classes: np.ndarray
    ) -> tuple[Samples, np.ndarray, np.ndarray]:
        kept = np.flatnonzero(numbers < self._chances(block, classes))
        return (block if len(kept) == len(block) else block.take(kept)), numbers[kept], classes[kept]

    def _chances(self, block: Samples, classes: np.ndarray) -> np.ndarray:
        """Half of a large class's room goes by its rows' weights, so that a heavy row is never lost."""
        level, counts = _level(self.counts, self.capacity), self.counts[classes]
        shares = 1 / counts
        if block.weights is not None:
            shares = (shares + block.weights / self.weights[classes].clip(1e-300)) / 2
        return np.where(counts <= level, 1, (level * shares).clip(max=1))

    def _classes(self, block: Samples) -> np.ndarray:
        codes, keys = tables.spellings(block.targets())
        known = np.array([self.classes.setdefault(key, len(self.classes)) for key in keys])
        if len(self.classes) > MAX_CLASSES:
            tables.Labels.fit(pd.concat([held.targets() for held, *_ in self.held] + [block.targets()]))
        return known[codes]

    def _numbers(self, block: Samples, places: np.ndarray) -> np.ndarray:
        hashes = np.zeros(len(block), np.uint64)
        for name in self.columns:
            hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + _codes(block.inputs[name])
        hashes = pd.util.hash_array(hashes)
        slots = (hashes % np.uint64(COUNTERS)).astype(np.int32)
        distinct, counts = np.unique(slots, return_counts=True)
        totals = self.seen[distinct] + counts
        crowded = np.flatnonzero(pd.Series(slots).isin(distinct[totals > self.shared_fate]))
        earlier = self.seen[slots[crowded]] + pd.Series(crowded).groupby(slots[crowded]).cumcount().to_numpy()
        alone = crowded[earlier >= self.shared_fate]
        hashes[alone], self.seen[distinct] = pd.util.hash_array(places[alone]), totals.clip(max=self.shared_fate)
        return hashes / 2.0**64


def _codes(column: pd.Series) -> np.ndarray:
    """The same for equal cells, in any block. Numbers count as far as float32 does, since formats round them."""
    if column.dtype.kind in "iuf":
        with np.errstate(over="ignore"):
            return np.nan_to_num(column.to_numpy(np.float32, na_value=np.nan), nan=0.5).view(np.uint32)
    codes, cells = pd.factorize(column)
    if column.dtype.kind in "mM":
        return np.append(pd.util.hash_array(np.asarray(cells.astype("int64"))), np.uint64(0))[codes]
    return np.append(pd.util.hash_array(np.asarray(cells.astype(str), object), categorize=False), np.uint64(0))[codes]


def _level(counts: np.ndarray, total: int) -> float:
    """The most rows of one class, such that all classes together have the `total`."""
    ordered = np.sort(counts)
    levels = (total - np.cumsum(ordered) + ordered) / np.arange(len(ordered), 0, -1)
    return float(next(iter(levels[levels < ordered]), np.inf))
