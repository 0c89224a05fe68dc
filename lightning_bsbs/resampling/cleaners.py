"""imbalanced-learn's neighbour-based cleaners on one search of the table. They keep the very rows that it keeps."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from imblearn.under_sampling import AllKNN, EditedNearestNeighbours, NeighbourhoodCleaningRule, TomekLinks
from imblearn.utils import check_sampling_strategy
from scipy.stats import mode

from lightning_bsbs.resampling.neighbours import Neighbours

SPARE = 8
"""How many further neighbours are found, to stand in for those that an earlier round has removed."""


def clean(sampler: Any, z: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The indices of the rows that a sampler keeps. It must be one for which `planning.searches_once` holds."""
    rows, count = np.arange(len(y)), getattr(sampler, "n_neighbors", 1)
    once = isinstance(sampler, TomekLinks | EditedNearestNeighbours | NeighbourhoodCleaningRule)
    editor = _Editor(Neighbours(z, min(len(z), count + 2 + (0 if once else SPARE))), y, sampler.sampling_strategy)
    if isinstance(sampler, TomekLinks):
        nearest = editor.neighbours.of(rows, rows, 2)[:, 1]
        return rows[~(np.isin(y, editor.targets(rows)) & (y[nearest] != y) & (nearest[nearest] == rows))]
    if isinstance(sampler, EditedNearestNeighbours):
        return editor.edited(rows, count, sampler.kind_sel)
    if isinstance(sampler, NeighbourhoodCleaningRule):
        return np.setdiff1d(editor.edited(rows, count, "mode"), editor.misleading(count, sampler.threshold_cleaning))
    if isinstance(sampler, AllKNN):
        return editor.in_rounds(range(1, count + 1), sampler.kind_sel, sampler.allow_minority)
    return editor.in_rounds([count] * sampler.max_iter, sampler.kind_sel, repeats=True)


class _Editor:
    """The steps of edited nearest neighbours and its kin, on neighbours that were searched for once."""

    def __init__(self, neighbours: Neighbours, y: np.ndarray, strategy: Any) -> None:
        self.neighbours, self.y, self.strategy = neighbours, y, strategy
        self.sizes = Counter(y.tolist())
        self.rarest = min(self.sizes, key=self.sizes.__getitem__)

    def targets(self, rows: np.ndarray) -> list[int]:
        """The classes to clean."""
        return list(check_sampling_strategy(self.strategy, self.y[rows], "clean-sampling"))

    def edited(self, rows: np.ndarray, count: int, kind: str) -> np.ndarray:
        """The rows whose neighbours agree with them. They go class by class, since the order breaks later ties."""
        kept, targets = [], self.targets(rows)
        for label in np.unique(self.y[rows]):
            own = rows[self.y[rows] == label]
            if label in targets:
                votes = self.y[self.neighbours.of(own, rows, count + 1)[:, 1:]]
                own = own[(votes == label).all(1) if kind == "all" else mode(votes, axis=1).mode == label]
            kept.append(own)
        return np.concatenate(kept)

    def misleading(self, count: int, threshold: float) -> np.ndarray:
        """The neighbours, in large classes, of the rarest class's rows that a vote of the nearest rows gets wrong."""
        rows, own = np.arange(len(self.y)), np.flatnonzero(self.y == self.rarest)
        wrong = mode(self.y[self.neighbours.of(own, rows, count)], axis=1).mode != self.rarest
        near = self.neighbours.of(own, rows, count + 1)[wrong, 1:]
        large = [label for label in self.targets(rows) if self.sizes[label] > threshold * len(own)]
        return near[np.isin(self.y[near], large)]

    def in_rounds(
        self, counts: Iterable[int], kind: str, allow_minority: bool = False, repeats: bool = False
    ) -> np.ndarray:
        """Edit until a class vanishes or becomes the rarest, or until a round that `repeats` changes nothing."""
        rows, sizes, rarest = np.arange(len(self.y)), self.sizes, self.rarest
        for count in counts:
            before, rows = len(rows), self.edited(rows, count, kind)
            left = Counter(self.y[rows].tolist())
            overtaken = any(size < sizes[rarest] for label, size in left.items() if label != rarest)
            if (repeats and len(rows) == before) or (overtaken and not allow_minority) or len(left) < len(sizes):
                break
        return rows
