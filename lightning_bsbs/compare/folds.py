"""The outer folds, which every remedy shares."""

from typing import Any

import numpy as np

from lightning_bsbs.data import splits
from lightning_bsbs.errors import require
from lightning_bsbs.inputs.samples import Samples


def outer_folds(samples: Samples, y: np.ndarray, count: int, gap: Any, seed: int) -> list[np.ndarray]:
    """For each fold, whether each row trains, tests or is unused. With times, each fold tests on a later block."""
    rows = np.flatnonzero(y >= 0)
    folds = []
    for fold in range(count):
        if samples.times is None:
            groups = None if samples.groups is None else samples.groups[rows]
            tests = splits.deal(y[rows], groups, count, seed) == fold
            trains = ~tests
        else:
            trains, tests = splits.hold_out_future(samples.times[rows], 1 / (count + 1 - fold), gap)
        split = np.full(len(y), splits.UNUSED, np.int8)
        split[rows[trains]], split[rows[tests]] = splits.TRAIN, splits.TEST
        enough = len(np.unique(y[rows[tests]])) > 1
        require(enough, "--folds", count, "so few that each fold has rows of at least two classes to test on")
        folds.append(split)
        if samples.times is not None:
            rows = rows[samples.times[rows] < samples.times[rows[tests]].min()]
    return folds
