"""Rows for fine-tuning, which carry their tokens and pixels along."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_bsbs.inputs.encoder import Encoder
from lightning_bsbs.inputs.images import PhotoEncoder
from lightning_bsbs.inputs.needs import Needs
from lightning_bsbs.inputs.options import DataOptions
from lightning_bsbs.inputs.rows import LazyRows, Rows, TensorRows
from lightning_bsbs.inputs.samples import Samples
from lightning_bsbs.inputs.table import TableEncoder
from lightning_bsbs.inputs.vectors import Pretrained
from lightning_bsbs.selection.sampler import Draw

HEADER = 4
"""An item is stored as its shape, filled up with zeros to this length, and then its numbers."""


class RawRows(LazyRows):
    """A table's row, followed by the item of each column that has a pretrained encoder. Items load batch by batch."""

    slow = True

    def __init__(self, table: TensorRows, cells: list[tuple[Pretrained, np.ndarray]], options: DataOptions) -> None:
        super().__init__(table)
        self.cells, self.hashes = cells, table.hashes
        self.options = DataOptions(transform=options.transform)

    def __getitem__(self, draw: Draw) -> tuple[Tensor, Tensor]:
        x, y = self.dataset[draw]
        parts = [x]
        for vector, cells in self.cells:
            parts.append(x.new_zeros(len(x), HEADER + vector.room))
            for row, item in zip(parts[-1], vector.items(cells[draw.rows], self.options), strict=True):
                row[: item.ndim], row[HEADER : HEADER + item.numel()] = torch.tensor(item.shape), item.flatten()
        return torch.cat(parts, 1), y


@dataclass
class RawEncoder(Encoder):
    frozen: TableEncoder

    kind, in_memory = "raw", False

    @classmethod
    def fit(cls, samples: Samples, options: DataOptions, needs: Needs) -> Self:
        raise NotImplementedError("It is made from the encoder of a trained model.")

    @classmethod
    def copies(cls, samples: Samples, y: np.ndarray, options: DataOptions) -> np.ndarray:
        raise NotImplementedError("It is no kind of samples.")

    def rows(self, samples: Samples, y: np.ndarray, options: DataOptions) -> RawRows:
        columns = self.frozen.cells(samples)
        cells = [(vector, np.array(vector.cells(columns[vector.name]), object)) for vector in self.pretrained]
        return RawRows(self.frozen.rows(samples, y, options), cells, options)

    def unpack(self, x: Tensor) -> tuple[Tensor, list[tuple[Pretrained, slice, list[Tensor]]]]:
        """The table's rows; and for each pretrained vector, its place in them and its items."""
        table, *parts = x.split([len(self.frozen.levels), *(HEADER + one.room for one in self.pretrained)], 1)
        places = [(vector, place) for vector, place in self.frozen.places() if isinstance(vector, Pretrained)]
        return table, [(*pair, list(_items(part))) for pair, part in zip(places, parts, strict=True)]

    @property
    def reads(self) -> str:
        return self.frozen.reads

    @property
    def pretrained(self) -> list[Pretrained]:
        return self.frozen.pretrained

    @property
    def sources(self) -> dict[str, list[int]]:
        return self.frozen.sources

    @property
    def columns(self) -> tuple[list[str], list[str]]:
        return self.frozen.columns

    def marks(self, rows: Rows) -> np.ndarray:
        return self.frozen.marks(table_of(rows))

    def known(self, trained: np.ndarray, new: np.ndarray) -> np.ndarray:
        return self.frozen.known(trained, new)

    def doubts(self, samples: Samples, rows: Rows, options: DataOptions) -> list[str]:
        return self.frozen.doubts(samples, table_of(rows), options)

    def cells(self, samples: Samples) -> dict[str, pd.Series]:
        return self.frozen.cells(samples)

    def changes(self, new: np.ndarray, usual: np.ndarray) -> dict[str, str]:
        return self.frozen.changes(new, usual)

    def without_words(self, name: str, cell: object, x: np.ndarray) -> tuple[list[str], np.ndarray]:
        return self.frozen.without_words(name, cell, x)

    def state_dict(self) -> dict[str, Any]:
        return {"kind": self.frozen.kind, "state": self.frozen.state_dict()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls((PhotoEncoder if state["kind"] == PhotoEncoder.kind else TableEncoder).from_state(state["state"]))


def table_of(rows: Rows) -> Rows:
    """The rows without their items."""
    return rows.dataset if isinstance(rows, RawRows) else rows


def _items(part: Tensor) -> Iterator[Tensor]:
    for row, header in zip(part, part[:, :HEADER].long().tolist(), strict=True):
        shape = [size for size in header if size]
        yield row[HEADER : HEADER + prod(shape)].view(shape)
