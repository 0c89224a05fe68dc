"""Rows to score or predict, and the loader that fetches batches of any rows."""

import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader

from lightning_bsbs.data.truth import Truth
from lightning_bsbs.errors import listed
from lightning_bsbs.inputs.raw import table_of
from lightning_bsbs.inputs.rows import LazyRows, Rows, TensorRows
from lightning_bsbs.inputs.samples import Samples
from lightning_bsbs.selection.sampler import Draw, MemberSampler
from lightning_bsbs.support.batches import first_floats
from lightning_bsbs.support.processes import world
from lightning_bsbs.support.scratch import Spool
from lightning_bsbs.tables.options import check_size

FORKS = sys.platform == "linux"
"""Whether loader workers are forked. Python does so only on request."""
MOST_NOTES = 20
SCORED_ROWS = 8192
"""Table rows, over all members, in one batch that is only scored."""


@dataclass(frozen=True)
class Part:
    """Some of a source's rows, with what is known of them."""

    rows: Rows
    samples: Samples
    """Without their inputs."""
    y: np.ndarray
    layout: np.ndarray
    """Which of the rows belong to the part: `[folds, rows]`, filled up with -1."""
    tunes: bool = False
    """Whether the calibration and the decision rule are fitted on these rows."""
    seen: bool = False
    """Whether the model was trained on them."""
    mix: np.ndarray | None = None
    """The class mix that they stand for, where it is not their own."""
    notes: tuple[str, ...] = ()
    cells: dict[str, pd.Series] | None = None
    """The features as the user gave them: of a fit's rows, and of those whose predictions are to be explained."""
    new: np.ndarray | None = None
    """For each of the source's rows, whether its group is new to the model."""

    @property
    def order(self) -> np.ndarray:
        """The part's rows, in the order in which they are scored."""
        return self.layout[self.layout >= 0]

    def only(self, rows: np.ndarray, **changes: Any) -> Part:
        return replace(self, layout=np.atleast_2d(rows), **changes)

    def counted(self) -> Part:
        """With a note of the rows that have no label."""
        if not (unlabelled := self.samples.count(rows := np.flatnonzero(self.y < 0))):
            return self
        where = f"{self.samples.origin.name} {listed(self.samples.origin.iloc[rows[:6]], 5)}"
        return replace(self, notes=(*self.notes, f"{unlabelled:,} rows have no label and are left out: {where}."))

    def take(self, rows: np.ndarray) -> Part:
        """Just these rows in memory, as if the source had no others."""
        assert isinstance(self.rows, TensorRows)
        y, inside = self.y[rows], np.isin(rows, self.order, kind="table")
        own = TensorRows(self.rows.x[rows], y, self.rows.levels, self.rows.hashes[rows])
        cells = self.cells and {name: column.take(rows) for name, column in self.cells.items()}
        samples = self.samples.take(rows)
        return replace(self, rows=own, samples=samples, y=y, layout=np.flatnonzero(inside)[None], cells=cells)

    def of_inputs(self, x: np.ndarray, layout: np.ndarray | None = None) -> Part:
        """Other stored rows of the same kind, without labels."""
        table, y = table_of(self.rows), np.zeros(len(x), int)
        rows = TensorRows(x, y, table.levels if isinstance(table, TensorRows) else ())
        return replace(self, rows=rows, y=y, layout=np.arange(len(x))[None] if layout is None else layout)

    @staticmethod
    def joined(blocks: Iterator[Part]) -> Part:
        """The encoded rows of several blocks wait in a scratch file."""
        first, second = next(blocks), next(blocks, None)
        if second is None:
            return first
        spool, hashes, parts, orders = Spool(), [], [], []
        for part in chain([first, second], blocks):
            assert isinstance(part.rows, TensorRows)
            orders.append(part.order + spool.rows)
            hashes.append(part.rows.hashes)
            spool.add(part.rows.x)
            parts.append(replace(part, rows=TensorRows(part.rows.x[:0].copy(), part.y, part.rows.levels), layout=None))
            check_size(spool.rows, 1)
        y = np.concatenate([part.y for part in parts])
        return replace(
            first,
            rows=TensorRows(spool.array(), y, parts[0].rows.levels, np.concatenate(hashes)),  # type: ignore[union-attr]
            samples=Samples.joined([part.samples for part in parts]),
            y=y,
            layout=np.concatenate(orders)[None],
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes))[:MOST_NOTES],
            cells=first.cells
            and {name: pd.concat([one.cells[name] for one in parts if one.cells]) for name in first.cells},
        )

    def truth(self) -> Truth:
        weights = np.ones(len(self.y)) if self.samples.weights is None else self.samples.weights
        truth = Truth(self.y, weights, self.samples.groups, self.new).take(self.order)
        return truth if self.mix is None else truth.at_mix(self.mix)

    def whereabouts(self, rows: np.ndarray, names: list[Any]) -> pd.DataFrame:
        """Where the user finds these rows, their labels, and any weights."""
        origin, ids = self.samples.origin, self.samples.ids
        columns = {origin.name: origin.iloc[rows].array} | ({} if ids is None else {"id": ids.iloc[rows].array})
        columns["label"] = pd.Series(names).take(self.y[rows]).array
        return pd.DataFrame(columns | ({} if self.samples.weights is None else {"weight": self.samples.weights[rows]}))

    def loader(self, batch_size: int = 64, members: int = 0, num_workers: int = 0, shard: bool = False) -> Loader:
        """For one of our own models, of so many `members`, a table's rows come in batches as large as is quick."""
        if members and (columns := self.rows.columns):
            batch_size = max(batch_size, min(SCORED_ROWS, 2**19 // columns) // members)
        return Loader(self.rows, Sweep(self, batch_size, shard), num_workers)

    def fingerprint(self, rows: slice | np.ndarray = slice(None)) -> int:
        """Tells one data set from another, by all its rows or by some."""
        content = self.rows.hashes[rows] if len(self.rows.hashes) else self._some_rows()
        return zlib.crc32(content.tobytes(), zlib.crc32(self.y[rows].tobytes()))

    def _some_rows(self) -> np.ndarray:
        draw = Draw(np.linspace(0, len(self.y) - 1, 8).astype(int))
        one, again = (first_floats(self.rows[draw]) for _ in range(2))
        if one is None or again is None or not one.equal(again):  # it may augment with its own generator
            return np.zeros(1)
        return one.detach().cpu().float().numpy()


class Sweep:
    """Batches over a part in order. Each process takes every n-th row, with no padding."""

    def __init__(self, part: Part, batch_size: int, shard: bool) -> None:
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

    def __init__(self, rows: Rows, sampler: Sweep | MemberSampler, num_workers: int = 0) -> None:
        self.dataset, self.sampler, self.batch_size = rows, sampler, sampler.batch_size
        self.num_workers = num_workers if isinstance(rows, LazyRows) else 0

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
