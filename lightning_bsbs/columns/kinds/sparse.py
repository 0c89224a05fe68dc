"""A wide sparse matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lightning_bsbs.columns.base import Dense, Standalone
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.projection import Projection
from lightning_bsbs.errors import require
from lightning_bsbs.nets.base import FeatureBlock
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.repeats import find_copies
from lightning_bsbs.read.table import Table


@dataclass
class Sparse(Standalone, Dense):
    """A matrix that is too wide to be made dense, such as a vectoriser's, projected onto its main directions."""

    columns_in: int
    projection: Projection

    kind = reads = "sparse"

    @classmethod
    def of(cls, context: FitContext) -> Self:
        matrix = context.table.array
        order = np.random.default_rng(0).permutation(matrix.shape[0])
        return cls("x", "a sparse matrix", matrix.shape[1], Projection.fit(matrix[order]))

    @classmethod
    def is_picture(cls, context: FitContext) -> bool:
        return False

    @classmethod
    def copies(cls, table: Table, y: np.ndarray, options: DataOptions) -> np.ndarray:
        return find_copies([_hashes(table.array)], y)

    @property
    def blocks(self) -> list[FeatureBlock]:
        return [self.projection.block]

    @property
    def method(self) -> str:
        return ""

    def encode(self, cells: Any, options: DataOptions) -> Iterator[np.ndarray]:
        width = cells.shape[1]
        require(width == self.columns_in, "The number of columns", width, f"{self.columns_in}, as in training")
        yield self.projection(cells).astype(options.dtype)

    def hashes(self, cells: Any) -> np.ndarray:
        return _hashes(cells)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"projection": vars(self.projection)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return super().from_state(state | {"projection": Projection(**state["projection"])})


def _hashes(matrix: Any) -> np.ndarray:
    return (matrix @ np.random.default_rng(0).random(matrix.shape[1])).view(np.int64)
