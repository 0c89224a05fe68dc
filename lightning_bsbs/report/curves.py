"""The points of one class's curves."""

import numpy as np

from lightning_bsbs.target.metrics import Outcome, sweep

POINTS = 300


def precision_recall(outcome: Outcome, label: int) -> tuple[np.ndarray, np.ndarray]:
    """The recalls and the precisions along one class's curve."""
    _, hits, alarms = sweep(outcome.log_probs, outcome.truth, label)
    return _thinned(hits[1:] / hits[-1], hits[1:] / (hits + alarms)[1:])


def roc(outcome: Outcome, label: int) -> tuple[np.ndarray, np.ndarray]:
    """The false positive rates and the recalls along one class's ROC curve."""
    _, hits, alarms = sweep(outcome.log_probs, outcome.truth, label)
    return _thinned(alarms / alarms[-1], hits / hits[-1])


def calibration(outcome: Outcome, label: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean predicted probability and the observed share of one class, in bins of probability.

    Each bin expects as many rows of the class. Bins of equal width or size would show little of a rare one.
    """
    order = np.argsort(outcome.log_probs[:, label])
    weights, own = outcome.truth.weights[order], outcome.y[order] == label
    expected = weights * np.exp(outcome.log_probs[order, label])
    count = int(np.clip(own.sum() // 10, 3, 10))
    bins = np.minimum(np.cumsum(expected) / max(expected.sum(), 1e-300) * count, count - 1).astype(int)
    sizes, predicted, observed = (np.bincount(bins, values) for values in (weights, expected, weights * own))
    return predicted[sizes > 0] / sizes[sizes > 0], observed[sizes > 0] / sizes[sizes > 0]


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    keep = np.unique(np.linspace(0, len(x) - 1, POINTS).astype(int))
    return x[keep], y[keep]
