"""The outer folds, which every remedy shares."""

from typing import Any

import numpy as np

from lightning_bsbs.data import splits
from lightning_bsbs.errors import require
from lightning_bsbs.read.table import Table
from lightning_bsbs.target.target import Target


def outer_folds(table: Table, target: Target, labels: np.ndarray, count: int, gap: Any, seed: int) -> list[np.ndarray]:
    """For each fold, whether each row trains, tests or is unused. With times, each fold tests on a later period."""
    y = target.classes_of(labels)
    rows, folds = np.flatnonzero(y >= 0), []
    for fold in range(count):
        if table.times is None:
            groups = None if table.groups is None else table.groups[rows]
            tests = target.folds(labels[rows], groups, count, seed) == fold
            trains = ~tests
        else:
            trains, tests = splits.hold_out_future(table.times[rows], 1 / (count + 1 - fold), gap)
        split = np.full(len(y), splits.UNUSED, np.int8)
        split[rows[trains]], split[rows[tests]] = splits.TRAIN, splits.TEST
        enough = len(np.unique(y[rows[tests]])) > 1
        require(enough, "--folds", count, "so few that each fold has rows of at least two classes to test on")
        folds.append(split)
        if table.times is not None:
            rows = rows[table.times[rows] < table.times[rows[tests]].min()]
    return folds
