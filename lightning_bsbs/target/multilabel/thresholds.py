"""A threshold for each label. One with few rows leans on its calibrated probabilities, which all labels have shaped."""

import numpy as np

from lightning_bsbs.target.decision import FEWEST_ROWS, RATES, Aim
from lightning_bsbs.target.multilabel.calibration import probabilities
from lightning_bsbs.target.multilabel.histograms import BINS, EDGES, Histograms, from_top

EQUAL_SAY_F1, EQUAL_SAY_RATE = 500, 20
"""With so many rows of a label, what they show counts as much as what the probabilities foretell."""
LEAST_PROBABILITY = 0.025
"""The lowest threshold for F1. A label that cannot be learnt would get its best F1, near 0, by going to every row."""


def tune(aim: Aim, histograms: Histograms, lines: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    """For each label, the index of the edge above which it is chosen. `lines` are those of its calibration."""
    at_edges, rows = probabilities(lines, anchor, EDGES), histograms.absent + histograms.present
    if aim.name == "balanced_accuracy":
        return (lines[:, :1] * EDGES + lines[:, 1:] < 0).sum(1).clip(max=BINS)
    equal_say = EQUAL_SAY_RATE if aim.name in RATES else EQUAL_SAY_F1
    trust = (histograms.positives / (histograms.positives + equal_say))[:, None]
    hits, called = (
        from_top(trust * histograms.present + (1 - trust) * rows * probabilities(lines, anchor)),
        from_top(rows),
    )
    if aim.level is None:
        worth = 2 * hits / (called + hits[:, :1]).clip(1e-300)
        worth[:, :-1][at_edges[:, :-1] < LEAST_PROBABILITY] = -1
    else:
        rate = _rate(aim.name, hits, called)
        reached = rate >= np.minimum(aim.level, rate.max(1, keepdims=True)) - 1e-9
        worth = np.where(reached, -called if aim.name == "recall" else called, -np.inf)
    best = worth >= worth.max(1, keepdims=True)
    first = best.argmax(1)
    ties = (best & (called == np.take_along_axis(called, first[:, None], 1))).sum(1)
    return first + (ties - 1) // 2  # the middle of a stretch without rows


def shortfalls(aim: Aim, by_fold: Histograms, edges: np.ndarray) -> np.ndarray:
    """The labels for which a promised rate is out of reach, with each fold's rows at its `[folds, labels]` edges."""
    if aim.level is None:
        return np.zeros(0, int)
    ends = np.stack([np.zeros_like(edges), edges], -1)
    hits, alarms = (np.take_along_axis(from_top(own), ends, -1).sum(0) for own in (by_fold.present, by_fold.absent))
    positives = by_fold.positives.sum(0)
    weight = {"precision": (hits + alarms)[:, 1], "recall": hits[:, 0], "specificity": alarms[:, 0]}[aim.name]
    rows = (weight * positives / hits[:, 0].clip(1e-300)).round()
    chance = 2 * np.sqrt(aim.level * (1 - aim.level) / rows.clip(1))
    reached = _rate(aim.name, hits, hits + alarms)[:, 1] >= aim.level - chance.clip(max=0.1)
    return np.flatnonzero(~reached | (rows < FEWEST_ROWS))


def _rate(name: str, hits: np.ndarray, called: np.ndarray) -> np.ndarray:
    """A rate at each threshold, `[labels, thresholds]`. The first threshold calls every row."""
    if name == "specificity":
        return 1 - (called - hits) / (called - hits)[:, :1].clip(1e-300)
    return hits / (called if name == "precision" else hits[:, :1]).clip(1e-300)
