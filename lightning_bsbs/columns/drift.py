"""When a column's new values count as different from its usual ones."""

import numpy as np

FAR = 0.2
"""The share of the rows that must have moved, beyond what chance explains."""
MOVED = 0.05
"""The squared distance by which the mean of texts or images must have moved, as a share of their variance."""


def has_moved(new: np.ndarray, usual: np.ndarray) -> bool:
    """Whether the mean of many features has moved. Chance moves it by their variance over the number of rows."""
    chance = 1 / len(new) + 1 / len(usual)
    return bool(np.square(new.mean(0) - usual.mean(0)).sum() > (MOVED + 3 * chance) * new.var(0).sum() + 1e-4)


def is_far(distance: float, new: np.ndarray, usual: np.ndarray) -> bool:
    """Whether two samples differ, by Kolmogorov and Smirnov's margin for about one false alarm in ten thousand."""
    return bool(distance > FAR / 2 + max(FAR / 2, 2.2 * (1 / len(new) + 1 / len(usual)) ** 0.5))


def shares(new: float, usual: float) -> str:
    return f"{new:.0%} of the rows, against {usual:.0%} in training"
