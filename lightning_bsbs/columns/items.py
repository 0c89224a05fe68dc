"""Tokens and pixels inside a batch of features, for a network that runs the pretrained encoders itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor

from lightning_bsbs.columns.embedding import Embedding
from lightning_bsbs.read.options import DataOptions

HEADER = 4
"""The places that hold a packed item's shape, padded with zeros. Its numbers follow."""


@dataclass(frozen=True)
class Items:
    """One column's texts or images, which are made into tokens or pixels batch by batch."""

    column: Embedding
    values: np.ndarray
    options: DataOptions

    def packed(self, rows: np.ndarray) -> Tensor:
        """The rows' items, each with its shape before it, as `[rows, HEADER + column.room]`."""
        packed = torch.zeros(len(rows), HEADER + self.column.room)
        for row, item in zip(packed, self.column.items(self.values[rows], self.options), strict=True):
            row[: item.ndim], row[HEADER : HEADER + item.numel()] = torch.tensor(item.shape), item.flatten()
        return packed


def unpacked(x: Tensor, features: int, columns: Sequence[Embedding]) -> tuple[Tensor, list[list[Tensor]]]:
    """A batch's first so many `features`, and each of the columns' items that follow them."""
    plain, *packed = x.split([features, *(HEADER + column.room for column in columns)], 1)
    return plain, [list(_items(own)) for own in packed]


def _items(packed: Tensor) -> Iterator[Tensor]:
    for row, header in zip(packed, packed[:, :HEADER].long().tolist(), strict=True):
        shape = [size for size in header if size]
        yield row[HEADER : HEADER + prod(shape)].view(shape)
