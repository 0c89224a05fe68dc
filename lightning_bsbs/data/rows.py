"""The one container of encoded rows."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from lightning_bsbs.columns.base import Identifying
from lightning_bsbs.columns.embedding import Embedding
from lightning_bsbs.columns.encoder import Bound, Encoder
from lightning_bsbs.columns.items import Items
from lightning_bsbs.columns.notes import odd_cell_notes
from lightning_bsbs.errors import listed
from lightning_bsbs.read.datasets import BatchedDataset
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.reading import check_size
from lightning_bsbs.read.table import Table
from lightning_bsbs.selection.sampler import Draw
from lightning_bsbs.support.batches import first_floats
from lightning_bsbs.support.scratch import Spool
from lightning_bsbs.target.target import Target
from lightning_bsbs.target.truth import Truth

MOST_NOTES = 20


@dataclass(frozen=True, eq=False)
class Rows:
    """A table's rows as a network gets them, with what is known of them. Indexing by a `Draw` gives a batch.

    The training, validation and test rows of one table share all its arrays, and differ in their `layout`.
    """

    encoder: Encoder
    table: Table
    """The table that the rows came from, without its features and labels."""
    y: np.ndarray
    """Each row's class, or -1 for none."""
    layout: np.ndarray
    """The positions of the rows in this part, as `[folds, rows]`, padded with -1. The arrays may hold more rows."""
    features: np.ndarray | None
    """The encoded cells, or None where a `dataset` loads the batches."""
    dataset: BatchedDataset | None = None
    items: tuple[Items, ...] = ()
    """The texts and images whose tokens and pixels follow the features in a batch."""
    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """A hash of each row. Rows that are only predicted have none."""
    identities: np.ndarray | None = None
    """What each row is recognised by when it comes again, where that is not its hash."""
    cells: dict[str, pd.Series] | None = None
    """The features as the user gave them: of a fit's rows, and of those whose predictions are to be explained."""
    tunes: bool = False
    """Whether the calibration and the decision rule are fitted on these rows."""
    seen: bool = False
    """Whether the model was trained on these rows."""
    new: np.ndarray | None = None
    """For each row, whether its group is new to the model."""
    mix: np.ndarray | None = None
    """The class mix that the rows stand for, where it is not their own."""
    notes: tuple[str, ...] = ()
    indicators: np.ndarray | None = None
    """Where a row may have several labels, whether it has each."""

    @classmethod
    def encode(
        cls,
        table: Table,
        target: Target,
        labels: np.ndarray | None,
        encoder: Encoder,
        bound: Bound,
        options: DataOptions,
    ) -> Self:
        """All the table's rows that have a label and a weight. `bound` has the encoder's columns with their cells.

        Rows that are only predicted have no `labels`, and are all of class 0.
        """
        y = np.zeros(len(table), int) if labels is None else target.classes_of(labels)
        labels = y if labels is None else labels
        features, alone, items = encoder.encode(bound, options, wanted=y >= 0), encoder.standalone, []
        for column, cells in bound if encoder.with_items else ():
            if isinstance(column, Embedding):
                items.append(
                    Items(column, np.array(column.values(cells), object), DataOptions(transform=options.transform))
                )
        return cls(
            encoder,
            table.without_cells(),
            y,
            np.flatnonzero(table.in_use(y))[None],
            features,
            alone.dataset(bound[0][1], labels, options) if alone else None,
            tuple(items),
            notes=(*odd_cell_notes(encoder, bound, features, options.reading), *table.notes),
            indicators=labels if labels.ndim > 1 else None,
        )

    def hashed(self, bound: Bound) -> Self:
        """The rows with their `hashes` and `identities`."""
        identities = (column.identities(cells) for column, cells in bound if isinstance(column, Identifying))
        return replace(self, hashes=self.encoder.hashes(bound, self.features), identities=next(identities, None))

    # Batches

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, draw: Draw) -> Any:
        if self.dataset is not None:
            return self.dataset[draw]
        x = torch.from_numpy(self.encoder.expand(self.matrix.take(draw.rows, axis=0)))
        if self.items:
            x = torch.cat([x, *(items.packed(draw.rows) for items in self.items)], 1)
        return x, torch.from_numpy(self.labels.take(draw.rows, axis=0))

    @property
    def labels(self) -> np.ndarray:
        """The labels of all the arrays' rows, as the target encodes them."""
        return self.y if self.indicators is None else self.indicators

    @property
    def matrix(self) -> np.ndarray:
        """The `features`, of rows that are known to have them."""
        assert self.features is not None
        return self.features

    @property
    def in_memory(self) -> bool:
        """Whether a batch is just some rows of the `features`."""
        return self.dataset is None and not self.items

    @property
    def slow(self) -> bool:
        """Whether a GPU would wait for the batches."""
        return bool(self.items) if self.dataset is None else self.dataset.slow

    @property
    def width(self) -> int | None:
        """The number of features, where the batches come from a matrix in memory."""
        if self.dataset is not None:
            return self.dataset.width
        return self.matrix.shape[1] if self.in_memory and self.matrix.ndim == 2 else None

    # Other rows from these

    def only(self, rows: np.ndarray, **changes: Any) -> Self:
        """The rows at these places, which may be a whole layout. The arrays stay shared."""
        return replace(self, layout=np.atleast_2d(rows), **changes)

    def take(self, rows: np.ndarray) -> Self:
        """A copy that holds just these rows, as if the table had no others."""
        layout = np.flatnonzero(np.isin(rows, self.order, kind="table"))[None]
        cells = self.cells and {name: column.take(rows) for name, column in self.cells.items()}
        taken = {"y": self.y[rows], "features": self.matrix[rows], "hashes": self.hashes[rows]}
        taken["indicators"] = None if self.indicators is None else self.indicators[rows]
        return replace(self, table=self.table.take(rows), layout=layout, cells=cells, **taken)

    def with_features(self, x: np.ndarray, layout: np.ndarray | None = None) -> Self:
        """Made-up rows of the same encoder, without labels."""
        layout = np.arange(len(x))[None] if layout is None else layout
        return replace(self, features=x, y=np.zeros(len(x), int), layout=layout, items=(), indicators=None)

    def counted(self) -> Self:
        """The rows with a note of those that have no label."""
        if not (unlabelled := self.table.count(rows := np.flatnonzero(self.y < 0))):
            return self
        where = f"{self.table.origin.name} {listed(self.table.origin.iloc[rows[:6]], 5)}"
        return replace(self, notes=(*self.notes, f"{unlabelled:,} rows have no label and are left out: {where}."))

    @staticmethod
    def joined(chunks: Iterator[Rows]) -> Rows:
        """The chunks of a long table as one. Their features wait in a scratch file."""
        first, second = next(chunks), next(chunks, None)
        if second is None:
            return first
        spool, parts = Spool(), []
        for chunk in chain([first, second], chunks):
            parts.append(replace(chunk, features=None, layout=chunk.layout + spool.rows))
            spool.add(chunk.matrix)
            check_size(spool.rows, 1)
        return replace(
            first,
            table=Table.joined([part.table for part in parts]),
            y=np.concatenate([part.y for part in parts]),
            indicators=None if first.indicators is None else np.concatenate([part.labels for part in parts]),
            layout=np.concatenate([part.layout for part in parts], axis=1),
            features=spool.array(),
            hashes=np.concatenate([part.hashes for part in parts]),
            cells=first.cells
            and {name: pd.concat([one.cells[name] for one in parts if one.cells]) for name in first.cells},
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes))[:MOST_NOTES],
        )

    # What is known of them

    @property
    def order(self) -> np.ndarray:
        """The positions in the `layout`, without its padding, in the order in which they are scored."""
        return self.layout[self.layout >= 0]

    @property
    def row_hashes(self) -> np.ndarray:
        """What each row is recognised by: its `identities`, or else its `hashes`."""
        return self.hashes if self.identities is None else self.identities

    def truth(self) -> Truth:
        """The classes, weights and groups of the rows in the `layout`."""
        weights = np.ones(len(self.y)) if self.table.weights is None else self.table.weights
        truth = Truth(self.y, weights, self.table.groups, self.new, self.indicators).take(self.order)
        return truth if self.mix is None else truth.at_mix(self.mix)

    def whereabouts(self, rows: np.ndarray, target: Target | None = None) -> pd.DataFrame:
        """Where the user finds these rows, their labels if the `target` is given, and any weights."""
        origin, ids = self.table.origin, self.table.ids
        columns = {origin.name: origin.iloc[rows].array} | ({} if ids is None else {"id": ids.iloc[rows].array})
        columns |= {} if target is None else {"label": target.spelled_labels(self.labels[rows])}
        return pd.DataFrame(columns | ({} if self.table.weights is None else {"weight": self.table.weights[rows]}))

    def checksum(self, rows: slice | np.ndarray = slice(None)) -> int:
        """A checksum of the features and labels, of all rows or of some, which tells one data set from another."""
        content = self.hashes[rows] if self.hashes.any() else self._some_inputs()
        return zlib.crc32(content.tobytes(), zlib.crc32(self.labels[rows].tobytes()))

    def _some_inputs(self) -> np.ndarray:
        draw = Draw(np.linspace(0, len(self.y) - 1, 8).astype(int))
        one, again = (first_floats(self[draw]) for _ in range(2))
        if one is None or again is None or not one.equal(again):  # it may augment with its own generator
            return np.zeros(1)
        return one.detach().cpu().float().numpy()
