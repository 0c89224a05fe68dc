"""What a fit holds of a very long table: every row of the rare classes, and a draw of the common ones."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from lightning_bsbs.read.copies import compared_columns
from lightning_bsbs.read.indicators import hashable, holds_label_sets
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.reading import MAX_CLASSES
from lightning_bsbs.read.spelling import spellings
from lightning_bsbs.read.table import Table, WholeTable
from lightning_bsbs.target.target import Target

MOST_ROWS, MOST_CELLS, FEWEST_ROWS = 1_000_000, 50_000_000, 250_000
HISTORY_COLUMNS = 150
"""The most history columns that a model reads."""
HASHED_COLUMNS, HEAD_ROWS = 8, 5000
COUNTERS, VARIED = 2**26, 1e-10
"""The size of the table of hash counts; and the chance of two equal rows below which a table counts as varied."""
SHARED_FATE, SHARED_FATE_IF_VARIED = 4, 250
"""How many equal rows are kept or dropped together, so that copies can be found. Further ones go one by one."""


def capacity(table: Table, options: DataOptions) -> int:
    """The most rows of such a table that a fit holds in memory."""
    return min(
        MOST_ROWS, max(FEWEST_ROWS, MOST_CELLS // max(1, table.frame.shape[1] + HISTORY_COLUMNS * bool(options.entity)))
    )


def sample_of(chunks: Iterator[Table], options: DataOptions) -> Table:
    """One table of all the rows if they fit, or else of a weighted sample, which does not depend on the chunks."""
    first: list[Table] = []
    for chunk in chunks:
        first.append(chunk)
        if chunk.kind == "table" and sum(map(len, first)) > capacity(chunk, options):
            reservoir = Reservoir(first[0], options)
            for chunk in chain((first.pop(0) for _ in range(len(first))), chunks):
                reservoir.add(chunk)
            return reservoir.sample()
    return Table.joined(first)


class Reservoir:
    """A sample of a stream of rows. Each has a number from 0 to 1, and stays while that is below its falling chance."""

    def __init__(self, first: Table, options: DataOptions) -> None:
        head = first.frame[:HEAD_ROWS]
        varied = sorted(compared_columns(head, options), key=lambda name: -head[name].nunique())
        self.columns, self.capacity = varied[:HASHED_COLUMNS], capacity(first, options)
        alike = np.prod([(head[name].value_counts(True, dropna=False) ** 2).sum() for name in self.columns])
        self.shared_fate = SHARED_FATE_IF_VARIED if alike < VARIED else SHARED_FATE
        self.seen = np.zeros(COUNTERS, np.uint8)
        self.separator = options.label_separator
        self.classes: dict[str, int] = {}
        """The classes so far. With several labels for a row, each combination is one."""
        self.counts, self.weights = np.zeros(0, np.int64), np.zeros(0)
        self.held: list[tuple[Table, np.ndarray, np.ndarray]] = []
        self.groups: list[pd.Series] = []

    def add(self, chunk: Table) -> None:
        places, classes = self.counts.sum() + np.arange(len(chunk)), self._classes(chunk)
        new = 0, len(self.classes) - len(self.counts)
        self.counts = np.pad(self.counts, new) + np.bincount(classes, minlength=len(self.classes))
        self.weights = np.pad(self.weights, new) + np.bincount(classes, chunk.weights, len(self.classes))
        if chunk.groups is not None:
            self.groups.append(
                pd.Series(0 if chunk.times is None else chunk.times, chunk.groups).groupby(level=0).min()
            )
        self.held.append(self._thinned(replace(chunk, places=places), self._numbers(chunk, places), classes))
        if sum(len(numbers) for _, numbers, _ in self.held) > 1.3 * self.capacity:
            self._settle()

    def sample(self) -> Table:
        self._settle()
        kept, _, classes = zip(*self.held, strict=True)
        self.held, table, labels = [], Table.joined(kept), np.concatenate(classes)
        chances, weights = self._chances(table, labels), 1 if table.weights is None else table.weights
        # The rows that were not sure to stay get exactly the rest of their class's weight.
        sure, drawn = (
            np.bincount(labels, weights / chances * own, len(self.counts)) for own in (chances == 1, chances < 1)
        )
        scale = np.divide(self.weights - sure, drawn, out=np.ones(len(drawn)), where=drawn > 0)
        stands_for = np.where(chances == 1, 1, scale[labels] / chances)
        whole = WholeTable(int(self.counts.sum()), self.groups[0] if self.groups else None)
        return replace(table, whole=whole).standing_for(stands_for)

    def _settle(self) -> None:
        for at, held in enumerate(self.held):
            self.held[at] = self._thinned(*held)
        if self.groups:
            self.groups = [pd.concat(self.groups).groupby(level=0).min()]

    def _thinned(self, chunk: Table, numbers: np.ndarray, classes: np.ndarray) -> tuple[Table, np.ndarray, np.ndarray]:
        kept = np.flatnonzero(numbers < self._chances(chunk, classes))
        return (chunk if len(kept) == len(chunk) else chunk.take(kept)), numbers[kept], classes[kept]

    def _chances(self, chunk: Table, classes: np.ndarray) -> np.ndarray:
        """Each row's chance to stay. Half of a large class's room goes by weight, so that no heavy row is lost."""
        cap, counts = _class_cap(self.counts, self.capacity), self.counts[classes]
        shares = 1 / counts
        if chunk.weights is not None:
            shares = (shares + chunk.weights / self.weights[classes].clip(1e-300)) / 2
        return np.where(counts <= cap, 1, (cap * shares).clip(max=1))

    def _classes(self, chunk: Table) -> np.ndarray:
        codes, keys = spellings(hashable(values := chunk.target_values()))
        known = np.array([self.classes.setdefault(key, len(self.classes)) for key in keys])
        if len(self.classes) > MAX_CLASSES and self.separator is None and not holds_label_sets(values):
            Target.fit(pd.concat([held.target_values() for held, *_ in self.held] + [chunk.target_values()]))
        return known[codes]

    def _numbers(self, chunk: Table, places: np.ndarray) -> np.ndarray:
        hashes = np.zeros(len(chunk), np.uint64)
        for name in self.columns:
            hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + _codes(chunk.frame[name])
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
    """A number for each cell, equal for equal cells in any chunk. Numbers count as float32: formats round them."""
    if column.dtype.kind in "iuf":
        with np.errstate(over="ignore"):
            return np.nan_to_num(column.to_numpy(np.float32, na_value=np.nan), nan=0.5).view(np.uint32)
    codes, cells = pd.factorize(column)
    if column.dtype.kind in "mM":
        return np.append(pd.util.hash_array(np.asarray(cells.astype("int64"))), np.uint64(0))[codes]
    return np.append(pd.util.hash_array(np.asarray(cells.astype(str), object), categorize=False), np.uint64(0))[codes]


def _class_cap(counts: np.ndarray, total: int) -> float:
    """The most rows of one class, such that all classes together have the `total`."""
    ordered = np.sort(counts)
    caps = (total - np.cumsum(ordered) + ordered) / np.arange(len(ordered), 0, -1)
    return float(next(iter(caps[caps < ordered]), np.inf))
