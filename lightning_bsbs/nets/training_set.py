"""The labelled rows from which a network may learn before it trains."""

from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class TrainingSet:
    """The training `Rows` as plain arrays, for what a network learns before its first step: crosses and screening.

    `data.summary.training_set` makes it from `Rows` that are in memory, and a `DataSummary` carries it to the network.
    `x` has the real rows, followed by any that a resampler made. A member reads only its own fold's labels.
    """

    x: np.ndarray
    y: np.ndarray
    """The class of each real row. `weights`, `groups` and `times` also cover the real rows only."""
    folds: list[np.ndarray]
    """The real rows that members train on, before resampling. Member `m` has `folds[m % len(folds)]`."""
    origins: np.ndarray | None = None
    """For each row that a resampler made, the real row that it was made from."""
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    ids: list[int] = field(default_factory=list)
    """The columns of repeating IDs."""

    def beyond(self, columns: int) -> TrainingSet:
        """The same rows without their first `columns` columns."""
        return replace(self, x=self.x[:, columns:], ids=[column - columns for column in self.ids])

    def sample(self, fold: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Some of a fold's real rows, and their classes renumbered from 0. Only the common classes are thinned."""
        rng = np.random.default_rng(0)
        rows = rng.permutation(self.folds[fold])
        if self.weights is not None:  # the first ones are then drawn by weight
            rows = rows[np.argsort(rng.exponential(size=len(rows)) / self.weights[rows])]
        classes = np.unique(self.y[rows])
        rows = np.concatenate([rows[self.y[rows] == label][: max(2, most // len(classes))] for label in classes])
        return rows, np.searchsorted(classes, self.y[rows])
