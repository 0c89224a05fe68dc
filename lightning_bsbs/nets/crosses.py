"""The search for crosses: sets of columns whose joint value says more of the class than each does alone."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

Cross = tuple[int, ...]
"""The positions of the columns in a cross."""

ORDER = 3
"""The most columns in a cross."""
INNER_FOLDS = 10
"""Training rows are split into so many inner folds. What is known of a row's value comes from the other folds."""
FEW_VALUES = 16
MOST_CROSSED = 16
"""Only so many columns, the most informative, are crossed."""
COLUMN_EVIDENCE, CROSS_EVIDENCE = 2.0, 1.5
"""The evidence, in standard deviations, that a column needs on its own, and that a further cross needs."""
L2_PENALTY = 5.0
"""The ridge penalty on a value's effect. With this much information about a value, its effect is halved."""
SHRINKAGE = 0.1
"""The share of a chosen cross's effect that counts as explained. It is small, as similar crosses steady each other."""


class InnerFolds(NamedTuple):
    """The inner fold of each training row, for cross-fitting as scikit-learn's `TargetEncoder` does."""

    numbers: np.ndarray
    in_time: bool = False
    """Whether the folds follow each other in time, so that a row knows of the earlier ones only."""

    def take(self, rows: np.ndarray) -> InnerFolds:
        return self._replace(numbers=self.numbers[rows])


def find_crosses(codes: Sequence[np.ndarray], y: np.ndarray, inner_folds: InnerFolds, most: int) -> dict[Cross, float]:
    """Up to `most` crosses of the columns `codes`, each with its evidence. A column of many values is a cross too."""
    fit = _AdditiveModel(codes, y, inner_folds)
    alone = {column: fit.evidence((column,)) for column in range(len(codes))}
    ranked = sorted(alone, key=lambda column: -alone[column])
    informative = [column for column in ranked if alone[column] > COLUMN_EVIDENCE][: 4 * MOST_CROSSED]
    wide = [column for column in informative if codes[column].max() >= FEW_VALUES]
    for column in informative:
        if column not in wide:
            fit.absorb((column,))
    # Before the columns of many values are absorbed, so that each must add only to what those of few explain.
    found: dict[Cross, float] = {(column,): fit.evidence((column,)) for column in wide}
    found = {cross: evidence for cross, evidence in found.items() if evidence > COLUMN_EVIDENCE}
    for column in wide:
        fit.absorb((column,))

    partners = sorted(ranked[:MOST_CROSSED])
    first: dict[Cross, float] = {pair: fit.evidence(pair) for pair in combinations(partners, 2)}
    latest = dict(first)
    while latest and len(found) < most:
        # Evidence mostly falls as more is explained, so only the leader's needs to be up to date.
        cross = max(latest, key=latest.__getitem__)
        latest[cross] = fit.evidence(cross)
        if latest[cross] < max(latest.values()):
            continue
        if latest.pop(cross) < CROSS_EVIDENCE:
            break
        found[cross] = first[cross]
        fit.absorb(cross, SHRINKAGE)
        for longer in (tuple(sorted({*cross, column})) for column in partners):
            if len(longer) <= ORDER and longer not in first:
                first[longer] = latest[longer] = fit.evidence(longer)
    return dict(list(found.items())[:most])


def is_smooth(values: np.ndarray, y: np.ndarray, inner_folds: InnerFolds) -> bool:
    """Whether a number's rough size says more of the class than its exact value, as a rounded measurement's does."""
    different, ranks = np.unique(values, return_inverse=True)
    fit = _AdditiveModel([ranks, ranks * FEW_VALUES // len(different)], y, inner_folds)
    return fit.evidence((1,)) > max(fit.evidence((0,)), COLUMN_EVIDENCE)


class _AdditiveModel:
    """A logistic model with an effect for each value of some crosses. A row's effects come from other inner folds."""

    def __init__(self, codes: Sequence[np.ndarray], y: np.ndarray, inner_folds: InnerFolds) -> None:
        self.codes, self.inner_folds = codes, inner_folds
        self.truth = y == np.arange(y.max() + 1)[:, None]
        self.logits = np.log(self.truth.mean(1, keepdims=True)).repeat(len(y), 1)
        self.free = slice(1 if len(self.truth) == 2 else 0, None)  # of two classes, one says it all
        self._update()

    def evidence(self, cross: Cross) -> float:
        """By how many standard deviations the cross foretells what the model gets wrong."""
        *_, slope, curvature = self._newton(cross)
        return slope / curvature**0.5

    def absorb(self, cross: Cross, share: float = 1.0) -> None:
        """Add a `share` of the cross's effects to the model."""
        cells, effects, slope, curvature = self._newton(cross)
        self.logits[self.free] += (share * min(max(slope / curvature, 0), 1) * effects).T.take(cells, axis=1)
        self._update()

    def _update(self) -> None:
        odds = np.exp(self.logits - self.logits.max(0))
        p = (odds / odds.sum(0))[self.free]
        self.errors, self.variances = (self.truth[self.free] - p).T.copy(), (p * (1 - p)).T.copy()

    def _newton(self, cross: Cross) -> tuple[np.ndarray, np.ndarray, float, float]:
        """Each row's cell, each cell's effects, and the log likelihood's slope and curvature along them."""
        joint = sum(self.codes[column] * len(self.inner_folds.numbers) ** place for place, column in enumerate(cross))
        cells = ContingencyCells(np.asarray(joint), self.inner_folds)
        errors, variances = cells.sums(self.errors), cells.sums(self.variances)
        effects = cells.others(errors) / (cells.others(variances) + L2_PENALTY)
        slope, curvature = np.einsum("ij,ij->", effects, errors), np.einsum("ij,ij,ij->", effects, effects, variances)
        return cells.of_rows, effects, float(slope), float(curvature) + 1e-9


class ContingencyCells:
    """The cells of the table of values by inner folds. There are mostly far fewer cells than rows."""

    def __init__(self, values: np.ndarray, inner_folds: InnerFolds) -> None:
        self.of_rows, cells = pd.factorize(values * INNER_FOLDS + inner_folds.numbers, sort=inner_folds.in_time)
        self.values, self.in_time = pd.factorize(cells // INNER_FOLDS)[0], inner_folds.in_time

    def sums(self, amounts: np.ndarray) -> np.ndarray:
        """The sums over each cell's rows, from `[rows, kinds]` to `[cells, kinds]`."""
        return _sums(self.of_rows, amounts)

    def others(self, sums: np.ndarray) -> np.ndarray:
        """For each cell, the total of the cells of its value in the other inner folds, or in time the earlier ones."""
        if self.in_time:
            before = sums.cumsum(0) - sums
            return before - before[np.searchsorted(self.values, self.values)]
        return _sums(self.values, sums).take(self.values, axis=0) - sums


def _sums(groups: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    if amounts.shape[1] == 1:
        return np.bincount(groups, amounts[:, 0])[:, None]
    from scipy.sparse import csc_array  # slow to import, and predicting does without

    return csc_array((np.ones(len(groups)), groups, np.arange(len(groups) + 1))) @ amounts
