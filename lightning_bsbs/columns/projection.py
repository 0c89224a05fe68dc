"""From many sparse columns to a few dense ones that keep most of their variance."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_bsbs.nets import FeatureBlock

WIDTH = 768
MOST_COLUMNS, MOST_CELLS = 2**15, 2**21
"""The most columns that count, and the most filled cells from which the main directions are found."""


@dataclass
class Projection:
    """A truncated singular value decomposition. Each column's axis is stored as bytes and a scale."""

    columns: Tensor
    axes: Tensor
    scales: Tensor

    @classmethod
    def fit(cls, matrix: Any, width: int = WIDTH) -> Self:
        """The projection of a SciPy matrix in CSR form, whose rows are in random order."""
        columns = commonest(np.bincount(matrix.indices, minlength=matrix.shape[1]))
        matrix = matrix[:, columns][: max(4 * WIDTH, np.searchsorted(matrix.indptr, MOST_CELLS))].astype(np.float32)
        axes = _all_axes(matrix) if matrix.shape[0] <= width else _main_axes(matrix, width)
        scales = (abs(axes).max(1) / 127).clip(1e-12)
        coded = np.ascontiguousarray((axes / scales[:, None]).round(), np.int8)
        return cls(*map(torch.from_numpy, (columns, coded, scales)))

    @property
    def block(self) -> FeatureBlock:
        return FeatureBlock(self.axes.shape[1], power=0.5 if self.axes.shape[1] <= WIDTH else 0)

    def __call__(self, matrix: Any) -> np.ndarray:
        matrix = matrix[:, self.columns.numpy()]
        used, cells = (torch.from_numpy(own).long() for own in np.unique(matrix.indices, return_inverse=True))
        axes = self.axes[used] * (self.scales[used, None] * self.axes.shape[1] ** 0.5)
        starts, weights = torch.from_numpy(matrix.indptr[:-1]).long(), torch.from_numpy(matrix.data).float()
        return torch.nn.functional.embedding_bag(cells, axes, starts, mode="sum", per_sample_weights=weights).numpy()

    def of_entries(self, places: Tensor, values: Tensor) -> Tensor:
        """The projection of rows that are given as `[rows, cells]` of places among the `columns`, and of values."""
        weights = values * self.scales[places] * self.axes.shape[1] ** 0.5
        return (weights[:, None] @ self.axes[places].float())[:, 0]


def commonest(counts: np.ndarray, most: int = MOST_COLUMNS) -> np.ndarray:
    """The columns with the highest counts of filled rows, in order. One that is filled once teaches nothing."""
    return np.sort(np.argsort(-counts, kind="stable")[: np.clip(np.count_nonzero(counts > 1), 1, most)])


def _main_axes(matrix: Any, width: int) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    _, strengths, axes = randomized_svd(matrix, min(width, *matrix.shape), n_iter=1, random_state=0)
    return axes[strengths >= 1e-4 * strengths[0]].T


def _all_axes(matrix: Any) -> np.ndarray:
    """Every direction of the rows. A linear model on these is one on the whole matrix."""
    rows = torch.from_numpy(matrix.toarray())
    squares, mixes = (own.flip(-1) for own in torch.linalg.eigh((rows @ rows.T).double()))
    kept = squares >= 1e-6 * squares[0]
    return (rows.T @ (mixes[:, kept] / squares[kept].clamp(min=1e-30).sqrt()).float()).numpy()
