"""Screening: scaling down the columns that show no link to the class."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lightning_bsbs.nets.training_set import TrainingSet

CUTS = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
"""The quantiles at which a number is cut. A rare class often lives in a tail."""
MOST_CODES = 32
MOST_CELLS = 2**23
CLEAR, CONVINCING = 3.0, 4.0
"""The evidence at which a column counts as informative, and at which it gets half of the full gain."""


def column_evidence(training_set: TrainingSet, cardinalities: Sequence[int]) -> Tensor:
    """By how many standard deviations each column's link to the class exceeds chance, as `[folds, columns]`."""
    evidence = []
    for fold in range(len(training_set.folds)):
        rows, y = training_set.sample(fold, MOST_CELLS // len(cardinalities))
        columns = zip(training_set.x[rows].T, cardinalities, strict=True)
        evidence.append([_g_test(_binned(values, count), y) for values, count in columns])
    return torch.tensor(evidence)


def column_gains(evidence: Tensor, strict: Tensor) -> Tensor:
    """Each column's scale, `[members, columns]`: near 1 if informative, else a floor that is low if few columns are.

    Columns may matter only together, so members that are not `strict` keep a higher floor.
    """
    share = ((evidence > CLEAR).sum(1, keepdim=True) + 1) / (evidence.shape[1] + 1)
    floor = torch.where(strict, share, 2 * share).clamp(max=1)
    gains = floor + (1 - floor) * evidence_weight(evidence)
    return gains / gains.square().mean(1, keepdim=True).sqrt().clamp(min=0.5)


def evidence_weight(evidence: Tensor) -> Tensor:
    """A weight from 0 to 1 for evidence that is given in standard deviations above chance."""
    odds = (evidence.clamp(min=0) / CONVINCING).square()
    return odds / (1 + odds)


def _binned(values: np.ndarray, cardinality: int) -> np.ndarray:
    """A column as a few codes: its categories, or the quantile bins of a number."""
    if cardinality:
        return values.astype(np.int64).clip(max=MOST_CODES)
    cuts = np.quantile(values.astype(np.float64), CUTS)
    # A value so common that two cuts fall on it gets a cell of its own.
    return np.searchsorted(cuts, values) + np.searchsorted(cuts[1:][cuts[1:] == cuts[:-1]], values, side="right")


def _g_test(cells: np.ndarray, y: np.ndarray) -> float:
    """The G statistic of independence between `cells` and `y`, in standard deviations above its mean under chance."""
    classes = y.max() + 1
    seen = np.bincount(cells * classes + y, minlength=(cells.max() + 1) * classes).reshape(-1, classes)
    seen = seen[seen.any(1)]
    expected = np.outer(seen.sum(1), seen.sum(0)) / len(y)
    freedom = max((len(seen) - 1) * (classes - 1), 1)
    filled = seen > 0
    return float((2 * seen[filled] @ np.log(seen[filled] / expected[filled]) - freedom) / np.sqrt(2 * freedom))
